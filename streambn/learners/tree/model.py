"""A trained decision tree."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from streambn.learners.model import ProbabilisticClassifier
from streambn.learners.schema.definition import NumericColumn
from streambn.learners.schema.fragment import Features
from streambn.learners.tree.splits import NO_COLUMN, NO_THRESHOLD, compute_branch_offsets, find_branches
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray

_UNSEEN_CODE = -2


class TreeParameters(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry for each node, in breadth-first order. The root's parent and branch are -1.

    A node is reached from `parents` by `branches`. It tests `columns`, which is -1 at a leaf, against `thresholds`,
    which is -1 unless the column is numeric. `class_counts` counts its training rows.
    """

    parents: IntArray
    branches: IntArray
    columns: IntArray
    thresholds: IntArray
    class_counts: IntArray


class DecisionTree(ProbabilisticClassifier[TreeParameters]):
    """A row that has no branch at a node, such as one with an unseen value, gets that node's class frequencies."""

    algorithm = "decision-tree"
    parameters_type = TreeParameters

    def validate_parameters(self) -> None:
        tree, schema = self.parameters, self.schema
        node_count = tree.parents.size
        shapes = {array.shape for array in (tree.parents, tree.branches, tree.columns, tree.thresholds)}
        if shapes != {(node_count,)} or tree.class_counts.shape != (node_count, schema.class_count) or not node_count:
            raise ValueError("The arrays must have one entry for each node, and class_counts one for each class")
        if tree.class_counts.min() < 0 or tree.class_counts.max(axis=1).min() == 0:
            raise ValueError("Each node must have a positive class count, and no negative one")
        if tree.columns.min() < NO_COLUMN or tree.columns.max() >= len(schema.columns):
            raise ValueError("Each node must test a column of the schema, or be a leaf")
        bin_counts = [column.state_count * isinstance(column, NumericColumn) for column in schema.columns]
        limits = np.array([*bin_counts, 0])[tree.columns]
        if ((tree.thresholds >= limits) | (tree.thresholds < np.where(limits, 0, NO_THRESHOLD))).any():
            raise ValueError("Each threshold must be a bin of a numeric column, or else -1")
        parents, branches = tree.parents[1:], tree.branches[1:]
        if ((parents < 0) | (parents > np.arange(node_count - 1))).any():
            raise ValueError("Each node must follow its parent")
        if ((branches < 0) | (branches >= np.diff(compute_branch_offsets(schema, tree.columns))[parents])).any():
            raise ValueError("Each node must be on a branch that its parent has")

    def predict_labels(self, features: Features) -> IntArray:
        labels: IntArray = self._majority_labels[self._find_nodes(features)]
        return labels

    def compute_probabilities(self, features: Features) -> FloatArray:
        counts = self.parameters.class_counts[self._find_nodes(features)].astype(np.float64)
        probabilities: FloatArray = counts / counts.sum(axis=1, keepdims=True)
        return probabilities

    def _find_nodes(self, features: Features) -> IntArray:
        """Return the node at which each row stops."""
        offsets, transitions = self._transition_table
        codes = np.array(features.codes.T, order="C", copy=True if features.unseen_masks else None)
        for index, is_unseen in features.unseen_masks.items():
            codes[index, is_unseen] = _UNSEEN_CODE
        column_starts = self.parameters.columns * features.row_count
        final_nodes = np.zeros(features.row_count, np.int64)
        rows = np.arange(features.row_count if self.parameters.columns[0] != NO_COLUMN else 0)
        nodes = final_nodes[rows]
        while len(rows):
            nodes = transitions.take(offsets.take(nodes) + codes.take(column_starts.take(nodes) + rows))
            if nodes.min() < 0:
                final_nodes[rows] = ~nodes
                active_indices = (nodes >= 0).nonzero()[0]
                rows, nodes = rows.take(active_indices), nodes.take(active_indices)
        return final_nodes

    @cached_property
    def _majority_labels(self) -> IntArray:
        labels: IntArray = self.parameters.class_counts.argmax(axis=1)
        return labels

    @cached_property
    def _transition_table(self) -> tuple[IntArray, IntArray]:
        """`transitions[offsets[node] + code]` is the next node, or the bitwise complement of the node to stop at."""
        tree = self.parameters
        nodes = np.arange(len(tree.columns))
        branch_offsets = compute_branch_offsets(self.schema, tree.columns)
        children = ~nodes.repeat(np.diff(branch_offsets))
        children[branch_offsets[tree.parents[1:]] + tree.branches[1:]] = np.where(
            tree.columns == NO_COLUMN, ~nodes, nodes
        )[1:]
        code_counts = np.array([*(count - _UNSEEN_CODE for count in self.schema.state_counts), 0])[tree.columns]
        offsets = code_counts.cumsum() - code_counts - _UNSEEN_CODE
        nodes = nodes.repeat(code_counts)
        codes = np.arange(len(nodes)) - offsets[nodes]
        branches = find_branches(np.maximum(codes, MISSING_CODE), tree.thresholds[nodes])
        return offsets, np.where(codes == _UNSEEN_CODE, ~nodes, children[branch_offsets[nodes] + branches])
