"""Sources to counts, for `site`, `fit` and `Estimator`."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import cast

import numpy as np

from streambn.errors import StreambnError
from streambn.events.batches import BatchCounter, CountedBatch, EncodedRows, group_rows
from streambn.events.context import EventContext
from streambn.events.encoder import EventEncoder, create_encoder
from streambn.networks.network import Network
from streambn.tables.read_options import ReadOptions
from streambn.tables.scheduling import read_sources
from streambn.tables.sources.validation import validate_sources
from streambn.tables.tracking.offsets import ClaimPartitions, OffsetTable
from streambn.tables.tracking.positions import PositionTable

_Chunks = Generator[EncodedRows | None, None, None]


def count_sources(
    network: Network,
    sources: Sequence[str],
    options: ReadOptions,
    *,
    positions: Mapping[str, bytes] | None = None,
    stop: threading.Event | None = None,
    claim_partitions: ClaimPartitions | None = None,
    counter: BatchCounter | None = None,
    get_counter: Callable[[], tuple[BatchCounter, ReadOptions]] | None = None,
) -> Iterator[CountedBatch]:
    """Yield the counts of files, directories, pipes and topics, until they end or `stop` is set.

    An invalid row is reported in its batch. A problem with a whole source raises `SourceError`, after the batches that
    precede it. `positions` is the table of what has been counted before, with each batch's changes applied to it. If it
    is None, every source is read from its start. `claim_partitions` is called before a partition's first read.
    `get_counter` is polled between batches, for the counter and the options that a migration has brought.
    """
    context = EventContext(create_encoder(network, options), options)
    current_counter = counter or BatchCounter(network)
    classified_sources = validate_sources(sources, options)
    table = None if positions is None else PositionTable(positions)
    offsets = OffsetTable(positions or {}, claim_partitions)
    held_file_count = None

    def count_group(group: list[EncodedRows]) -> Iterator[CountedBatch]:
        nonlocal held_file_count
        changed_positions = offsets.drain_changes() | (table.drain_changes() if table else {})
        if group or changed_positions or (table and len(table.held_paths) != held_file_count):
            held_file_count = len(table.held_paths) if table else 0
            batch = count_rows(context.encoder, current_counter, group, changed_positions)
            yield replace(batch, held_file_count=held_file_count)

    try:
        with closing(read_sources(context, classified_sources, table, offsets, stop or threading.Event())) as chunks:
            for group in group_rows(chunks, network, is_live=options.follow or bool(classified_sources.pipes)):
                yield from count_group(group)
                if (
                    get_counter
                    and (latest := get_counter())[0] is not current_counter
                    and context.is_encoder_replaceable
                ):
                    current_counter = latest[0]
                    context.replace_encoder(create_encoder(current_counter.network, latest[1]))
    except StreambnError:
        yield from count_group([])
        raise
    yield from count_group([])


def count_rows(
    encoder: EventEncoder, counter: BatchCounter, group: Sequence[EncodedRows], positions: dict[str, bytes]
) -> CountedBatch:
    codes = np.concatenate([encoder.unpack_codes(b""), *(rows.codes for rows in group)])
    encoder.warn_of_other_states(codes)
    rejected_rows = [row for rows in group for row in rows.rejected_rows]
    return replace(counter.count_codes(codes), rejected_rows=rejected_rows, positions=positions)


def read_rows(
    context: EventContext, sources: Sequence[str], stop: threading.Event, skips_copies: bool = False
) -> Generator[EncodedRows | None, None, None]:
    """Yield the rows of `sources` from their start and in order, and None before waiting for input.

    With `skips_copies`, a file that repeats an earlier one is treated as by a site, and a held one is an error.
    """
    chunks = read_sources(
        context, validate_sources(sources, context.options), None, OffsetTable({}), stop, skips_copies
    )
    return cast(_Chunks, chunks)
