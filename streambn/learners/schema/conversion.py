"""Conversion of files, and of the tables that Python users hold, to raw tables."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from streambn.errors import ParameterError, quote_text
from streambn.learners.schema.raw_columns import TableColumn, concatenate_columns, convert_column, create_null_column
from streambn.learners.schema.raw_table import Table
from streambn.tables.column_registry import ColumnRegistry
from streambn.tables.in_memory import is_arrow_stream, is_pandas
from streambn.tables.raw_reader import RawReader, RawRows
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import Rows
from streambn.tables.sources.listing import classify_sources, list_file_versions
from streambn.tables.sources.s3 import is_object_url
from streambn.tables.tracking.positions import PositionTable


def read_table(source: str, options: ReadOptions, skipped_positions: Mapping[str, bytes] | None = None) -> Table:
    """Read all valid rows of a file, a directory, an S3 object or prefix, or a pipe."""
    reader = RawReader(options, ColumnRegistry())
    positions = PositionTable(skipped_positions) if skipped_positions else None
    table = _concatenate_rows(reader.registry, reader.read_paths([source], positions=positions))
    versions = list_file_versions(classify_sources([source]), options.format)
    sizes = {name: version.size for name, version in versions.items()} or {source: 0}
    digests = frozenset(filter(None, starmap(_compute_file_digest, sizes.items())))
    return replace(table, source=source, file_bytes=sum(sizes.values()), file_digests=digests)


def convert_table(data: Any) -> Table:
    """Return a path, DataFrame, Arrow table, dict of columns, list of dicts or matrix as a `Table`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(os.fspath(data), ReadOptions())
    is_objects = isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data)
    reader = RawReader(ReadOptions(), ColumnRegistry() if is_objects else ColumnRegistry(max_count=None))
    if is_objects or is_pandas(data, "DataFrame") or is_arrow_stream(data):
        return _concatenate_rows(reader.registry, reader.read_table(data, ""))
    if not isinstance(data, Mapping):
        matrix = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
        if matrix.ndim != 2:
            raise ParameterError(
                "A table must be a path, a DataFrame, an Arrow table, a dict of columns, a list of dicts or a "
                f"two-dimensional array, not this {type(data).__name__}."
            )
        data = {f"x{index}": values for index, values in enumerate(np.ascontiguousarray(matrix.T))}
    columns = [(str(name), _validate_column(name, values)) for name, values in data.items()]
    row_counts = {len(values) for _, values in columns}
    if len(row_counts) > 1:
        raise ParameterError(f"The columns of a table must have one length, not {sorted(row_counts)}.")
    rows = reader.create_rows(Rows(np.arange(max(row_counts, default=0)), []), "", columns)
    return convert_rows(reader.registry, rows)


def convert_rows(registry: ColumnRegistry, rows: RawRows) -> Table:
    """Return the valid ones of `rows`."""
    columns, valid_rows = {}, rows.find_valid_rows()
    for name in rows.kept_columns:
        try:
            columns[name] = convert_column(rows.select_column(name, valid_rows), is_typed=not rows.separator)
        except ValueError as error:
            registry.problems.setdefault(name, str(error))
    return Table(
        columns,
        len(rows.lines),
        rows.source,
        has_optional_columns=rows.has_optional_columns,
        problems=registry.problems,
    )


def convert_labels(labels: Any, row_count: int) -> TableColumn:
    column = convert_column(_validate_column("y", labels))
    if len(column) != row_count:
        raise ParameterError(f"There are {len(column):,} labels, but the table has {row_count:,} rows.")
    return column


def add_labels(table: Table, labels: Any, name: str) -> Table:
    """Return `table` with `labels` as the column `name`."""
    if table.find_name(name) is not None:
        raise ParameterError(f"The table has a column {quote_text(name)}. Pass its name as `target`, or rename it.")
    return replace(table, columns=table.columns | {name: convert_labels(labels, table.row_count)})


def _validate_column(name: object, values: Any) -> Any:
    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise ParameterError(
            f"The column {quote_text(str(name))} must be a sequence of values. For one row, pass a list with one dict."
        )
    return values if isinstance(values, np.ndarray) or is_pandas(values, "Series") else list(values)


def _concatenate_rows(registry: ColumnRegistry, chunks: Iterator[RawRows]) -> Table:
    parts: defaultdict[str, list[TableColumn]] = defaultdict(list)
    row_count, rejected_count, has_objects = 0, 0, False
    for rows in chunks:
        rejected_count += len(rows.rejected_rows)
        if (table := convert_rows(registry, rows)).row_count:
            for name in table.columns.keys() - parts.keys() if row_count else ():
                parts[name].append(create_null_column(row_count))
            for name in table.columns.keys() | parts.keys():
                parts[name].append(table.columns.get(name) or create_null_column(table.row_count))
            row_count, has_objects = row_count + table.row_count, has_objects or table.has_optional_columns
    registry.mark_absent_columns()
    columns = {name: concatenate_columns(parts.pop(name, [create_null_column(row_count)])) for name in registry.names}
    return Table(
        columns,
        row_count,
        invalid_row_count=rejected_count,
        has_optional_columns=has_objects,
        problems=registry.problems,
    )


def _compute_file_digest(source: str, file_bytes: int) -> bytes:
    """Return a digest that is equal for all names of one file, or no bytes if the file is gone."""
    identity: object
    if is_object_url(source):
        # Sites may have their own object stores, with equal bucket names.
        identity = socket.gethostname(), source, file_bytes
    else:
        try:
            status = os.fstat(0) if source == "-" else Path(source).stat()
        except OSError:
            return b""
        # Cloned hosts may share a name and inode numbers, but not the time of a file's last change.
        identity = socket.gethostname(), status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    return blake2b(repr(identity).encode(), digest_size=8).digest()
