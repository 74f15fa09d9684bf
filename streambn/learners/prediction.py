"""The output of `classifier predict`, computed in bounded batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambn.learners.model import Classifier, ProbabilisticClassifier
from streambn.learners.schema.conversion import convert_rows
from streambn.learners.schema.raw_columns import create_null_column
from streambn.learners.schema.raw_table import Table
from streambn.networks.network import MISSING_CODE
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.column_registry import ColumnRegistry
from streambn.tables.output.results import ResultBuilder
from streambn.tables.raw_reader import RawReader, RawRows
from streambn.tables.read_options import ReadOptions

RESULT_NAMES = "prediction", "probability"


class PredictionBuilder(ResultBuilder):
    """`correct_count` of the `labelled_count` valid rows with a value in the target column are predicted correctly."""

    def __init__(self, model: Classifier[Any], kept_names: Sequence[str], output_format: str) -> None:
        super().__init__(kept_names, output_format)
        self.labelled_count = self.correct_count = 0
        self._model = model

    def iterate_tables(self, source: str, options: ReadOptions) -> Iterator[pa.Table]:
        """Yield at least one table. All have the same schema."""
        registry, has_objects = ColumnRegistry(), False
        for rows in RawReader(options, registry).read_paths([source], skips_copies=False):
            table, has_objects = convert_rows(registry, rows), has_objects or rows.has_optional_columns
            if not rows.has_optional_columns:
                self._check_columns(table)
            yield self._predict_rows(rows, table)
        # Only the end shows which keys no object has.
        columns = dict.fromkeys(registry.names, create_null_column(0))
        table = Table({**columns}, 0, source, has_optional_columns=has_objects, problems=registry.problems)
        self._check_columns(table)
        if not self.row_count:
            yield self._predict_rows(RawRows(np.empty(0, np.int64), []), table)

    def _check_columns(self, table: Table) -> None:
        self._model.encoder.check_columns(table)
        for name in self.kept_names if table.columns else ():
            table.require_name(name)

    def _predict_rows(self, rows: RawRows, table: Table) -> pa.Table:
        model = self._model
        features, reasons = model.encoder.encode_features(table)
        predictions, probabilities = np.zeros(table.row_count, np.int32), np.zeros(table.row_count)
        for span, part in model.split_features(features):
            predictions[span] = model.predict_labels(part)
            if isinstance(model, ProbabilisticClassifier):
                probabilities[span] = model.compute_probabilities(part)[np.arange(part.row_count), predictions[span]]
        if (target := table.find_name(model.schema.target)) is not None:
            labels, is_labelled = model.encoder.encode_labels(table.columns[target])
            is_labelled[list(reasons)] = False
            self.labelled_count += int(is_labelled.sum())
            self.correct_count += int(((labels == predictions) & (labels != MISSING_CODE) & is_labelled).sum())
        results = {"prediction": create_dictionary_array(predictions, create_string_array(model.schema.classes))}
        if isinstance(model, ProbabilisticClassifier):
            results["probability"] = create_number_array(probabilities)
        own_names = {name: table.find_name(name) for name in self.kept_names}
        rows.kept_columns = {
            name: rows.kept_columns[own] for name, own in own_names.items() if own in rows.kept_columns
        }
        errors = {row: f"{rows.source}, line {rows.lines[row]}: {reason}" for row, reason in reasons.items()}
        return self.build_table([rows], results, errors)
