"""Forward sampling of events in topological order, for a block of variables at a time.

A state's code is the number of cumulative probabilities in its CPD row that are at most a uniform draw from [0, 1). A
state of probability 0 has an empty interval, so it is never drawn. The first random byte of the draw selects a bucket,
and most buckets lie within one state's interval, so a table gives the code. Only the other draws need further bits.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from streambn.networks.counting.code_columns import enumerate_ranges, select_chunk_event_count, select_code_dtype
from streambn.networks.counting.joint_indices import JointIndexer, select_block_size
from streambn.networks.cpds import get_cpd_rows
from streambn.networks.network import Codes, FloatArray, IntArray, Network

_MAX_TABLE_ENTRIES = 2**24
_UNDECIDED_CODE = -1


class Sampler:
    """Draws independent events from the distribution that `cpds` defines."""

    def __init__(self, network: Network, cpds: FloatArray) -> None:
        self.network = network
        self._get_blocks = cache(self._create_blocks)
        # The rows are in topological order here, so those of one block are consecutive.
        cumulative = [get_cpd_rows(network, cpds, variable).cumsum(axis=1) for variable in network.topological_order]
        row_lengths = np.concatenate([np.full(*sums.shape) for sums in cumulative])
        self._bucket_count = min(256, 1 << (_MAX_TABLE_ENTRIES // len(row_lengths)).bit_length() - 1)
        # Division makes the last threshold of each row exactly 1.
        thresholds = np.concatenate([(sums / sums[:, -1:]).ravel() for sums in cumulative])
        fractions, buckets = np.modf(thresholds * self._bucket_count)
        rows, cell_codes = enumerate_ranges(row_lengths)
        buckets = buckets.astype(np.int64) + self._bucket_count * rows
        # NumPy orders complex numbers by real part first, so one sorted array serves a search within any bucket.
        self._search_keys: NDArray[np.complex128] = buckets + 1j * fractions
        self._cell_codes: Codes = cell_codes.astype(select_code_dtype(network))
        self._bucket_codes = self._cell_codes.repeat(np.diff(buckets + (fractions > 0), prepend=0))
        self._bucket_codes[buckets[fractions > 0]] = _UNDECIDED_CODE

    def sample_codes(self, event_count: int, rng: np.random.Generator) -> Codes:
        """Return `event_count` complete events, in Fortran order and in the narrowest dtype."""
        columns = np.empty((self.network.variable_count, event_count), self._cell_codes.dtype)
        chunk_event_count = select_chunk_event_count(self.network)
        for start in range(0, event_count, chunk_event_count):
            self._sample_chunk(columns[:, start : start + chunk_event_count], rng)
        return columns.T

    def _sample_chunk(self, columns: Codes, rng: np.random.Generator) -> None:
        variable_count, event_count = columns.shape
        words = rng.integers(2**64, size=(variable_count, (event_count + 7) // 8), dtype=np.uint64)
        buckets = words.view(np.uint8)[:, :event_count]
        if self._bucket_count < 256:
            buckets &= self._bucket_count - 1
        offset = 0
        for variables, indexer in self._get_blocks(select_block_size(event_count)):
            indices = indexer.compute_indices(columns)
            indices += buckets[variables]
            codes = self._bucket_codes[offset:].take(indices, mode="clip")
            [undecided] = (codes.ravel() == _UNDECIDED_CODE).nonzero()
            if len(undecided):
                draws = rng.random(len(undecided)) * 1j + offset + indices.take(undecided)
                codes.put(undecided, self._cell_codes.take(self._search_keys.searchsorted(draws, "right")))
            columns[variables] = codes
            offset += indexer.size

    def _create_blocks(self, block_size: int) -> list[tuple[IntArray, JointIndexer]]:
        """Split the topological order into blocks, in each of which no variable is a parent of another."""
        network, blocks = self.network, list[list[int]]([[]])
        for variable in network.topological_order:
            if len(blocks[-1]) == block_size or not set(blocks[-1]).isdisjoint(network.parent_indices[variable]):
                blocks.append([])
            blocks[-1].append(variable)
        return [
            (np.array(block), JointIndexer(network, [network.parent_indices[v] for v in block], self._bucket_count))
            for block in blocks
        ]
