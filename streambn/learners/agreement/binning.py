"""Agreement on bin edges from histograms. No worker sends a number of its own, only counts in the driver's cells."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streambn.learners.agreement.profile import compute_bounds
from streambn.learners.protocol.messages import CellCounts, CountCells, Grid
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import NumericColumn
from streambn.network_learning.bins import compute_edges

# The first grid spans the mean plus and minus this many standard deviations.
_GRID_RADIUS = 5
_MIN_CELLS_PER_DEVIATION = 4
# A smaller cell is never subdivided, so that no single row's value is narrowed down.
_MIN_SUBDIVIDED_COUNT = 10
# Up to these limits, the bounds of adjacent cells are distinct floats.
_MAX_MULTIPLE = 10**13
_MIN_EXPONENT = -290


def agree_edges(
    rounds: Rounds, columns: Sequence[NumericColumn], owners: Mapping[str, Sequence[int]], bin_count: int
) -> dict[str, tuple[float, ...]]:
    """Return each column's edges. `owners` lists the workers that hold it.

    Each round subdivides the cells that hold more than a bin's share of the rows, until they hold a single value.
    """
    present_counts = {column.name: column.present_count for column in columns}
    histograms: dict[str, dict[float, int]] = {column.name: {} for column in columns}
    grids = [_create_first_grid(column) for column in columns if column.standard_deviation > 0]
    while grids:
        finer_grids = []
        for grid, (all_counts, has_interior_numbers) in _count_cells(rounds, grids, owners).items():
            if not histograms[grid.name]:
                # All numbers beyond one end of the first grid count as being in the adjacent cell.
                outer_bounds = compute_bounds(Grid(grid.name, grid.start - 1, grid.cell_count + 1, grid.exponent))
                histograms[grid.name] = dict(zip(outer_bounds.tolist(), all_counts.tolist(), strict=True))
            counts = all_counts[1:-1]
            histograms[grid.name] |= zip(compute_bounds(grid)[:-1].tolist(), counts.tolist(), strict=True)
            is_large = (counts >= _MIN_SUBDIVIDED_COUNT) & (counts * bin_count > present_counts[grid.name])
            if has_interior_numbers and abs(grid.start) < _MAX_MULTIPLE and grid.exponent > _MIN_EXPONENT:
                starts = (grid.start + np.flatnonzero(is_large)) * 10
                finer_grids += [Grid(grid.name, start, 10, grid.exponent - 1) for start in starts.tolist()]
        grids = finer_grids
    return {name: _select_edges(histogram, bin_count) for name, histogram in histograms.items()}


def _create_first_grid(column: NumericColumn) -> Grid:
    width = max(column.standard_deviation / _MIN_CELLS_PER_DEVIATION, abs(column.mean) / _MAX_MULTIPLE)
    exponent = max(math.floor(math.log10(width)), _MIN_EXPONENT)
    radius = _GRID_RADIUS * column.standard_deviation
    start, stop = (math.floor((column.mean + offset) / 10.0**exponent) for offset in (-radius, radius))
    return Grid(column.name, start, stop - start + 1, exponent)


def _count_cells(
    rounds: Rounds, grids: Sequence[Grid], owners: Mapping[str, Sequence[int]]
) -> dict[Grid, tuple[np.ndarray, bool]]:
    requests: dict[int, CountCells] = {}
    for grid in grids:
        for worker in owners[grid.name]:
            requests.setdefault(worker, CountCells([])).grids.append(grid)
    totals = {grid: (np.zeros(grid.cell_count + 2, np.int64), False) for grid in grids}
    for worker, reply in rounds.send_requests(requests, CellCounts).items():
        start = 0
        for grid, has_interior_numbers in zip(requests[worker].grids, reply.has_interior_numbers, strict=True):
            counts = reply.counts[start : start + grid.cell_count + 2]
            totals[grid] = totals[grid][0] + counts, totals[grid][1] or bool(has_interior_numbers)
            start += grid.cell_count + 2
    return totals


def _select_edges(histogram: Mapping[float, int], bin_count: int) -> tuple[float, ...]:
    """Give each occupied cell its own bin if there are enough bins, and otherwise equalise the bins' counts."""
    bounds = np.array(sorted(bound for bound, count in histogram.items() if count))
    if len(bounds) <= bin_count:
        pairs = (bounds[index : index + 2] for index in range(len(bounds) - 1))
        return tuple(compute_edges(pair, np.ones(2, np.int64), 2)[0] for pair in pairs)
    return tuple(compute_edges(bounds, np.array([histogram[bound] for bound in bounds]), bin_count))
