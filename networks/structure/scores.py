"""Decomposable scores, in nats: a network's score is the sum of its families' scores."""

import math
from collections.abc import Sequence

import numpy as np

from streambn.networks.network import Codes, FloatArray, IntArray
from streambn.networks.structure.family_counts import FamilyCounter, FamilyCounts

# Gains are rounded so that equal ones are ordered by variable index, whatever their floating-point error.
GAIN_DECIMALS = 6
_EQUIVALENT_SAMPLE_SIZE = 1
_MAX_TABLE_ENTRIES = 2**20
# The fixed cost of scoring a family, in values counted.
_CALL_COST = 100_000


class FamilyScorer:
    """Scores families on one sample. `cost` is a deterministic estimate of the work so far, in values counted.

    "loo" is the log-likelihood of each event under the CPDs of all other events, with the prior "auto". The other
    scores count only the states that occur in the sample.
    """

    def __init__(self, codes: Codes, state_counts: Sequence[int], score: str) -> None:
        self.counter = FamilyCounter(codes)
        self.state_counts: IntArray = np.array(state_counts)
        self.score = score
        self.cost = 0

    def compute_gains(
        self, child: int, parents: Sequence[int], candidates: IntArray
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the family's score, and its gains from deleting each of `parents` and adding each of `candidates`."""
        family = self.counter.count_family([*parents, child])
        tables = [family.table, *(family.table.sum(axis=axis) for axis in range(len(parents)))]
        tables = [table.reshape(-1, table.shape[-1]) for table in tables]
        row_counts = np.array(list(map(len, tables)))
        counts, owners = np.concatenate(tables), np.arange(len(tables)).repeat(row_counts)
        scores = self._score_tables(child, counts, counts.sum(axis=1, keepdims=True), owners, row_counts)

        column_counts = self.counter.state_counts[candidates]
        entry_count = np.count_nonzero(family.table) * column_counts.sum()
        self.cost += _CALL_COST + self.counter.event_count * len(candidates) + entry_count
        chunks = np.array_split(candidates, 1 + entry_count // _MAX_TABLE_ENTRIES)
        added_scores = [self._score_extensions(child, family, chunk) for chunk in chunks if len(chunk)]
        gains = (np.concatenate([scores[1:], *added_scores]) - scores[0]).round(GAIN_DECIMALS)
        return scores.item(0), gains[: len(parents)], gains[len(parents) :]

    def compute_pair_gains(self, max_family_cells: int) -> FloatArray:
        """Return a symmetric matrix of the gain of an arc from the later to the earlier variable of each pair.

        The gain is minus infinity on the diagonal, and if the CPD would have more than `max_family_cells` cells.
        """
        gains = np.full((len(self.state_counts),) * 2, -np.inf)
        for child, state_count in enumerate(self.state_counts):
            parents = child + 1 + np.flatnonzero(self.state_counts[child + 1 :] * state_count <= max_family_cells)
            gains[child, parents] = gains[parents, child] = self.compute_gains(child, (), parents)[2]
        return gains

    def _score_extensions(self, child: int, family: FamilyCounts, candidates: IntArray) -> FloatArray:
        counts = self.counter.count_extensions(family, candidates)
        child_state_count = family.table.shape[-1]
        row_starts = np.flatnonzero(np.diff(np.flatnonzero(family.table) // child_state_count, prepend=-1))
        state_counts = self.counter.state_counts[candidates]
        owners = np.arange(len(candidates)).repeat(state_counts)
        row_counts = state_counts * (family.table.size // child_state_count)
        return self._score_tables(child, counts.T, np.add.reduceat(counts, row_starts).T, owners, row_counts)

    def _score_tables(
        self, child: int, counts: IntArray, row_totals: IntArray, owners: IntArray, row_counts: IntArray
    ) -> FloatArray:
        """Score several CPDs of `child`, of which CPD k has `row_counts[k]` rows.

        `counts[i]` holds counts of cells, and `row_totals[i]` totals of rows, of the CPD `owners[i]`.
        """
        observed_count = self.counter.state_counts[child]
        if self.score == "bdeu":
            row_priors = (_EQUIVALENT_SAMPLE_SIZE / row_counts)[owners]
            terms = _sum_log_rising_factorials(counts, row_priors / observed_count)
            terms -= _sum_log_rising_factorials(row_totals, row_priors)
        else:
            shift = 1 / self.state_counts[child] - 1 if self.score == "loo" else 0
            terms = _sum_log_terms(counts, shift) - _sum_log_terms(row_totals, 0)
        parameter_penalty = {"aic": 1, "bic": math.log(self.counter.event_count) / 2}.get(self.score, 0)
        scores: FloatArray = np.bincount(owners, terms) - parameter_penalty * row_counts * (observed_count - 1)
        return scores


def _sum_log_terms(counts: IntArray, shift: float) -> FloatArray:
    """Return the sum of n log(n + `shift`) over the last axis. `shift` is above -1."""
    logarithms = np.log(np.maximum(counts, 1) + float(shift))
    sums: FloatArray = np.einsum("ij,ij->i", logarithms, counts)
    return sums


def _sum_log_rising_factorials(counts: IntArray, priors: FloatArray) -> FloatArray:
    """Return the sum of log Γ(n + `priors[i]`) - log Γ(`priors[i]`) over each `counts[i]`."""
    is_occupied = counts > 0
    lengths = is_occupied.sum(axis=1)
    terms = _compute_log_gamma(counts[is_occupied] + priors.repeat(lengths))
    sums = np.bincount(np.arange(len(counts)).repeat(lengths), terms, len(counts))
    differences: FloatArray = sums - lengths * _compute_log_gamma(priors)
    return differences


def _compute_log_gamma(values: FloatArray) -> FloatArray:
    """Apply Stirling's series to `values` + 6, where its error is below 1e-8. NumPy has no gamma function.

    >>> bool(np.allclose(_compute_log_gamma(np.array([1e-9, 1, 40.5])), list(map(math.lgamma, [1e-9, 1, 40.5]))))
    True
    """
    shifted = values + 6
    series = (1 / 12 - (1 / 360 - 1 / (1260 * shifted**2)) / shifted**2) / shifted
    product = values * (values + 1) * (values + 2) * (values + 3) * (values + 4) * (values + 5)
    logarithms: FloatArray = (shifted - 0.5) * np.log(shifted) - shifted + series - np.log(product)
    return logarithms + math.log(2 * math.pi) / 2
