"""The base classes of trained classifiers, and their JSON files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streambn.errors import ParameterError
from streambn.extras import import_extra
from streambn.learners.errors import ModelFileError
from streambn.learners.report import TrainingReport
from streambn.learners.schema.conversion import convert_labels, convert_table
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.encoding import TableEncoder
from streambn.learners.schema.fragment import Features
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray
from streambn.tables.output.files import open_output_file

FORMAT_NAME = "streambn-classifier"
FORMAT_VERSION = 1

_Parameters = TypeVar("_Parameters", bound=msgspec.Struct)
_MAX_BATCH_CELLS = 2**18


class FileHeader(msgspec.Struct):
    format: str
    version: int


class ModelFile(FileHeader, forbid_unknown_fields=True):
    algorithm: str
    schema: Schema
    parameters: msgspec.Raw


class Classifier(ABC, Generic[_Parameters]):
    """A trained model. `report` describes the training run, and is None for a loaded model.

    The `data` of the methods is a path, a pandas or Polars DataFrame, an Arrow table, a dict of columns, a list of
    dicts, or a two-dimensional array, whose columns are named x0, x1 and so on.

    A subclass keeps all that it learned in `parameters`, a Struct of `parameters_type`. An array field, annotated as
    `NDArray[...]`, `IntArray` or `FloatArray`, is stored as nested lists, so an empty one loads as one-dimensional.
    """

    algorithm: ClassVar[str]
    parameters_type: ClassVar[type[msgspec.Struct]]

    def __init__(self, schema: Schema, parameters: _Parameters) -> None:
        self.schema = schema
        self.parameters = parameters
        self.report: TrainingReport | None = None
        self.validate_parameters()

    def __repr__(self) -> str:
        sizes = f"column_count={len(self.schema.columns)} class_count={self.schema.class_count}"
        return f"<{type(self).__name__} target={self.schema.target!r} {sizes}>"

    def __sklearn_tags__(self) -> Any:
        """Identify the model as a classifier to scikit-learn's scorers and displays."""
        utils = import_extra("sklearn.utils", "learners")
        return utils.Tags("classifier", utils.TargetTags(required=True), classifier_tags=utils.ClassifierTags())

    @abstractmethod
    def validate_parameters(self) -> None:
        """Raise `ValueError` unless `parameters` fit `schema`, so that no model file can make prediction fail."""

    @abstractmethod
    def predict_labels(self, features: Features) -> IntArray:
        """Return an index into `schema.classes` for each row. There is at least one row."""

    @cached_property
    def classes_(self) -> NDArray[Any]:
        """The classes, in the order of the columns of `predict_proba`."""
        return convert_classes(self.schema)

    @cached_property
    def encoder(self) -> TableEncoder:
        return TableEncoder(self.schema)

    def predict(self, data: Any) -> NDArray[Any]:
        """Return the class of each row of `data`."""
        return self.classes_[self._predict_table(data)]

    def score(self, data: Any, y: Any = None) -> float:
        """Return the accuracy on the rows that have a label. Without `y`, the labels are the target column."""
        table = convert_table(data)
        column = table.require_column(self.schema.target) if y is None else convert_labels(y, table.row_count)
        labels, is_labelled = self.encoder.encode_labels(column)
        if not is_labelled.any():
            raise ParameterError("The accuracy is undefined, because no row has a label.")
        return float(((self._predict_table(table) == labels) & (labels != MISSING_CODE)).sum() / is_labelled.sum())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. `path` is replaced atomically."""
        with open_output_file(Path(path), ModelFileError) as file:
            file.write(self.encode_json())

    def encode_json(self) -> bytes:
        """Return the content of the model file."""
        parameters = msgspec.Raw(msgspec.json.encode(self.parameters, enc_hook=lambda array: array.tolist()))
        content = ModelFile(FORMAT_NAME, FORMAT_VERSION, self.algorithm, self.schema, parameters)
        return msgspec.json.encode(content) + b"\n"

    def split_features(self, features: Features) -> Iterator[tuple[slice, Features]]:
        """Yield batches of rows that are small enough for a matrix with a number for each column or class."""
        step = max(1, _MAX_BATCH_CELLS // max(len(self.schema.columns), self.schema.class_count))
        for start in range(0, features.row_count, step):
            yield slice(start, start + step), features.select_rows(slice(start, start + step))

    def _predict_table(self, data: Any) -> IntArray:
        return np.concatenate([np.empty(0, np.int64), *map(self.predict_labels, self._iterate_features(data))])

    def _iterate_features(self, data: Any) -> Iterator[Features]:
        return (part for _, part in self.split_features(self.encoder.encode_table(convert_table(data))))


class ProbabilisticClassifier(Classifier[_Parameters]):
    """A classifier that also gives each class's probability."""

    @abstractmethod
    def compute_probabilities(self, features: Features) -> FloatArray:
        """Return a (row_count, class_count) matrix whose rows add up to 1. There is at least one row."""

    def predict_labels(self, features: Features) -> IntArray:
        labels: IntArray = self.compute_probabilities(features).argmax(axis=1)
        return labels

    def predict_proba(self, data: Any) -> FloatArray:
        """Return one row of probabilities for each row of `data`, in the order of `classes_`."""
        batches = map(self.compute_probabilities, self._iterate_features(data))
        return np.concatenate([np.empty((0, self.schema.class_count)), *batches])


def convert_classes(schema: Schema) -> NDArray[Any]:
    if schema.class_type == "boolean":
        return np.array([name.lower() == "true" for name in schema.classes])
    dtype = {"text": object, "integer": np.int64, "float": np.float64}[schema.class_type]
    return np.array(schema.classes, dtype=dtype)
