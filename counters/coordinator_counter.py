"""The coordinator's half of the dithered counter: estimates, and grants within each cell's variance budget.

Variances and budgets are stored times 12. A site at level s then contributes the integer 4**s - 1, so the running
totals are exact. docs/guarantee.md gives the rules and their proof.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streambn.counters.dither import BUCKET_WIDTHS, MAX_LEVEL, compute_bucket_positions
from streambn.counters.interfaces import Grant
from streambn.counters.readings import Reading
from streambn.counters.rows import RowBudgets
from streambn.counters.shares import Share, TrackingError, WeightedCounts
from streambn.networks.network import FloatArray, IntArray

_SQUARED_WIDTHS = BUCKET_WIDTHS**2
_MAX_BUDGET = float(4**MAX_LEVEL)


def compute_corrections(counts: IntArray, dithers: NDArray[np.int32], widths: IntArray) -> IntArray:
    """Return twice the distance from each count to the middle of its bucket."""
    return widths - 1 - 2 * compute_bucket_positions(counts, dithers, widths)


def compute_floored_estimates(totals: IntArray | FloatArray, corrections: IntArray | FloatArray) -> FloatArray:
    """Return max(totals + corrections / 2, totals / 2), without the temporary arrays of that expression.

    The floor keeps estimates positive. A floor at the reported total itself would bias them upwards.
    """
    estimates: FloatArray = np.add(totals, corrections, dtype=np.float64)
    np.maximum(estimates, 0, out=estimates)
    estimates += totals
    estimates *= 0.5
    return estimates


def select_share_error(share: Share) -> tuple[IntArray, TrackingError]:
    """Return the cells that the share does not know exactly, and their errors."""
    if error := share.inherited_error:
        (cells,) = (error.variances > 0).nonzero()
        return cells, TrackingError(error.corrections[cells], error.variances[cells])
    (cells,) = (share.levels > 0).nonzero()
    widths = BUCKET_WIDTHS[share.levels[cells]]
    corrections = compute_corrections(share.counts[cells], share.dithers[cells], widths)
    return cells, TrackingError(corrections, widths * widths - 1)


def read_share(share: Share, cells: IntArray, event_count: int) -> Reading:
    """Return a copy of what is known about `cells` without asking the site."""
    reading = Reading(share.counts, event_count, share.weighted).select_cells(cells)
    if not share.is_estimated(cells):
        return reading
    if share.inherited_error:
        corrections = share.inherited_error.corrections[cells]
    else:
        corrections = compute_corrections(reading.counts, share.dithers[cells], BUCKET_WIDTHS[share.levels[cells]])
    return Reading(reading.counts, event_count, reading.weighted, corrections)


class CoordinatorCounter:
    """The `Aggregator` without decay. A report costs time in proportion to the CPD rows of its own cells."""

    def __init__(self, cell_deviations: FloatArray, row_lengths: IntArray | None = None) -> None:
        """With `row_lengths`, the deviations also bound each row, and must be equal within it."""
        cell_count = len(cell_deviations)
        self._budget_factors = 12 * np.square(cell_deviations)
        self._rows = None if row_lengths is None else RowBudgets(row_lengths, self._budget_factors)
        self._reported_totals = np.zeros(cell_count, np.int64)
        self._corrections = np.zeros(cell_count, np.int64)
        self.variances = np.zeros(cell_count, np.int64)
        # The sum of count**(2/3) over open shares. Rounding here affects fairness only, never the invariant.
        self._demands = np.zeros(cell_count, np.float64)

    def add_share(self, share: Share) -> None:
        self._accumulate_share(share, 1)

    def remove_share(self, share: Share) -> None:
        self._accumulate_share(share, -1)

    def apply_snapshot(self, share: Share, new_event_count: int, previous: Share | None = None) -> None:
        if previous:
            self._accumulate_share(previous, -1)
        self._accumulate_share(share, 1)

    def close_share(self, share: Share, *, is_exact: bool) -> None:
        self._accumulate_share(share, -1)
        share.is_open = False
        if is_exact:
            share.levels.fill(0)
        self._accumulate_share(share, 1)

    def apply_update(self, share: Share, cells: IntArray, increments: IntArray, new_event_count: int) -> None:
        if not cells.size:
            return
        old_counts = share.counts[cells]
        new_counts = old_counts + increments
        share.counts[cells] = new_counts
        self._reported_totals[cells] += increments
        self._update_demands(share, cells, old_counts, new_counts)
        dithers, widths = share.dithers[cells], BUCKET_WIDTHS[share.levels[cells]]
        self._corrections[cells] += 2 * (
            compute_bucket_positions(old_counts, dithers, widths)
            - compute_bucket_positions(new_counts, dithers, widths)
        )

    def grant_levels(self, share: Share, cells: IntArray, increments: IntArray) -> Grant:
        old_levels = share.levels[cells]
        fair_widths, slack = self._compute_grant_limits(share, cells)
        old_squares = _SQUARED_WIDTHS[old_levels]
        affordable_squares = slack + old_squares
        levels = np.minimum(np.frexp(fair_widths)[1], _SQUARED_WIDTHS.searchsorted(affordable_squares, "right") - 1)
        levels = np.maximum(levels, old_levels)
        # A bucket no wider than the increment would be left at the next flush too, so its grant would save nothing.
        min_levels = np.maximum(old_levels + 1, np.frexp(increments)[1])
        (indices,) = (levels >= min_levels).nonzero()
        proposals = indices
        while proposals.size and self._rows:
            increases = _SQUARED_WIDTHS[levels[proposals]] - old_squares[proposals]
            is_approved = self._rows.review_grants(cells[proposals], increases, self._reported_totals, self.variances)
            # Without a lower proposal, a site that starts an epoch with large counts could stay at level 0.
            levels[proposals[~is_approved]] -= 1
            proposals = proposals[~is_approved & (levels[proposals] >= min_levels[proposals])]
        indices = indices[levels[indices] >= min_levels[indices]]
        levels = levels[indices]
        if indices.size:
            cells = cells[indices]
            counts, dithers = share.counts[cells], share.dithers[cells]
            self.variances[cells] += _SQUARED_WIDTHS[levels] - old_squares[indices]
            self._corrections[cells] += compute_corrections(
                counts, dithers, BUCKET_WIDTHS[levels]
            ) - compute_corrections(counts, dithers, BUCKET_WIDTHS[old_levels[indices]])
            share.levels[cells] = levels
        return Grant(indices, levels)

    def compute_estimates(self) -> FloatArray:
        return self.compute_unweighted_estimates()

    def compute_unweighted_estimates(self) -> FloatArray:
        return compute_floored_estimates(self._reported_totals, self._corrections)

    def get_weighted_event_count(self) -> float | None:
        return None

    def get_mean_weight(self) -> float:
        return 1.0

    def compute_variances(self) -> FloatArray:
        return self.variances / 12

    def weigh_counts(
        self, share: Share, cells: IntArray, counts: IntArray, new_event_count: int
    ) -> WeightedCounts | None:
        return None

    def sum_readings(self, readings: Iterable[Reading], cell_count: int) -> tuple[FloatArray, float | None]:
        totals, corrections = np.zeros((2, cell_count), np.int64)
        for reading in readings:
            totals += reading.counts
            if reading.corrections is not None:
                corrections += reading.corrections
        return compute_floored_estimates(totals, corrections), None

    def find_cells_over_budget(self) -> IntArray:
        is_over_budget = self.variances > self._compute_budgets(slice(None))
        if self._rows:
            is_over_budget |= (self.variances > 0) & ~self._rows.check_rows(self._reported_totals, self.variances)
        return np.flatnonzero(is_over_budget)

    def _compute_budgets(self, cells: IntArray | slice) -> IntArray:
        totals = self._reported_totals[cells]
        return np.array(np.minimum(self._budget_factors[cells] * totals * totals, _MAX_BUDGET), np.int64)

    def _compute_grant_limits(self, share: Share, cells: IntArray) -> tuple[FloatArray, IntArray]:
        """Return the share's fair bucket widths, and the unspent budgets."""
        budgets = self._compute_budgets(cells)
        counts, variances = share.counts[cells], self.variances[cells]
        if not self._rows:
            return self._compute_fair_widths(cells, budgets, counts), budgets - variances
        fair_widths = self._compute_fair_widths(cells, budgets * self._rows.fair_fractions[cells], counts)
        # A share may always ask for an eighth of its fair width, even if others have spent the cell's fraction.
        limits = np.maximum(budgets * self._rows.max_fractions[cells], variances + np.square(fair_widths / 8))
        return fair_widths, np.minimum(limits.astype(np.int64), budgets) - variances

    def _compute_fair_widths(
        self, cells: IntArray, budgets: IntArray | FloatArray, counts: IntArray | FloatArray
    ) -> FloatArray:
        # Widths proportional to count**(1/3) minimise the number of reports for a given total variance.
        widths: FloatArray = np.sqrt(budgets / np.maximum(self._demands[cells], 1)) * np.cbrt(counts)
        return widths

    def _update_demands(self, share: Share, cells: IntArray, old_counts: IntArray, new_counts: IntArray) -> None:
        self._demands[cells] += np.cbrt(new_counts) ** 2 - np.cbrt(old_counts) ** 2

    def _accumulate_demands(self, share: Share, sign: int) -> None:
        (cells,) = (share.counts > 0).nonzero()
        self._demands[cells] += sign * np.cbrt(share.counts[cells]) ** 2

    def _accumulate_share(self, share: Share, sign: int) -> None:
        cells, error = select_share_error(share)
        self._reported_totals += sign * share.counts
        self._corrections[cells] += sign * error.corrections
        self.variances[cells] += sign * error.variances
        if share.is_open:
            self._accumulate_demands(share, sign)
