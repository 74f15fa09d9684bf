"""Expected counts to integers."""

import numpy as np

from streambn.networks.network import FloatArray, IntArray, Network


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
