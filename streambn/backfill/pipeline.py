"""Sources to counts, with the parsing done by workers.

The client goes through the files in order, with the readers and the position table of `site`. Wherever a worker has
a result for the next part, the reader skips that part. So each batch extends a counted prefix, as a site's does.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import accumulate
from typing import cast

import numpy as np

from streambn.backfill.splitting import can_split_text
from streambn.backfill.task_queue import Executor, TaskQueue
from streambn.backfill.tasks import ByteRange, ClusterError, Counted, Declined, Failed, RowGroups, Task, WholeText
from streambn.backfill.worker import DIFFERENT_FILE_PROBLEM
from streambn.errors import ParameterError, StreambnError
from streambn.events.batches import BatchCounter, CountedBatch, EncodedRows
from streambn.events.context import EventContext
from streambn.events.encoder import create_encoder
from streambn.events.pipeline import count_rows
from streambn.networks.network import Network
from streambn.storage import unpack_counts
from streambn.tables.file_reader import FileReader
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import Rows
from streambn.tables.scheduling import read_files, retain_heap
from streambn.tables.sources.files import FileVersion
from streambn.tables.sources.interruption import ReadStoppedError
from streambn.tables.sources.listing import list_file_versions
from streambn.tables.sources.validation import validate_sources
from streambn.tables.tracking.positions import PositionTable
from streambn.tables.tracking.tracker import FileTracker

logger = logging.getLogger(__name__)

# Large tasks amortise Dask's overhead, and small ones keep every worker busy until the end.
_TARGET_TASK_COUNT = 64
_MIN_SPLIT_SIZE = 2**22
_MAX_SPLIT_SIZE = 2**27

ProgressCallback = Callable[[int, int], None]


def list_stored_files(sources: Sequence[str], options: ReadOptions) -> dict[str, FileVersion]:
    """Return each file of `sources`. Raise `ParameterError` for a source that cannot be read twice."""
    classified = validate_sources(sources, options)
    if classified.pipes or classified.topics:
        source = classified.pipes[0] if classified.pipes else f"the topic {classified.topics[0].name}"
        raise ParameterError(
            f"A backfill reads files, directories and s3:// URLs, so it cannot read {source}. Use `streambn site`."
        )
    return list_file_versions(classified, options.format)


def count_stored_sources(
    network: Network,
    sources: Sequence[str],
    options: ReadOptions,
    *,
    positions: Mapping[str, bytes],
    stop: threading.Event,
    executor: Executor,
    report_progress: ProgressCallback | None = None,
    split_size: int | None = None,
    claim_partitions: object = None,
    counter: BatchCounter | None = None,
) -> Iterator[CountedBatch]:
    """Yield the counts, rejected rows and positions that `streambn.events.pipeline.count_sources` would.

    `report_progress` takes the stored bytes that are done and their total. `split_size` is a task's size in bytes.
    `counter` counts the parts that no worker reads.
    """
    retain_heap()
    context = EventContext(create_encoder(network, options), options)
    counter = counter or BatchCounter(network)
    table = PositionTable(positions)
    tracker = FileTracker(context, table, stop)
    try:
        versions = tracker.locate_files(list_stored_files(sources, options), sources)
    except ReadStoppedError:
        return
    sizes = {name: version.size for name, version in versions.items()}
    total_size = sum(sizes.values())
    offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    split_size = split_size or min(_MAX_SPLIT_SIZE, max(_MIN_SPLIT_SIZE, total_size // _TARGET_TASK_COUNT))
    queue = TaskQueue(executor, context, tracker, list(sizes), split_size)

    def read_to_end(reader: FileReader) -> Iterator[Rows | CountedBatch]:
        name = reader.file.name
        if can_split_text(reader.file, options.encoding, split_size):
            # A position is an offset in normalised text, so only reading finds its offset in the stored bytes.
            while not reader.text_reader.is_past_start and not reader.is_idle:
                yield from reader.read_chunk(follow=False)
            if reader.is_idle:
                return
        task = None
        for task, worker, result in queue.iterate_results(reader):
            yield from _apply_result(context, reader, task, worker, result)
            if report_progress:
                report_progress(offsets[name] + min(task.end_offset, sizes[name]), total_size)
        if task is None or isinstance(task.part, ByteRange):
            yield from reader.read_to_end()
        reader.mark_complete()

    def drain_positions() -> Iterator[CountedBatch]:
        yield replace(
            count_rows(context.encoder, counter, [], table.drain_changes()), held_file_count=len(table.held_paths)
        )

    try:
        with suppress(ReadStoppedError), closing(read_files(context, sizes, tracker, stop, read_to_end)) as items:
            for item in items:
                if isinstance(item, CountedBatch):
                    yield replace(item, positions=table.drain_changes())
                else:
                    yield count_rows(context.encoder, counter, [cast(EncodedRows, item)], table.drain_changes())
    except StreambnError:
        yield from drain_positions()
        raise
    yield from drain_positions()
    if not stop.is_set():
        if report_progress:
            report_progress(total_size, total_size)
        tracker.holds.raise_error()


def _apply_result(
    context: EventContext, reader: FileReader, task: Task, worker: str, result: Counted | Declined | Failed
) -> Iterator[Rows | CountedBatch]:
    """Advance `reader` to the end of the task's part, by skipping it if `result` is usable and else by reading it."""
    part, line_offset = task.part, 0
    if isinstance(result, Failed):
        raise _create_worker_error(worker, result.problem)
    if isinstance(part, ByteRange):
        yield from reader.read_to_offset(part.start)
        line_offset = reader.text_reader.line_count
        if not reader.text_reader.is_between_records:
            result = Declined("The range starts inside a quoted field.")
    if isinstance(result, Declined):
        logger.info("Reading a part of %s without the workers. %s", reader.file.name, result.reason)
        yield from _read_part(reader, part)
        return
    if isinstance(part, ByteRange):
        if not reader.skip_to_offset(part.stop, result.line_count, result.checksum):
            raise _create_worker_error(worker, DIFFERENT_FILE_PROBLEM.format(reader.file.path))
    elif isinstance(part, RowGroups):
        reader.skip_rows(result.event_count + len(result.rejected_rows))
    elif result.position:
        reader.skip_to_end(result.position)
    else:
        # The file has no records, which the reader may have to warn of.
        yield from reader.read_to_end()
        return
    context.encoder.warn_of_other_states(context.encoder.unpack_codes(result.code_sample))
    rows = [replace(row, source=reader.file.name, line=row.line + line_offset) for row in result.rejected_rows]
    network = context.encoder.network
    imputed_totals = np.array(result.imputed_totals) if result.imputed_totals else None
    yield CountedBatch(
        unpack_counts(result.counts, network.cell_count), result.event_count, rows, imputed_totals=imputed_totals
    )


def _read_part(reader: FileReader, part: WholeText | ByteRange | RowGroups) -> Iterator[Rows]:
    if isinstance(part, ByteRange):
        return reader.read_to_offset(part.stop)
    if isinstance(part, RowGroups):
        return reader.read_row_groups(range(part.start, part.stop))
    return reader.read_to_end()


def _create_worker_error(worker: str, problem: str) -> ClusterError:
    return ClusterError(
        f"The Dask worker {worker} {problem} Every worker must see the same files at the same absolute paths, or be "
        "allowed to read the same s3:// URLs."
    )
