"""Encoding of raw tables against a schema, for training and for prediction."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from streambn.errors import format_names, quote_text
from streambn.learners.errors import SchemaError
from streambn.learners.schema.definition import CategoricalColumn, NumericColumn, Schema
from streambn.learners.schema.fragment import Features
from streambn.learners.schema.raw_columns import NumberColumn, TableColumn, TextColumn
from streambn.learners.schema.raw_table import Table
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray
from streambn.tables.rows import Flags
from streambn.tables.values import NONE_KEY, ValueKey, get_value_key

logger = logging.getLogger(__name__)

_UNSEEN_CODE = -2
# With more edges than this, a binary search is faster than one comparison for each.
_MAX_COMPARED_EDGES = 64
_MIN_COMPARED_ROWS = 1024


class TableEncoder:
    """Matches a table's columns to the schema's by name, and logs the first unseen value of each."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._class_codes = _index_values(schema.classes)
        self._value_codes = {
            c.name: _index_values(c.values) for c in schema.columns if isinstance(c, CategoricalColumn)
        }
        self._warned_names: set[str] = set()
        self._absent_names: set[str] = set()

    def encode_table(self, table: Table) -> Features:
        """Return the features, or raise `SchemaError` if a column is absent or a numeric one has text."""
        self.check_columns(table)
        features, errors = self.encode_features(table)
        if errors:
            raise SchemaError(f"Row {min(errors)} (counted from 0): {errors[min(errors)]}")
        return features

    def check_columns(self, table: Table) -> None:
        """Raise `SchemaError` if `table` lacks a column. Objects may omit any key, unless they omit them all."""
        names = [column.name for column in self.schema.columns]
        if table.has_optional_columns and any(map(table.find_name, names)):
            if absent_names := [name for name in names if table.find_name(name) is None]:
                self._warn_of_absent_keys(absent_names)
        elif table.columns or table.row_count:
            for name in names:
                table.require_name(name)

    def encode_features(
        self, table: Table, column_indices: Collection[int] | None = None
    ) -> tuple[Features, dict[int, str]]:
        """Return the features, and a message for each row with text in a numeric column. Absent columns are missing."""
        shape = table.row_count, len(self.schema.columns)
        codes = np.empty(shape, np.int32, order="F")
        has_numbers = len(self._value_codes) < len(self.schema.columns)
        numbers = np.empty(shape, order="F") if has_numbers else np.broadcast_to(np.nan, shape)
        held_indices = None if column_indices is None else set(column_indices)
        unseen_masks, errors = {}, dict[int, str]()
        for index, column in enumerate(self.schema.columns):
            name = table.find_name(column.name) if held_indices is None or index in held_indices else None
            if has_numbers and (name is None or isinstance(column, CategoricalColumn)):
                numbers[:, index] = np.nan
            if name is None:
                codes[:, index] = MISSING_CODE
            elif isinstance(column, NumericColumn):
                numbers[:, index] = table.columns[name].get_numbers()
                codes[:, index] = _find_bins(column.edges, numbers[:, index])
                errors = _describe_text_rows(column.name, table.columns[name]) | errors
            else:
                cells = table.columns[name].factorize()
                codes[:, index], is_unseen = _encode_cells(cells, self._value_codes[column.name])
                if is_unseen is not None:
                    unseen_masks[index] = is_unseen
                    self._warn_of_unseen_value(column.name, cells, is_unseen, "They are ignored")
        return Features(schema=self.schema, codes=codes, numbers=numbers, unseen_masks=unseen_masks), errors

    def encode_labels(self, column: TableColumn) -> tuple[IntArray, Flags]:
        """Return each row's class index, which is -1 for a missing or unseen label, and whether it has a label."""
        cells = column.factorize()
        labels, is_unseen = _encode_cells(cells, self._class_codes)
        if is_unseen is not None:
            self._warn_of_unseen_value(self.schema.target, cells, is_unseen, "They count as wrong predictions")
        is_known = labels != MISSING_CODE
        return labels.astype(np.int64), is_known if is_unseen is None else is_known | is_unseen

    def _warn_of_absent_keys(self, names: Sequence[str]) -> None:
        if not self._absent_names.issuperset(names):
            self._absent_names.update(names)
            logger.warning("No row has a key for the model's columns %s. They count as missing.", format_names(names))

    def _warn_of_unseen_value(self, name: str, cells: TextColumn, is_unseen: Flags, consequence: str) -> None:
        if name not in self._warned_names:
            self._warned_names.add(name)
            message = "The column %s has values that training did not see, such as %s. %s."
            token = cells.tokens[cells.indices[is_unseen.argmax()]]
            logger.warning(message, quote_text(name), quote_text(token), consequence)


def _index_values(values: Sequence[str]) -> dict[ValueKey | None, int]:
    return {NONE_KEY: MISSING_CODE} | {get_value_key(v): code for code, v in enumerate(values)} | {None: MISSING_CODE}


def _encode_cells(cells: TextColumn, codes_by_key: dict[ValueKey | None, int]) -> tuple[np.ndarray, Flags | None]:
    translation = [codes_by_key.get(key, _UNSEEN_CODE) for key in cells.keys]
    codes = np.array([*translation, MISSING_CODE], np.int32).take(cells.indices)
    if _UNSEEN_CODE not in translation or not (is_unseen := codes == _UNSEEN_CODE).any():
        return codes, None
    return np.maximum(codes, MISSING_CODE), is_unseen


def _find_bins(edges: Sequence[float], numbers: FloatArray) -> np.ndarray:
    if len(edges) > _MAX_COMPARED_EDGES or len(numbers) < _MIN_COMPARED_ROWS:
        return np.where(np.isnan(numbers), MISSING_CODE, np.searchsorted(edges, numbers, side="right"))
    codes = -np.isnan(numbers).view(np.int8)
    for edge in edges:
        codes += (numbers >= edge).view(np.int8)
    return codes


def _describe_text_rows(name: str, column: TableColumn) -> dict[int, str]:
    if isinstance(column, NumberColumn):
        return {}
    return {
        row: f"The column {quote_text(name)} is numeric, but has the value "
        f"{quote_text(column.tokens[column.indices[row]])}."
        for row in column.find_text_rows().tolist()
    }
