"""The map from rows to the points between which distances are measured."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from streambn.learners.knn.search import Indices, Points
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import ColumnPartition
from streambn.networks.network import FloatArray

Codes = NDArray[np.int32]

# The coordinate of one standard deviation. Coordinates are integers, so that squared distances are exact.
_UNIT = 2**12
_MAX_COORDINATE = 2**26
_MAX_COLUMN_WIDTH = 64


class Embedding(ColumnPartition):
    """Standardises numeric columns and one-hot encodes categorical ones.

    Two random numbers of a column and two different categories are then equally far apart, in mean square. A missing
    number is the column's mean, and a missing category is equally far from all categories.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._steps = self.deviations / _UNIT
        self._steps[self._steps == 0] = np.inf
        self._tables = list(map(_build_value_table, self.state_counts))
        self.dimension = self.numeric_count + sum(table.shape[1] for table in self._tables)

    def compute_points(self, numbers: FloatArray, codes: Codes) -> Points:
        points = np.empty((len(numbers), self.dimension))
        start = numbers.shape[1]
        with np.errstate(over="ignore"):
            coordinates = (numbers - self.means) / self._steps
        np.rint(coordinates.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=coordinates), out=coordinates)
        np.add(coordinates, 0.0, out=points[:, :start])  # Turns -0.0 into 0.0, so equal points have equal bytes.
        for table, column_codes in zip(self._tables, codes.T, strict=True):
            points[:, start : start + table.shape[1]] = table.take(column_codes, axis=0)
            start += table.shape[1]
        return points


def _build_value_table(value_count: int) -> Points:
    """Return the coordinates of each value, followed by zeros for `MISSING_CODE`.

    One-hot coordinates of many values would need memory quadratic in the rows. Above 64 values, a value's coordinates
    are the 64 signs of its hash, which give the same squared distance on average, with a deviation of 12.5%.
    """
    if value_count <= _MAX_COLUMN_WIDTH:
        return np.eye(value_count + 1, value_count) * _UNIT
    digests = b"".join(xxhash.xxh64_digest(code.to_bytes(4, "little")) for code in range(value_count))
    signs = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(value_count, _MAX_COLUMN_WIDTH) * 2.0 - 1
    return np.vstack([signs * (_UNIT / _MAX_COLUMN_WIDTH**0.5), np.zeros(_MAX_COLUMN_WIDTH)])


def index_points(points: Points, known_indices: dict[bytes, int]) -> tuple[Indices, Indices]:
    """Number the distinct points in order of appearance, continuing from `known_indices`, which is updated.

    Return each point's number, and the index of the first occurrence of each new point.

    >>> index_points(np.array([[5.0], [5.0], [2.0]]), {})
    (array([0, 0, 1]), array([0, 2]))
    """
    known_count = len(known_indices)
    keys: list[bytes] = points.view(f"V{points.shape[1] * points.itemsize}").ravel().tolist()
    indices = np.array([known_indices.setdefault(key, len(known_indices)) for key in keys], dtype=np.intp)
    distinct_indices, first_occurrences = np.unique(indices, return_index=True)
    return indices, first_occurrences[distinct_indices >= known_count]
