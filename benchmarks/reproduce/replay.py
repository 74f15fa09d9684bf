"""The dithered counter at flush size 1, without the cost of one message exchange per event.

When every event is flushed and acknowledged before the next, a CPD row's reports and grants depend on that row's
increments alone. All rows can therefore advance in lockstep, each to its own next report. `CoordinatorCounter`
makes every grant and estimate.
"""

import numpy as np

from benchmarks.reproduce.streams import IncrementIndex
from streambn.counters.dither import BUCKET_WIDTHS, compute_bucket_positions
from streambn.counters.interfaces import Aggregator
from streambn.counters.shares import Share
from streambn.networks.cpds import get_row_layout
from streambn.networks.network import FloatArray
from streambn.simulation.cluster import Cluster
from streambn.simulation.scenario import Scenario


def open_cluster(scenario: Scenario) -> Cluster:
    """Return a cluster in which every site is open and has seen no event."""
    cluster = Cluster(scenario.create_settings(), scenario.seed)
    for name in scenario.site_names:
        cluster.open_site(name)
    return cluster


class DitheredReplay:
    """Continues from `open_cluster(scenario)`, with that cluster's counter and dither seeds."""

    def __init__(self, scenario: Scenario) -> None:
        registry = open_cluster(scenario).coordinator.registry
        is_per_row = scenario.create_settings().budgets.is_per_row
        self._group_lengths = get_row_layout(scenario.truth.network).lengths if is_per_row else None
        self.updates_up = self.updates_down = 0
        self._counter: Aggregator = registry.counter
        self._dithers = np.column_stack([record.share.dithers for record in registry.records.values()]).ravel()
        self._reported_counts = np.zeros(len(self._dithers), np.int64)
        self._levels = np.zeros(len(self._dithers), np.uint8)
        self._thresholds = np.ones(len(self._dithers), np.int64)
        # In each step, this holds for every cell the state of the site that reports it.
        self._share = Share.create_exact(np.zeros(scenario.truth.network.cell_count, np.int64), seed=0)

    def process_block(self, index: IncrementIndex) -> None:
        share = self._share
        for cells, slots, _ in index.iterate_crossings(self._thresholds, self._group_lengths):
            old_counts, counts, dithers = self._reported_counts[slots], self._thresholds[slots], self._dithers[slots]
            share.counts[cells], share.levels[cells], share.dithers[cells] = old_counts, self._levels[slots], dithers
            increments = counts - old_counts
            self._counter.apply_update(share, cells, increments, new_event_count=0)
            granted_indices, levels = self._counter.grant_levels(share, cells, increments)
            self._reported_counts[slots] = counts
            self._levels[slots[granted_indices]] = levels
            widths = BUCKET_WIDTHS[share.levels[cells]]
            self._thresholds[slots] = counts + widths - compute_bucket_positions(counts, dithers, widths)
            self.updates_up += len(cells)
            self.updates_down += len(granted_indices)

    def compute_estimates(self) -> FloatArray:
        return self._counter.compute_estimates()
