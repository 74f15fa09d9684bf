"""The task that a Dask worker runs. It changes no state, so it may run any number of times."""

import ctypes
import platform
import threading
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import msgpack

from streambn.backfill.splitting import read_header
from streambn.backfill.tasks import (
    ByteRange,
    Counted,
    Declined,
    Failed,
    Request,
    Result,
    RowGroups,
    Task,
    WholeText,
    compute_digest,
)
from streambn.errors import SourceError
from streambn.events.batches import group_rows
from streambn.events.context import EventContext
from streambn.events.em.streaming import StreamCounter
from streambn.events.encoder import create_encoder
from streambn.networks.serialization import deserialize_network
from streambn.storage import pack_counts
from streambn.tables.file_reader import FileReader
from streambn.tables.rows import RejectedRow, Rows
from streambn.tables.sources.files import EventFile, FileSource, open_event_file
from streambn.tables.text_reader import TextReader
from streambn.tables.tracking.positions import Cursor, PositionTable

DIFFERENT_FILE_PROBLEM = "sees other content at {} than this machine does, or the file has changed meanwhile."

_MAX_REJECTED_SIZE = 2**23
_REJECTED_ROW_OVERHEAD = 200
_REJECTED_SIZE_REASON = "There are too many invalid rows to hold in memory."
_SAMPLE_EVENT_COUNT = 200
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# An `EventContext` is not thread-safe, and too slow to create for each small file.
_thread_state = threading.local()


def run_task(payload: bytes) -> bytes:
    """Take an encoded `Request`, and return the encoded list of its tasks' results."""
    request = msgpack.decode(payload, type=Request)
    if getattr(_thread_state, "key", None) != (request.network, request.options):
        _raise_malloc_thresholds()
        encoder = create_encoder(deserialize_network(request.network), request.options)
        _thread_state.context = EventContext(encoder, request.options)
        _thread_state.key = request.network, request.options
    context: EventContext = _thread_state.context
    # The tasks of a request share one local model, since each may be a small file.
    counter = StreamCounter(context.encoder.network, request.options)
    results: list[Result] = []
    rejected_size = 0
    for task in request.tasks:
        is_full = rejected_size > _MAX_REJECTED_SIZE
        results.append(Declined(_REJECTED_SIZE_REASON) if is_full else _count_task(context, counter, task))
        if isinstance(results[-1], Counted):
            rejected_size += _measure_rows(results[-1].rejected_rows)
    return msgpack.encode(results)


def _raise_malloc_thresholds() -> None:
    """Keep each chunk's temporary arrays in the heap. With the thresholds of a Dask nanny, page faults dominate."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 2**24)
        set_option(_M_TRIM_THRESHOLD, 2**25)


def _count_task(context: EventContext, counter: StreamCounter, task: Task) -> Result:
    # The name is only for messages, and MessagePack strings cannot hold an undecodable one.
    name = task.file_name.encode(errors="replace").decode()
    try:
        file = open_event_file(task.file_name, None, threading.Event())
    except SourceError as error:
        return Failed(f"cannot read a source. {str(error).replace(task.file_name, name)}")
    with file:
        # The path is resolved, so its extensions may differ from those of the name that the user gave.
        file.name, file.format, file.compression = name, task.format, task.compression
        try:
            if compute_digest(file, task.spans) != task.digest:
                return Failed(DIFFERENT_FILE_PROBLEM.format(name))
            if isinstance(task.part, WholeText):
                return _count_whole_text(context, counter, file, task.part)
            if isinstance(task.part, ByteRange):
                return _count_byte_range(context, counter, file, task.part)
            return _count_row_groups(context, counter, file, task.part)
        except OSError as error:
            return Failed(f"cannot read {name}: {error.strerror}.")
        except SourceError as error:
            return Declined(str(error))


def _count_whole_text(context: EventContext, counter: StreamCounter, file: EventFile, part: WholeText) -> Result:
    table = PositionTable({})
    reader = FileReader(
        context, file, table, table.create_position(file.path, **part.start.get_progress() if part.start else {})
    )
    reader.source.raw.end_offset = part.size
    reader.text_reader.warns_if_empty = False  # The client logs that warning.
    result = _sum_rows(context, counter, reader.read_to_end())
    result.position = reader.get_start()
    return result


def _count_byte_range(context: EventContext, counter: StreamCounter, file: EventFile, part: ByteRange) -> Result:
    source, cursor = FileSource(file, offset=part.start), Cursor(0)
    source.raw.end_offset, source.is_finished = part.stop, False
    reader = TextReader(context, source, file.name, file.format, cursor, parser=read_header(context, file)[0])

    def read_rows() -> Iterable[Rows]:
        while not reader.is_idle:
            yield from reader.read_chunk()

    result = _sum_rows(context, counter, read_rows())
    if not reader.is_between_records:
        return Declined("The range ends inside a quoted field.")
    result.line_count, result.checksum = reader.line_count, cursor.compute_checksum(b"")
    return result


def _count_row_groups(context: EventContext, counter: StreamCounter, file: EventFile, part: RowGroups) -> Result:
    with file.open_arrow_file() as arrow_file:
        row_groups = range(part.start, part.stop)
        rows = context.read_parquet_rows(arrow_file, file.name, part.skipped_row_count, row_groups)
        return _sum_rows(context, counter, rows)


def _measure_rows(rows: list[RejectedRow]) -> int:
    return sum(len(row.record) + len(row.reason) + _REJECTED_ROW_OVERHEAD for row in rows)


def _sum_rows(context: EventContext, counter: StreamCounter, chunks: Iterable[Rows]) -> Counted:
    network = context.encoder.network
    total = counter.create_empty_batch()
    result, rejected_size = Counted(b"", 0, [], b""), 0
    for group in filter(None, group_rows(chunks, network)):
        codes = np.concatenate([rows.codes for rows in group])
        total.add_counts(counter.count_codes(codes))
        result.code_sample = result.code_sample or codes[:_SAMPLE_EVENT_COUNT].astype(context.encoder.dtype).tobytes()
        rejected_rows = [replace(row, source="") for rows in group for row in rows.rejected_rows]
        result.rejected_rows += rejected_rows
        rejected_size += _measure_rows(rejected_rows)
        if rejected_size > _MAX_REJECTED_SIZE:
            raise SourceError(_REJECTED_SIZE_REASON)
    result.counts, result.event_count = pack_counts(total.counts), total.event_count
    result.imputed_totals = None if total.imputed_totals is None else total.imputed_totals.tolist()
    return result
