"""Conversion of Parquet files to state codes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import PurePath

import numpy as np
import pyarrow
import pyarrow.parquet

from streambn.errors import EventError, SourceError, quote_text
from streambn.events.batches import EncodedRows
from streambn.events.column_names import ABSENT, NameIndex, describe_absent_kept_column
from streambn.events.encoder import EventEncoder
from streambn.events.in_memory import RecordBatchEncoder, create_empty_batch, find_arrow_column
from streambn.tables.rows import RejectedRow
from streambn.tables.sources import s3
from streambn.tables.sources.files import IncompleteFileError

_BATCH_VALUE_COUNT = 2**22
_MAX_BATCH_ROWS = 2**16
_BUFFER_SIZE = 2**16
_PREFETCH_SIZE = 2**24


def read_parquet_metadata(file: pyarrow.NativeFile, source: str) -> pyarrow.parquet.FileMetaData:
    with _translate_errors(source, IncompleteFileError, f"{source} is not a complete Parquet file"):
        return pyarrow.parquet.read_metadata(file)


def read_parquet_rows(
    encoder: EventEncoder,
    file: pyarrow.NativeFile,
    source: str,
    skipped_row_count: int = 0,
    row_groups: range | None = None,
) -> Iterator[EncodedRows]:
    """Yield the rows of `row_groups`, or of all, that are not among the first `skipped_row_count` of the file."""
    metadata = read_parquet_metadata(file, source)
    row_groups = range(metadata.num_row_groups) if row_groups is None else row_groups
    with _translate_errors(source, SourceError, source):
        yield from _read_batches(encoder, file, metadata, source, skipped_row_count, row_groups)


@contextmanager
def _translate_errors(source: str, error_class: type[SourceError], problem: str) -> Iterator[None]:
    try:
        yield
    except (EventError, pyarrow.ArrowException, OSError) as error:
        if s3.is_object_url(source) and "AWS Error" in str(error):
            raise s3.ObjectStoreError(f"Cannot read {source}: {error}") from None
        raise error_class(f"{problem}: {error}") from None


def _read_batches(
    encoder: EventEncoder,
    file: pyarrow.NativeFile,
    metadata: pyarrow.parquet.FileMetaData,
    source: str,
    skipped_row_count: int,
    row_groups: range,
) -> Iterator[EncodedRows]:
    schema = metadata.schema.to_arrow_schema()
    try:
        batch_encoder = RecordBatchEncoder(encoder, schema)
    except EventError:
        _check_partition_keys(encoder, schema.names, source)
        raise
    for name in encoder.kept_names:
        if find_arrow_column(create_empty_batch(schema), name) is ABSENT:
            raise EventError(describe_absent_kept_column(name, schema.names))
    names = _list_root_names(NameIndex(schema.names), batch_encoder.read_names + encoder.kept_names)
    flat_names = [name for name in names if not pyarrow.types.is_nested(schema.field(name).type)]
    # `pre_buffer` merges the requests for adjacent column chunks, but holds all row groups of one call in memory.
    is_object = s3.is_object_url(source)
    runs = _split_row_groups(metadata, row_groups) if is_object else [list(row_groups)]
    parquet_file = pyarrow.parquet.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=flat_names,
        buffer_size=0 if is_object else _BUFFER_SIZE,
        pre_buffer=is_object,
    )
    batch_size = min(_MAX_BATCH_ROWS, max(4096, _BATCH_VALUE_COUNT // encoder.network.variable_count))
    row_count = sum(metadata.row_group(index).num_rows for index in range(row_groups.start))
    batches = (parquet_file.iter_batches(batch_size, run, columns=names, use_threads=False) for run in runs)
    for full_batch in chain.from_iterable(batches):
        row_count += len(full_batch)
        if row_count <= skipped_row_count:
            continue
        batch = full_batch.slice(max(0, skipped_row_count - row_count + len(full_batch)))
        table = batch_encoder.encode_batch(batch)
        rows = EncodedRows(np.arange(row_count - len(batch), row_count) + 1, [], codes=table.codes)
        rows.kept_columns = {name: find_arrow_column(batch, name) for name in encoder.kept_names}
        if reasons := dict(table.iterate_invalid_rows()):
            for row, reason in reasons.items():
                record = json.dumps(batch.slice(row, 1).to_pylist()[0], default=str, ensure_ascii=False)
                rows.rejected_rows.append(RejectedRow(source, rows.lines.item(row), record, reason))
            rows.codes, rows.lines = np.delete(rows.codes, list(reasons), axis=0), np.delete(rows.lines, list(reasons))
        yield rows


def _split_row_groups(metadata: pyarrow.parquet.FileMetaData, row_groups: range) -> list[list[int]]:
    """Return consecutive runs that have one row group, or at most `_PREFETCH_SIZE` uncompressed bytes."""
    runs: list[list[int]] = []
    run_size = 0
    for index in row_groups:
        size = metadata.row_group(index).total_byte_size
        run_size += size
        if not runs or run_size > _PREFETCH_SIZE:
            runs.append([])
            run_size = size
        runs[-1].append(index)
    return runs


def _check_partition_keys(encoder: EventEncoder, names: list[str], source: str) -> None:
    """Raise `EventError` if a required variable has no column in `names`, but a key=value directory in `source`."""
    directories = {part.partition("=")[0]: part for part in PurePath(source).parent.parts if "=" in part}
    absent_variables = encoder.required_variables.difference(encoder.column_matcher.match_columns(names))
    for variable, index in encoder.column_matcher.match_columns(list(directories)).items():
        if variable in absent_variables:
            raise EventError(
                f"There is no column for the variable {quote_text(encoder.network.variables[variable])}: its value is "
                f"in the directory name {quote_text(list(directories.values())[index])}, and Hive partition keys are "
                "not read. Write the files with that column, or in Python pass pyarrow.parquet.read_table(directory)."
            )


def _list_root_names(index: NameIndex, paths: list[str]) -> list[str]:
    """Return the top-level columns that have the names in `paths`, or may contain those fields."""
    columns = {column for path in paths for column, _ in index.list_steps(path)}
    return [str(index.names[column]) for column in sorted(columns)]
