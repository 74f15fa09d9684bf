"""The trained nearest-neighbour classifier."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streambn.learners.knn.embedding import Embedding
from streambn.learners.knn.search import Indices, Points, find_neighbors
from streambn.learners.model import ProbabilisticClassifier
from streambn.learners.schema.fragment import Features
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray

_MAX_BATCH_CELL_COUNT = 2**22
_TIE_TOLERANCE = 1e-9


class KnnParameters(Struct, frozen=True, forbid_unknown_fields=True):
    """Each array has a row for each prototype. `class_counts` counts the training rows that coincide with it."""

    neighbor_count: int
    numbers: FloatArray
    codes: NDArray[np.int32]
    class_counts: IntArray


class NearestNeighbors(ProbabilisticClassifier[KnnParameters]):
    """The `neighbor_count` nearest rows vote. A probability is a share of the votes, and a tie goes to the nearest."""

    algorithm = "knn"
    parameters_type = KnnParameters

    def validate_parameters(self) -> None:
        parameters, embedding = self.parameters, self._embedding
        arrays = (parameters.numbers, parameters.codes, parameters.class_counts)
        widths = (embedding.numeric_count, len(embedding.state_counts), self.schema.class_count)
        if [array.shape for array in arrays] != [(len(parameters.numbers), width) for width in widths]:
            raise ValueError("numbers, codes and class_counts must have a row for each prototype that fits the schema")
        if ((parameters.codes < MISSING_CODE) | (parameters.codes >= embedding.state_counts)).any():
            raise ValueError("Each code must be -1 or the index of a value")
        if (parameters.class_counts < 0).any() or not parameters.class_counts.any(axis=1).all():
            raise ValueError("class_counts must not be negative, and must count a row for each prototype")
        if not 1 <= parameters.neighbor_count < 2**31:
            raise ValueError("neighbor_count must be from 1 to 2^31 - 1")

    def predict_labels(self, features: Features) -> IntArray:
        neighbors = self._find_prototypes(features)
        class_counts = self.parameters.class_counts
        if neighbors.shape[1] == 1:
            return np.asarray(class_counts.take(neighbors[:, 0], axis=0).argmax(axis=1))
        shares = self._compute_vote_shares(neighbors)
        is_tied = shares >= shares.max(axis=1, keepdims=True) - _TIE_TOLERANCE
        labels: IntArray = is_tied.argmax(axis=1)
        rows = np.flatnonzero(is_tied.sum(axis=1) > 1)
        for prototypes in neighbors[rows].T[::-1]:  # The nearest prototype is assigned last.
            tied_counts = class_counts[prototypes] * is_tied[rows]
            labels[rows] = np.where(tied_counts.any(axis=1), tied_counts.argmax(axis=1), labels[rows])
        return labels

    def compute_probabilities(self, features: Features) -> FloatArray:
        return self._compute_vote_shares(self._find_prototypes(features))

    def _compute_vote_shares(self, neighbors: Indices) -> FloatArray:
        """A prototype has one vote for each of its rows, up to the number of votes that remain."""
        votes = np.zeros((len(neighbors), self.schema.class_count))
        remaining_counts = np.full((len(neighbors), 1), self.parameters.neighbor_count)
        for prototypes in neighbors.T:
            class_counts = self.parameters.class_counts[prototypes]
            row_counts = class_counts.sum(axis=1, keepdims=True)
            vote_counts = np.minimum(row_counts, remaining_counts)
            votes += class_counts * (vote_counts / row_counts)
            remaining_counts -= vote_counts
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))

    def _find_prototypes(self, features: Features) -> Indices:
        numbers, codes = self._embedding.extract_cells(features)
        count = min(self.parameters.neighbor_count, len(self._points))
        batch_size = max(1, _MAX_BATCH_CELL_COUNT // self._embedding.dimension)
        batches = (slice(start, start + batch_size) for start in range(0, len(numbers), batch_size))
        queries = (self._embedding.compute_points(numbers[batch], codes[batch]) for batch in batches)
        return np.concatenate([find_neighbors(points, self._points, count)[1] for points in queries])

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding(self.schema)

    @cached_property
    def _points(self) -> Points:
        return self._embedding.compute_points(self.parameters.numbers, self.parameters.codes)
