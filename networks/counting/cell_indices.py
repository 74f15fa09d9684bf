"""Conversion of small batches of state codes to cell indices, with a few NumPy calls for the whole network."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streambn.networks.network import Codes, IntArray, Network

# The temporary arrays for one chunk of events have about this many entries, so that they stay in the CPU cache.
_CHUNK_ENTRIES = 2**16


class CellIndexer:
    """Computes the cell that each event selects in each family.

    A cell index is the family's offset plus one term, code times stride, for each family member. Families are sorted
    by decreasing member count, so the families that have a k-th member are a prefix, and one addition serves them all.
    """

    def __init__(self, network: Network) -> None:
        families = network.family_indices
        order = sorted(range(network.variable_count), key=lambda variable: -len(families[variable]))
        terms_by_depth: list[list[tuple[int, int]]] = [[] for _ in families[order[0]]]
        for variable in order:
            stride = 1
            for terms, member in zip(terms_by_depth, reversed(families[variable]), strict=False):
                terms.append((member, stride))
                stride *= network.state_counts[member]
        members, strides = np.array([term for terms in terms_by_depth for term in terms], dtype=np.int64).T.copy()
        self._members = members
        self._strides = strides[:, np.newaxis]
        self._offsets = network.cell_offsets[order, np.newaxis]
        self._variable_rows = np.argsort(order)
        self._cell_count = network.cell_count
        self._parent_term_counts = [len(terms) for terms in terms_by_depth[1:]]
        self.chunk_event_count = max(1, _CHUNK_ENTRIES // len(members))

        # For a single event, the same terms are grouped by family and summed in one call.
        term_families = np.concatenate([order[: len(terms)] for terms in terms_by_depth])
        term_order = term_families.argsort()
        self._event_members = members[term_order]
        self._event_strides = strides[term_order]
        self._event_term_starts = term_families[term_order].searchsorted(range(len(order)))
        self._event_offsets = network.cell_offsets[:-1]

    def compute_event_indices(self, codes: Sequence[int]) -> IntArray:
        """Return the cell index for each variable of one complete event."""
        terms = np.fromiter(codes, np.int64, len(codes))[self._event_members]
        terms *= self._event_strides
        indices: IntArray = np.add.reduceat(terms, self._event_term_starts)
        indices += self._event_offsets
        return indices

    def compute_cells(self, columns: Codes) -> IntArray:
        """Return each family's cell in each event, in the shape of `columns`. It is negative if a member is missing."""
        cells = np.empty(columns.shape, np.int64)
        for start in range(0, columns.shape[1], self.chunk_event_count):
            chunk = columns[:, start : start + self.chunk_event_count]
            indices = self.compute_unordered_indices(np.where(chunk < 0, -np.int64(self._cell_count), chunk).T)
            cells[:, start : start + self.chunk_event_count] = indices[self._variable_rows]
        return cells

    def compute_unordered_indices(self, codes: Codes) -> IntArray:
        """Return cell indices of shape (variable_count, event_count), with the variables in an unspecified order."""
        terms = np.asarray(codes.T, dtype=np.int64, order="C").take(self._members, axis=0)
        terms *= self._strides
        start = len(self._offsets)
        indices: IntArray = terms[:start]
        indices += self._offsets
        for term_count in self._parent_term_counts:
            prefix = indices[:term_count]
            prefix += terms[start : start + term_count]
            start += term_count
        return indices


get_cell_indexer = lru_cache(maxsize=4)(CellIndexer)
