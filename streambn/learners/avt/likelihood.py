"""The gain in conditional log-likelihood (CLL) of every move, summed over one site's rows.

Floating-point sums depend on their grouping, so each row's term is rounded to a multiple of 1 / `GAIN_SCALE` and the
terms are added as integers. The total over the sites is then the same for any split of the rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streambn.learners.avt.cuts import Cut, MoveGroup
from streambn.learners.avt.taxonomy import ROOT
from streambn.learners.learner import MIN_AGGREGATED_ROWS
from streambn.networks.network import FloatArray, IntArray

GAIN_SCALE = 2**30
# A block fits the CPU cache, and the sum of its rounded terms is exact in float64.
_BLOCK_CELL_COUNT = 2**15


class LikelihoodEvaluator:
    """Tracks the joint log-probability of each class and row while `cuts` are refined.

    `cells` has an array of nodes for each column, and `local_counts` the (class, node) table of each such array.
    `is_isolated` marks the rows below any move so far that has too few rows for its gain to be an aggregate.
    """

    def __init__(
        self,
        cuts: Sequence[Cut],
        log_prior: FloatArray,
        cells: Sequence[NDArray[np.intp]],
        local_counts: Sequence[IntArray],
        row_count: int,
    ) -> None:
        self._cuts = cuts
        self._cells = cells
        self._local_counts = local_counts
        self._log_joint = np.repeat(log_prior[:, None], row_count, axis=1)
        self.is_isolated = np.zeros(row_count, np.bool_)
        self._groups = [self._prepare_groups(column) for column in range(len(cuts))]

    def apply_move(self, column: int, node: int) -> None:
        cut = self._cuts[column]
        previous_probabilities = cut.compute_probabilities()
        cut.apply_move(node)
        log_ratios = np.log(cut.compute_probabilities() / previous_probabilities)
        self._log_joint += log_ratios.take(self._cells[column], axis=1)
        self._groups[column] = self._prepare_groups(column)

    def compute_gains(self) -> IntArray:
        """Return the scaled gain of each move, by column and then by node.

        A move that multiplies a row's P(cell | c) by r[c] adds ln r[label] - ln sum(P(c | row) r[c]) to the CLL. One
        pass over the rows evaluates a whole `MoveGroup`, so the cost does not grow with the size of the cuts.
        """
        groups = [(column, *entry) for column, entries in enumerate(self._groups) for entry in entries]
        related_gains = [label_gains.copy() for _, _, label_gains, _ in groups]
        unrelated_gains = [label_gain for _, _, _, label_gain in groups]
        class_count, row_count = self._log_joint.shape
        block_size = max(256, _BLOCK_CELL_COUNT // class_count)
        for start in range(0, row_count, block_size):
            log_joint = self._log_joint[:, start : start + block_size]
            posteriors = np.exp(log_joint - log_joint.max(axis=0))
            posteriors /= _sum_classes(posteriors)
            unrelated_terms: dict[bytes, tuple[FloatArray, int]] = {}  # Cuts of equal size share their ratios.
            for index, (column, group, _, _) in enumerate(groups):
                key = group.unrelated_ratios.tobytes()
                if key not in unrelated_terms:
                    terms = _round_logarithms(_sum_classes(posteriors * group.unrelated_ratios))
                    unrelated_terms[key] = terms, int(terms.sum())
                cells = self._cells[column][start : start + block_size]
                products = group.related_ratios.take(cells, axis=1, mode="clip")  # "clip" skips the bounds check.
                products *= posteriors
                terms = _round_logarithms(_sum_classes(products))
                terms -= unrelated_terms[key][0]
                related_gains[index] -= np.bincount(cells, terms, len(related_gains[index])).astype(np.int64)
                unrelated_gains[index] -= unrelated_terms[key][1]

        gains = {}
        for (column, group, _, _), cell_gains, unrelated_gain in zip(
            groups, related_gains, unrelated_gains, strict=True
        ):
            cut = self._cuts[column]
            source_gains = np.zeros_like(cell_gains)
            np.add.at(source_gains, cut.sources, cell_gains)
            path_gains = source_gains.tolist()
            for node in cut.refined_nodes + group.nodes:  # Parents come first.
                if node != ROOT:
                    path_gains[node] += path_gains[cut.parents[node]]
            gains.update({(column, node): unrelated_gain + path_gains[node] for node in group.nodes})
        return np.array([gains[move] for move in sorted(gains)], dtype=np.int64)

    def _prepare_groups(self, column: int) -> list[tuple[MoveGroup, IntArray, int]]:
        """Return each group with its sums of ln r[label]: by cell, related minus unrelated; and unrelated, in total."""
        self._mark_isolated_rows(column)
        counts = self._local_counts[column]
        entries = []
        for group in self._cuts[column].compute_move_groups():
            related = counts * _round_logarithms(group.related_ratios).astype(np.int64)
            unrelated = counts * _round_logarithms(group.unrelated_ratios).astype(np.int64)
            entries.append((group, (related - unrelated).sum(axis=0), int(unrelated.sum())))
        return entries

    def _mark_isolated_rows(self, column: int) -> None:
        cut, node_counts = self._cuts[column], self._local_counts[column].sum(axis=0)
        node_counts[ROOT] = 0  # Missing cells contribute nothing to a gain.
        source_counts = np.bincount(cut.sources, node_counts, len(node_counts))
        if moves := [node for node in cut.list_moves() if 0 < source_counts[node] < MIN_AGGREGATED_ROWS]:
            self.is_isolated |= (np.isin(cut.sources, moves) & (node_counts > 0))[self._cells[column]]


def _sum_classes(table: FloatArray) -> FloatArray:
    """Add the rows of a (class, row) table in order. `sum` switches to pairwise summation if there is one column."""
    return np.asarray(table.sum(axis=0) if table.shape[1] > 1 else table.cumsum(axis=0)[-1])


def _round_logarithms(values: FloatArray) -> FloatArray:
    logarithms = np.log(values)
    logarithms *= GAIN_SCALE
    return np.rint(logarithms, out=logarithms)
