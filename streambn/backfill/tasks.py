"""What the client and the workers exchange. Both travel as MessagePack, so the scheduler needs no streambn."""

import os
from typing import TypeAlias

from msgspec import Struct
from xxhash import xxh3_64

from streambn.errors import StreambnError
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow
from streambn.tables.sources import text
from streambn.tables.sources.files import EventFile
from streambn.tables.sources.interruption import ReadStoppedError
from streambn.tables.tracking.positions import Position

Span: TypeAlias = tuple[int, int]


class ClusterError(StreambnError):
    """The Dask cluster cannot be reached, or a worker cannot do its task."""


class WholeText(Struct, frozen=True, tag=True):
    """A text file's records after `start`, within its first `size` stored bytes."""

    start: Position | None
    size: int


class ByteRange(Struct, frozen=True, tag=True):
    """Whole lines of an uncompressed text file. The first is presumed to start a record."""

    start: int
    stop: int


class RowGroups(Struct, frozen=True, tag=True):
    """Consecutive Parquet row groups, without the rows that are among the file's first `skipped_row_count`."""

    start: int
    stop: int
    skipped_row_count: int


class Task(Struct, frozen=True):
    """A part of one file. A worker's file must have the same `digest` of `spans` as the client's."""

    path: bytes
    format: str | None
    compression: str
    part: WholeText | ByteRange | RowGroups
    spans: tuple[Span, ...]
    digest: str
    # The offset in the stored bytes that counts as reached once the task is done.
    end_offset: int

    @property
    def file_name(self) -> str:
        return os.fsdecode(self.path)


class Request(Struct):
    network: bytes
    options: ReadOptions
    tasks: list[Task]


class Counted(Struct, tag=True):
    """A task's result.

    Attributes:
        rejected_rows: The invalid rows, without their source. Those of a `ByteRange` are numbered from its first line.
        code_sample: The codes of the first events, for the warning about `other` states.
        position: The position after a `WholeText`.
        line_count: The number of lines of a `ByteRange`.
        checksum: The hash of the normalised text of a `ByteRange`.
    """

    counts: bytes
    event_count: int
    rejected_rows: list[RejectedRow]
    code_sample: bytes
    position: Position | None = None
    line_count: int = 0
    checksum: int = 0
    imputed_totals: list[int] | None = None


class Declined(Struct, tag=True):
    """The part has to be read in sequence, by the client. That also raises any error at its true line."""

    reason: str


class Failed(Struct, tag=True):
    """The worker cannot read the client's file. `problem` completes a sentence that starts with the worker."""

    problem: str


Result: TypeAlias = Counted | Declined | Failed


def compute_digest(file: EventFile, spans: tuple[Span, ...]) -> str:
    """Return the hash of the stored bytes in `spans`, or an object's entity tag."""
    if file.entity_tag:
        return file.entity_tag
    content_hash = xxh3_64()
    for start, stop in spans:
        for offset in range(start, stop, text.CHUNK_SIZE):
            if file.stop.is_set():
                raise ReadStoppedError
            content_hash.update(file.read_bytes(min(text.CHUNK_SIZE, stop - offset), offset))
    return content_hash.hexdigest()
