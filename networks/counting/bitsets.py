"""Counting with bit sets: a cell's count is the number of events in the intersection of its members' states."""

from functools import lru_cache

import numpy as np

from streambn.networks.counting.code_columns import enumerate_ranges
from streambn.networks.network import Codes, IntArray, Network

_CHUNK_EVENT_COUNT = 1024
_WORD_BITS = 64


class BitsetCounter:
    """Counts 64 events per machine word, so it costs O(cells) per 64 events instead of O(variables) per event.

    One table holds a set of events for each state, followed by the sets for the first two members of each family, the
    first three, and so on. An event with a missing value is in none of that variable's sets.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> BitsetCounter(network).count_codes(np.array([[0, 0], [1, 1], [1, -1]])).tolist()
    [1, 2, 1, 0, 0, 1]
    """

    def __init__(self, network: Network) -> None:
        state_counts = np.array(network.state_counts)
        state_offsets = np.cumsum(state_counts) - state_counts
        self._state_variables, state_codes = enumerate_ranges(state_counts)
        self._state_codes = state_codes.astype(np.min_scalar_type(-state_counts.max()))[:, np.newaxis]
        # Each step fills a range of the table from a set for the earlier members and a set for the next member.
        self._steps: list[tuple[slice, IntArray, IntArray]] = []
        self._set_count = len(state_codes)
        families = network.family_indices
        first_members = [family[0] for family in families]
        offsets, sizes = state_offsets[first_members], state_counts[first_members]
        for depth in range(1, max(map(len, families))):
            children = [child for child, family in enumerate(families) if len(family) > depth]
            members = np.array([families[child][depth] for child in children])
            sizes[children] *= state_counts[members]
            owners, positions = enumerate_ranges(sizes[children])
            prefixes, codes = np.divmod(positions, state_counts[members][owners])
            outputs = slice(self._set_count, self._set_count + len(owners))
            self._steps.append((outputs, offsets[children][owners] + prefixes, state_offsets[members][owners] + codes))
            offsets[children] = outputs.start + np.cumsum(sizes[children]) - sizes[children]
            self._set_count = outputs.stop
        owners, positions = enumerate_ranges(sizes)
        self._cell_sets: IntArray = offsets[owners] + positions

    def count_codes(self, codes: Codes) -> IntArray:
        """Return the count of every cell."""
        counts = self._count_sets(codes[:_CHUNK_EVENT_COUNT])
        for start in range(_CHUNK_EVENT_COUNT, len(codes), _CHUNK_EVENT_COUNT):
            counts += self._count_sets(codes[start : start + _CHUNK_EVENT_COUNT])
        return counts.take(self._cell_sets)

    def _count_sets(self, codes: Codes) -> IntArray:
        columns = np.asarray(codes.T, self._state_codes.dtype, order="C")
        state_sets = np.packbits(columns.take(self._state_variables, axis=0) == self._state_codes, axis=1)
        sets = np.zeros((self._set_count, -(-len(codes) // _WORD_BITS)), np.uint64)
        sets.view(np.uint8)[: len(state_sets), : state_sets.shape[1]] = state_sets
        for outputs, prefix_sets, member_sets in self._steps:
            np.bitwise_and(sets.take(prefix_sets, axis=0), sets.take(member_sets, axis=0), out=sets[outputs])
        # `sum` is several times slower along so short an axis.
        counts: IntArray = np.einsum("ij->i", np.bitwise_count(sets), dtype=np.uint16).astype(np.int64)
        return counts


get_bitset_counter = lru_cache(maxsize=4)(BitsetCounter)
