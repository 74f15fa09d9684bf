"""Reading of files, directories, S3 objects and pipes as blocks of raw rows, without a network."""

import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, repeat
from pathlib import Path

import msgspec

from streambn.errors import EventError, ParameterError, SourceError, quote_text
from streambn.events.json_parser import decode_extended_json
from streambn.events.pipeline import check_sources
from streambn.limits import MAX_RECORD_BYTES
from streambn.network_learning.blocks import (
    Block,
    ObjectBlock,
    iterate_array_blocks,
    iterate_object_blocks,
    select_block_row_count,
)
from streambn.network_learning.columns import ColumnIndex
from streambn.network_learning.csv_rows import read_csv
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow
from streambn.tables.sources.files import EventFile, FileSource, open_event_file
from streambn.tables.sources.listing import classify_sources, list_event_files
from streambn.tables.sources.names import split_name
from streambn.tables.sources.pipe import Pipe, wait_for_pipes
from streambn.tables.sources.text import BYTE_ORDER_MARK, ByteSource, TextSource, UndecodableTextError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1
_PARQUET_BUFFER_SIZE = 2**16
_OBJECT_BUFFER_SIZE = 2**20


class _BlockingPipe(Pipe):
    """A pipe that returns no bytes only at its end."""

    def read_chunk(self) -> bytes:
        while not (data := super().read_chunk()) and not self.is_finished:
            wait_for_pipes([self], _POLL_SECONDS)
        return data


def read_sources(column_index: ColumnIndex, sources: Sequence[str], options: ReadOptions) -> Iterator[Block]:
    """Yield the rows of `sources`. Raise `SourceError` if most rows of a source are invalid."""
    classified = classify_sources(sources)
    if classified.topics:
        raise ParameterError(
            "This command cannot read a Kafka topic directly. Save some of its messages to a JSON Lines file, "
            "or pipe them to the source -."
        )
    check_sources(sources, options)
    inodes = set()
    file_names = [*classified.files, *list_event_files(classified.directories, options.format)]
    for name in file_names:
        with open_event_file(name, options.format, threading.Event()) as file:
            if (inode := file.get_version().inode) in inodes:
                continue
            inodes.add(inode)
            if file.format == "parquet":
                yield from _read_parquet(column_index, file)
            else:
                yield from _read_text(column_index, name, FileSource(file), options.encoding, file.format)
    for name in classified.pipes:
        with closing(_BlockingPipe(name, follow=False)) as pipe:
            pipe_format = options.format or split_name(Path(name).name).format
            if pipe_format == "parquet":
                yield from _read_parquet_pipe(column_index, pipe)
            else:
                yield from _read_text(column_index, pipe.name, pipe, options.encoding, pipe_format)
    _report_partition_columns(column_index, file_names)


def _report_partition_columns(column_index: ColumnIndex, file_names: Sequence[str]) -> None:
    for directory in dict.fromkeys(part for name in file_names for part in Path(name).parent.parts):
        key, equals_sign, _ = directory.partition("=")
        if equals_sign:
            problem = (
                f"it is a partition key, and directory names such as {quote_text(directory)} are not read as values"
            )
            column_index.add_unreadable_column(key, problem)


def _iterate_lines(
    source: str, byte_source: ByteSource, encoding: str, oversized_rows: list[RejectedRow]
) -> Iterator[str]:
    """Yield every line. An oversized one is listed and yielded as blank, which preserves the line numbers."""
    partial_line, line_count = bytearray(), 0

    def decode_partial_line() -> str:
        if len(partial_line) <= MAX_RECORD_BYTES:
            return partial_line.decode()
        reason = f"The line exceeds the limit of {MAX_RECORD_BYTES:,} bytes."
        oversized_rows.append(RejectedRow(source, line_count + 1, "", reason))
        return ""

    try:
        for chunk in iter(TextSource(byte_source, encoding).read_chunk, b""):
            first_part, line_break, other_parts = chunk.partition(b"\n")
            if len(partial_line) <= MAX_RECORD_BYTES:
                partial_line += first_part
            if line_break:
                whole_lines, line_break, rest = other_parts.rpartition(b"\n")
                lines = [decode_partial_line(), *(whole_lines.decode().split("\n") if line_break else ())]
                partial_line[:] = rest
                line_count += len(lines)
                yield from lines
    except UndecodableTextError as error:
        raise SourceError(f"{source}, line {line_count + 1}: {error}") from None
    yield decode_partial_line()


