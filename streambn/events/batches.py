"""The results of reading events: encoded rows, and their counts."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from streambn.errors import StreambnError
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.counting.code_columns import select_chunk_event_count
from streambn.networks.network import Codes, IntArray, Network
from streambn.tables.rows import RejectedRow, Rows

_MAX_GROUP_SECONDS = 0.25
_MAX_LIVE_GROUP_SECONDS = 0.025
_MAX_GROUP_REJECTED_SIZE = 2**20


@dataclass
class EncodedRows(Rows):
    """Rows with the state codes of the valid ones. `kept_columns` has the encoder's `kept_names`."""

    codes: Codes = field(kw_only=True)


@dataclass
class CountedBatch:
    """The cell counts of some events, with the source positions that must be committed together with them.

    `positions` holds the changed entries of the position table. An empty value deletes its entry.
    `held_file_count` is the number of held files, or None if the batch is not from files.
    `imputed_totals` is the part of each variable's counts that is imputed, if any. `window` replaces the stored events
    that a site's local model is fitted to. `version` is that of the `BatchCounter`.
    """

    counts: IntArray
    event_count: int
    rejected_rows: list[RejectedRow] = field(default_factory=list)
    positions: dict[str, bytes] = field(default_factory=dict)
    held_file_count: int | None = None
    imputed_totals: IntArray | None = None
    window: bytes | None = None
    version: int = 0

    def add_counts(self, other: "CountedBatch") -> None:
        """Add the events of a later batch, without its rejected rows and positions."""
        self.counts += other.counts
        self.event_count += other.event_count
        if other.imputed_totals is not None:
            self.imputed_totals = other.imputed_totals + (0 if self.imputed_totals is None else self.imputed_totals)
        self.window = other.window or self.window


class BatchCounter:
    """Counts events, and skips each incomplete family. The subclasses in `streambn.events.em` do more."""

    # The number of migrations between the start of a site's run and `network`.
    version = 0

    def __init__(self, network: Network) -> None:
        self.network = network
        self._cell_counter = CellCounter(network)

    def count_codes(self, codes: Codes) -> CountedBatch:
        return CountedBatch(self._cell_counter.count_codes(codes), len(codes), version=self.version)

    def may_block(self, codes: Codes) -> bool:
        """Return whether `count_codes(codes)` may fit a model, or wait for another thread that does."""
        return False

    def create_empty_batch(self) -> CountedBatch:
        return CountedBatch(np.zeros(self.network.cell_count, np.int64), 0, version=self.version)


def group_rows(
    chunks: Iterable[Rows | None], network: Network, *, is_live: bool = False
) -> Iterator[list[EncodedRows]]:
    """Collect consecutive chunks, since a large batch costs less per event. None ends a group, even an empty one.

    The rows that precede an error are yielded before it is raised.
    """
    max_row_count = select_chunk_event_count(network)
    group: list[EncodedRows] = []
    row_count, rejected_size, deadline = 0, 0, math.inf
    try:
        for rows in chunks:
            if rows and rows.row_count:
                deadline = min(
                    deadline, time.monotonic() + (_MAX_LIVE_GROUP_SECONDS if is_live else _MAX_GROUP_SECONDS)
                )
                group.append(cast(EncodedRows, rows))
                row_count += rows.row_count
                rejected_size += sum(len(row.record) + len(row.reason) for row in rows.rejected_rows)
            if (
                rows is None
                # Another chunk of this size would exceed what is counted in one pass.
                or row_count + rows.row_count > max_row_count
                or rejected_size >= _MAX_GROUP_REJECTED_SIZE
                or time.monotonic() >= deadline
            ):
                yield group
                group, row_count, rejected_size, deadline = [], 0, 0, math.inf
    except StreambnError:
        yield from [group] if group else []
        raise
    yield from [group] if group else []
