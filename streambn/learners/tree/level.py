"""The driver's choice of the best test for every open node of one level, from the workers' sparse counts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streambn.learners.schema.definition import NumericColumn, Schema
from streambn.learners.tree.handler import LevelCounts
from streambn.learners.tree.splits import NO_COLUMN, NO_THRESHOLD, compute_branch_offsets, find_branches, sum_by_key
from streambn.networks.network import FloatArray, IntArray

# Gains are compared at this precision, so that rounding errors break no tie.
_GAIN_DECIMALS = 12


class Children(NamedTuple):
    """The branches that have rows. `numbers` are those of `compute_branch_offsets`, of which there are `total`."""

    parents: IntArray
    branches: IntArray
    class_counts: IntArray
    numbers: IntArray
    total: int


class Level:
    """The counts of all workers. `class_counts` has a row for each of the `node_count` open nodes."""

    def __init__(
        self, schema: Schema, replies: Sequence[LevelCounts], column_indices: Sequence[Sequence[int]], is_vertical: bool
    ) -> None:
        self._schema = schema
        local_keys = [np.cumsum(reply.group_gaps) for reply in replies]
        # The workers of a vertical split all count the same rows.
        counted = slice(1 if is_vertical else None)
        keys = np.concatenate(local_keys[counted])
        group_counts = np.concatenate([reply.group_counts for reply in replies[counted]])
        group_keys, self._group_counts = sum_by_key(keys, int(keys.max()) + 1, group_counts)
        self._group_nodes, self._group_classes = np.divmod(group_keys, schema.class_count)
        self.node_count = int(self._group_nodes[-1]) + 1
        self.class_counts = np.zeros((self.node_count, schema.class_count), np.int64)
        self.class_counts[self._group_nodes, self._group_classes] = self._group_counts
        self._row_counts = self.class_counts.sum(axis=1)
        self._first_groups = np.searchsorted(self._group_nodes, np.arange(self.node_count))
        sizes = np.arange(self._row_counts.max() + 1)
        self._n_log_n: FloatArray = sizes * np.log2(np.maximum(sizes, 1))
        self._cells = self._merge_cells(replies, column_indices, [np.searchsorted(group_keys, k) for k in local_keys])

    def select_tests(self) -> tuple[IntArray, IntArray]:
        """Return each node's column and threshold with the highest information gain. A tie goes to the lowest.

        A test that sends all rows down one branch is no candidate. A node without a candidate gets `NO_COLUMN`.
        """
        best_entropies = np.full(self.node_count, np.inf)
        columns, thresholds = np.full(self.node_count, NO_COLUMN), np.full(self.node_count, NO_THRESHOLD)
        for index, column in enumerate(self._schema.columns):
            evaluate = self._evaluate_thresholds if isinstance(column, NumericColumn) else self._evaluate_values
            entropies, column_thresholds = evaluate(*self._cells[index], column.state_count + 1)
            is_better = entropies < best_entropies
            best_entropies[is_better], columns[is_better] = entropies[is_better], index
            thresholds[is_better] = column_thresholds[is_better]
        return columns, thresholds

    def find_children(self, columns: IntArray, thresholds: IntArray) -> Children:
        offsets, class_count = compute_branch_offsets(self._schema, columns), self._schema.class_count
        key_parts, count_parts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for index in set(columns.tolist()) - {NO_COLUMN}:
            keys, counts = self._cells[index]
            groups, slots = np.divmod(keys, self._schema.columns[index].state_count + 1)
            is_selected = (columns == index)[self._group_nodes[groups]]
            groups = groups[is_selected]
            nodes = self._group_nodes[groups]
            numbers = offsets[nodes] + find_branches(slots[is_selected] - 1, thresholds[nodes])
            key_parts.append(numbers * class_count + self._group_classes[groups])
            count_parts.append(counts[is_selected])
        total = int(offsets[-1])
        keys, counts = sum_by_key(np.concatenate(key_parts), total * class_count, np.concatenate(count_parts))
        numbers, children = np.unique(keys // class_count, return_inverse=True)
        class_counts = np.zeros((len(numbers), class_count), np.int64)
        class_counts[children, keys % class_count] = counts
        parents = np.searchsorted(offsets, numbers, side="right") - 1
        return Children(parents, numbers - offsets[parents], class_counts, numbers, total)

    def _merge_cells(
        self, replies: Sequence[LevelCounts], column_indices: Sequence[Sequence[int]], groups: Sequence[IntArray]
    ) -> list[tuple[IntArray, IntArray]]:
        """Return each column's cell keys and counts. `groups` has the merged index of each worker's groups."""
        widths = np.array(self._schema.state_counts) + 1
        first_keys = np.concatenate([[0], widths.cumsum()]) * len(self._group_nodes)
        key_parts = []
        for reply, indices, merged_groups in zip(replies, map(list, column_indices), groups, strict=True):
            # One run of consecutive keys belongs to each column and group, and moves as a whole.
            run_widths = widths[indices].repeat(len(merged_groups))
            local_starts = run_widths.cumsum() - run_widths
            merged_starts = (first_keys[indices, None] + widths[indices, None] * merged_groups).ravel()
            keys = reply.cell_gaps.cumsum()
            run_lengths = np.diff(keys.searchsorted(local_starts), append=len(keys))
            key_parts.append(keys + (merged_starts - local_starts).repeat(run_lengths))
        counts = np.concatenate([reply.cell_counts for reply in replies])
        keys, counts = sum_by_key(np.concatenate(key_parts), int(first_keys[-1]), counts)
        bounds = pairwise(keys.searchsorted(first_keys).tolist())
        return [(keys[a:b] - first_key, counts[a:b]) for (a, b), first_key in zip(bounds, first_keys, strict=False)]

    def _evaluate_values(self, keys: IntArray, counts: IntArray, width: int) -> tuple[FloatArray, IntArray]:
        """Return each node's class entropy given a categorical column, or infinity if that is constant there."""
        groups, slots = np.divmod(keys, width)
        nodes = self._group_nodes[groups]
        branch_keys, branch_sizes = sum_by_key(nodes * width + slots, self.node_count * width, counts)
        branch_nodes = branch_keys // width
        bits = np.bincount(branch_nodes, self._n_log_n[branch_sizes], self.node_count)
        bits = bits - np.bincount(nodes, self._n_log_n[counts], self.node_count)
        entropies = np.round(bits / self._row_counts, _GAIN_DECIMALS)
        entropies[np.bincount(branch_nodes, minlength=self.node_count) < 2] = np.inf
        return entropies, np.full(self.node_count, NO_THRESHOLD)

    def _evaluate_thresholds(self, keys: IntArray, counts: IntArray, width: int) -> tuple[FloatArray, IntArray]:
        """Return each node's least class entropy given a threshold on a numeric column, and that threshold."""
        table = np.zeros((len(self._group_nodes), width), np.int64)
        table.ravel()[keys] = counts
        missing, lower = table[:, :1], table[:, 1:].cumsum(axis=1)
        group_bits = self._sum_branches(missing, lower, self._group_counts)
        missing, lower = (np.add.reduceat(part, self._first_groups) for part in (missing, lower))
        bits = self._sum_branches(missing, lower, self._row_counts) - np.add.reduceat(group_bits, self._first_groups)
        row_counts = self._row_counts[:, None]
        entropies = np.round(bits / row_counts, _GAIN_DECIMALS)
        entropies[(lower == row_counts) | (lower == 0)] = np.inf
        return entropies.min(axis=1), entropies.argmin(axis=1)

    def _sum_branches(self, missing: IntArray, lower: IntArray, totals: IntArray) -> FloatArray:
        """Return the sum of n log n over the sizes of the three branches of each threshold."""
        bits: FloatArray = self._n_log_n.take(lower)
        bits += self._n_log_n.take(totals[:, None] - missing - lower)
        bits += self._n_log_n.take(missing)
        return bits
