"""Log-probabilities and predictions for batches of events, with missing variables summed out."""

from functools import cached_property, lru_cache

import numpy as np

from streambn.errors import LimitError
from streambn.networks.counting.cell_indices import CellIndexer
from streambn.networks.counting.code_columns import iterate_column_chunks, select_chunk_event_count
from streambn.networks.counting.family_groups import group_families
from streambn.networks.counting.joint_indices import JointIndexer, select_block_size
from streambn.networks.inference.marginalisation import Component, Marginaliser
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
        self._certain_variables = [variable for variable, count in enumerate(network.state_counts) if count == 1]

    def compute_log_probabilities(self, codes: Codes) -> FloatArray:
        """Return ln P(observed values) for each event, with -inf for an impossible one."""
        chunks = [self._score_chunk(columns) for columns in iterate_column_chunks(self._network, codes)]
        return chunks[0] if len(chunks) == 1 else np.concatenate([np.zeros(0), *chunks])

    def predict_states(self, codes: Codes, target: int) -> tuple[IntArray, FloatArray]:
        """Return the most probable state of `target` given each event's other values, and its probability."""
        states, probabilities = np.zeros(len(codes), np.int64), np.ones(len(codes))
        state_count = self._network.state_counts[target]
        if state_count == 1:
            return states, probabilities
        chunk_size = min(select_chunk_event_count(self._network), max(1, _MAX_POSTERIOR_ENTRIES // state_count))
        for start in range(0, len(codes), chunk_size):
            rows = slice(start, start + chunk_size)
            log_weights = self._weigh_states(codes[rows], target)
            states[rows] = log_weights.argmax(axis=0)
            probabilities[rows] = 1 / np.exp(log_weights - log_weights.max(axis=0)).sum(axis=0)
        return states, probabilities

    @cached_property
    def _log_cpds(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self._cpds)

    @cached_property
    def _floored_log_cpds(self) -> FloatArray:
        return np.log(np.maximum(self._cpds, PREDICTION_FLOOR))

    @cached_property
    def _joint_tables(self) -> FloatArray:
        """The joint tables of all groups, one after another."""
        log_cpds = np.split(self._log_cpds, self._network.cell_offsets[1:-1])
        tables = [
            np.sum([log_cpds[child].take(cell_map) for child, cell_map in group.cell_maps.items()], axis=0)
            for group in group_families(self._network)
        ]
        return np.concatenate(tables)

    @cached_property
    def _indexer(self) -> CellIndexer:
        return CellIndexer(self._network)

    @cached_property
    def _marginaliser(self) -> Marginaliser:
        return Marginaliser(self._network)

    def _score_chunk(self, columns: Codes) -> FloatArray:
        totals, tables = np.zeros(columns.shape[1]), self._joint_tables
        for indexer in _get_group_indexers(self._network, select_block_size(len(totals))):
            for terms in tables.take(indexer.compute_indices(columns), mode="clip"):
                totals += terms
            tables = tables[indexer.size :]
        if columns.min() == MISSING_CODE:
            incomplete_events = np.flatnonzero(columns.min(axis=0) == MISSING_CODE)
            totals[incomplete_events] = self._score_incomplete_events(self._copy_codes(columns.T, incomplete_events))
        return totals

    def _score_incomplete_events(self, codes: Codes) -> FloatArray:
        totals = np.zeros(len(codes))
        for start in range(0, len(codes), self._indexer.chunk_event_count):
            rows = slice(start, start + self._indexer.chunk_event_count)
            # A missing value becomes so negative that the cell index of every family with it is negative.
            wide_codes = np.where(codes[rows] == MISSING_CODE, -np.int64(len(self._cpds)), codes[rows])
            cells = self._indexer.compute_unordered_indices(wide_codes)
            totals[rows] = self._log_cpds.take(cells, mode="clip").sum(axis=0, where=cells >= 0)
        for component, events in self._marginaliser.group_events(codes == MISSING_CODE, None).items():
            totals[events] += self._evaluate_component(self._log_cpds, component, codes, events, None)
        return np.minimum(totals, 0)

    def _weigh_states(self, codes: Codes, target: int) -> FloatArray:
        """Return the unnormalised log posterior, with a row per state and a column per event."""
        log_cpds, log_weights = self._floored_log_cpds, np.empty((self._network.state_counts[target], len(codes)))
        [blanket] = self._marginaliser.find_components(1 << target, target)
        is_incomplete = np.zeros(len(codes), bool)
        for variable in self._marginaliser.list_observed_variables(blanket):
            is_incomplete |= codes[:, variable] == MISSING_CODE
        complete_events, incomplete_events = np.flatnonzero(~is_incomplete), np.flatnonzero(is_incomplete)
        log_weights[:, complete_events] = self._evaluate_component(log_cpds, blanket, codes, complete_events, target)
        if incomplete_events.size:
            codes = self._copy_codes(codes, incomplete_events)
            codes[:, target] = MISSING_CODE
            for component, events in self._marginaliser.group_events(codes == MISSING_CODE, target).items():
                weights = self._evaluate_component(log_cpds, component, codes, events, target)
                log_weights[:, incomplete_events[events]] = weights
        return log_weights

    def _copy_codes(self, codes: Codes, events: IntArray) -> Codes:
        """Return the codes of `events`, with the only state of each single-state variable filled in."""
        codes = codes[events]
        codes[:, self._certain_variables] = 0
        return codes

    def _evaluate_component(
        self, log_cpds: FloatArray, component: Component, codes: Codes, events: IntArray, target: int | None
    ) -> FloatArray | float:
        try:
            return self._marginaliser.evaluate_component(log_cpds, component, codes, events, target)
        except LimitError:
            return np.nan


@lru_cache(maxsize=16)
def _get_group_indexers(network: Network, block_size: int) -> list[JointIndexer]:
    scopes = [group.variables for group in group_families(network)]
    return [JointIndexer(network, scopes[start : start + block_size]) for start in range(0, len(scopes), block_size)]
