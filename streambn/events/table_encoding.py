"""Conversion of pandas and Arrow tables to state codes. Each distinct value of a column is matched once."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streambn.errors import EventError, NameMatchError, quote_text
from streambn.events.column_names import ABSENT, NameIndex, find_nested_value
from streambn.events.encoder import INVALID_CODE, EventEncoder
from streambn.events.nested_dicts import find_dict_value
from streambn.networks.network import MISSING_CODE, Codes
from streambn.networks.states import StateMatcher
from streambn.tables.in_memory import factorize_array, factorize_series

if TYPE_CHECKING:
    from streambn.events.dictionary_batches import DictionaryBatchEncoder

_MIN_GROUPED_FLOAT_COUNT = 64
# In a longer batch, the calls per column cost less than the copies that unifying the dictionaries makes.
_MAX_UNIFIED_ROW_COUNT = 8192


class EncodedTable:
    """The codes of a table's rows, where an invalid value has `INVALID_CODE`."""

    def __init__(self, encoder: EventEncoder, row_count: int, codes: Codes | None = None) -> None:
        shape = row_count, encoder.network.variable_count
        self.codes = np.full(shape, MISSING_CODE, encoder.dtype, order="F") if codes is None else codes
        self._state_matchers = encoder.name_matcher.state_matchers
        self._invalid_columns: dict[int, tuple[Codes, dict[int, str]]] = {}

    def set_column(self, variable: int, indices: Codes, tokens: Sequence[object]) -> None:
        """Encode the column whose values are `tokens[indices]`, with the index -1 for a null."""
        matcher = self._state_matchers[variable]
        codes, reasons = _match_column(matcher, tokens)
        if reasons:
            self._invalid_columns[variable] = indices, reasons
        if matcher.missing_code == MISSING_CODE and codes == list(range(len(codes))):
            self.codes[:, variable] = indices
        elif indices.itemsize == self.codes.itemsize == 1:
            # Unlike `take`, `translate` does not widen the indices to 64 bits first.
            translation = np.array(codes + [matcher.missing_code] * (256 - len(codes)), dtype=np.int8).tobytes()
            self.codes[:, variable] = np.frombuffer(indices.tobytes().translate(translation), dtype=np.int8)
        else:
            self.codes[:, variable] = np.array([*codes, matcher.missing_code], dtype=self.codes.dtype).take(indices)

    def iterate_invalid_rows(self) -> Iterator[tuple[int, str]]:
        """Yield the index of each invalid row, in order, and the reason."""
        if not (variables := list(self._invalid_columns)):
            return
        is_invalid = self.codes[:, variables] == INVALID_CODE
        for row in np.flatnonzero(is_invalid.any(axis=1)):
            indices, reasons = self._invalid_columns[variables[is_invalid[row].argmax()]]
            yield int(row), reasons[indices.item(row)]


def _match_column(matcher: StateMatcher, tokens: Sequence[object]) -> tuple[list[int], dict[int, str]]:
    """Return each token's code, and the reason for each invalid token by its index."""
    if tuple(tokens) == matcher.states:
        return list(range(len(tokens))), {}
    if len(tokens) >= _MIN_GROUPED_FLOAT_COUNT and set(map(type, tokens)) <= {float, np.float64}:
        return _match_floats(matcher, np.array(tokens))
    return _match_tokens(matcher, tokens)


def _match_tokens(matcher: StateMatcher, tokens: Iterable[object]) -> tuple[list[int], dict[int, str]]:
    codes, reasons = [], {}
    for index, token in enumerate(tokens):
        try:
            codes.append(matcher.match_token(token))
        except NameMatchError as error:
            codes.append(INVALID_CODE)
            reasons[index] = str(error)
    return codes, reasons


def _match_floats(matcher: StateMatcher, values: NDArray[np.float64]) -> tuple[list[int], dict[int, str]]:
    """Match one value for each breakpoint and for each range between two of them."""
    if not matcher.settings.extract:
        ranges = np.searchsorted(matcher.breakpoints, values) + np.searchsorted(matcher.breakpoints, values, "right")
        _, examples, groups = np.unique(ranges, return_index=True, return_inverse=True)
        codes, reasons = _match_tokens(matcher, values[examples].tolist())
        # Each invalid value needs a reason that names it.
        if not reasons:
            return np.array(codes, dtype=np.int64)[groups].tolist(), {}
    return _match_tokens(matcher, values.tolist())


def match_table_columns(encoder: EventEncoder, names: Sequence[object]) -> dict[int, int]:
    """Return {variable index: column index}. Raise `EventError` if a required variable has no column."""
    columns = encoder.column_matcher.match_columns(names)
    if absent_variables := encoder.required_variables.difference(columns):
        raise EventError(encoder.column_matcher.describe_absent_variables(absent_variables, names, "column"))
    return columns


def encode_data_frame(encoder: EventEncoder, frame: Any) -> EncodedTable:
    """Encode a pandas DataFrame."""
    names, all_series = list(frame.columns), [series for _, series in frame.items()]
    for path in encoder.column_matcher.paths:
        if (series := _find_nested_series(NameIndex(frame.columns), all_series, path)) is not None:
            names.append(path)
            all_series.append(series)
    table = EncodedTable(encoder, len(frame))
    for column, variables in _group_variables(match_table_columns(encoder, names)).items():
        series = all_series[column]
        if series.dtype.kind == "M" and _extracts_time_fields(encoder, variables):
            indices, tokens = factorize_array(_format_minutes(_convert_series(series)))
        else:
            indices, tokens = factorize_series(series)
        for variable in variables:
            table.set_column(variable, indices, tokens)
    return table


