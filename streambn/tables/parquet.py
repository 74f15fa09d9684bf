"""Reading of Parquet files in record batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
import pyarrow
import pyarrow.parquet

from streambn.errors import EventError, SourceError
from streambn.tables.arrays import repeat_string
from streambn.tables.rows import Indices
from streambn.tables.sources import s3
from streambn.tables.sources.files import IncompleteFileError
from streambn.tables.sources.partition_keys import parse_partition

_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 2**12, 2**16
_BUFFER_SIZE = 2**16
_PREFETCH_SIZE = 2**24


@contextmanager
def translate_errors(source: str, error_class: type[SourceError] = SourceError, problem: str = "") -> Iterator[None]:
    try:
        yield
    except (EventError, pyarrow.ArrowException, OSError) as error:
        raise error_class(f"{source}{problem}: {error}") from None


class ParquetReader:
    """Reads the metadata of `file` at once, and its rows on demand. `schema` ends with the partition keys."""

    def __init__(self, file: pyarrow.NativeFile, source: str) -> None:
        with translate_errors(source, IncompleteFileError, " is not a complete Parquet file"):
            self.metadata = pyarrow.parquet.read_metadata(file)
            schema = self.metadata.schema.to_arrow_schema()
        self._partition = parse_partition(source, schema.names)
        # INT96 cannot store a time zone. Spark and Hive store UTC in it.
        columns = map(self.metadata.schema.column, range(self.metadata.num_columns))
        self._utc_paths = {column.path for column in columns if column.physical_type == "INT96"}
        self.schema = pyarrow.schema([*map(self._convert_field, schema), *((key, "string") for key in self._partition)])
        self._file = file
        self._is_object = s3.is_object_url(source)

    def iterate_batches(
        self,
        value_count: int,
        skipped_row_count: int,
        row_groups: range | None,
        names: Sequence[str] | None = None,
    ) -> Iterator[tuple[Indices, pyarrow.RecordBatch]]:
        """Yield row numbers and batches of about `value_count` values. Text in `names` is read as dictionaries."""
        metadata, is_object = self.metadata, self._is_object
        row_groups = range(metadata.num_row_groups) if row_groups is None else row_groups
        partition = {key: text for key, text in self._partition.items() if names is None or key in names}
        names = names and [name for name in names if name not in partition]
        # `pre_buffer` merges the requests for adjacent column chunks, but holds all row groups of one call in memory.
        runs = _split_row_groups(metadata, row_groups) if is_object else [list(row_groups)]
        parquet_file = pyarrow.parquet.ParquetFile(
            self._file,
            metadata=metadata,
            read_dictionary=[name for name in names or () if not pyarrow.types.is_nested(self.schema.field(name).type)],
            buffer_size=0 if is_object else _BUFFER_SIZE,
            pre_buffer=is_object,
            coerce_int96_timestamp_unit="us",
        )
        batch_size = min(_MAX_BATCH_ROWS, max(_MIN_BATCH_ROWS, value_count // (len(names or self.schema) or 1)))
        row_count = sum(metadata.row_group(index).num_rows for index in range(row_groups.start))
        batches = (parquet_file.iter_batches(batch_size, run, columns=names, use_threads=False) for run in runs)
        for full_batch in chain.from_iterable(batches):
            row_count += len(full_batch)
            if row_count > skipped_row_count:
                batch = full_batch.slice(max(0, skipped_row_count - row_count + len(full_batch)))
                if self._utc_paths and batch.num_columns:
                    batch = batch.cast(pyarrow.schema(map(self._convert_field, batch.schema)))
                for key, text in partition.items():
                    batch = batch.append_column(key, repeat_string(text, len(batch)))
                yield np.arange(row_count - len(batch), row_count) + 1, batch

    def _convert_field(self, field: pyarrow.Field, prefix: str = "") -> pyarrow.Field:
        path = prefix + field.name
        if pyarrow.types.is_struct(field.type):
            return field.with_type(pyarrow.struct([self._convert_field(child, f"{path}.") for child in field.type]))
        return field.with_type(pyarrow.timestamp("us", "UTC")) if path in self._utc_paths else field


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
