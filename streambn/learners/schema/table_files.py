"""Raw tables from CSV, JSON Lines and Parquet files, whole or in batches."""

import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streambn.events.in_memory import factorize_array
from streambn.learners.errors import SchemaError
from streambn.learners.schema.raw_columns import (
    TableColumn,
    TextColumn,
    concatenate_columns,
    convert_numbers,
    convert_tokens,
    create_null_column,
)
from streambn.learners.schema.raw_table import Table
from streambn.network_learning.blocks import ArrayBlock, Block, CsvBlock, iterate_object_blocks
from streambn.network_learning.columns import ColumnIndex
from streambn.network_learning.learning_options import LearnOptions
from streambn.network_learning.sources import read_sources
from streambn.networks.states import format_token
from streambn.tables.csv.tokenizer import unquote_field
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow
from streambn.tables.sources.listing import classify_sources, list_file_sizes
from streambn.tables.sources.s3 import is_object_url

_GROUPED_INTEGERS = re.compile(r"(?>(?:-?[1-9][0-9]{0,2}\.[0-9]{3}|-?[0-9]{0,3});)*+")
_THREE_DIGIT_INTEGER = re.compile(";-?[0-9]{3};")
_DECIMAL_COMMA = re.compile(r"\s*[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?\s*")


class Batch(NamedTuple):
    """Consecutive rows of a source. `raw_columns` has their values as the source gave them, by column name.

    Each of `rejections` has the number of the table's rows that precede the invalid row.
    """

    table: Table
    raw_columns: Mapping[str, Any]
    rejections: Sequence[tuple[int, RejectedRow]]


def read_table(source: str, options: ReadOptions) -> Table:
    """Read all valid rows of a file, a directory, an S3 object or prefix, or a pipe."""
    table = _concatenate_batches(iterate_batches(source, options))
    sizes = list_file_sizes(classify_sources([source]), options.format) or {source: 0}
    digests = frozenset(filter(None, starmap(_compute_file_digest, sizes.items())))
    return replace(table, source=source, file_bytes=sum(sizes.values()), file_digests=digests)


def iterate_batches(source: str, options: ReadOptions) -> Iterator[Batch]:
    """Yield the rows in bounded batches. The last batch is empty, and has all columns and their problems."""
    column_index = ColumnIndex(LearnOptions(), ())
    return _convert_blocks(source, column_index, read_sources(column_index, [source], options))


def convert_objects(objects: Iterable[Mapping[Any, object]]) -> Table:
    column_index = ColumnIndex(LearnOptions(), ())
    return _concatenate_batches(_convert_blocks("", column_index, iterate_object_blocks(column_index, "", objects)))


def convert_values(indices: Any, values: Sequence[object]) -> TableColumn:
    """Return the column `values[indices]` of Python objects, or `values` itself if `indices` is None."""
    tokens = [value if type(value) is str else _format_value(value) for value in values]
    column = convert_tokens(tokens) if indices is None else TextColumn(indices, tokens)
    if isinstance(column, TextColumn) and any(isinstance(value, str) and value for value in values):
        return replace(column, has_string_type=True)
    return column


def convert_arrow_array(array: Any) -> TableColumn:
    import pyarrow

    is_float = pyarrow.types.is_floating(array.type)
    if is_float or (pyarrow.types.is_integer(array.type) and not array.null_count):
        # `Array.to_numpy` would import pandas.
        return convert_numbers(np.from_dlpack(array.fill_null(np.nan) if array.null_count else array))
    if pyarrow.types.is_nested(array.type):
        return create_null_column(len(array))
    try:
        return convert_values(*factorize_array(array))
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise SchemaError(f"A column of the type {array.type} cannot be converted to text: {error}") from None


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


def _format_value(value: object) -> str:
    text = "" if value is None else format_token(value)
    return "" if text in ("NaT", "<NA>") else text


def _convert_blocks(source: str, column_index: ColumnIndex, blocks: Iterable[Block]) -> Iterator[Batch]:
    has_objects = False
    for block in blocks:
        raw_columns, columns = {}, {}
        values: Any
        for index, values in block.iterate_columns():
            column = column_index.columns[index]
            raw_columns[column.name] = values
            if isinstance(block, CsvBlock):
                columns[column.name] = _convert_fields(values, column.has_semicolon_source)
                if column.has_semicolon_source and _has_grouping_periods(values):
                    column.problem = "its numbers may have periods between thousands, as in 1.234 beside 987"
            elif isinstance(block, ArrayBlock):
                columns[column.name] = convert_arrow_array(values)
            else:
                columns[column.name], has_objects = convert_values(None, values), True
        problems = {column.name: column.problem for column in column_index.columns if column.problem}
        table = Table(columns, block.row_count, source, has_optional_columns=has_objects, problems=problems)
        yield Batch(table, raw_columns, block.rejections)
    column_index.finish_columns()
    problems = {
        column.name: (column.problem or "it holds lists or objects").removesuffix(", and not listed in `unobserved=`")
        for column in column_index.columns
        if column.problem or column.has_collections
    }
    columns = {column.name: create_null_column(0) for column in column_index.columns}
    yield Batch(Table(columns, 0, source, has_optional_columns=has_objects, problems=problems), {}, ())


def _has_grouping_periods(fields: Sequence[str]) -> bool:
    text = ";".join(fields) + ";"
    return "." in text and bool(_GROUPED_INTEGERS.fullmatch(text) and _THREE_DIGIT_INTEGER.search(";" + text))


def _convert_fields(fields: Sequence[str], has_decimal_commas: bool) -> TableColumn:
    column = convert_tokens(fields)
    if not isinstance(column, TextColumn):
        return column
    tokens = [unquote_field(token) if '"' in token else token for token in column.tokens]
    if has_decimal_commas:
        tokens = [token.replace(",", ".") if _DECIMAL_COMMA.fullmatch(token) else token for token in tokens]
    return TextColumn(column.indices, tokens)


def _concatenate_batches(batches: Iterable[Batch]) -> Table:
    parts: defaultdict[str, list[TableColumn]] = defaultdict(list)
    row_count = invalid_row_count = 0
    table = Table({}, 0)
    for table, _, rejections in batches:
        invalid_row_count += len(rejections)
        if table.row_count:
            for name in table.columns.keys() - parts.keys() if row_count else ():
                parts[name].append(create_null_column(row_count))
            for name in table.columns.keys() | parts.keys():
                parts[name].append(table.columns.get(name) or create_null_column(table.row_count))
            row_count += table.row_count
    columns = {name: concatenate_columns(parts.pop(name, [create_null_column(row_count)])) for name in table.columns}
    return replace(table, columns=columns, row_count=row_count, invalid_row_count=invalid_row_count)
