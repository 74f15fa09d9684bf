"""One column of a raw table, before a schema says whether it is numeric or categorical."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streambn.learners.schema.values import MAX_MAGNITUDE
from streambn.networks.network import FloatArray
from streambn.tables.in_memory import factorize_values, is_arrow_array
from streambn.tables.rows import Flags
from streambn.tables.values import NONE_KEY, ValueKey, get_value_key

_GAP_TOKENS = "nan", "", "?", "NA", r"\N", None
_PROBE_COUNT = 256


@dataclass(frozen=True)
class TextColumn:
    """Row i has the text `tokens[indices[i]]`, or is null if the index is -1. Tokens may be unused.

    `has_string_type` says that the source has types, unlike CSV, and gave strings.
    """

    indices: NDArray[np.signedinteger[Any]]
    tokens: Sequence[str]
    has_string_type: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def keys(self) -> list[ValueKey | None]:
        return list(map(get_value_key, self.tokens))

    @cached_property
    def token_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.indices + np.int64(1), minlength=len(self.tokens) + 1)[1:]

    @cached_property
    def parsed_tokens(self) -> tuple[FloatArray, Flags]:
        """Each token's number or else NaN, and whether it is text. A final entry stands for null."""
        if len(self.tokens) > _PROBE_COUNT and (numbers := _parse_plain_numbers(self.tokens)) is not None:
            return np.append(numbers, np.nan), np.zeros(len(numbers) + 1, np.bool_)
        keys = [*self.keys, None]
        numbers = np.array([float(key) if isinstance(key, Decimal) else math.nan for key in keys])
        numbers[np.abs(numbers) > MAX_MAGNITUDE] = np.nan
        return numbers, np.isnan(numbers) & np.array([key is not None and key != NONE_KEY for key in keys])

    def get_numbers(self) -> FloatArray:
        """Return each row's number, or NaN."""
        return self.parsed_tokens[0].take(self.indices)

    def find_text_rows(self) -> NDArray[np.intp]:
        """Return the indices of the rows that are neither a number nor missing."""
        is_text = self.parsed_tokens[1]
        return np.flatnonzero(is_text.take(self.indices) if is_text.any() else ())

    def measure_data(self) -> int:
        """Return the length of the text, with a separator after each cell."""
        return len(self) + int(self.token_counts @ np.array(list(map(len, self.tokens)), np.int64))

    def factorize(self) -> "TextColumn":
        return self

    def select_rows(self, rows: Any) -> "TextColumn":
        return TextColumn(self.indices[rows], self.tokens, self.has_string_type)


@dataclass(frozen=True)
class NumberColumn:
    """Numbers within `MAX_MAGNITUDE`, and NaN for a missing cell.

    `spellings` is a chunked Arrow array of the source's text, in case the column turns out to hold ids or categories.
    """

    numbers: NDArray[Any]
    spellings: Any = None

    def __len__(self) -> int:
        return len(self.numbers)

    def get_numbers(self) -> FloatArray:
        return self.numbers.astype(np.float64, copy=False)

    def find_text_rows(self) -> NDArray[np.intp]:
        return np.empty(0, np.intp)

    def measure_data(self) -> int:
        return self.numbers.nbytes if self.spellings is None else int(self.spellings.nbytes) - 3 * len(self)

    def factorize(self) -> TextColumn:
        if self.spellings is not None:
            return TextColumn(*factorize_values(self.spellings.combine_chunks())[:2])
        numbers, indices = np.unique(self.numbers, return_inverse=True)
        return TextColumn(indices, list(map(str, numbers.tolist())))

    def select_rows(self, rows: Any) -> "NumberColumn | TextColumn":
        return NumberColumn(self.numbers[rows]) if self.spellings is None else self.factorize().select_rows(rows)


TableColumn: TypeAlias = TextColumn | NumberColumn


def create_null_column(row_count: int) -> TextColumn:
    return TextColumn(np.full(row_count, -1, np.int8), ())