def _read_text(
    column_index: ColumnIndex, source: str, byte_source: ByteSource, encoding: str, text_format: str | None
) -> Iterator[Block]:
    oversized_rows: list[RejectedRow] = []
    lines = _iterate_lines(source, byte_source, encoding, oversized_rows)
    blank_count, first_text = next(((index, text) for index, text in enumerate(lines) if text.strip()), (0, ""))
    if not first_text and not oversized_rows:
        logger.warning("%s is empty.", source)
        return
    lines = chain(repeat("", blank_count), [first_text], lines)
    blocks: Iterator[Block]
    if text_format == "jsonl" or (text_format is None and first_text.lstrip().startswith("{")):
        blocks = iterate_object_blocks(column_index, source, _decode_objects(source, lines))
    else:
        blocks = read_csv(column_index, source, lines)
    row_count, rejected_count, first_rejected_row = 0, 0, None
    # The last block collects the oversized lines that no other block follows.
    for block in chain[Block](blocks, [ObjectBlock()]):
        block.rejections += [(block.row_count, row) for row in oversized_rows]
        oversized_rows.clear()
        if block.rejections and not rejected_count:
            first_rejected_row = min((row for _, row in block.rejections), key=lambda row: row.line)
        row_count += block.row_count
        rejected_count += len(block.rejections)
        if block.row_count or block.rejections:
            yield block
    if rejected_count > row_count:
        raise SourceError(f"Most rows of {source} are invalid. The first is {first_rejected_row}")
    if rejected_count:
        logger.warning("Invalid rows were skipped, %d in all. The first is %s", rejected_count, first_rejected_row)


def _decode_objects(source: str, lines: Iterator[str]) -> Iterator[dict[str, object] | RejectedRow]:
    decode_object = msgspec.json.Decoder(dict).decode
    for line, text in enumerate(lines, 1):
        try:
            yield decode_object(text)
        except (msgspec.DecodeError, RecursionError):
            try:
                if (text := text.removeprefix(BYTE_ORDER_MARK)).strip():
                    yield decode_extended_json(text)
            except EventError as error:
                yield RejectedRow(source, line, text, str(error))


def _read_parquet(column_index: ColumnIndex, file: EventFile) -> Iterator[Block]:
    import pyarrow.parquet

    with file.open_arrow_file() as arrow_file:
        try:
            # Each read of an S3 object is a request.
            buffer_size = _OBJECT_BUFFER_SIZE if file.entity_tag else _PARQUET_BUFFER_SIZE
            reader = pyarrow.parquet.ParquetFile(arrow_file, buffer_size=buffer_size, pre_buffer=False)
            batches = reader.iter_batches(select_block_row_count(reader.metadata.num_columns), use_threads=False)
            yield from iterate_array_blocks(column_index, file.name, batches)
        except (pyarrow.ArrowException, OSError) as error:
            raise SourceError(f"Cannot read {file.name} as Parquet: {error}") from None
    file.check_entity_tag()


def _read_parquet_pipe(column_index: ColumnIndex, pipe: Pipe) -> Iterator[Block]:
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(iter(pipe.read_chunk, b""))
            file.flush()
            with EventFile(Path(f"/dev/fd/{file.fileno()}"), pipe.name, "parquet", threading.Event()) as copy:
                yield from _read_parquet(column_index, copy)
    except OSError as error:
        raise SourceError(f"Cannot copy {pipe.name} to a temporary file: {error.strerror}.") from None
