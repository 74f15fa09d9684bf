"""Sampled events, counted once per flush for the sites and once in bulk for the reference."""

import numpy as np

from streambn.model import Model
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.network import Codes, IntArray
from streambn.networks.sampling import Sampler

_BLOCK_ENTRIES = 2**23


class EventStream:
    """A finite stream of independent events, sampled in blocks of bounded size."""

    def __init__(self, truth: Model, event_count: int, rng: np.random.Generator) -> None:
        network = truth.network
        # What exact counting would send with the same flushes: one update for each cell that changed.
        self.changed_cell_count = 0
        self._truth = truth
        self._sampler = Sampler(network, truth.cpds)
        self._counter = CellCounter(network)
        self._rng = rng
        self._unsampled_count = event_count
        self._block_size = max(1, _BLOCK_ENTRIES // network.variable_count)
        self._block: Codes = np.zeros((0, network.variable_count), np.int8)
        # The events of the block that have been taken, and those that are included in `_reference_counts`.
        self._position = self._reference_position = 0
        self._reference_counts = np.zeros(network.cell_count, np.int64)

    def set_truth(self, truth: Model) -> None:
        """Sample all further events from `truth`, which must have the same network."""
        if truth is not self._truth:
            self._truth, self._sampler = truth, Sampler(truth.network, truth.cpds)
            self._unsampled_count += len(self._block) - self._position
            self._block = self._block[: self._position]

    def count_next_events(self, event_count: int) -> IntArray:
        """Return the cell counts of the next `event_count` events, which make up one flush."""
        counts = self._counter.count_codes(codes := self._take_codes(event_count))
        while event_count := event_count - len(codes):
            counts += self._counter.count_codes(codes := self._take_codes(event_count))
        self.changed_cell_count += int(np.count_nonzero(counts))
        return counts

    def compute_reference_counts(self) -> IntArray:
        """Return the counts of all events taken so far, without using the counts of the flushes."""
        self._reference_counts += self._counter.count_codes(self._block[self._reference_position : self._position])
        self._reference_position = self._position
        return self._reference_counts.copy()

    def _take_codes(self, max_count: int) -> Codes:
        if self._position == len(self._block):
            assert self._unsampled_count > 0
            self.compute_reference_counts()
            self._block = self._sampler.sample_codes(min(self._block_size, self._unsampled_count), self._rng)
            self._unsampled_count -= len(self._block)
            self._position = self._reference_position = 0
        codes = self._block[self._position : self._position + max_count]
        self._position += len(codes)
        return codes
