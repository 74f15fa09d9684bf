"""The worker's side of the tree: it tracks each row's open node, and counts the rows of one level at a time."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streambn.learners.learner import MIN_AGGREGATED_ROWS, Handler
from streambn.learners.protocol.codec import Message
from streambn.learners.schema.fragment import Fragment
from streambn.learners.tree.splits import NO_COLUMN, NO_THRESHOLD, compute_branch_offsets, find_branches, sum_by_key
from streambn.networks.network import IntArray


class Splits(Struct, frozen=True, array_like=True):
    """The test of each node of the last level, and for each of their branches whether it leads to an open node."""

    columns: IntArray
    thresholds: IntArray
    is_open: NDArray[np.bool_]


class FetchBranches(Message, frozen=True):
    """Asks a worker of a vertical split for the branches of the rows whose node tests one of its columns."""

    columns: IntArray
    thresholds: IntArray


class Branches(Message, frozen=True):
    column_indices: tuple[int, ...]
    branches: IntArray

    def count_rows(self) -> int:
        return len(self.branches)


class CountLevel(Message, frozen=True):
    """`splits` is None for the root. `branches` has the other workers' replies to `FetchBranches`."""

    splits: Splits | None
    branches: list[Branches]


class LevelCounts(Message, frozen=True):
    """Sparse counts. A group is a node and a class that occur together, and has the key node * class_count + class.

    Each of the worker's columns in turn has (state_count + 1) keys for each group: one for missing cells, and one for
    each state. Only the keys that occur are sent, as the gaps between them. A categorical column has no cells below a
    node that tested it. `disclosed_row_count` counts the rows that this level isolates for the first time.
    """

    group_gaps: IntArray
    group_counts: IntArray
    cell_gaps: IntArray
    cell_counts: IntArray
    disclosed_row_count: int

    def count_rows(self) -> int:
        return self.disclosed_row_count


class TreeHandler(Handler):
    def __init__(self, fragment: Fragment) -> None:
        self._schema = fragment.schema
        self._column_indices = fragment.column_indices
        # These four shrink to the rows that are in an open node. `_codes` has the shape (column, row).
        self._codes = fragment.codes.T.astype(np.min_scalar_type(-max(fragment.schema.state_counts) - 1), order="C")
        self._labels = fragment.labels
        self._nodes: IntArray = np.zeros(fragment.row_count, np.int64)
        self._is_disclosed = np.zeros(fragment.row_count, np.bool_)
        self._is_tested = np.zeros((1, len(fragment.schema.columns)), np.bool_)

    def handle_request(self, request: CountLevel | FetchBranches) -> Message:
        if isinstance(request, FetchBranches):
            is_selected = np.isin(request.columns, self._column_indices)[self._nodes]
            branches = self._find_branches(request.columns, request.thresholds)
            return Branches(self._column_indices, branches[is_selected].astype(np.int64))
        return self._count_level(0 if request.splits is None else self._move_rows(request.splits, request.branches))

    def _disclose_rows(self, is_isolated: NDArray[np.bool_]) -> int:
        """Mark the rows as disclosed, and return how many were not yet."""
        row_count = int(np.count_nonzero(is_isolated & ~self._is_disclosed))
        self._is_disclosed |= is_isolated
        return row_count

    def _find_branches(self, columns: IntArray, thresholds: IntArray) -> NDArray[Any]:
        row_count = len(self._nodes)
        codes = self._codes.ravel().take((columns * row_count)[self._nodes] + np.arange(row_count))
        return find_branches(codes, thresholds[self._nodes])

    def _move_rows(self, splits: Splits, relayed_branches: list[Branches]) -> int:
        """Move the rows to the next level, and return the number of disclosed rows among those that reach a leaf."""
        branches = self._find_branches(splits.columns, splits.thresholds).astype(np.int64)
        for relayed in relayed_branches:
            branches[np.isin(splits.columns, relayed.column_indices)[self._nodes]] = relayed.branches
        offsets = compute_branch_offsets(self._schema, splits.columns)
        children = np.where(splits.is_open, np.cumsum(splits.is_open) - 1, -1)
        nodes = children.take(offsets[self._nodes] + branches, mode="clip")
        is_kept = (nodes >= 0) & (splits.columns != NO_COLUMN)[self._nodes]
        disclosed_row_count = 0
        if not is_kept.all():
            # A node's counts minus those of its open children are the counts of the rows in its leaves.
            row_keys = self._nodes * self._schema.class_count + self._labels
            keys, counts = sum_by_key(row_keys[~is_kept], len(self._is_tested) * self._schema.class_count)
            disclosed_row_count = self._disclose_rows(~is_kept & np.isin(row_keys, keys[counts < MIN_AGGREGATED_ROWS]))
            rows = np.flatnonzero(is_kept)
            self._codes, self._labels, nodes = self._codes.take(rows, axis=1), self._labels[rows], nodes[rows]
            self._is_disclosed = self._is_disclosed[rows]
        self._nodes = nodes
        parents = np.searchsorted(offsets, np.flatnonzero(splits.is_open), side="right") - 1
        self._is_tested = self._is_tested[parents]
        self._is_tested[np.arange(len(parents)), splits.columns[parents]] = splits.thresholds[parents] == NO_THRESHOLD
        return disclosed_row_count

    def _count_level(self, disclosed_row_count: int) -> LevelCounts:
        class_count = self._schema.class_count
        row_keys = self._nodes * class_count + self._labels
        group_keys, group_counts = sum_by_key(row_keys, len(self._is_tested) * class_count)
        group_indices = np.empty(len(self._is_tested) * class_count, np.int64)
        group_indices[group_keys] = np.arange(len(group_keys))
        groups, is_tested = group_indices[row_keys], self._is_tested[group_keys // class_count]
        key_parts, count_parts, first_key = [np.empty(0, np.int64)], [np.empty(0, np.int64)], 0
        state_counts, tested_columns = self._schema.state_counts, set(self._is_tested.nonzero()[1].tolist())
        row_offsets, previous_width = groups, 0
        for index in self._column_indices:
            if (width := state_counts[index] + 1) != previous_width:
                row_offsets, previous_width = groups * width + 1, width
            keys, counts = sum_by_key(row_offsets + self._codes[index], len(group_keys) * width)
            if index in tested_columns:
                is_sent = ~is_tested[keys // width, index]
                keys, counts = keys[is_sent], counts[is_sent]
            key_parts.append(keys + first_key)
            count_parts.append(counts)
            first_key += len(group_keys) * width
        cell_gaps = _compute_gaps(np.concatenate(key_parts))
        disclosed_row_count += self._disclose_rows((group_counts < MIN_AGGREGATED_ROWS)[groups])
        cell_counts = np.concatenate(count_parts)
        return LevelCounts(_compute_gaps(group_keys), group_counts, cell_gaps, cell_counts, disclosed_row_count)


def _compute_gaps(keys: IntArray) -> IntArray:
    """Return the array whose cumulative sum is `keys`."""
    gaps = keys.copy()
    gaps[1:] -= keys[:-1]
    return gaps