def convert_column(values: Any, is_typed: bool = True) -> TableColumn:
    """Convert any dense column, or raise `ValueError`. Unless `is_typed`, it is an Arrow array of text from CSV."""
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "iuf":
        return _convert_numbers(np.asarray(values))
    if isinstance(values, list) and set(map(type, values)) - {type(None)} == {float}:
        return _convert_numbers(np.array(values, np.float64))
    if is_arrow_array(values):
        import pyarrow

        is_float = pyarrow.types.is_floating(values.type)
        if is_float or (pyarrow.types.is_integer(values.type) and not values.null_count):
            # `Array.to_numpy` would import pandas.
            return _convert_numbers(np.from_dlpack(values.fill_null(np.nan) if values.null_count else values))
        # Mostly distinct numbers are not factorized, which would cost time and memory.
        is_distinct = not is_typed and 2 * len(values[:_PROBE_COUNT].unique()) > _PROBE_COUNT
        if is_distinct and (numbers := _parse_plain_numbers(values)) is not None:
            return NumberColumn(numbers, pyarrow.chunked_array([values]))
    indices, tokens, has_strings = factorize_values(values)
    return TextColumn(
        indices.astype(np.min_scalar_type(-len(tokens) - 1), copy=False), tokens, is_typed and has_strings
    )


def _convert_numbers(numbers: NDArray[Any]) -> TableColumn:
    """Return an array of integers or floats as a column."""
    column = NumberColumn(numbers)
    if numbers.dtype.kind != "f":
        return column
    if numbers.dtype.itemsize < 8:
        # A float32 of 0.1 must match the text 0.1 at another site, and a plain cast gives 0.10000000149.
        distinct_numbers, indices = np.unique(numbers, return_inverse=True)
        return _convert_numbers(distinct_numbers.astype(str).astype(np.float64)[indices])
    magnitude = max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0))
    return column.factorize() if magnitude > MAX_MAGNITUDE else column


def concatenate_columns(parts: Sequence[TableColumn]) -> TableColumn:
    if len(parts) <= 1:
        return parts[0] if parts else create_null_column(0)
    number_parts = [part for part in parts if isinstance(part, NumberColumn)]
    if len(number_parts) == len(parts) and len({(type(p.spellings), p.numbers.dtype) for p in number_parts}) == 1:
        chunks = [chunk for part in number_parts if part.spellings is not None for chunk in part.spellings.chunks]
        spellings = sys.modules["pyarrow"].chunked_array(chunks) if chunks else None
        return NumberColumn(np.concatenate([part.numbers for part in number_parts]), spellings)
    indices_by_token: dict[str, int] = {}
    index_parts = []
    for part in (part.factorize() for part in parts):
        translation = [indices_by_token.setdefault(token, len(indices_by_token)) for token in part.tokens]
        index_parts.append(
            np.array([*translation, -1], np.min_scalar_type(-len(indices_by_token) - 1)).take(part.indices)
        )
    has_string_type = any(isinstance(part, TextColumn) and part.has_string_type for part in parts)
    return TextColumn(np.concatenate(index_parts), list(indices_by_token), has_string_type)


def _parse_plain_numbers(texts: Any) -> FloatArray | None:
    """Return the numbers if each text is one or is a common spelling of a missing cell. This is only a fast path."""
    import pyarrow.compute

    from streambn.tables.arrays import create_string_array

    texts, gaps = texts if is_arrow_array(texts) else create_string_array(texts), create_string_array(_GAP_TOKENS)
    try:
        texts = pyarrow.compute.if_else(pyarrow.compute.is_in(texts, gaps), gaps[0], texts)
        numbers = np.from_dlpack(texts.cast(pyarrow.float64())).astype(np.float64, copy=False)
    except pyarrow.ArrowInvalid:
        return None
    return None if (np.abs(numbers) > MAX_MAGNITUDE).any() else numbers
