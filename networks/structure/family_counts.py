"""The counts of one family, and of that family with each of many further parents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streambn.networks.counting.code_columns import compute_joint_indices, enumerate_ranges, select_integer_dtype
from streambn.networks.network import Codes, IntArray

_WORD_BITS = 64
_MIN_CHUNK_ENTRIES = 2**16
_MAX_GROUP_STATES = 255
_MIN_EVENTS_PER_ENTRY = 4


@dataclass(frozen=True)
class FamilyCounts:
    """`table` has an axis for each member, with the child last. `event_cells` is each event's flat index into it."""

    table: IntArray
    event_cells: Codes


class FamilyCounter:
    """Holds a sample with the states that occur in it numbered from 0. A missing value is one more state.

    >>> counter = FamilyCounter(np.array([[0, 5], [0, 7], [1, 7], [1, 7]]))
    >>> counter.count_extensions(counter.count_family([0]), np.array([1])).tolist()
    [[1, 1], [0, 2]]
    """

    def __init__(self, codes: Codes) -> None:
        self.event_count, self.variable_count = codes.shape
        self._columns: Codes = np.empty(codes.shape[::-1], select_integer_dtype(int(codes.max()) + 1))
        state_totals = []
        for variable, column in enumerate(codes.T):
            indices = column.astype(np.int64) + 1
            counts = np.bincount(indices)
            self._columns[variable] = (np.cumsum(counts > 0) - 1)[indices]
            state_totals.append(counts[counts > 0])
        self.state_counts: IntArray = np.array(list(map(len, state_totals)))
        self._state_totals = np.concatenate(state_totals)
        self._state_offsets = np.cumsum(self.state_counts) - self.state_counts
        self._bitsets: NDArray[np.uint64] | None = None
        if self.state_counts.mean() < _WORD_BITS:
            self._bitsets = np.concatenate(
                [
                    _pack_matches(column, np.arange(state_count))
                    for column, state_count in zip(self._columns, self.state_counts, strict=True)
                ]
            )

    def count_family(self, members: Sequence[int]) -> FamilyCounts:
        shape = self.state_counts[list(members)].tolist()
        event_cells = compute_joint_indices(self._columns, members, shape)
        return FamilyCounts(np.bincount(event_cells, minlength=math.prod(shape)).reshape(shape), event_cells)

    def count_extensions(self, family: FamilyCounts, candidates: IntArray) -> IntArray:
        """Return counts with a row for each non-empty cell of `family` and a column for each state of `candidates`.

        The largest cell follows from the others by subtraction, other large cells are intersected with each state's
        bit set, and the events of the small cells are counted one by one.
        """
        owners, state_codes = enumerate_ranges(self.state_counts[candidates])
        states = self._state_offsets[candidates][owners] + state_codes
        cells = np.flatnonzero(family.table)
        cell_counts = family.table.ravel()[cells]
        largest = cell_counts.argmax()
        # Counting one value takes about as long as intersecting one word of two bit sets.
        is_small = cell_counts * len(candidates) * _WORD_BITS < self.event_count * len(states)
        is_small |= self._bitsets is None
        is_large = ~is_small
        is_small[largest] = is_large[largest] = False

        counts = np.zeros((len(cells), len(states)), np.int64)
        if is_small.any():
            cell_rows = np.full(family.table.size, -1, family.event_cells.dtype)
            cell_rows[cells[is_small]] = np.arange(is_small.sum())
            counts[is_small] = self._count_events(cell_rows.take(family.event_cells), int(is_small.sum()), candidates)
        if self._bitsets is not None and is_large.any():
            cell_sets = _pack_matches(family.event_cells, cells[is_large])
            step = max(1, _MIN_CHUNK_ENTRIES // cell_sets.size)
            for start in range(0, len(states), step):
                intersections = cell_sets[:, np.newaxis] & self._bitsets[states[start : start + step]]
                counts[is_large, start : start + step] = np.bitwise_count(intersections).sum(axis=2, dtype=np.uint32)
        counts[largest] = self._state_totals[states] - counts.sum(axis=0)
        return counts

    def _count_events(self, event_rows: Codes, row_count: int, candidates: IntArray) -> IntArray:
        """Count each event in its row, unless that is -1. Candidates with few states are counted a group at a time."""
        events = np.flatnonzero(event_rows >= 0)
        state_counts, columns = self.state_counts[candidates], self._columns[candidates]
        radix = max(2, int(state_counts.max()))
        max_group_states = min(_MAX_GROUP_STATES, len(events) / row_count / _MIN_EVENTS_PER_ENTRY)
        if (group_size := int(math.log(max_group_states, radix))) < 2:
            return _count_columns(columns, state_counts, events, event_rows, row_count)
        group_count = -(-len(candidates) // group_size)
        group_columns = np.zeros((group_count, self.event_count), np.uint8)
        for position in range(group_size):
            members = columns[position::group_size]
            group_columns[: len(members)] += members.astype(np.uint8) * np.uint8(radix**position)
        group_states = np.arange(radix**group_size)
        counts = _count_columns(group_columns, np.full(group_count, len(group_states)), events, event_rows, row_count)
        # A group's state has a digit for each member, and its count goes to that member's state.
        digits = group_states[:, np.newaxis] // radix ** np.arange(group_size) % radix
        indicators = (digits[:, :, np.newaxis] == np.arange(radix)).reshape(len(group_states), -1)
        member_counts = counts.reshape(-1, len(group_states)).astype(np.float64) @ indicators
        owners, state_codes = enumerate_ranges(state_counts)
        padded_counts: IntArray = member_counts.astype(np.int64).reshape(row_count, -1)
        return padded_counts[:, owners * radix + state_codes]


def _count_columns(
    columns: NDArray[np.integer], state_counts: IntArray, events: IntArray, event_rows: Codes, row_count: int
) -> IntArray:
    """Return the counts of `events` by their row and by each state of each of `columns`."""
    counts = np.zeros((row_count, state_counts.sum()), np.int64)
    column_offsets = (np.cumsum(state_counts) - state_counts)[:, np.newaxis]
    step = max(_MIN_CHUNK_ENTRIES, counts.size) // len(columns)
    for start in range(0, len(events), step):
        chunk = events[start : start + step]
        indices = columns.take(chunk, axis=1) + column_offsets
        indices += event_rows[chunk].astype(np.int64) * counts.shape[1]
        counts += np.bincount(indices.ravel(), minlength=counts.size).reshape(counts.shape)
    return counts


def _pack_matches(values: Codes, keys: IntArray) -> NDArray[np.uint64]:
    """Return, for each of `keys`, the bit set of the indices at which `values` equals it."""
    words = np.zeros((len(keys), -(-len(values) // _WORD_BITS)), np.uint64)
    packed_bytes = np.packbits(values == keys.astype(values.dtype)[:, np.newaxis], axis=1)
    words.view(np.uint8)[:, : packed_bytes.shape[1]] = packed_bytes
    return words
