"""The likelihood of held-out events under CPDs that are estimated from the other events."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streambn.networks.counting.code_columns import compute_joint_indices
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray
from streambn.networks.structure.constraints import Parents


class Holdout:
    """A split of a sample. CPDs have the prior "auto", and a missing value is one more state."""

    def __init__(self, codes: Codes, state_counts: Sequence[int], is_held_out: NDArray[np.bool_]) -> None:
        has_gaps = (codes == MISSING_CODE).any(axis=0)
        self._state_counts = (np.array(state_counts) + has_gaps).tolist()
        columns = (codes + has_gaps).T
        self._training_columns, self._test_columns = columns[:, ~is_held_out], columns[:, is_held_out]

    def compute_family_likelihoods(self, child: int, parents: Sequence[int]) -> tuple[float, FloatArray]:
        """Return the mean leave-one-out log-likelihood of the training events, and that of each held-out event."""
        counts, test_cells = self._count_family(child, parents)
        totals = counts.sum(axis=1, keepdims=True)
        training_terms = counts * np.log(((counts - 1).clip(min=0) + 1 / counts.shape[1]) / totals.clip(min=1))
        return float(training_terms.sum() / totals.sum()), _compute_log_cpd(counts)[test_cells]

    def compute_target_loss(self, graph: Parents, target: int) -> float:
        """Return the sum over the held-out events of -log P(`target` | all other variables)."""
        true_codes = self._test_columns[target].astype(np.int64)
        code_changes = np.arange(self._state_counts[target])[:, np.newaxis] - true_codes
        # These are relative to the true state's, which is therefore 0.
        log_joints = np.zeros(code_changes.shape)
        for child, parents in enumerate(graph):
            if target in (members := (*parents, child)):
                counts, test_cells = self._count_family(child, parents)
                stride = math.prod(self._state_counts[member] for member in members[members.index(target) + 1 :])
                log_cpd = _compute_log_cpd(counts)
                log_joints += log_cpd[test_cells + stride * code_changes] - log_cpd[test_cells]
        return float(np.logaddexp.reduce(log_joints).sum())

    def _count_family(self, child: int, parents: Sequence[int]) -> tuple[IntArray, Codes]:
        """Return the training counts, with a row for each parent configuration, and each held-out event's cell."""
        members = (*parents, child)
        shape = [self._state_counts[member] for member in members]
        counts = np.bincount(compute_joint_indices(self._training_columns, members, shape), minlength=math.prod(shape))
        return counts.reshape(-1, shape[-1]), compute_joint_indices(self._test_columns, members, shape)


def _compute_log_cpd(counts: IntArray) -> FloatArray:
    log_cpd: FloatArray = np.log((counts + 1 / counts.shape[1]) / (counts.sum(axis=1, keepdims=True) + 1))
    return log_cpd.ravel()
