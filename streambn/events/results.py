"""Arrow tables of events, and of their scores and predictions."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambn.events.batches import EncodedRows
from streambn.events.encoder import INTRACTABLE_EVENT_REASON, EventEncoder
from streambn.networks.counting.code_columns import select_code_dtype, select_integer_dtype
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, Network
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.output.results import ResultBuilder

# One entry per event.
Columns: TypeAlias = Sequence[NDArray[Any]]


class Task(Protocol):
    """Computes the columns `names` from numeric ones, of which the first is NaN for an intractable event."""

    names: tuple[str, ...]

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> Columns: ...

    def create_arrays(self, columns: Columns) -> list[pa.Array]:
        return [create_number_array(column) for column in columns]


class ScoreTask(Task):
    """Gives each event's log-probability and its number of missing values."""

    names: tuple[str, ...] = "log_probability", "missing_count"

    def __init__(self) -> None:
        self.impossible_count = 0

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> Columns:
        log_probabilities = scorer.compute_log_probabilities(codes)
        self.impossible_count += int(np.isneginf(log_probabilities).sum())
        if codes.min(initial=0) != MISSING_CODE:
            return log_probabilities, np.zeros(len(codes), np.int64)
        return log_probabilities, (codes == MISSING_CODE).sum(axis=1)


class PosteriorTask(Task):
    """Gives the probability of each state of the variable `target`, in a column named after the state."""

    def __init__(self, network: Network, target: int) -> None:
        self._target = target
        self.names = network.states[network.variables[target]]

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> Columns:
        chunks = [np.zeros((len(self.names), 0)), *scorer.iterate_posteriors(codes, self._target)]
        return list(np.concatenate(chunks, axis=1))


class PredictTask(Task):
    """Gives the most probable state of the variable `target` and its probability, and optionally that of each state."""

    names: tuple[str, ...] = "prediction", "probability"

    def __init__(self, network: Network, target: int, *, has_probabilities: bool = False) -> None:
        self._target = target
        self._states = create_string_array(network.states[network.variables[target]])
        self._posterior_task = PosteriorTask(network, target) if has_probabilities else None
        if self._posterior_task:
            self.names += tuple(f"probability_{state}" for state in self._posterior_task.names)

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> Columns:
        if self._posterior_task:
            columns = self._posterior_task.evaluate_codes(scorer, codes)
            return np.max(columns, axis=0), np.argmax(columns, axis=0), *columns
        states, probabilities = scorer.predict_states(codes, self._target)
        return probabilities, states

    def create_arrays(self, columns: Columns) -> list[pa.Array]:
        indices = columns[1].astype(select_integer_dtype(len(self._states)))
        probabilities = super().create_arrays([columns[0], *columns[2:]])
        return [create_dictionary_array(indices, self._states), *probabilities]


def build_results(
    builder: ResultBuilder, encoder: EventEncoder, task: Task, scorer: Scorer, group: Sequence[EncodedRows]
) -> pa.Table:
    """Return the output rows for `group`, which may be empty."""
    codes = np.concatenate([encoder.unpack_codes(b""), *(rows.codes for rows in group)])
    encoder.warn_of_other_states(codes)
    columns = task.evaluate_codes(scorer, codes)
    errors = dict.fromkeys(np.flatnonzero(np.isnan(columns[0])).tolist(), INTRACTABLE_EVENT_REASON)
    return builder.build_table(group, dict(zip(task.names, task.create_arrays(columns), strict=True)), errors)


class TableBuilder:
    """Converts complete events from state codes to Arrow tables with a dictionary column for each variable."""

    def __init__(self, network: Network) -> None:
        self._dtype = select_code_dtype(network)
        self._column_type = pa.dictionary(pa.from_numpy_dtype(self._dtype), pa.string())
        self._row_type = pa.struct([(name, self._column_type) for name in network.variables])
        self._dictionaries = [create_string_array(network.states[name]) for name in network.variables]

    def build_table(self, codes: Codes) -> pa.Table:
        """Return a table that shares the memory of `codes` if that is in Fortran order and the narrowest dtype."""
        row_count, buffers = len(codes), [None, pa.py_buffer(np.ascontiguousarray(codes.T, self._dtype))]
        columns = [
            pa.DictionaryArray.from_buffers(self._column_type, row_count, buffers, dictionary, 0, index * row_count)
            for index, dictionary in enumerate(self._dictionaries)
        ]
        rows = pa.Array.from_buffers(self._row_type, row_count, [None], children=columns)
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(rows)])
