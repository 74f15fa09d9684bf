"""Output of events: state codes as Arrow tables, and tables as CSV, TSV, JSON Lines or Parquet."""

import bz2
import gzip
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from streambn.errors import ParameterError, SourceError, format_names, format_suggestion, quote_text
from streambn.tables.output.files import check_output_path, convert_write_errors, open_output_file
from streambn.tables.output.text_writer import TextWriter
from streambn.tables.read_options import FORMATS
from streambn.tables.sources.names import split_name

_COMPRESSORS_BY_EXTENSION: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile(filename="", mode="wb", compresslevel=3, fileobj=file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".zst": lambda file: pa.CompressedOutputStream(file, "zstd"),
}


def check_table_output(path: str, format: str | None = None, is_live: bool = False) -> str:
    """Return the format in which `write_tables` would write `path`. Raise its errors for unusable arguments."""
    name = split_name(Path(path).name.lower())
    format = _validate_format(format or ("csv" if path == "-" else name.format), path)
    if name.compression and format == "parquet":
        raise SourceError(f"Cannot write {path}: Parquet has its own compression, so omit {name.compression}.")
    if name.compression and name.compression not in _COMPRESSORS_BY_EXTENSION:
        raise SourceError(f"Cannot write {path}: compression must be one of {', '.join(_COMPRESSORS_BY_EXTENSION)}.")
    if is_live and (name.compression or format == "parquet"):
        raise ParameterError(
            "With `follow=True`, the output must be uncompressed text, which is readable while it grows."
        )
    if path != "-":
        check_output_path(Path(path), SourceError)
    return format


def write_tables(tables: Iterable[pa.Table], path: str, format: str | None = None, is_live: bool = False) -> None:
    """Write one or more tables of the same schema to `path`, or to standard output if `path` is "-".

    `format` defaults to that of the extension, or to CSV on standard output. A text format may have a further
    extension for compression. Unless `is_live`, a regular file is replaced only once every table is written.
    """
    format = check_table_output(path, format, is_live)
    tables = iter(tables)
    first_table = next(tables, None)
    if first_table is None:
        raise ParameterError("tables must contain at least one table, which gives the column names.")
    tables = chain([first_table], tables)
    with ExitStack() as stack:
        stack.enter_context(convert_write_errors("standard output" if path == "-" else path, SourceError))
        if path == "-":
            file = sys.stdout.buffer
        elif is_live:
            file = stack.enter_context(Path(path).open("wb"))
        else:
            file = stack.enter_context(open_output_file(Path(path), SourceError))
        tables = _flush_after_each(tables, file)
        if compression := split_name(Path(path).name.lower()).compression:
            file = stack.enter_context(_COMPRESSORS_BY_EXTENSION[compression](file))
        write_format = _write_parquet if format == "parquet" else TextWriter(format).write_tables
        write_format(tables, first_table.schema, file)
        file.flush()


def _flush_after_each(tables: Iterable[pa.Table], file: BinaryIO) -> Iterator[pa.Table]:
    for table in tables:
        yield table
        file.flush()


def _validate_format(format: str | None, path: str) -> str:
    if format is None:
        extensions = ", ".join(f".{name}" for name in FORMATS)
        raise SourceError(f"The extension of {path} names no event format. Use one of {extensions}.")
    if format not in FORMATS:
        raise ParameterError(
            f"format must be one of {format_names(FORMATS)}, not {quote_text(format)}."
            + format_suggestion(format, FORMATS)
        )
    return format


def _write_parquet(tables: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO) -> None:
    import pyarrow.parquet

    # Nearly every float is distinct, and nearly every page has every state, so these would only cost time.
    options = {
        "use_dictionary": [field.name for field in schema if not pa.types.is_floating(field.type)],
        "write_statistics": [field.name for field in schema if not pa.types.is_dictionary(field.type)],
    }
    with pyarrow.parquet.ParquetWriter(file, schema, **options) as writer:
        for table in tables:
            writer.write_table(table)
