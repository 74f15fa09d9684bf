"""Arrow tables of events, and of their scores, predictions and anomalies."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambn.errors import ParameterError
from streambn.events.batches import EncodedRows
from streambn.events.encoder import INTRACTABLE_EVENT_REASON, EventEncoder
from streambn.networks.counting.code_columns import select_code_dtype, select_integer_dtype
from streambn.networks.evaluators import Evaluators
from streambn.networks.network import MISSING_CODE, Codes, Network
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.output.results import ResultBuilder

# One entry per event.
Columns: TypeAlias = Sequence[NDArray[Any]]


class Task(Protocol):
    """Computes the columns `names` from numeric ones, of which the first is NaN for an intractable event.

    The column of the variable `target` is not read.
    """

    names: tuple[str, ...]
    target: int | None = None

    def evaluate_codes(self, evaluators: Evaluators, codes: Codes) -> Columns: ...

    def create_arrays(self, columns: Columns) -> list[pa.Array]:
        return [create_number_array(column) for column in columns]

    def get_summary(self) -> str | None:
        """Return a message about the events evaluated so far, if there is anything to say."""
        return None


class ScoreTask(Task):
    """Gives each event's log-probability and its number of missing values."""

    names: tuple[str, ...] = "log_probability", "missing_count"

    def __init__(self) -> None:
        self.impossible_count = 0

    def evaluate_codes(self, evaluators: Evaluators, codes: Codes) -> Columns:
        log_probabilities = evaluators.scorer.compute_log_probabilities(codes)
        self.impossible_count += int(np.isneginf(log_probabilities).sum())
        if codes.min(initial=0) != MISSING_CODE:
            return log_probabilities, np.zeros(len(codes), np.int64)
        return log_probabilities, (codes == MISSING_CODE).sum(axis=1)

    def get_summary(self) -> str | None:
        if not self.impossible_count:
            return None
        return (
            f"The model gives probability 0 to {self.impossible_count:,} event{'s' * (self.impossible_count > 1)}. "
            "A model from `fit` or `coordinator` with --prior auto has no impossible events."
        )


class PosteriorTask(Task):
    """Gives the probability of each state of the variable `target`, in a column named after the state."""

    def __init__(self, network: Network, target: int) -> None:
        self.target = self._target = target
        self.names = network.states[network.variables[target]]

    def evaluate_codes(self, evaluators: Evaluators, codes: Codes) -> Columns:
        chunks = [np.zeros((len(self.names), 0)), *evaluators.scorer.iterate_posteriors(codes, self._target)]
        return list(np.concatenate(chunks, axis=1))


class PredictTask(Task):
    """Gives the most probable state of the variable `target` and its probability, and optionally that of each state."""

    names: tuple[str, ...] = "prediction", "probability"

    def __init__(self, network: Network, target: int, *, has_probabilities: bool = False) -> None:
        self.target = self._target = target
        self._states = create_string_array(network.states[network.variables[target]])
        self._posterior_task = PosteriorTask(network, target) if has_probabilities else None
        if self._posterior_task:
            self.names += tuple(f"probability_{state}" for state in self._posterior_task.names)

    def evaluate_codes(self, evaluators: Evaluators, codes: Codes) -> Columns:
        if self._posterior_task:
            columns = self._posterior_task.evaluate_codes(evaluators, codes)
            return np.max(columns, axis=0), np.argmax(columns, axis=0), *columns
        states, probabilities = evaluators.scorer.predict_states(codes, self._target)
        return probabilities, states

    def create_arrays(self, columns: Columns) -> list[pa.Array]:
        indices = columns[1].astype(select_integer_dtype(len(self._states)))
        probabilities = super().create_arrays([columns[0], *columns[2:]])
        return [create_dictionary_array(indices, self._states), *probabilities]


def validate_alert_rate(alert_rate: object) -> None:
    if not isinstance(alert_rate, Real) or not 0 < float(alert_rate) < 1:
        raise ParameterError(f"`alert_rate=` must be a number between 0 and 1, not {alert_rate!r}.")


class DetectTask(Task):
    """Gives each event's anomaly score and p-value, whether that is at most `alert_rate`, and `reasons` reasons."""

    def __init__(self, network: Network, alert_rate: float, reasons: int) -> None:
        validate_alert_rate(alert_rate)
        if not isinstance(reasons, int | np.integer) or not 0 <= reasons <= network.variable_count:
            raise ParameterError(
                f"`reasons=` must be an integer from 0 to the number of variables, {network.variable_count}, "
                f"not {reasons!r}."
            )
        self.event_count = self.alert_count = 0
        self._alert_rate, self._reason_count = alert_rate, reasons
        suffixes = [f"_{rank}" if rank > 1 else "" for rank in range(1, reasons + 1)]
        reason_names = [name + suffix for suffix in suffixes for name in ("variable", "state", "expected_state")]
        self.names = "anomaly_score", "p_value", "is_anomaly", *reason_names
        self._variables = create_string_array(network.variables)
        self._states = create_string_array([state for name in network.variables for state in network.states[name]])
        self._state_offsets = np.cumsum([0, *network.state_counts])

    def evaluate_codes(self, evaluators: Evaluators, codes: Codes) -> Columns:
        scores = evaluators.anomaly_scorer.compute_scores(codes)
        p_values = evaluators.p_value_estimator.compute_p_values(codes, scores)
        is_anomaly = (p_values <= self._alert_rate) & ~np.isnan(scores)
        self.event_count += len(codes)
        self.alert_count += int(is_anomaly.sum())
        columns: list[NDArray[Any]] = [scores, p_values, is_anomaly]
        if self._reason_count:
            reasons = evaluators.anomaly_scorer.find_reasons(codes, self._reason_count)
            for variables, expected_codes in zip(*reasons, strict=True):
                state_indices = self._state_offsets[variables] + [
                    codes[np.arange(len(codes)), variables],
                    expected_codes,
                ]
                columns += [variables, *np.where(variables < 0, -1, state_indices)]
        return columns

    def create_arrays(self, columns: Columns) -> list[pa.Array]:
        texts = zip([self._variables, self._states, self._states] * self._reason_count, columns[3:], strict=True)
        reasons = [names.take(create_number_array(indices, indices >= 0)) for names, indices in texts]
        return [*super().create_arrays(columns[:3]), *reasons]

    def get_summary(self) -> str:
        expected_count = self._alert_rate * self.event_count
        return f"Alerts: {self.alert_count:,} of {self.event_count:,} events. Expected: up to {expected_count:,.1f}."


def build_results(
    builder: ResultBuilder, encoder: EventEncoder, task: Task, evaluators: Evaluators, group: Sequence[EncodedRows]
) -> pa.Table:
    """Return the output rows for `group`, which may be empty."""
    codes = np.concatenate([encoder.unpack_codes(b""), *(rows.codes for rows in group)])
    encoder.warn_of_other_states(codes)
    columns = task.evaluate_codes(evaluators, codes)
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
