"""The trained linear classifier. Prediction needs only NumPy."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streambn.learners.linear.space import FeatureSpace
from streambn.learners.model import Classifier
from streambn.learners.schema.fragment import Features
from streambn.networks.network import FloatArray, IntArray

_MAX_BATCH_SCORES = 2**17


class Hyperplanes(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="hyperplanes"):
    """`coefficients` has the shape (voter_count, pair_count, dimension + 1). Only `voting` has several voters."""

    coefficients: FloatArray

    def predict_labels(self, space: FeatureSpace, numbers: FloatArray, codes: NDArray[np.int32]) -> IntArray:
        """The class that wins most of its pairs is a voter's choice. The sum of scores breaks ties at both levels."""
        voter_count, pair_count, width = self.coefficients.shape
        hyperplanes = self.coefficients.reshape(-1, width)
        if len(hyperplanes) == 1:
            return (space.compute_scores(numbers, codes, hyperplanes)[:, 0] > 0).astype(np.int64)
        identity, pairs = np.eye(space.class_count), space.class_pairs
        incidence = identity[pairs[:, 1]] - identity[pairs[:, 0]]
        labels = np.empty(len(numbers), np.int64)
        batch_size = max(64, _MAX_BATCH_SCORES // len(hyperplanes))
        for batch in (slice(start, start + batch_size) for start in range(0, len(labels), batch_size)):
            scores = space.compute_scores(numbers[batch], codes[batch], hyperplanes).reshape(-1, pair_count)
            confidences = scores @ incidence
            choices = _select_winners(np.sign(scores) @ incidence, confidences)
            if voter_count > 1:
                shape = -1, voter_count, space.class_count
                votes = identity[choices].reshape(shape)
                choices = _select_winners(votes.sum(axis=1), (votes * confidences.reshape(shape)).sum(axis=1))
            labels[batch] = choices
        return labels


class Box(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="box"):
    """Rows within the closed bounds have `inside_label`, and all others `outside_label`. None is no bound."""

    lower_bounds: tuple[float | None, ...]
    upper_bounds: tuple[float | None, ...]
    inside_label: int
    outside_label: int

    def predict_labels(self, space: FeatureSpace, numbers: FloatArray, codes: NDArray[np.int32]) -> IntArray:
        is_inside = np.ones(len(numbers), np.bool_)
        for column, lower, upper in zip(numbers.T, self.lower_bounds, self.upper_bounds, strict=True):
            if lower is not None:
                is_inside &= column >= lower
            if upper is not None:
                is_inside &= column <= upper
        return np.where(is_inside, self.inside_label, self.outside_label)


Hypothesis = Hyperplanes | Box


def create_constant_hypothesis(space: FeatureSpace, label: int) -> Box:
    return Box((None,) * space.numeric_count, (None,) * space.numeric_count, label, label)


class LinearParameters(Struct, frozen=True, forbid_unknown_fields=True):
    hypothesis: Hypothesis


class LinearClassifier(Classifier[LinearParameters]):
    """One hyperplane for each pair of classes, or an axis-aligned box. Scores are not probabilities."""

    algorithm = "linear"
    parameters_type = LinearParameters

    def validate_parameters(self) -> None:
        hypothesis, space = self.parameters.hypothesis, self._space
        if isinstance(hypothesis, Box):
            if not len(hypothesis.lower_bounds) == len(hypothesis.upper_bounds) == space.numeric_count:
                raise ValueError("lower_bounds and upper_bounds must have an item for each numeric column")
            if not all(0 <= label < space.class_count for label in (hypothesis.inside_label, hypothesis.outside_label)):
                raise ValueError("inside_label and outside_label must be indices of classes")
            return
        coefficients, shape = hypothesis.coefficients, (space.pair_count, space.dimension + 1)
        if coefficients.shape[1:] != shape or not coefficients.size or not np.isfinite(coefficients).all():
            raise ValueError(f"coefficients must be finite, with the shape (voter_count, {shape[0]}, {shape[1]})")

    def predict_labels(self, features: Features) -> IntArray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.parameters.hypothesis.predict_labels(self._space, *self._space.extract_cells(features))

    @cached_property
    def _space(self) -> FeatureSpace:
        return FeatureSpace(self.schema)


def _select_winners(vote_counts: FloatArray, confidences: FloatArray) -> IntArray:
    is_tied = vote_counts == vote_counts.max(axis=1, keepdims=True)
    return np.asarray(np.where(is_tied, confidences, -np.inf).argmax(axis=1))
