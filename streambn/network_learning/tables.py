"""The Python values of chosen rows of Arrow and pandas tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from streambn.events.in_memory import factorize_array, factorize_series
from streambn.network_learning.columns import Column
from streambn.networks.network import Codes


def get_array_rows(columns: Sequence[Column | None], arrays: Sequence[Any], rows: list[int]) -> Iterable[Any]:
    values = [_get_array_values(column, array, rows) for column, array in zip(columns, arrays, strict=True)]
    return zip(*values, strict=True) if values else [()] * len(rows)


def _get_array_values(column: Column | None, array: Any, rows: list[int]) -> list[object]:
    import pyarrow

    if column and rows and not pyarrow.types.is_nested(array.type):
        try:
            return _get_values(*factorize_array(array), rows)
        except (pyarrow.ArrowException, ValueError, OverflowError):
            column.problem = f"it has a value of the type {array.type} that cannot be converted to text"
    return [None] * len(rows)


def get_frame_rows(frame: Any, rows: list[int]) -> Iterable[Any]:
    values = [
        series.iloc[rows].tolist() if series.dtype == object else _get_values(*factorize_series(series), rows)
        for _, series in frame.items()
    ]
    return zip(*values, strict=True) if values else [()] * len(rows)


def _get_values(indices: Codes, tokens: Sequence[object], rows: list[int]) -> list[object]:
    return [None if index < 0 else tokens[index] for index in indices[rows].tolist()]
