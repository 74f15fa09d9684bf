"""The vector space of a linear classifier: numeric columns, then one-hot categories, then a constant for the bias."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streambn.extras import import_extra
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import ColumnPartition
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray

Mask = NDArray[np.bool_]

# A column whose typical deviation is below this share of its standard deviation is dominated by outliers.
_MIN_TYPICAL_DEVIATION = 1e-2
_MAX_DENSE_CATEGORIES = 32


class Rows(Struct, frozen=True, array_like=True):
    """Labelled rows: the raw numeric columns, with the mean for a missing cell, and the categorical columns' codes."""

    numbers: FloatArray
    codes: NDArray[np.int32]
    labels: IntArray

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, indices: IntArray | slice) -> "Rows":
        return Rows(self.numbers[indices], self.codes[indices], self.labels[indices])


def concatenate_rows(batches: Sequence[Rows]) -> Rows:
    return Rows(
        np.concatenate([rows.numbers for rows in batches]),
        np.concatenate([rows.codes for rows in batches]),
        np.concatenate([rows.labels for rows in batches]),
    )


class FeatureSpace(ColumnPartition):
    """A hyperplane has `dimension + 1` coefficients. Those of numeric columns apply to the number minus its mean.

    `class_pairs` has one row (first, second) for each hyperplane of a classifier. A positive score favours the second.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.deviations[self.deviations == 0] = 1
        self.class_count = schema.class_count
        self.offsets = np.cumsum([self.numeric_count, *self.state_counts])
        self.dimension = int(self.offsets[-1])
        self.pair_count = self.class_count * (self.class_count - 1) // 2

    @property
    def class_pairs(self) -> IntArray:
        return np.column_stack(np.triu_indices(self.class_count, 1))

    def create_empty_rows(self) -> Rows:
        codes = np.empty((0, len(self.state_counts)), np.int32)
        return Rows(np.empty((0, self.numeric_count)), codes, np.empty(0, np.int64))

    def compute_scores(self, numbers: FloatArray, codes: NDArray[np.int32], hyperplanes: FloatArray) -> FloatArray:
        """Return a (row_count, len(hyperplanes)) matrix. A missing category contributes 0."""
        scores: FloatArray = (numbers - self.means) @ hyperplanes[:, : self.numeric_count].T
        scores += hyperplanes[:, -1]
        for start, end, column_codes in zip(self.offsets[:-1], self.offsets[1:], codes.T, strict=True):
            table = np.zeros((end - start + 1, len(hyperplanes)))
            table[:-1] = hyperplanes[:, start:end].T
            scores += table.take(column_codes, axis=0)
        return scores


class ScaledPoints:
    """`matrix` has `rows` as a solver's input: standardised, and sparse if there are many categories.

    A column that outliers dominate is scaled by its median and median deviation, which keeps its other rows apart.
    """

    def __init__(self, space: FeatureSpace, rows: Rows) -> None:
        numbers = rows.numbers - space.means
        medians = np.median(numbers, axis=0)
        typical_deviations = np.median(np.abs(numbers - medians), axis=0)
        has_outliers = (typical_deviations > 0) & (typical_deviations < _MIN_TYPICAL_DEVIATION * space.deviations)
        self._centers = np.where(has_outliers, medians, 0)
        self._scales = np.where(has_outliers, typical_deviations, space.deviations)
        self.matrix: Any = (numbers - self._centers) / self._scales
        if category_count := space.dimension - space.numeric_count:
            sparse = import_extra("scipy.sparse", "learners")
            is_present = rows.codes != MISSING_CODE
            indices = (rows.codes + (space.offsets[:-1] - space.numeric_count))[is_present]
            row_starts = np.append(0, is_present.sum(axis=1).cumsum())
            one_hot = sparse.csr_matrix((np.ones(len(indices)), indices, row_starts), (len(rows), category_count))
            if category_count <= _MAX_DENSE_CATEGORIES:
                self.matrix = np.hstack([self.matrix, one_hot.toarray()])
            else:
                self.matrix = sparse.hstack([sparse.csr_matrix(self.matrix), one_hot], format="csr")

    def convert_hyperplane(self, hyperplane: FloatArray) -> FloatArray:
        """Return the coefficients in the `FeatureSpace` of a hyperplane that was fitted to `matrix`."""
        converted = hyperplane.copy()
        converted[: len(self._scales)] /= self._scales
        converted[-1] -= converted[: len(self._scales)] @ self._centers
        return converted
