"""Rows encoded against a schema."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streambn.learners.schema.definition import NumericColumn, Schema
from streambn.networks.network import FloatArray, IntArray


@dataclass(frozen=True, kw_only=True)
class Features:
    """The input of a classifier. Both matrices have the shape (row_count, len(schema.columns)), in Fortran order.

    `codes` has each cell's state code, or `MISSING_CODE` (-1). `numbers` has the raw number of each cell in a numeric
    column; it is NaN for a missing cell and throughout a categorical column. A value that training never saw counts
    as missing, and `unseen_masks` has the rows with such a value for each column index that has any.
    """

    schema: Schema
    codes: NDArray[np.int32]
    numbers: FloatArray
    unseen_masks: dict[int, NDArray[np.bool_]] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return len(self.codes)

    def select_rows(self, rows: slice) -> "Features":
        return Features(
            schema=self.schema,
            codes=np.asfortranarray(self.codes[rows]),
            numbers=np.asfortranarray(self.numbers[rows]) if any(self.numbers.strides) else self.numbers[rows],
            unseen_masks={index: mask[rows] for index, mask in self.unseen_masks.items()},
        )


@dataclass(frozen=True, kw_only=True)
class Fragment(Features):
    """One worker's rows, which may be none. Every row has a label: an index into `schema.classes`.

    `column_indices` lists the columns that the worker holds. That is all of them unless the split is vertical; then
    the other columns are missing, and every worker has the same rows in the same order.
    """

    labels: IntArray
    column_indices: tuple[int, ...]


class ColumnPartition:
    """A schema's numeric and categorical columns, for the learners that treat a row as a vector.

    `means` and `deviations` have an item for each numeric column, and `state_counts` for each categorical one.
    """

    def __init__(self, schema: Schema) -> None:
        numeric = {index: column for index, column in enumerate(schema.columns) if isinstance(column, NumericColumn)}
        self._numeric_indices = list(numeric)
        self._categorical_indices = [index for index in range(len(schema.columns)) if index not in numeric]
        self.numeric_count = len(numeric)
        self.means = np.array([column.mean for column in numeric.values()])
        self.deviations = np.array([column.standard_deviation for column in numeric.values()])
        self.state_counts = [schema.columns[index].state_count for index in self._categorical_indices]

    def extract_cells(self, features: Features) -> tuple[FloatArray, NDArray[np.int32]]:
        """Return the numeric columns, with means for missing cells, and the codes of the categorical columns."""
        numbers = features.numbers[:, self._numeric_indices]
        np.copyto(numbers, self.means, where=np.isnan(numbers))
        return numbers, features.codes[:, self._categorical_indices]
