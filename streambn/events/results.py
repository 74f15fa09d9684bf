"""Arrow tables of events, and of their scores and predictions."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from streambn.events.batches import EncodedRows
from streambn.events.encoder import INTRACTABLE_EVENT_REASON, EventEncoder
from streambn.networks.counting.code_columns import select_code_dtype, select_integer_dtype
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray, Network
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.output.results import ResultBuilder


class Task(Protocol):
    """Computes the columns `names`: a float, which is NaN for an intractable event, and an integer."""

    names: tuple[str, str]

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> tuple[FloatArray, IntArray]: ...

    def create_arrays(self, floats: FloatArray, integers: IntArray) -> list[pa.Array]: ...


class ScoreTask:
    """Gives each event's log-probability and its number of missing values."""

    names = "log_probability", "missing_count"

    def __init__(self) -> None:
        self.impossible_count = 0

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> tuple[FloatArray, IntArray]:
        log_probabilities = scorer.compute_log_probabilities(codes)
        self.impossible_count += int(np.isneginf(log_probabilities).sum())
        if codes.min(initial=0) != MISSING_CODE:
            return log_probabilities, np.zeros(len(codes), np.int64)
        return log_probabilities, (codes == MISSING_CODE).sum(axis=1)

    def create_arrays(self, floats: FloatArray, integers: IntArray) -> list[pa.Array]:
        return [create_number_array(floats), create_number_array(integers)]


class PredictTask:
    """Gives the most probable state of the variable `target`, and its probability."""

    names = "prediction", "probability"

    def __init__(self, network: Network, target: int) -> None:
        self._target = target
        self._states = create_string_array(network.states[network.variables[target]])

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> tuple[FloatArray, IntArray]:
        states, probabilities = scorer.predict_states(codes, self._target)
        return probabilities, states

    def create_arrays(self, floats: FloatArray, integers: IntArray) -> list[pa.Array]:
        indices = integers.astype(select_integer_dtype(len(self._states)))
        return [create_dictionary_array(indices, self._states), create_number_array(floats)]


def build_results(
    builder: ResultBuilder, encoder: EventEncoder, task: Task, scorer: Scorer, group: Sequence[EncodedRows]
) -> pa.Table:
    """Return the output rows for `group`, which may be empty."""
    codes = np.concatenate([encoder.unpack_codes(b""), *(rows.codes for rows in group)])
    encoder.warn_of_other_states(codes)
    floats, integers = task.evaluate_codes(scorer, codes)
    errors = dict.fromkeys(np.flatnonzero(np.isnan(floats)).tolist(), INTRACTABLE_EVENT_REASON)
    return builder.build_table(group, dict(zip(task.names, task.create_arrays(floats, integers), strict=True)), errors)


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
