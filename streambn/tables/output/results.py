"""The output tables of `score`, `predict` and `classifier predict`, with a row for each valid or invalid input row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambn.errors import ParameterError, SourceError, quote_text
from streambn.tables.arrays import create_number_array, create_string_array
from streambn.tables.output.text_writer import JSON_FIELD_METADATA, format_json
from streambn.tables.rows import Rows
from streambn.tables.values import fold_name, format_token

_ERROR_NAME = "error"


def check_kept_names(kept_names: Sequence[str], task_names: Sequence[str]) -> None:
    """Raise `ParameterError` if a kept column would have the name of a result column."""
    for name in kept_names:
        if fold_name(name) in (*task_names, _ERROR_NAME):
            raise ParameterError(
                f"--keep {quote_text(name)} clashes with the output column {quote_text(fold_name(name))}. "
                "Rename the column in the source."
            )


class ResultBuilder:
    """Builds tables of the kept columns, some results and `error`, for a writer of `output_format`."""

    def __init__(self, kept_names: Sequence[str], output_format: str) -> None:
        self.row_count = self.error_count = 0
        self.first_error: str | None = None
        self.kept_names = list(dict.fromkeys(kept_names))
        self._output_format = output_format
        self._kept_types: dict[str, pa.DataType] = {}

    def build_table(
        self, group: Sequence[Rows], results: Mapping[str, pa.Array], errors: Mapping[int, str]
    ) -> pa.Table:
        """`results` have a value for each valid row of `group`, and `errors` replace some of them, by index."""
        messages, row_count = {}, 0
        for rows in group:
            for count, row in enumerate(rows.rejected_rows, row_count):
                messages[count + int(rows.lines.searchsorted(row.line))] = str(row)
            row_count += rows.row_count
        is_valid = np.ones(row_count, np.bool_)
        is_valid[list(messages)] = False
        messages |= dict(zip(np.flatnonzero(is_valid)[list(errors)].tolist(), errors.values(), strict=True))
        error_indices = np.zeros(row_count, np.int32)
        error_indices[list(messages)] = np.arange(1, len(messages) + 1)
        if messages:
            result_indices = create_number_array(is_valid.cumsum() - 1, error_indices == 0)
            results = {name: array.take(result_indices) for name, array in results.items()}
            self.first_error = self.first_error or messages[min(messages)]
        self.row_count += row_count
        self.error_count += len(messages)
        columns = {name: self._join_kept_values(group, name) for name in self.kept_names} | dict(results)
        columns[_ERROR_NAME] = create_string_array([None, *messages.values()]).take(create_number_array(error_indices))
        metadata = dict.fromkeys(self.kept_names if self._output_format == "jsonl" else (), JSON_FIELD_METADATA)
        schema = pa.schema([pa.field(name, array.type, metadata=metadata.get(name)) for name, array in columns.items()])
        return pa.Table.from_arrays(list(columns.values()), schema=schema)

    def _join_kept_values(self, group: Sequence[Rows], name: str) -> pa.Array:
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
            if self._output_format == "parquet" or (self._output_format != "jsonl" and values.type == pa.string()):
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
