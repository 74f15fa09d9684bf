"""The worker's side of the linear protocols."""

from typing import Any

import numpy as np

from streambn.learners.learner import Handler
from streambn.learners.linear import messages
from streambn.learners.linear.model import Box, Hypothesis
from streambn.learners.linear.plane import compute_extents, find_median_direction
from streambn.learners.linear.pool import RowPool
from streambn.learners.linear.space import FeatureSpace, Rows
from streambn.learners.linear.weights import RowWeights
from streambn.learners.protocol.codec import Message
from streambn.learners.schema.fragment import Fragment
from streambn.networks.network import IntArray


class LinearHandler(Handler):
    """Records which rows it has disclosed, so that none is sent or counted twice. The fragment is not empty."""

    def __init__(self, fragment: Fragment, seed: int) -> None:
        self._space = FeatureSpace(fragment.schema)
        self._rows = Rows(*self._space.extract_cells(fragment), fragment.labels)
        self._is_sent = np.zeros(fragment.row_count, np.bool_)
        self._is_misclassified = np.zeros(fragment.row_count, np.bool_)
        self._row_weights = RowWeights(np.ones(fragment.row_count), np.zeros(fragment.row_count))
        self._generator = np.random.default_rng([seed, fragment.row_count])
        self._pool: RowPool | None = None

    def handle_request(self, request: Any) -> Message:
        match request:
            case messages.CountErrors():
                return self._count_errors([request.hyperplanes] if request.hyperplanes else list(request.boxes))
            case messages.DrawSample():
                return self._draw_sample(request)
            case messages.ProposeHyperplanes():
                return self._propose_hyperplanes(request)
            case messages.ProposeDirection(lower_angle, upper_angle):
                return messages.Direction(find_median_direction(self._space, self._rows, lower_angle, upper_angle))
            case messages.FindExtremes():
                return self._find_extremes(request)
            case _:
                return self._find_neighbors(request.interval) if request.interval else self._find_class_bounds()

    def _count_errors(self, hypotheses: list[Hypothesis]) -> messages.Errors:
        rows, error_counts = self._rows, []
        for hypothesis in hypotheses:
            self._is_misclassified = hypothesis.predict_labels(self._space, rows.numbers, rows.codes) != rows.labels
            error_counts.append(np.count_nonzero(self._is_misclassified))
        weight_sums = np.bincount(self._is_misclassified, self._row_weights.weights * ~self._is_sent, minlength=2)
        class_counts = np.bincount(rows.labels, minlength=self._space.class_count)
        return messages.Errors(np.array(error_counts), class_counts, *weight_sums.tolist())

    def _draw_sample(self, request: messages.DrawSample) -> messages.Sample:
        self._row_weights.apply_update(request, self._is_misclassified)
        weights, indices = self._row_weights.weights, np.flatnonzero(~self._is_sent)
        if request.row_count < len(indices):
            # The smallest exponential variates with these rates are a weighted sample without replacement.
            keys = self._generator.standard_exponential(len(indices)) / weights[indices]
            indices = np.sort(indices[np.argpartition(keys, request.row_count)[: request.row_count]])
        return messages.Sample(self._release_rows(indices), weights[indices], self._row_weights.expected_draws[indices])

    def _propose_hyperplanes(self, request: messages.ProposeHyperplanes) -> messages.Proposal:
        if self._pool is None:
            self._pool = RowPool(self._space)
            self._pool.add_rows(self._rows)
        self._pool.add_rows(request.rows)
        hyperplanes = self._pool.fit_hyperplanes()
        supports = self._pool.get_supports()
        own_supports = supports[(supports < len(self._rows)) & request.includes_supports]
        return messages.Proposal(self._release_rows(own_supports), hyperplanes, self._pool.is_separable)

    def _find_extremes(self, request: messages.FindExtremes) -> messages.SentRows:
        extents, indices = compute_extents(self._space, self._rows, request.angle), []
        for label, known_extent in enumerate(request.known_extents):
            class_extents = np.where(self._rows.labels == label, extents, -np.inf)
            if class_extents.max() > known_extent:
                indices.append(class_extents.argmax())
        return messages.SentRows(self._release_rows(np.array(indices, np.int64)))

    def _find_class_bounds(self) -> messages.Bounds:
        masks = [self._rows.labels == label for label in range(self._space.class_count)]
        return self._find_bounds(masks, masks)

    def _find_neighbors(self, interval: Box) -> messages.Bounds:
        (lower,), (upper,), values = interval.lower_bounds, interval.upper_bounds, self._rows.numbers[:, 0]
        is_above = values > (np.inf if upper is None else upper)
        return self._find_bounds([is_above], [values < (-np.inf if lower is None else lower)])

    def _find_bounds(self, minimum_masks: list[Any], maximum_masks: list[Any]) -> messages.Bounds:
        """Return each column's minimum or maximum within each mask, which is infinite if the mask is empty."""
        sent_count, sides = np.count_nonzero(self._is_sent), []
        for sign, masks in ((1, minimum_masks), (-1, maximum_masks)):
            bounds = np.full((len(masks), self._space.numeric_count), sign * np.inf)
            for mask_index, mask in enumerate(masks):
                if mask.any():
                    indices = np.flatnonzero(mask)[(sign * self._rows.numbers[mask]).argmin(axis=0)]
                    bounds[mask_index] = self._rows.numbers[indices, np.arange(len(indices))]
                    self._is_sent[indices] = True
            sides.append(bounds)
        return messages.Bounds(sides[0], sides[1], int(np.count_nonzero(self._is_sent) - sent_count))

    def _release_rows(self, indices: IntArray) -> Rows:
        unsent_indices = indices[~self._is_sent[indices]]
        self._is_sent[unsent_indices] = True
        return self._rows.select_rows(unsent_indices)
