"""Log-probabilities and predictions for batches of events, with missing variables summed out."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.counting.code_columns import iterate_column_chunks, select_code_dtype
from streambn.networks.counting.family_groups import group_families
from streambn.networks.counting.joint_indices import JointIndexer, select_block_size
from streambn.networks.inference.components import get_tree_planner
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray, Network

# Without a floor, one combination that the training events lack would rule out every state of the target.
PREDICTION_FLOOR = 1e-9

_MAX_POSTERIOR_ENTRIES = 2**22


class Scorer:
    """Evaluates events under fixed CPDs. An event gets NaN if its missing variables are too many to sum out exactly.

    >>> scorer = Scorer(Network({"coin": ["heads", "tails"]}), np.array([1.0, 0.0]))
    >>> scorer.compute_log_probabilities(np.array([[0], [1], [-1]])).tolist()
    [0.0, -inf, 0.0]
    """

    def __init__(self, network: Network, cpds: FloatArray) -> None:
        self._network = network
        self._cpds = cpds
        self._planner = get_tree_planner(network)

    def compute_log_probabilities(self, codes: Codes) -> FloatArray:
        """Return ln P(observed values) for each event, with -inf for an impossible one."""
        chunks = [self._score_chunk(columns) for columns in iterate_column_chunks(self._network, codes)]
        return chunks[0] if len(chunks) == 1 else np.concatenate([np.zeros(0), *chunks])

    def predict_states(self, codes: Codes, target: int) -> tuple[IntArray, FloatArray]:
        """Return the most probable state of `target` given each event's other values, and its probability."""
        states, probabilities = [np.zeros(0, np.int64)], [np.zeros(0)]
        for posteriors in self.iterate_posteriors(codes, target):
            states.append(posteriors.argmax(axis=0))
            probabilities.append(posteriors.max(axis=0))
        return np.concatenate(states), np.concatenate(probabilities)

    def iterate_posteriors(self, codes: Codes, target: int) -> Iterator[FloatArray]:
        """Yield P(state | other values) for consecutive events, with a row per state of `target`."""
        state_count = self._network.state_counts[target]
        chunk_size = max(1, _MAX_POSTERIOR_ENTRIES // state_count)
        for start in range(0, len(codes), chunk_size):
            for columns in iterate_column_chunks(self._network, codes[start : start + chunk_size]):
                yield self._compute_posteriors(columns, target) if state_count > 1 else np.ones((1, columns.shape[1]))

    def impute_codes(self, codes: Codes) -> Codes:
        """Return `codes` with each event's jointly most probable missing values. Those past the limit stay missing."""
        chunks = [np.zeros((self._network.variable_count, 0), select_code_dtype(self._network))]
        for columns in iterate_column_chunks(self._network, codes):
            chunks.append(self._planner.copy_columns(columns, np.arange(columns.shape[1])))
            events = np.flatnonzero(chunks[-1].min(axis=0) == MISSING_CODE)
            for tree, _, evidence in self._planner.group_events(chunks[-1].take(events, axis=1), keeps_barren=True):
                best_codes = tree.find_most_probable(self._floored_cpds, evidence, tree.hidden)[1] if tree else {}
                for variable, variable_codes in best_codes.items():
                    chunks[-1][variable, events[evidence.events]] = variable_codes
        return np.concatenate(chunks, axis=1).T

    @cached_property
    def _log_cpds(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self._cpds)

    @cached_property
    def _floored_cpds(self) -> FloatArray:
        return np.maximum(self._cpds, PREDICTION_FLOOR)

    @cached_property
    def _joint_tables(self) -> FloatArray:
        """The joint tables of all groups, one after another."""
        log_cpds = np.split(self._log_cpds, self._network.cell_offsets[1:-1])
        tables = [
            np.sum([log_cpds[child].take(cell_map) for child, cell_map in group.cell_maps.items()], axis=0)
            for group in group_families(self._network)
        ]
        return np.concatenate(tables)

    def _score_chunk(self, columns: Codes) -> FloatArray:
        totals, tables = np.zeros(columns.shape[1]), self._joint_tables
        for indexer in _get_group_indexers(self._network, select_block_size(len(totals))):
            for terms in tables.take(indexer.compute_indices(columns), mode="clip"):
                totals += terms
            tables = tables[indexer.size :]
        if columns.min() == MISSING_CODE:
            events = np.flatnonzero(columns.min(axis=0) == MISSING_CODE)
            totals[events] = self._score_incomplete_events(self._planner.copy_columns(columns, events))
        return totals

    def _score_incomplete_events(self, columns: Codes) -> FloatArray:
        totals, has_whole_tree = np.zeros(columns.shape[1]), False
        for tree, component, evidence in self._planner.group_events(columns, keeps_barren=False):
            totals[evidence.events] += tree.compute_log_probabilities(self._cpds, evidence) if tree else np.nan
            has_whole_tree = component is None
        indexer = get_cell_indexer(self._network)
        for start in range(0, 0 if has_whole_tree else len(totals), indexer.chunk_event_count):
            events = slice(start, start + indexer.chunk_event_count)
            cells = indexer.compute_cells(columns[:, events])
            totals[events] += self._log_cpds.take(cells, mode="clip").sum(axis=0, where=cells >= 0)
        return np.minimum(totals, 0)

    def _compute_posteriors(self, columns: Codes, target: int) -> FloatArray:
        posteriors = np.empty((self._network.state_counts[target], columns.shape[1]))
        for events, (tree, _, evidence) in self._planner.group_blankets(columns, target):
            posteriors[:, events] = tree.compute_last_marginal(self._floored_cpds, evidence) if tree else np.nan
        return posteriors


@lru_cache(maxsize=16)
def _get_group_indexers(network: Network, block_size: int) -> list[JointIndexer]:
    scopes = [group.variables for group in group_families(network)]
    return [JointIndexer(network, scopes[start : start + block_size]) for start in range(0, len(scopes), block_size)]
