"""The budget that the cells of one CPD row share: condition (b) of docs/guarantee.md.

With reported totals L, their row total R and variances V, the left side of (b) for cell x equals
V[x] / L[x]**2 * (1 - 2 * L[x] / R) + sum(V) / R**2. Its maximum over the row is the row's load.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.networks.network import FloatArray, IntArray

# These two were chosen by experiment. They affect the traffic, never the bound.
# A cell competes for its row's budget once its own budget, times 12, reaches this value.
_MIN_COMPETING_BUDGET = 48
# After a refusal, the cells of a row may spend at most this multiple of their fair budgets.
_RETRY_FACTOR = 1.2
# Covers rounding when a row is checked again with larger totals.
_LOAD_TOLERANCE = 1e-9


class _Rows(NamedTuple):
    """The cells of some rows, one after another. Row i begins at `starts[i]`."""

    starts: IntArray
    lengths: IntArray
    totals: FloatArray
    variances: FloatArray

    def compute_loads(self) -> FloatArray:
        row_totals = np.maximum(np.add.reduceat(self.totals, self.starts), 1)
        own_terms = self.variances / np.square(np.maximum(self.totals, 1))
        own_terms *= 1 - self.totals * (2 / row_totals).repeat(self.lengths)
        loads: FloatArray = np.maximum.reduceat(own_terms, self.starts)
        loads += np.add.reduceat(self.variances, self.starts) / np.square(row_totals)
        return loads

    def compute_fair_fractions(self, budget_factors: FloatArray) -> FloatArray:
        """Return the fraction of its own budget that every competing cell of each row can have at the same time."""
        is_competing = np.square(self.totals) >= (_MIN_COMPETING_BUDGET / budget_factors).repeat(self.lengths)
        shares = self.totals / np.add.reduceat(self.totals, self.starts).repeat(self.lengths)
        loads = np.maximum.reduceat((1 - 2 * shares) * is_competing, self.starts)
        loads += np.add.reduceat(np.square(shares) * is_competing, self.starts)
        fractions: FloatArray = 1 / np.maximum(loads, 1)
        return fractions


class RowBudgets:
    """Approves grants row by row, in time proportional to the cells of the rows concerned.

    `fair_fractions` and `max_fractions` scale each cell's own budget when the next levels are proposed. They date from
    the row's last review, so a report for which nothing is proposed costs no pass over its rows.
    """

    def __init__(self, row_lengths: IntArray, cell_budget_factors: FloatArray) -> None:
        self._lengths = row_lengths
        self._starts = np.cumsum(row_lengths) - row_lengths
        self._cell_rows = np.repeat(np.arange(len(row_lengths)), row_lengths)
        self._budget_factors = cell_budget_factors[self._starts]
        self.fair_fractions, self.max_fractions = np.ones((2, len(cell_budget_factors)))

    def review_grants(
        self, cells: IntArray, variance_increases: IntArray, totals: IntArray, variances: IntArray
    ) -> NDArray[np.bool_]:
        """Return, for each of the ascending `cells`, whether its row can afford all of its increases together."""
        cell_rows = self._cell_rows[cells]
        row_numbers = cell_rows[np.concatenate([[True], cell_rows[1:] != cell_rows[:-1]])]
        lengths, budget_factors = self._lengths[row_numbers], self._budget_factors[row_numbers]
        starts = lengths.cumsum() - lengths
        row_cells = (self._starts[row_numbers] - starts).repeat(lengths)
        row_cells += np.arange(len(row_cells))
        rows = _Rows(starts, lengths, totals[row_cells].astype(np.float64), variances[row_cells].astype(np.float64))
        indices = row_cells.searchsorted(cells)
        rows.variances[indices] += variance_increases
        is_affordable: NDArray[np.bool_] = (rows.compute_loads() <= budget_factors).repeat(lengths)
        self.fair_fractions[row_cells] = fractions = rows.compute_fair_fractions(budget_factors).repeat(lengths)
        self.max_fractions[row_cells] = np.where(is_affordable, 1, np.minimum(_RETRY_FACTOR * fractions, 1))
        is_approved: NDArray[np.bool_] = is_affordable[indices]
        return is_approved

    def check_rows(self, totals: IntArray, variances: IntArray) -> NDArray[np.bool_]:
        """Return, for every cell, whether its row is within the budget."""
        rows = _Rows(self._starts, self._lengths, totals.astype(np.float64), variances.astype(np.float64))
        return np.repeat(rows.compute_loads() <= (1 + _LOAD_TOLERANCE) * self._budget_factors, self._lengths)
