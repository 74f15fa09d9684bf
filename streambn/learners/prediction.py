"""The output of `classifier predict`, computed in bounded batches, with one row for each valid or invalid input row."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambn.errors import SourceError
from streambn.learners.model import Classifier, ProbabilisticClassifier
from streambn.learners.schema.table_files import Batch
from streambn.networks.network import MISSING_CODE, IntArray
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.csv.tokenizer import unquote_field
from streambn.tables.output.text_writer import JSON_FIELD_METADATA, format_json

RESULT_NAMES = "prediction", "probability"


class PredictionBuilder:
    """Builds tables of the kept columns, `prediction`, `probability` if the model has one, and `error`.

    `correct_count` of the `labelled_count` valid rows with a value in the target column are predicted correctly.
    """

    def __init__(self, model: Classifier[Any], kept_names: Sequence[str], output_format: str) -> None:
        self.row_count = self.error_count = self.labelled_count = self.correct_count = 0
        self.first_error: str | None = None
        self._model = model
        self._kept_names = list(dict.fromkeys(kept_names))
        self._output_format = output_format
        self._classes = create_string_array(model.schema.classes)

    def iterate_tables(self, batches: Iterable[Batch]) -> Iterator[pa.Table]:
        """Yield at least one table for the batches of `iterate_batches`. All have the same schema."""
        schema = None
        for batch in batches:
            table = batch.table
            # Only the last batch shows which keys no object has.
            if not table.has_optional_columns or not (table.row_count or batch.rejections):
                self._model.encoder.check_columns(table)
                for name in self._kept_names if table.columns else ():
                    table.require_name(name)
            if schema is None or table.row_count or batch.rejections:
                result = self._build_table(batch)
                schema = schema or result.schema
                try:
                    yield result.cast(schema) if result.schema != schema else result
                except pa.ArrowException as error:
                    raise SourceError(f"The files of {table.source} differ in a kept column's type: {error}") from None

    def _build_table(self, batch: Batch) -> pa.Table:
        model, table = self._model, batch.table
        features, value_errors = model.encoder.encode_features(table)
        is_valid = np.ones(table.row_count, np.bool_)
        is_valid[list(value_errors)] = False
        labels, probabilities = np.zeros(table.row_count, np.int64), np.zeros(table.row_count)
        for rows, part in model.split_features(features):
            labels[rows] = model.predict_labels(part)
            if isinstance(model, ProbabilisticClassifier):
                probabilities[rows] = model.compute_probabilities(part)[np.arange(part.row_count), labels[rows]]
        self._count_correct_rows(batch, labels, is_valid)

        columns = {name: self._convert_kept_column(batch, name) for name in self._kept_names}
        columns["prediction"] = create_dictionary_array(labels.astype(np.int32), self._classes, is_valid)
        if isinstance(model, ProbabilisticClassifier):
            columns["probability"] = create_number_array(probabilities, is_valid)
        # An invalid row has no index in `table`, and gets a null in every column.
        indices = np.insert(np.arange(table.row_count), [index for index, _ in batch.rejections], -1)
        if batch.rejections:
            index_array = create_number_array(indices, indices >= 0)
            columns = {name: array.take(index_array) for name, array in columns.items()}
        errors = dict(zip(np.flatnonzero(indices < 0).tolist(), (str(row) for _, row in batch.rejections), strict=True))
        output_rows = np.flatnonzero(indices >= 0)
        for row, reason in value_errors.items():
            errors[output_rows.item(row)] = (
                f"{table.source}, row {self.row_count + output_rows.item(row) + 1}: {reason}"
            )
        columns["error"] = self._record_errors(errors, len(indices))
        metadata = dict.fromkeys(self._kept_names if self._output_format == "jsonl" else (), JSON_FIELD_METADATA)
        schema = pa.schema([pa.field(name, array.type, metadata=metadata.get(name)) for name, array in columns.items()])
        return pa.Table.from_arrays(list(columns.values()), schema=schema)

    def _count_correct_rows(self, batch: Batch, predictions: IntArray, is_valid: np.ndarray) -> None:
        if (name := batch.table.find_name(self._model.schema.target)) is not None:
            labels, is_labelled = self._model.encoder.encode_labels(batch.table.columns[name])
            self.labelled_count += int((is_labelled & is_valid).sum())
            self.correct_count += int(((labels == predictions) & (labels != MISSING_CODE) & is_valid).sum())

    def _record_errors(self, errors: dict[int, str], row_count: int) -> pa.Array:
        self.row_count += row_count
        self.error_count += len(errors)
        if errors and self.first_error is None:
            self.first_error = errors[min(errors)]
        indices = np.zeros(row_count, np.int32)
        indices[list(errors)] = np.arange(len(errors))
        is_error = np.isin(np.arange(row_count), list(errors))
        return create_string_array([*errors.values(), ""]).take(create_number_array(indices, is_error))

    def _convert_kept_column(self, batch: Batch, name: str) -> pa.Array:
        values = batch.raw_columns.get(batch.table.find_name(name) or "", [None] * batch.table.row_count)
        if isinstance(values, list) and not batch.table.has_optional_columns:
            values = [unquote_field(field) if field and '"' in field else field for field in values]
        if isinstance(values, pa.Array):
            if self._output_format == "parquet":
                return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
            values = values.to_pylist()
        if self._output_format == "jsonl":
            return create_string_array(list(map(format_json, values)))
        return create_string_array([value if value is None else str(value) for value in values])
