"""Conversion of the tables that Python users hold to raw tables."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streambn.errors import ParameterError, quote_text
from streambn.learners.schema.raw_columns import TableColumn, convert_numbers
from streambn.learners.schema.raw_table import Table
from streambn.learners.schema.table_files import convert_arrow_array, convert_objects, convert_values, read_table
from streambn.network_learning.columns import REPEATED_NAME_PROBLEM
from streambn.tables.read_options import ReadOptions


def convert_table(data: Any) -> Table:
    """Return a path, DataFrame, Arrow table, dict of columns, list of dicts or matrix as a `Table`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(os.fspath(data), ReadOptions())
    if isinstance(data, Mapping) or _is_pandas(data, "DataFrame"):
        return _build_table([(name, _convert_column(name, values)) for name, values in data.items()])
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        import pyarrow

        arrow_table = pyarrow.table(data)
        arrays = (convert_arrow_array(column.combine_chunks()) for column in arrow_table.columns)
        return _build_table(list(zip(arrow_table.column_names, arrays, strict=True)))
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        return convert_objects(data)
    matrix = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    if matrix.ndim != 2:
        raise ParameterError(
            "A table must be a path, a DataFrame, an Arrow table, a dict of columns, a list of dicts or a "
            f"two-dimensional array, not this {type(data).__name__}."
        )
    columns = np.ascontiguousarray(matrix.T)
    return _build_table([(f"x{index}", _convert_column(index, values)) for index, values in enumerate(columns)])


def convert_labels(labels: Any, row_count: int) -> TableColumn:
    column = _convert_column("y", labels)
    if len(column) != row_count:
        raise ParameterError(f"There are {len(column):,} labels, but the table has {row_count:,} rows.")
    return column


def add_labels(table: Table, labels: Any, name: str) -> Table:
    """Return `table` with `labels` as the column `name`."""
    if table.find_name(name) is not None:
        raise ParameterError(f"The table has a column {quote_text(name)}. Pass its name as `target`, or rename it.")
    return replace(table, columns=table.columns | {name: convert_labels(labels, table.row_count)})


def _is_pandas(value: object, type_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], type_name))


def _convert_column(name: object, values: Any) -> TableColumn:
    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise ParameterError(
            f"The column {quote_text(str(name))} must be a sequence of values. For one row, pass a list with one dict."
        )
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return convert_numbers(np.asarray(values))
    if _is_pandas(values, "Series"):
        from streambn.events.in_memory import factorize_series

        return convert_values(*factorize_series(values))
    return convert_values(None, values.tolist() if isinstance(values, np.ndarray) else list(values))


def _build_table(items: list[tuple[object, TableColumn]]) -> Table:
    names = [str(name).strip() for name, _ in items]
    columns = {name: column for name, (_, column) in zip(names, items, strict=True)}
    row_counts = {len(column) for column in columns.values()}
    if len(row_counts) > 1:
        raise ParameterError(f"The columns of a table must have one length, not {sorted(row_counts)}.")
    problems = {name: REPEATED_NAME_PROBLEM for name, count in Counter(names).items() if count > 1}
    return Table(columns, max(row_counts, default=0), problems=problems)
