"""Columns in memory: pandas Series, Arrow and NumPy arrays, lists, and sparse dicts from row index to value."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambn.errors import EventError, quote_text
from streambn.tables.values import NULL_TEXTS, fold_name, format_token

_MAX_DEPTH = 32
_TYPES_BY_VIEW_TYPE = {"string_view": "large_string", "binary_view": "large_binary"}


def is_pandas(value: object, type_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], type_name))


def is_arrow_array(value: object) -> bool:
    return "pyarrow" in sys.modules and isinstance(value, sys.modules["pyarrow"].Array)


def is_arrow_stream(value: object) -> bool:
    """Return whether `value` exports record batches. A Series exports a stream too, but of single values."""
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "schema") or not isinstance(value, Iterable))


def transpose_objects(objects: Iterable[tuple[int, Any]]) -> list[tuple[str, dict[int, object]]]:
    """Return the sparse columns of numbered dicts. Keys that differ in case are one, unless an object has both."""
    cells_by_key: defaultdict[object, dict[int, object]] = defaultdict(dict)
    for row, values in objects:
        for key, value in values.items():
            cells_by_key[key][row] = value
    columns, cells_by_name = [], dict[str, dict[int, object]]()
    for key, cells in cells_by_key.items():
        first_cells = cells_by_name.setdefault(fold_name(str(key)), cells)
        if first_cells.keys().isdisjoint(cells):
            first_cells.update(cells)
        else:
            columns.append((str(key), cells))
    return columns


def flatten_columns(columns: Iterable[tuple[str, Any]], depth: int = 0) -> Iterator[tuple[str, Any, bool]]:
    """Yield each column and nested field with its dotted path, and whether it is nested."""
    for name, values in columns:
        if is_pandas(values, "Series") and _has_mixed_objects(values):
            values = dict(enumerate(values))
        children: Iterable[tuple[str, Any]] = ()
        if is_arrow_array(values) and sys.modules["pyarrow"].types.is_struct(values.type):
            children = zip((field.name for field in values.type), values.flatten(), strict=True)
        else:
            # A key that holds objects may hold a scalar in other rows.
            yield name, values, depth > 0
            if isinstance(values, dict) and depth < _MAX_DEPTH and has_collections(values):
                children = transpose_objects(item for item in values.items() if isinstance(item[1], dict))
        yield from flatten_columns(((f"{name}.{key}", child) for key, child in children), depth + 1)


def has_collections(values: Any) -> bool:
    """Return whether a sparse or Arrow column holds lists or objects."""
    if isinstance(values, dict):
        return any(issubclass(t, Collection) and not issubclass(t, str) for t in set(map(type, values.values())))
    return is_arrow_array(values) and sys.modules["pyarrow"].types.is_nested(values.type)


def select_values(values: Any, rows: NDArray[np.int64]) -> Any:
    """Return the values at the ascending indices `rows` of a dense column."""
    if len(rows) == len(values):
        return values
    if is_arrow_array(values):
        from streambn.tables.arrays import create_number_array

        # `take` does not support the view types, which Polars exports. A nested column has no usable value.
        if has_collections(values):
            return [None] * len(rows)
        if plain_type := _TYPES_BY_VIEW_TYPE.get(str(values.type)):
            values = values.cast(plain_type)
        return values.take(create_number_array(rows))
    return [values[row] for row in rows.tolist()] if isinstance(values, list) else values.take(rows)


def factorize_values(values: Any) -> tuple[NDArray[Any], list[str], bool]:
    """Return a dense column as indices, with -1 for a null, and texts. Also return whether any value is a string.

    Raise `ValueError` if the values have no text.
    """
    if is_arrow_array(values):
        try:
            indices, objects = factorize_array(values)
        except (sys.modules["pyarrow"].ArrowException, ValueError, OverflowError):
            raise ValueError(f"it has a value of the type {values.type} that cannot be converted to text") from None
    elif is_pandas(values, "Series") and not _has_mixed_objects(values):
        indices, objects = factorize_series(values)
    else:
        indices, objects = None, values.tolist() if hasattr(values, "tolist") else values
    texts = [value if type(value) is str else _format_value(value) for value in objects]
    if indices is None:
        indices_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        indices, texts = np.fromiter(map(indices_by_text.get, texts), np.int32, len(texts)), list(indices_by_text)
    return indices, texts, any(isinstance(value, str) and value for value in objects)


def _format_value(value: object) -> str:
    text = "" if value is None else format_token(value)
    return text.lower() if isinstance(value, bool | np.bool_) else "" if text in NULL_TEXTS else text


def _has_mixed_objects(series: Any) -> bool:
    return bool(series.dtype.name == "object" and sys.modules["pandas"].api.types.infer_dtype(series) != "string")


def factorize_series(series: Any) -> tuple[NDArray[Any], Sequence[object]]:
    if series.dtype.name == "category":
        return series.array.codes, _list_tokens(series.array.categories)
    # 1 and True are equal keys but different tokens, and lists are no keys at all.
    if _has_mixed_objects(series):
        if any(issubclass(value_type, list | Mapping) for value_type in set(map(type, series))):
            raise EventError(
                f"The column {quote_text(str(series.name))} has lists or dicts, but a variable needs one state."
            )
        series = series.map(format_token, na_action="ignore")
    indices, tokens = series.factorize()
    return indices, _list_tokens(tokens)


def _list_tokens(tokens: Any) -> list[object]:
    if tokens.dtype.kind == "m":
        return list(map(format_token, tokens))
    # A float32 keeps its short decimal form, such as 0.1, only as a NumPy scalar.
    return list(tokens.to_numpy()) if tokens.dtype.kind == "f" else list(tokens.tolist())


def factorize_array(array: Any) -> tuple[NDArray[Any], Sequence[object]]:
    import pyarrow

    if not pyarrow.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    tokens = array.dictionary
    # `Array.to_numpy` would import pandas.
    validity_bitmap, index_buffer = array.indices.buffers()
    index_type = array.indices.type
    dtype = f"{'i' if pyarrow.types.is_signed_integer(index_type) else 'u'}{index_type.byte_width}"
    indices: NDArray[Any] = np.frombuffer(index_buffer or b"", dtype, array.offset + len(array))[array.offset :]
    if indices.dtype.kind == "u":
        indices = indices.astype(np.min_scalar_type(-len(tokens) - 1))
    if array.indices.null_count:
        is_valid = np.unpackbits(np.frombuffer(validity_bitmap, np.uint8), bitorder="little")
        indices = np.where(is_valid[array.offset : array.offset + len(array)], indices, -1)
    return indices, _list_arrow_tokens(tokens)


def _list_arrow_tokens(tokens: Any) -> Sequence[object]:
    import pyarrow

    if pyarrow.types.is_float32(tokens.type) or "binary" in str(tokens.type):
        tokens = tokens.cast(pyarrow.string())
    values: list[Any] = tokens.to_pylist()
    if pyarrow.types.is_duration(tokens.type):
        return [None if value is None else format_token(value) for value in values]
    if getattr(tokens.type, "extension_name", None) == "pandas.interval":
        return [value and sys.modules["pandas"].Interval(**value, closed=tokens.type.closed) for value in values]
    return values
