"""The driver's state that all protocols share: the best hypothesis so far, and the rule for stopping."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, TypeVar

import numpy as np
from msgspec import Meta

from streambn.learners.learner import LearnerOptions
from streambn.learners.linear.messages import CountErrors, DrawSample, Errors, Sample
from streambn.learners.linear.model import Box, Hyperplanes, Hypothesis, create_constant_hypothesis
from streambn.learners.linear.space import FeatureSpace
from streambn.learners.protocol.codec import Message
from streambn.learners.protocol.rounds import Rounds
from streambn.networks.network import IntArray

ProtocolName = Literal[
    "weights", "max-margin", "median", "random", "voting", "send-all", "threshold", "interval", "box"
]

_Reply = TypeVar("_Reply", bound=Message)
# On non-separable data, an iteration has stalled unless the error count falls below this share of the last record.
_PROGRESS_RATIO = 0.95
_DEFAULT_EPSILON = 0.01
# The default epsilon is at most this share of the constant classifier's error, which a rare class makes small.
_MAX_RELATIVE_ERROR = 0.1


class LinearOptions(LearnerOptions, frozen=True):
    protocol: Annotated[ProtocolName, Meta(description="How the sites choose what they send.")] = "weights"
    epsilon: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | None,
        Meta(
            description="Stop at this share of misclassified training rows. By default 0.01, or a tenth of the share "
            "of rows outside the largest class if that is less."
        ),
    ] = None
    sample_size: Annotated[
        Annotated[int, Meta(ge=1, le=2**31)] | None,
        Meta(description="The rows in each sample of the protocols weights and random. By default, set from the data."),
    ] = None
    max_iterations: Annotated[int, Meta(ge=1, le=10_000, description="Stop after this many iterations.")] = 100
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1, description="The seed of the samples.")] = 0


class Search:
    """Talks to the workers that have rows. Arrays and lists with an item for each worker follow `workers`.

    `is_separable` becomes False once some rows are known to have no classifier without errors.
    """

    def __init__(self, rounds: Rounds, space: FeatureSpace, options: LinearOptions) -> None:
        self.rounds, self.space, self.options = rounds, space, options
        self.workers = [worker for worker, row_count in enumerate(rounds.row_counts) if row_count]
        self.unsent_counts = np.array([rounds.row_counts[worker] for worker in self.workers])
        self.row_count = sum(rounds.row_counts)
        self.generator = np.random.default_rng(options.seed)
        self.best_hypothesis: Hypothesis = create_constant_hypothesis(space, 0)
        self.best_error_count = self.row_count if space.pair_count else 0
        self.epsilon = _DEFAULT_EPSILON if options.epsilon is None else options.epsilon
        self.is_separable = True
        self.iteration_count = 0

    @property
    def has_reached_epsilon(self) -> bool:
        return self.best_error_count / self.row_count <= self.epsilon

    def iterate_steps(self, max_stalled_count: int = 3) -> Iterator[None]:
        """Yield until the error is at most `epsilon`, the search stalls, or `max_iterations` is reached."""
        reference_count, stalled_count = self.row_count, 0
        while self.iteration_count < self.options.max_iterations and stalled_count < max_stalled_count:
            self.iteration_count += 1
            yield
            if self.has_reached_epsilon:
                return
            if self.is_separable or self.best_error_count < _PROGRESS_RATIO * reference_count:
                reference_count, stalled_count = self.best_error_count, 0
            else:
                stalled_count += 1

    def broadcast_request(self, request: Message, reply_type: type[_Reply]) -> list[_Reply]:
        return list(self.rounds.send_requests(dict.fromkeys(self.workers, request), reply_type).values())

    def draw_samples(self, requests: Sequence[DrawSample]) -> list[Sample]:
        samples = list(self.rounds.send_requests(dict(zip(self.workers, requests, strict=True)), Sample).values())
        self.unsent_counts -= [len(sample.rows) for sample in samples]
        return samples

    def evaluate_hyperplanes(self, hyperplanes: Hyperplanes) -> list[Errors]:
        """Count the errors at the workers, and keep `hyperplanes` if they are the best so far."""
        replies = self.broadcast_request(CountErrors(hyperplanes), Errors)
        self._keep_best([hyperplanes], replies)
        return replies

    def evaluate_boxes(self, boxes: Sequence[Box]) -> IntArray:
        """Keep the best of `boxes` if it is the best so far, and return each one's error count."""
        return self._keep_best(boxes, self.broadcast_request(CountErrors(boxes=tuple(boxes)), Errors))

    def _keep_best(self, hypotheses: Sequence[Hypothesis], replies: list[Errors]) -> IntArray:
        """The majority class competes too, except with the voting baseline, whose failures must show."""
        error_counts: IntArray = np.sum([reply.error_counts for reply in replies], axis=0)
        candidates = list(zip(error_counts.tolist(), hypotheses, strict=True))
        class_counts = np.sum([reply.class_counts for reply in replies], axis=0)
        minority_count = self.row_count - int(class_counts.max())
        if self.options.epsilon is None:
            self.epsilon = min(_DEFAULT_EPSILON, _MAX_RELATIVE_ERROR * minority_count / self.row_count)
        if self.options.protocol != "voting":
            candidates.append((minority_count, create_constant_hypothesis(self.space, int(class_counts.argmax()))))
        error_count, hypothesis = min(candidates, key=lambda candidate: candidate[0])
        if error_count < self.best_error_count or self.best_error_count == self.row_count:
            self.best_error_count, self.best_hypothesis = error_count, hypothesis
        return error_counts
