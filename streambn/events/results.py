"""The output tables of `score` and `predict`, with one row for each valid or invalid input row."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambn.errors import ParameterError, SourceError, quote_text
from streambn.events.batches import EncodedRows
from streambn.events.encoder import INTRACTABLE_EVENT_REASON, EventEncoder
from streambn.networks.counting.code_columns import select_integer_dtype
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray, Network
from streambn.networks.states import fold_name, format_token
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.output.text_writer import JSON_FIELD_METADATA, format_json

_ERROR_NAME = "error"


class Task(Protocol):
    """Computes the columns `names`: a float, which is NaN for an intractable event, and an integer."""

    names: tuple[str, str]

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> tuple[FloatArray, IntArray]: ...

    def create_arrays(
        self, floats: FloatArray, integers: IntArray, is_valid: NDArray[np.bool_] | None = None
    ) -> list[pa.Array]: ...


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

    def create_arrays(
        self, floats: FloatArray, integers: IntArray, is_valid: NDArray[np.bool_] | None = None
    ) -> list[pa.Array]:
        return [create_number_array(floats, is_valid), create_number_array(integers, is_valid)]


class PredictTask:
    """Gives the most probable state of the variable `target`, and its probability."""

    names = "prediction", "probability"

    def __init__(self, network: Network, target: int) -> None:
        self._target = target
        self._states = create_string_array(network.states[network.variables[target]])

    def evaluate_codes(self, scorer: Scorer, codes: Codes) -> tuple[FloatArray, IntArray]:
        states, probabilities = scorer.predict_states(codes, self._target)
        return probabilities, states

    def create_arrays(
        self, floats: FloatArray, integers: IntArray, is_valid: NDArray[np.bool_] | None = None
    ) -> list[pa.Array]:
        indices = integers.astype(select_integer_dtype(len(self._states)))
        return [create_dictionary_array(indices, self._states, is_valid), create_number_array(floats, is_valid)]


def check_kept_names(kept_names: Sequence[str], task_names: Sequence[str]) -> None:
    """Raise `ParameterError` if a kept column would have the name of a result column."""
    for name in kept_names:
        if fold_name(name) in (*task_names, _ERROR_NAME):
            raise ParameterError(
                f"--keep {quote_text(name)} clashes with the output column {quote_text(fold_name(name))}. "
                "Rename the column in the source."
            )


class ResultBuilder:
    """Builds tables of the kept columns, the task's columns and `error`, for a writer of `output_format`."""

    def __init__(self, encoder: EventEncoder, task: Task, output_format: str) -> None:
        self.row_count = 0
        self.error_count = 0
        self.first_error: str | None = None
        self._encoder = encoder
        self._task = task
        self._output_format = output_format
        self._kept_types: dict[str, pa.DataType] = {}

    def build_table(self, scorer: Scorer, group: Sequence[EncodedRows]) -> pa.Table:
        codes = np.concatenate([rows.codes for rows in group]) if group else self._encoder.unpack_codes(b"")
        self._encoder.warn_of_other_states(codes)
        event_floats, event_integers = self._task.evaluate_codes(scorer, codes)
        errors = _locate_rejected_rows(group)
        row_count = len(codes) + len(errors)
        is_event = np.ones(row_count, np.bool_)
        is_event[list(errors)] = False
        floats, integers = np.zeros(row_count), np.zeros(row_count, np.int64)
        floats[is_event], integers[is_event] = event_floats, event_integers
        is_intractable = np.isnan(floats)
        errors |= dict.fromkeys(np.flatnonzero(is_intractable).tolist(), INTRACTABLE_EVENT_REASON)
        self.row_count += row_count
        self.error_count += len(errors)
        if errors and self.first_error is None:
            self.first_error = errors[min(errors)]

        error_indices = np.zeros(row_count, np.int32)
        error_indices[list(errors)] = np.arange(1, len(errors) + 1)
        error_array = create_string_array([None, *errors.values()]).take(create_number_array(error_indices))
        arrays = [*self._task.create_arrays(floats, integers, is_event & ~is_intractable), error_array]
        fields = [pa.field(name, a.type) for name, a in zip((*self._task.names, _ERROR_NAME), arrays, strict=True)]
        kept_arrays = [self._join_kept_values(group, name) for name in self._encoder.kept_names]
        metadata = JSON_FIELD_METADATA if self._output_format == "jsonl" else None
        kept_fields = [
            pa.field(name, array.type, metadata=metadata)
            for name, array in zip(self._encoder.kept_names, kept_arrays, strict=True)
        ]
        return pa.Table.from_arrays(kept_arrays + arrays, schema=pa.schema(kept_fields + fields))

    def _join_kept_values(self, group: Sequence[EncodedRows], name: str) -> pa.Array:
        """Return a kept column in the type of its first values, since every table must have the same schema.

        The column is text if none of its first values has a type.
        """
        parts = [rows.kept_columns.get(name, [None] * rows.row_count) for rows in group]
        arrays = [self._convert_kept_values(values) for values in parts or [[]]]
        first_type = next((array.type for array in arrays if not pa.types.is_null(array.type)), pa.string())
        kept_type = self._kept_types.setdefault(name, first_type)
        try:
            return pa.concat_arrays([array.cast(kept_type) for array in arrays])
        except pa.ArrowException as error:
            raise SourceError(f"The sources have different types for the column {quote_text(name)}: {error}") from None

    def _convert_kept_values(self, values: Any) -> pa.Array:
        if isinstance(values, pa.Array):
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            if self._output_format == "parquet":
                return values
            values = _list_values(values)
        if self._output_format == "jsonl":
            return create_string_array(list(map(format_json, values)))
        return create_string_array([_format_text(value) for value in values])


def _list_values(array: pa.Array) -> Sequence[object]:
    """Return the values of `array` for text output."""
    if pa.types.is_duration(array.type):
        return [None if value is None else format_token(value) for value in array.to_pylist()]
    if pa.types.is_float32(array.type):
        # A direct cast would turn 0.1 into 0.10000000149011612.
        array = array.cast(pa.string()).cast(pa.float64())
    return list((array.cast(pa.string()) if pa.types.is_temporal(array.type) else array).to_pylist())


def _format_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return format_json(value) if isinstance(value, bool | list | dict) else str(value)


def _locate_rejected_rows(group: Sequence[EncodedRows]) -> dict[int, str]:
    """Return the message of each rejected row by its index among all the rows of `group`."""
    errors, row_count = {}, 0
    for rows in group:
        if rows.rejected_rows:
            event_counts = np.searchsorted(rows.lines, [row.line for row in rows.rejected_rows]).tolist()
            for rejected_count, (row, event_count) in enumerate(zip(rows.rejected_rows, event_counts, strict=True)):
                errors[row_count + event_count + rejected_count] = str(row)
        row_count += rows.row_count
    return errors