def _convert_series(series: Any) -> Any:
    import pyarrow

    return pyarrow.table({"values": series})["values"].combine_chunks()


def _extracts_time_fields(encoder: EventEncoder, variables: list[int]) -> bool:
    return all(encoder.name_matcher.state_matchers[variable].settings.extract for variable in variables)


def _format_minutes(array: Any) -> Any:
    """Return Arrow timestamps as a dictionary array of ISO 8601 text, without the seconds, which no field needs."""
    import pyarrow
    import pyarrow.compute

    if not pyarrow.types.is_timestamp(array.type):
        return array
    minutes = pyarrow.compute.floor_temporal(
        array.cast(pyarrow.timestamp(array.type.unit, array.type.tz and "UTC")), unit="minute"
    ).dictionary_encode()
    return pyarrow.DictionaryArray.from_arrays(minutes.indices, minutes.dictionary.cast(pyarrow.string()))


def _group_variables(columns: dict[int, int]) -> dict[int, list[int]]:
    variables_by_column: dict[int, list[int]] = {}
    for variable, column in columns.items():
        variables_by_column.setdefault(column, []).append(variable)
    return variables_by_column


def _find_nested_series(index: NameIndex, all_series: Sequence[Any], path: str) -> Any:
    """Return the values at `path` in a column of dicts, or None if there are none or a column has that name."""
    for column, remaining_path in index.list_steps(path):
        if remaining_path is not None:
            values = [find_dict_value(node, remaining_path) for node in all_series[column]]
            if any(value is not ABSENT for value in values):
                return sys.modules["pandas"].Series(
                    [None if v is ABSENT else v for v in values], dtype=object, name=path
                )
    return None


def find_arrow_column(batch: Any, path: str) -> Any:
    """Return the column or the field of nested structs that `path` names in a record batch, or `ABSENT`."""
    return find_nested_value(batch, path, _list_arrow_children)


def _list_arrow_children(node: Any) -> tuple[NameIndex, Sequence[Any]]:
    import pyarrow

    if isinstance(node, pyarrow.RecordBatch):
        return NameIndex(node.schema.names), node.columns
    if pyarrow.types.is_struct(node.type):
        return NameIndex(field.name for field in node.type), node.flatten()
    return NameIndex(()), ()


class RecordBatchEncoder:
    """Encodes the Arrow record batches of one schema. Raises `EventError` if a required variable has no column."""

    def __init__(self, encoder: EventEncoder, schema: Any) -> None:
        self.schema = schema
        self._encoder = encoder
        self._names: list[str] = schema.names
        index = NameIndex(self._names)
        paths = [path for path in encoder.column_matcher.paths if index.find_column(path) is None]
        if paths:
            empty_batch = create_empty_batch(schema)
            self._names += [path for path in paths if find_arrow_column(empty_batch, path) is not ABSENT]
        self._columns = match_table_columns(encoder, self._names)
        self._variables_by_column = _group_variables(self._columns)
        self._dictionary_encoder: DictionaryBatchEncoder | None = None
        self._column_count = len(schema)

    @property
    def read_names(self) -> list[str]:
        """The names and dotted paths of the columns that variables are read from."""
        return [self._names[column] for column in self._variables_by_column]

    def encode_batch(self, batch: Any) -> EncodedTable:
        """Encode a batch that has at least the columns in `read_names`. All batches must have the same schema."""
        if 0 < len(batch) <= _MAX_UNIFIED_ROW_COUNT and (codes := self._unify_dictionaries(batch)) is not None:
            return EncodedTable(self._encoder, len(codes), codes)
        table = EncodedTable(self._encoder, len(batch))
        for column, variables in self._variables_by_column.items():
            is_nested = column >= self._column_count
            array = find_arrow_column(batch, self._names[column]) if is_nested else batch.column(self._names[column])
            self._encode_array(table, variables, array)
        return table

    def _unify_dictionaries(self, batch: Any) -> Codes | None:
        if self._dictionary_encoder is None:
            from streambn.events import dictionary_batches

            names = {variable: self._names[column] for variable, column in self._columns.items()}
            self._dictionary_encoder = dictionary_batches.DictionaryBatchEncoder(self._encoder, batch.schema, names)
        return self._dictionary_encoder.encode_batch(batch)

    def _encode_array(self, table: EncodedTable, variables: list[int], array: Any) -> None:
        import pyarrow

        try:
            is_time = _extracts_time_fields(self._encoder, variables)
            indices, tokens = factorize_array(_format_minutes(array) if is_time else array)
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            name = quote_text(self._encoder.network.variables[variables[0]])
            raise EventError(
                f"The column of {name} has the type {array.type}, which gives no states: {error}"
            ) from None
        for variable in variables:
            table.set_column(variable, indices, tokens)


def create_empty_batch(schema: Any) -> Any:
    """Return an Arrow record batch without rows."""
    import pyarrow

    return pyarrow.RecordBatch.from_arrays([pyarrow.nulls(0, field.type) for field in schema], schema=schema)
