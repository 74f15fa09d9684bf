"""The driver's side of the tree: ID3 with one round for each level, and binary tests on the bins of numbers."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streambn.learners.learner import Handler, Learner, LearnerOptions
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Fragment
from streambn.learners.tree.handler import Branches, CountLevel, FetchBranches, LevelCounts, Splits, TreeHandler
from streambn.learners.tree.level import Level
from streambn.learners.tree.model import DecisionTree, TreeParameters
from streambn.learners.tree.splits import NO_COLUMN, NO_THRESHOLD
from streambn.networks.network import IntArray


class TreeOptions(LearnerOptions, frozen=True):
    max_depth: (
        Annotated[int, Meta(ge=1, description="The most tests on a path. By default there is no limit.")] | None
    ) = None
    min_samples_split: Annotated[int, Meta(ge=2, description="A node with fewer rows becomes a leaf.")] = 2


class TreeLearner(Learner[TreeOptions]):
    """An ID3 decision tree from each site's counts, equal to the centralised tree."""

    options_type = TreeOptions
    model_type = DecisionTree
    request_types = (CountLevel, FetchBranches)
    supports_vertical_split = True

    def discloses_rows(self, is_vertical: bool) -> bool:
        """The deep nodes of a tree have single rows, whose counts give their categories and bins."""
        return True

    def train_model(self, rounds: Rounds, schema: Schema) -> DecisionTree:
        level = _count_level(rounds, schema, None)
        parents, branches, class_counts = [np.array([-1])], [np.array([-1])], [level.class_counts]
        tests: list[tuple[IntArray, IntArray, IntArray]] = []
        # These are the indices, in the whole tree, of the nodes of `level`.
        open_nodes, node_count = np.flatnonzero(self._flag_open_nodes(level.class_counts, 0)), 1
        while len(open_nodes):
            columns, thresholds = level.select_tests()
            children = level.find_children(columns, thresholds)
            tests.append((open_nodes, columns, thresholds))
            parents.append(open_nodes[children.parents])
            branches.append(children.branches)
            class_counts.append(children.class_counts)
            is_open = self._flag_open_nodes(children.class_counts, len(tests))
            open_nodes = node_count + np.flatnonzero(is_open)
            node_count += len(is_open)
            if len(open_nodes):
                is_open_branch = np.zeros(children.total, np.bool_)
                is_open_branch[children.numbers] = is_open
                level = _count_level(rounds, schema, Splits(columns, thresholds, is_open_branch))
        all_columns, all_thresholds = np.full(node_count, NO_COLUMN), np.full(node_count, NO_THRESHOLD)
        for nodes, columns, thresholds in tests:
            all_columns[nodes], all_thresholds[nodes] = columns, thresholds
        rounds.details |= {
            "node_count": node_count,
            "leaf_count": int((all_columns == NO_COLUMN).sum()),
            "depth": sum(len(nodes) > 0 for nodes in parents[1:]),
        }
        parameters = TreeParameters(
            np.concatenate(parents), np.concatenate(branches), all_columns, all_thresholds, np.concatenate(class_counts)
        )
        return DecisionTree(schema, parameters)

    def create_handler(self, fragment: Fragment) -> Handler:
        return TreeHandler(fragment)

    def _flag_open_nodes(self, class_counts: IntArray, depth: int) -> np.ndarray:
        row_counts = class_counts.sum(axis=1)
        is_open: np.ndarray = (class_counts.max(axis=1) < row_counts) & (row_counts >= self.options.min_samples_split)
        is_open &= depth != self.options.max_depth
        return is_open


def _count_level(rounds: Rounds, schema: Schema, splits: Splits | None) -> Level:
    if splits is None or not rounds.is_vertical or rounds.worker_count == 1:
        replies = rounds.broadcast_request(CountLevel(splits, []), LevelCounts)
    else:
        tested_columns, request = set(splits.columns.tolist()), FetchBranches(splits.columns, splits.thresholds)
        owners = [worker for worker, held in enumerate(rounds.column_indices) if not tested_columns.isdisjoint(held)]
        branches = rounds.send_requests(dict.fromkeys(owners, request), Branches)
        requests = {
            worker: CountLevel(splits, [reply for owner, reply in branches.items() if owner != worker])
            for worker in range(rounds.worker_count)
        }
        replies = list(rounds.send_requests(requests, LevelCounts).values())
    return Level(schema, replies, rounds.column_indices, rounds.is_vertical)


LEARNER = TreeLearner
