"""Division of a file into tasks.

A boundary between byte ranges is only a guess at the start of a record. The client uses a range's result only if
the text before the range has turned out to end there, so a wrong guess costs time and changes no count.
"""

import codecs
import os
from collections.abc import Iterator
from itertools import pairwise

from streambn.backfill.tasks import ByteRange, RowGroups, Span, Task, WholeText, compute_digest
from streambn.errors import SourceError
from streambn.events.context import EventContext
from streambn.tables.sources.files import EventFile, FileSource
from streambn.tables.text_reader import ChunkParser, TextReader
from streambn.tables.tracking.positions import Position

_PROBE_SIZE = 2**16
_PARQUET_FOOTER_SIZE = 2**16


def can_split_text(file: EventFile, encoding: str, split_size: int) -> bool:
    """Return whether to divide a file into byte ranges.

    The client hashes every range in sequence. For compressed text and S3 objects that would take as long as parsing.
    """
    is_plain_text = file.format != "parquet" and not file.compression and not file.entity_tag
    return is_plain_text and file.get_version().size > split_size and _is_decodable_by_line(encoding)


def split_file(context: EventContext, file: EventFile, start: Position | None, split_size: int) -> list[Task]:
    """Return the tasks for what follows `start`, in order. Byte ranges ignore it, and leave out both ends."""
    if file.format == "parquet":
        return list(_split_parquet(context, file, start.row_count if start else 0, split_size))
    if can_split_text(file, context.options.encoding, split_size):
        return split_text(context, file, 0, split_size)
    size = file.get_version().size
    return [_create_task(file, WholeText(start, size), ((0, size),), size)]


def split_text(context: EventContext, file: EventFile, offset: int, split_size: int) -> list[Task]:
    """Return adjacent byte ranges, from after `offset` and the header to shortly before the end of the file."""
    parser, head_size = read_header(context, file)
    first_offset, last_offset = max(offset, head_size), file.get_version().size - _PROBE_SIZE
    if parser is None or first_offset >= last_offset:
        return []
    offsets = [*range(first_offset, last_offset, split_size), last_offset]
    boundaries = {_find_boundary(file, parser, context.options.encoding, offset) for offset in offsets}
    spans = ((0, head_size),)
    digest = compute_digest(file, spans)
    return [
        _create_task(file, ByteRange(start, stop), spans, stop, digest)
        for start, stop in pairwise(sorted(filter(None, boundaries)))
    ]


def read_header(context: EventContext, file: EventFile) -> tuple[ChunkParser | None, int]:
    """Return a text file's parser, and the number of stored bytes that were read to find it."""
    source = FileSource(file)
    reader = TextReader(context, source, file.name, file.format)
    while reader.parser is None and not reader.is_finished:
        for _ in reader.read_chunk():
            pass
    return reader.parser, source.raw.offset


def _is_decodable_by_line(encoding: str) -> bool:
    """Return whether the encoding is UTF-8, or has one byte per character and the line breaks of ASCII."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return True
    create_decoder = codecs.getincrementaldecoder(encoding)
    try:
        texts = [create_decoder("replace").decode(bytes([byte])) for byte in range(256)]
    except UnicodeError:
        return False
    return all(len(text) == 1 for text in texts) and texts[10] + texts[13] == "\n\r"


def _find_boundary(file: EventFile, parser: ChunkParser, encoding: str, offset: int) -> int | None:
    """Return the start of a line shortly after `offset`, if possible one that starts a valid record."""
    # The first and last lines may be incomplete.
    lines = file.read_bytes(_PROBE_SIZE, offset).splitlines(keepends=True)
    text = b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines[1:-1]).decode(encoding, "replace").encode()
    try:
        event_indices = parser.parse_chunk(text, 1, False).rows.lines.tolist() if text else []
    except SourceError:
        event_indices = []
    # The first lines may be inside a quoted field. After some valid records, that is unlikely.
    for index in [*event_indices[len(event_indices) // 2 :], *range(1, len(lines) - 1)]:
        # A reader would drop a byte order mark at the start of its range.
        if not lines[index].startswith(codecs.BOM_UTF8):
            return offset + sum(map(len, lines[:index]))
    return None


def _split_parquet(context: EventContext, file: EventFile, skipped_row_count: int, split_size: int) -> Iterator[Task]:
    """Yield runs of row groups that have about `split_size` values."""
    from streambn.tables.parquet import ParquetReader

    with file.open_arrow_file() as arrow_file:
        metadata = ParquetReader(arrow_file, file.name).metadata
    size = file.get_version().size
    footer = max(0, size - max(_PARQUET_FOOTER_SIZE, metadata.serialized_size + 8)), size

    def get_offset(index: int) -> int:
        if index == metadata.num_row_groups or not metadata.num_columns:
            return size
        column = metadata.row_group(index).column(0)
        return int(column.dictionary_page_offset or column.data_page_offset)

    start = row_count = 0
    for stop in range(1, metadata.num_row_groups + 1):
        row_count += metadata.row_group(stop - 1).num_rows
        value_count = (row_count - skipped_row_count) * context.encoder.network.variable_count
        if value_count <= 0:
            start = stop
        elif value_count >= split_size or stop == metadata.num_row_groups:
            span = get_offset(start), get_offset(stop)
            yield _create_task(file, RowGroups(start, stop, skipped_row_count), (span, footer), span[1])
            start, skipped_row_count = stop, row_count


def _create_task(
    file: EventFile, part: WholeText | ByteRange | RowGroups, spans: tuple[Span, ...], end_offset: int, digest: str = ""
) -> Task:
    digest = digest or compute_digest(file, spans)
    return Task(os.fsencode(file.path), file.format, file.compression, part, spans, digest, end_offset)
