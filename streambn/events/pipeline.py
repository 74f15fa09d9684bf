"""Sources to counts, for `site`, `fit` and `Estimator`."""

import logging
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import cast

import numpy as np

from streambn.errors import ParameterError, SourceError, StreambnError, format_names, format_suggestion, quote_text
from streambn.events.batches import CountedBatch, EncodedRows, group_rows
from streambn.events.context import EventContext
from streambn.events.encoder import EventEncoder
from streambn.extras import import_extra
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.network import Network
from streambn.tables.read_options import FORMATS, ReadOptions
from streambn.tables.scheduling import read_sources
from streambn.tables.sources.listing import Sources, classify_sources, walk_directory
from streambn.tables.sources.s3 import is_object_url
from streambn.tables.tracking.offsets import ClaimPartitions, OffsetTable
from streambn.tables.tracking.positions import PositionTable

logger = logging.getLogger(__name__)

_Chunks = Generator[EncodedRows | None, None, None]


def check_sources(sources: Sequence[str], options: ReadOptions) -> None:
    """Raise `ParameterError` or `SourceError` for a problem that is known without reading or opening a source."""
    for directory in validate_sources(sources, options).directories:
        entries = list(walk_directory(directory, options.format))
        if not entries and is_object_url(directory):
            logger.warning("%s has no objects yet.", directory)
        if ignored_paths := [path for path, is_read in entries if not is_read]:
            logger.info("Ignoring files that have no event file extension: %s.", format_names(ignored_paths))


def count_sources(
    network: Network,
    sources: Sequence[str],
    options: ReadOptions,
    *,
    positions: Mapping[str, bytes] | None = None,
    stop: threading.Event | None = None,
    claim_partitions: ClaimPartitions | None = None,
) -> Iterator[CountedBatch]:
    """Yield the counts of files, directories, pipes and topics, until they end or `stop` is set.

    An invalid row is reported in its batch. A problem with a whole source raises `SourceError`, after the batches that
    precede it. `positions` is the table of what has been counted before, with each batch's changes applied to it. If it
    is None, every source is read from its start. `claim_partitions` is called before a partition's first read.
    """
    context, counter = EventContext(EventEncoder(network, options.unobserved), options), CellCounter(network)
    classified_sources = validate_sources(sources, options)
    table = None if positions is None else PositionTable(positions)
    offsets = OffsetTable(positions or {}, claim_partitions)

    def count_group(group: list[EncodedRows]) -> Iterator[CountedBatch]:
        changed_positions = offsets.drain_changes() | (table.drain_changes() if table else {})
        if group or changed_positions:
            yield count_rows(context.encoder, counter, group, changed_positions)

    try:
        with closing(read_sources(context, classified_sources, table, offsets, stop or threading.Event())) as chunks:
            for group in group_rows(chunks, network, is_live=options.follow or bool(classified_sources.pipes)):
                yield from count_group(group)
    except StreambnError:
        yield from count_group([])
        raise
    yield from count_group([])


def count_rows(
    encoder: EventEncoder, counter: CellCounter, group: Sequence[EncodedRows], positions: dict[str, bytes]
) -> CountedBatch:
    codes = np.concatenate([encoder.unpack_codes(b""), *(rows.codes for rows in group)])
    encoder.warn_of_other_states(codes)
    rejected_rows = [row for rows in group for row in rows.rejected_rows]
    return CountedBatch(counter.count_codes(codes), len(codes), rejected_rows, positions)


def read_rows(
    context: EventContext, sources: Sequence[str], stop: threading.Event, skips_copies: bool = False
) -> Generator[EncodedRows | None, None, None]:
    """Yield the rows of `sources` from their start and in order, and None before waiting for input.

    With `skips_copies`, the records that a file has copied from an earlier one are left out, as they are by a site.
    """
    chunks = read_sources(
        context, validate_sources(sources, context.options), None, OffsetTable({}), stop, skips_copies
    )
    return cast(_Chunks, chunks)


def validate_sources(sources: Sequence[str], options: ReadOptions) -> Sources:
    """Classify `sources`, and raise the errors of `check_sources`."""
    if options.format is not None and options.format not in FORMATS:
        raise ParameterError(
            f"There is no format {quote_text(str(options.format))}.{format_suggestion(str(options.format), FORMATS)} "
            f"The formats are {format_names(FORMATS)}."
        )
    try:
        "a".encode(options.encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise ParameterError(
            f"There is no text encoding {quote_text(str(options.encoding))}. Examples are utf-8, utf-16 and cp1252."
        ) from None
    classified_sources = classify_sources(sources)
    if classified_sources.topics:
        import_extra("confluent_kafka", "kafka")
        if options.format not in (None, "jsonl"):
            raise ParameterError(f"Each Kafka message must be a JSON object, so `format=` cannot be {options.format}.")
    for directory in classified_sources.directories:
        if not options.follow and not any(is_read for _, is_read in walk_directory(directory, options.format)):
            if is_object_url(directory) and not any(walk_directory(directory, options.format)):
                raise SourceError(f"{directory} does not exist: no object has this key, or is below this prefix.")
            raise SourceError(
                f"The directory {directory} has no event files: .csv, .tsv, .jsonl, .ndjson or .parquet, optionally "
                "compressed. With `format=`, it may have .json, .log, .txt and .dat files instead."
            )
    return classified_sources
