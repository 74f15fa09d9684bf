"""Expected counts to integers."""

import numpy as np

from streambn.networks.network import FloatArray, IntArray, Network

_MIN_CARRIED_TOTAL = 32


def round_counts(network: Network, counts: FloatArray, max_totals: FloatArray, rng: np.random.Generator) -> IntArray:
    """Round each count, and each variable's sum, up or down at random so that its mean is kept.

    This is systematic sampling: a cell gets the integers in its part of its variable's shifted cumulative sum.
    `max_totals` has an integer bound on each variable's sum, which a floating-point error could otherwise exceed.

    >>> network = Network({"coin": ["heads", "tails"]})
    >>> sorted(round_counts(network, np.array([1.5, 1.5]), np.array([3]), np.random.default_rng()).tolist())
    [1, 2]
    """
    starts, sizes = network.cell_offsets[:-1], np.diff(network.cell_offsets)
    sums = np.cumsum(counts)
    sums -= np.concatenate([[0], sums])[starts].repeat(sizes)
    integer_sums = np.minimum(sums + rng.random(len(sizes)).repeat(sizes), max_totals.repeat(sizes)).astype(np.int64)
    rounded_counts = np.diff(integer_sums, prepend=0)
    rounded_counts[starts] = integer_sums[starts]
    return rounded_counts


class StreamRounder:
    """Rounds a stream of counts, so that the error of a cell's sum does not grow with the number of batches.

    A cell gets the integer part of its sum plus a fixed random offset, and each variable's largest cell gets the rest
    of the batch's total. That would bias a small total, so a variable's first counts are left to `round_counts`.
    """

    def __init__(self, network: Network, rng: np.random.Generator) -> None:
        self._network, self._rng = network, rng
        self._sums = np.zeros(network.cell_count)
        # Each cell's offset, plus its counts, minus its rounded counts.
        self._residuals = rng.random(network.cell_count)

    def round_counts(self, counts: FloatArray, max_totals: FloatArray) -> IntArray:
        """Round a batch, with the totals that the function `round_counts` gives."""
        network = self._network
        starts, sizes = network.cell_offsets[:-1], np.diff(network.cell_offsets)
        rounded_counts = round_counts(network, counts, max_totals, self._rng)
        totals = np.add.reduceat(rounded_counts, starts)
        self._sums += counts
        is_carried = (np.add.reduceat(self._sums, starts) >= _MIN_CARRIED_TOTAL).repeat(sizes)
        is_largest = self._sums == np.maximum.reduceat(self._sums, starts).repeat(sizes)
        largest_cells = np.maximum.reduceat(is_largest * np.arange(len(counts)), starts)
        due_counts = np.maximum(np.floor(self._residuals + counts), 0)
        due_counts[largest_cells] = 0
        due_counts[largest_cells] = np.maximum(totals - np.add.reduceat(due_counts, starts), 0)
        due_counts *= (totals / np.maximum(np.add.reduceat(due_counts, starts), 1)).repeat(sizes)
        rounded_counts = np.where(is_carried, round_counts(network, due_counts, totals, self._rng), rounded_counts)
        self._residuals += (counts - rounded_counts) * is_carried
        return rounded_counts
