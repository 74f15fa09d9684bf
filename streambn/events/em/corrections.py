"""Corrections of imputed counts that a site has already counted, and cannot decrease."""

import numpy as np
from numpy.typing import NDArray

from streambn.networks.network import FloatArray, Network


class CountCorrector:
    """Applies revised expected counts by moving later imputed counts between the cells of a variable.

    >>> corrector = CountCorrector(Network({"coin": ["heads", "tails"]}))
    >>> corrector.correct_counts(np.array([3.0, 1.0]), np.array([4]), np.ones(2, bool)).tolist()
    [3.0, 1.0]
    >>> corrector.revise_counts(np.array([2.0, 2.0]))
    >>> corrector.correct_counts(np.array([2.0, 2.0]), np.array([4]), np.ones(2, bool)).tolist()
    [1.0, 3.0]
    """

    def __init__(self, network: Network) -> None:
        self._starts, self._sizes = network.cell_offsets[:-1], np.diff(network.cell_offsets)
        self._expected_counts = np.zeros(network.cell_count)
        # The expected counts minus the counts returned so far.
        self._residuals = np.zeros(network.cell_count)

    def revise_counts(self, expected_counts: FloatArray) -> None:
        """Replace the sum of all `expected_counts` that `correct_counts` has received."""
        self._residuals += expected_counts - self._expected_counts
        self._expected_counts = expected_counts.copy()

    def correct_counts(
        self, expected_counts: FloatArray, max_totals: FloatArray, is_selected: NDArray[np.bool_]
    ) -> FloatArray:
        """Return the counts to add for a batch, at most `max_totals` by variable. Unselected cells are deferred."""
        counts = np.maximum(expected_counts + np.minimum(self._residuals, 0), 0) * is_selected
        self._expected_counts += expected_counts
        self._residuals += expected_counts - counts
        deficits = np.maximum(self._residuals, 0) * is_selected
        capacities = np.maximum(max_totals - np.add.reduceat(counts, self._starts), 0)
        shares = capacities / np.maximum(np.add.reduceat(deficits, self._starts), np.maximum(capacities, 1e-300))
        corrections = deficits * shares.repeat(self._sizes)
        self._residuals -= corrections
        corrected_counts: FloatArray = counts + corrections
        return corrected_counts
