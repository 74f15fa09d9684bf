"""The events of `streambn simulate --in-process`, in blocks, with an index of each counter's increments."""

from collections.abc import Iterator

import numpy as np

from streambn.networks.counting.cell_indices import CellIndexer
from streambn.networks.network import Codes, IntArray, Network
from streambn.networks.sampling import Sampler
from streambn.simulation.scenario import Scenario

# The sampled events depend on the block size, so this equals that of `EventStream`.
_BLOCK_ENTRIES = 2**23
_TIME_BITS = 31
_NEVER = 2**_TIME_BITS - 1


def compute_cell_indices(network: Network, codes: Codes) -> IntArray:
    """Return the cell that each complete event increments for each variable, in the shape of `codes`."""
    indexer = CellIndexer(network)
    chunks = np.split(codes, range(indexer.chunk_event_count, len(codes), indexer.chunk_event_count))
    return np.concatenate([np.sort(indexer.compute_unordered_indices(chunk).T) for chunk in chunks])


def iterate_event_blocks(scenario: Scenario) -> Iterator[tuple[Codes, IntArray, bool]]:
    """Yield consecutive events, the site of each, and whether a measurement is due after them."""
    network = scenario.truth.network
    sampler = Sampler(network, scenario.truth.cpds)
    event_rng, routing_rng = scenario.create_rng("events"), scenario.create_rng("routing")
    block_size = max(1, _BLOCK_ENTRIES // network.variable_count)
    stage_ends = np.cumsum(list(scenario.iterate_stage_sizes())).tolist()
    for block_start in range(0, scenario.event_count, block_size):
        codes = sampler.sample_codes(min(block_size, scenario.event_count - block_start), event_rng)
        sites = routing_rng.choice(scenario.site_count, len(codes), p=scenario.site_shares)
        ends = [end - block_start for end in stage_ends if block_start < end < block_start + len(codes)]
        for start, end in zip([0, *ends], [*ends, len(codes)], strict=True):
            yield codes[start:end], sites[start:end], block_start + end in stage_ends


class IncrementIndex:
    """The time of every increment in the current block of events, by slot.

    A slot is one site's part of one counter, and has the index `counter * site_count + site`. A time is the index of
    an event within the block. `counts` holds each slot's count at the end of the block.
    """

    def __init__(self, counter_count: int, site_count: int) -> None:
        self.site_count = site_count
        self.counts = np.zeros(counter_count * site_count, np.int64)
        self._keys = np.zeros(0, np.int64)
        # The increment that raises a slot's count to c has the index `offsets[slot] + c` in `_keys`.
        self._offsets = np.zeros_like(self.counts)

    def load_block(self, counters: IntArray, sites: IntArray) -> None:
        """Advance to the next block. Event i increments `counters[i]`; each column has higher indices than the last."""
        keys = np.multiply(counters.T, self.site_count << _TIME_BITS, order="C", dtype=np.int64)
        keys += (sites << _TIME_BITS) + np.arange(len(sites))
        keys.sort(axis=1)
        self._keys = keys.ravel()
        bounds = self._keys.searchsorted(np.arange(len(self.counts) + 1) << _TIME_BITS)
        self._offsets = bounds[:-1] - self.counts - 1
        self.counts += np.diff(bounds)

    def compute_counts_at(self, slots: IntArray, times: IntArray) -> IntArray:
        """Return the slots' counts just after the events at `times`."""
        counts: IntArray = self._keys.searchsorted((slots << _TIME_BITS) + times, "right") - self._offsets[slots] - 1
        return counts

    def iterate_crossings(
        self, thresholds: IntArray, group_lengths: IntArray | None = None
    ) -> Iterator[tuple[IntArray, IntArray, IntArray]]:
        """Yield counters, slots and times: for each group of counters, the next slot whose count reaches its threshold.

        Groups are consecutive, and by default each counter is one. The caller raises `thresholds[slots]` in place
        before it resumes. Each group sees its crossings in stream order, and different groups advance in lockstep.
        """
        counter_count = len(thresholds) // self.site_count
        lengths = np.ones(counter_count, np.int64) if group_lengths is None else group_lengths
        starts, columns = np.cumsum(lengths) - lengths, np.arange(lengths.max())
        next_times = np.full(len(thresholds), _NEVER, np.int32)
        times_by_counter = next_times.reshape(-1, self.site_count)
        # Each counter's next slot, and its time in a table with a row per group.
        next_slots = np.zeros(counter_count, np.int64)
        times_by_group = np.full((len(lengths), len(columns)), _NEVER, np.int32)
        (table_indices,) = (columns < lengths[:, np.newaxis]).ravel().nonzero()
        slots = np.flatnonzero(thresholds <= self.counts)
        counters = np.unique(slots // self.site_count)
        groups = np.unique(table_indices[counters] // len(columns))
        while True:
            slot_thresholds = thresholds[slots]
            times = self._keys.take(self._offsets[slots] + slot_thresholds, mode="clip") & _NEVER
            next_times[slots] = np.where(slot_thresholds <= self.counts[slots], times, _NEVER)
            slots = counters * self.site_count + times_by_counter.take(counters, axis=0).argmin(axis=1)
            next_slots[counters] = slots
            times_by_group.ravel()[table_indices[counters]] = next_times[slots]
            columns_due = times_by_group.take(groups, axis=0).argmin(axis=1)
            times = times_by_group[groups, columns_due]
            is_due = times < _NEVER
            if not is_due.all():
                groups, columns_due, times = groups[is_due], columns_due[is_due], times[is_due]
            if not groups.size:
                return
            counters = starts[groups] + columns_due
            slots = next_slots[counters]
            yield counters, slots, times
