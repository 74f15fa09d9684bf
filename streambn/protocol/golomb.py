"""Exponential-Golomb codes, laid out so that NumPy can write and read them without a loop over the values.

Under order k, a value v becomes x = v + 2**k. Its prefix is a 0 for each bit of x beyond the first k + 1, and then a
1. Its suffix is x without its highest bit, lowest bit first. A header byte holds k and the number of padding bits,
and is followed by all prefixes, all suffixes and the padding.
"""

import numpy as np

from streambn.networks.counting.code_columns import enumerate_ranges
from streambn.networks.network import IntArray

MAX_HEADER = 0x7F
_MAX_ORDER = MAX_HEADER >> 3
# Sums of suffix bits are exact in a float up to this length.
_MAX_SUFFIX_LENGTH = 52


def pack_values(values: IntArray) -> bytes:
    """Encode one or more non-negative integers below 2**52.

    >>> unpack_values(pack_values(np.array([0, 3, 1, 40]))).tolist()
    [0, 3, 1, 40]
    """
    # The best order is a little below the mean bit length.
    order = min(max(0, int(np.frexp(values)[1].sum() / len(values) - 0.6)), _MAX_ORDER)
    shifted_values = values + (1 << order)
    suffix_lengths = np.frexp(shifted_values)[1] - 1
    prefix_ends = (suffix_lengths + (1 - order)).cumsum()
    owners, positions = enumerate_ranges(suffix_lengths)
    bits = np.zeros(prefix_ends[-1] + len(owners), np.uint8)
    bits[prefix_ends - 1] = 1
    bits[prefix_ends[-1] :] = shifted_values.take(owners) >> positions & 1
    return bytes([order << 3 | -len(bits) % 8]) + np.packbits(bits).tobytes()


def unpack_values(data: bytes) -> IntArray:
    """Decode the result of `pack_values`, or raise `ValueError`."""
    order, padding_length = divmod(data[0], 8)
    bits = np.unpackbits(np.frombuffer(data, np.uint8, offset=1), count=max(0, 8 * len(data) - 8 - padding_length))
    # The prefixes end at the 1 for which they and their suffixes have exactly the length of the data.
    prefix_ends = bits.nonzero()[0] + 1
    total_lengths = 2 * prefix_ends + (order - 1) * np.arange(1, len(prefix_ends) + 1)
    last = total_lengths.searchsorted(len(bits))
    if last == len(total_lengths) or total_lengths[last] != len(bits):
        raise ValueError("its length does not match its prefixes")
    suffix_lengths = prefix_ends[: last + 1] + (order - 1)
    suffix_lengths[1:] -= prefix_ends[:last]
    if suffix_lengths.max() > _MAX_SUFFIX_LENGTH:
        raise ValueError(f"a value has more than {_MAX_SUFFIX_LENGTH + 1} bits")
    owners, positions = enumerate_ranges(suffix_lengths)
    suffixes = np.bincount(owners, bits[prefix_ends[last] :] << positions, last + 1).astype(np.int64)
    values: IntArray = suffixes + (1 << suffix_lengths) - (1 << order)
    return values
