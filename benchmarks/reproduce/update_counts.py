"""Updates and errors at flush size 1, for the dithered counter and for the paper's, on the same streams."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.reproduce.cache import cache_result
from benchmarks.reproduce.hyz import HyzCounter
from benchmarks.reproduce.replay import DitheredReplay
from benchmarks.reproduce.scenarios import PAPER_SITE_COUNT, create_scenario
from benchmarks.reproduce.streams import IncrementIndex, compute_cell_indices, iterate_event_blocks
from streambn.answers import Status
from streambn.counters.allocations import compute_budgets
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.cpds import compute_cpds, get_row_layout
from streambn.networks.network import FloatArray, IntArray
from streambn.simulation.metrics import ErrorMeter
from streambn.simulation.scenario import Scenario


@dataclass(frozen=True)
class UpdateCount:
    """The updates in both directions up to one event count, and the log errors of sampled joint queries there.

    Attributes:
        essential_updates: `updates` without `HyzCounter.redundant_updates`.
        essential_cell_updates: `essential_updates` without those for row totals.
    """

    updates: int
    essential_updates: int
    essential_cell_updates: int
    max_log_error: float
    mean_log_error: float
    mean_log_error_to_truth: float | None
    unseen_query_count: int


@cache_result
def measure_dithered_updates(
    network_name: str,
    event_counts: Sequence[int],
    allocations: Sequence[str],
    site_count: int = PAPER_SITE_COUNT,
    seed: int = 0,
) -> dict[str, list[UpdateCount]]:
    """Return, for each allocation, a result for each of the increasing `event_counts`."""
    scenario = create_scenario(network_name, event_counts, site_count=site_count, seed=seed)
    network = scenario.truth.network
    replays = {name: DitheredReplay(replace(scenario, allocation=name)) for name in allocations if name != "exact"}
    index = IncrementIndex(network.cell_count, site_count)
    results: dict[str, list[UpdateCount]] = {name: [] for name in allocations}
    for _, _, reference_counts in _iterate_indexed_blocks(scenario, index):
        for replay in replays.values():
            replay.process_block(index)
        if reference_counts is None:
            continue
        for name in allocations:
            if name in replays:
                updates = replays[name].updates_up + replays[name].updates_down
                cpds = compute_cpds(network, replays[name].compute_estimates())
            else:
                # `exact` grants no level, so each increment is one update.
                updates, cpds = int(reference_counts.sum()), compute_cpds(network, reference_counts)
            errors = _measure_errors(scenario, cpds, reference_counts)
            results[name].append(UpdateCount(updates, updates, updates, *errors))
    return results


@cache_result
def measure_hyz_updates(
    network_name: str,
    event_counts: Sequence[int],
    deviation_scales: Mapping[str, float],
    site_count: int = PAPER_SITE_COUNT,
) -> dict[str, list[UpdateCount]]:
    """Like `measure_dithered_updates`, with one HYZ counter for each cell and one for each row total.

    `deviation_scales` maps each allocation to a factor for its deviations. A factor above 1 voids the paper's proof.
    """
    scenario = create_scenario(network_name, event_counts, site_count=site_count)
    network, rng = scenario.truth.network, scenario.create_rng("sampling")
    layout = get_row_layout(network)
    cell_rows = np.repeat(np.arange(len(layout.starts)), layout.lengths)
    cell_counters, row_counters = {}, {}
    for name, scale in deviation_scales.items():
        deviations = scale * compute_budgets(network, name, scenario.epsilon, scenario.delta).deviations
        cell_counters[name] = HyzCounter(np.repeat(deviations, np.diff(network.cell_offsets)), site_count, rng)
        row_counters[name] = HyzCounter(np.repeat(deviations, np.diff(layout.offsets)), site_count, rng)
    cell_index, row_index = (
        IncrementIndex(network.cell_count, site_count),
        IncrementIndex(len(layout.starts), site_count),
    )
    results: dict[str, list[UpdateCount]] = {name: [] for name in deviation_scales}
    for cells, sites, reference_counts in _iterate_indexed_blocks(scenario, cell_index):
        row_index.load_block(cell_rows[cells], sites)
        for name in deviation_scales:
            pair = cell_counter, row_counter = cell_counters[name], row_counters[name]
            cell_counter.process_block(cell_index)
            row_counter.process_block(row_index)
            if reference_counts is None:
                continue
            estimates = cell_counter.compute_estimates(cell_index)
            row_totals = row_counter.compute_estimates(row_index)[cell_rows]
            cpds = np.divide(estimates, row_totals, out=1 / layout.lengths[cell_rows], where=row_totals > 0)
            updates = [counter.updates_up + counter.updates_down for counter in pair]
            essential = [count - counter.redundant_updates for count, counter in zip(updates, pair, strict=True)]
            errors = _measure_errors(scenario, cpds, reference_counts)
            results[name].append(UpdateCount(sum(updates), sum(essential), essential[0], *errors))
    return results


def _iterate_indexed_blocks(
    scenario: Scenario, index: IncrementIndex
) -> Iterator[tuple[IntArray, IntArray, IntArray | None]]:
    """Load each block into `index`. Yield its cells, its sites and, if a measurement is due, the exact counts."""
    counter = CellCounter(scenario.truth.network)
    counts = np.zeros(scenario.truth.network.cell_count, np.int64)
    for codes, sites, is_measured in iterate_event_blocks(scenario):
        cells = compute_cell_indices(scenario.truth.network, codes)
        index.load_block(cells, sites)
        counts += counter.count_codes(codes)
        yield cells, sites, counts if is_measured else None


def _measure_errors(
    scenario: Scenario, cpds: FloatArray, reference_counts: IntArray
) -> tuple[float, float, float | None, int]:
    """Return the error fields of `UpdateCount`, for the queries of `streambn simulate`."""
    meter = ErrorMeter(scenario.truth, scenario.create_rng("queries"))
    empty_status = Status(event_count=0, rejected_count=0, sites=[], variables=[])
    result = meter.create_measurement(empty_status, cpds, reference_counts, exact_updates=0, seconds=math.inf)
    return result.max_log_error, result.mean_log_error, result.mean_log_error_to_truth, result.unseen_query_count
