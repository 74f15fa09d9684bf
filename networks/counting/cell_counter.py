"""Counting of events, given as state codes, into cells."""

import math
from operator import lt

import numpy as np

from streambn.errors import EventError, quote_text
from streambn.networks.counting.bitsets import get_bitset_counter
from streambn.networks.counting.cell_indices import CellIndexer
from streambn.networks.counting.code_columns import compute_joint_indices, iterate_column_chunks
from streambn.networks.counting.family_groups import group_families
from streambn.networks.network import MISSING_CODE, Codes, IntArray, Network

# Below this event count, marginalising the groups' joint tables costs more than grouping saves.
_MIN_GROUPED_EVENTS = 4096
# Bit sets are faster than cell indices from this event count on, unless the CPDs are larger than this on average.
_MIN_BITSET_EVENTS = 256
_MAX_BITSET_FAMILY_CELLS = 64


class CellCounter:
    """Counts batches of events. The codes are trusted: pass a user's array through `validate_codes` first.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> CellCounter(network).count_codes(np.array([[0, 0], [1, 1], [1, -1]])).tolist()
    [1, 2, 1, 0, 0, 1]
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self._indexer = CellIndexer(network)
        self._has_small_families = network.cell_count <= _MAX_BITSET_FAMILY_CELLS * network.variable_count

    def count_codes(self, codes: Codes) -> IntArray:
        """Return the count of every cell. An event is skipped only for the families in which it lacks a value."""
        if len(codes) >= _MIN_GROUPED_EVENTS:
            return self._count_by_group(codes)
        if len(codes) >= _MIN_BITSET_EVENTS and self._has_small_families:
            return get_bitset_counter(self.network).count_codes(codes)
        return self._count_by_index(codes)

    def _count_by_index(self, codes: Codes) -> IntArray:
        cell_count = self.network.cell_count
        counts = np.zeros(cell_count + 1, dtype=np.int64)
        has_missing = codes.min(initial=0) < 0
        for start in range(0, len(codes), self._indexer.chunk_event_count):
            chunk = codes[start : start + self._indexer.chunk_event_count]
            if has_missing:
                # This code moves the index of each family that contains it past the last cell.
                indices = self._indexer.compute_unordered_indices(np.where(chunk < 0, np.int64(cell_count), chunk))
                np.minimum(indices, cell_count, out=indices)
            else:
                indices = self._indexer.compute_unordered_indices(chunk)
            np.add.at(counts, indices.ravel(), 1)
        return counts[:cell_count]

    def _count_by_group(self, codes: Codes) -> IntArray:
        counts = np.zeros(self.network.cell_count, dtype=np.int64)
        family_counts = np.split(counts, self.network.cell_offsets[1:-1])
        groups = group_families(self.network)
        joint_counts = [np.zeros(math.prod(group.shape), dtype=np.int64) for group in groups]
        for columns in iterate_column_chunks(self.network, codes):
            incomplete_variables = set(np.flatnonzero(columns.min(axis=1) < 0).tolist())
            for group, joint in zip(groups, joint_counts, strict=True):
                if incomplete_variables.isdisjoint(group.variables):
                    indices = compute_joint_indices(columns, group.variables, group.shape)
                    joint += np.bincount(indices, minlength=len(joint))
                else:
                    for child in group.cell_maps:
                        family_counts[child] += self._count_incomplete_family(columns, child)
        for group, joint in zip(groups, joint_counts, strict=True):
            occupied_cells = np.flatnonzero(joint)
            occupied_counts = joint[occupied_cells]
            for child, cell_map in group.cell_maps.items():
                np.add.at(family_counts[child], cell_map.take(occupied_cells), occupied_counts)
        return counts

    def _count_incomplete_family(self, columns: Codes, child: int) -> IntArray:
        family, shape = self.network.family_indices[child], self.network.family_shapes[child]
        indices = compute_joint_indices(columns, family, shape)
        # Bin 0 receives the events that lack a value.
        indices += 1
        indices *= columns[list(family)].min(axis=0) >= 0
        return np.bincount(indices, minlength=math.prod(shape) + 1)[1:]


def validate_codes(network: Network, codes: Codes) -> None:
    """Raise `EventError` unless `codes` has one column per variable and holds only state codes and `MISSING_CODE`."""
    if codes.ndim != 2 or codes.shape[1] != network.variable_count:
        raise EventError(
            f"An array of state codes must have the shape (event_count, {network.variable_count}), not {codes.shape}."
        )
    if codes.dtype.kind not in "iu":
        raise EventError(f"An array of state codes must have an integer dtype, not {codes.dtype}.")
    if len(codes) == 0:
        return
    state_counts = network.state_counts
    if codes.min() >= MISSING_CODE and all(map(lt, codes.max(axis=0).tolist(), state_counts)):
        return
    row, variable = min(
        (int(is_invalid.argmax()), variable)
        for variable, column in enumerate(codes.T)
        if (is_invalid := (column < MISSING_CODE) | (column >= state_counts[variable])).any()
    )
    raise EventError(
        f"Row {row} has the code {codes[row, variable]} for variable {quote_text(network.variables[variable])}. "
        f"Its codes are 0 to {state_counts[variable] - 1}, and {MISSING_CODE} for a missing value."
    )
