"""Each event's position in several tables at once, so that a small batch needs few NumPy calls."""

import math
from collections.abc import Sequence

import numpy as np

from streambn.networks.counting.code_columns import select_integer_dtype
from streambn.networks.network import Codes, Network

# The indices of one block of tables have about this many entries, so that they stay in the CPU cache.
_BLOCK_ENTRIES = 2**14
_MAX_BLOCK_SIZE = 64


def select_block_size(event_count: int) -> int:
    """Return the number of tables to index at once. It is a power of two, so that few sets of indexers are built."""
    return min(_MAX_BLOCK_SIZE, 1 << (_BLOCK_ENTRIES // max(event_count, 1) >> 1).bit_length())


class JointIndexer:
    """Indexes C-ordered tables that follow each other in one flat array, with `entry_size` items per entry.

    `scopes` lists the variables of each table's axes, and `size` is the length of the array.

    >>> network = Network({"a": ["0", "1"], "b": ["0", "1", "2"]})
    >>> JointIndexer(network, [(0, 1), (1,)]).compute_indices(np.array([[1], [2]])).tolist()
    [[5], [8]]
    """

    def __init__(self, network: Network, scopes: Sequence[Sequence[int]], entry_size: int = 1) -> None:
        sizes = [entry_size * math.prod(network.state_counts[variable] for variable in scope) for scope in scopes]
        self.size = sum(sizes)
        self._offsets = np.cumsum([0, *sizes[:-1]]).astype(select_integer_dtype(self.size))[:, np.newaxis]
        # A table with fewer axes than the others is padded with axes of stride 0.
        self._variables = np.zeros((max(map(len, scopes)), len(scopes)), np.intp)
        self._strides = np.zeros((*self._variables.shape, 1), self._offsets.dtype)
        for table, scope in enumerate(scopes):
            stride = entry_size
            for depth, variable in enumerate(reversed(scope)):
                self._variables[depth, table], self._strides[depth, table] = variable, stride
                stride *= network.state_counts[variable]

    def compute_indices(self, columns: Codes) -> Codes:
        """Return the index of each entry's first item, with a row per table and a column per event."""
        terms = columns[self._variables].astype(self._strides.dtype, copy=False)
        terms *= self._strides
        indices: Codes = np.add.reduce(terms, dtype=terms.dtype)
        indices += self._offsets
        return indices
