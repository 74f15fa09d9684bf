"""The figures that a simulation reports."""

import numpy as np
from msgspec import structs

from streambn.answers import Status, Traffic
from streambn.counters.decay import MIN_WEIGHT, compute_weight
from streambn.model import Model
from streambn.networks.cpds import compute_cpds
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import FloatArray, IntArray
from streambn.networks.sampling import Sampler
from streambn.simulation.scenario import Scenario

QUERY_COUNT = 1000


class Measurement(Traffic, kw_only=True):
    """Traffic and errors after every site has flushed, and before any has closed.

    Attributes:
        exact_updates: What exact counting would send with the same flushes.
        max_log_error: The largest |ln(estimate / MLE)| over the sampled joint queries. With a half-life, the
            MLE is the weighted one.
        mean_log_error_to_truth: None if the MLE gives every query probability 0.
        unseen_query_count: Queries left out of the errors, because both the estimate and the MLE give them 0.
    """

    event_count: int
    exact_updates: int
    max_log_error: float
    mean_log_error: float
    mean_log_error_to_truth: float | None
    unseen_query_count: int
    events_per_second: float


class WeightedReference:
    """Weighted counts for the reference MLE, derived from the exact totals at each tick."""

    def __init__(self, cell_count: int) -> None:
        self._totals_at_tick = np.zeros(cell_count, np.int64)
        self._weighted_at_tick = np.zeros(cell_count)

    def apply_tick(self, totals: IntArray) -> None:
        self._weighted_at_tick = (self._weighted_at_tick + (totals - self._totals_at_tick)) * compute_weight(1)
        self._totals_at_tick = totals

    def compute_counts(self, totals: IntArray) -> FloatArray:
        counts: FloatArray = self._weighted_at_tick + (totals - self._totals_at_tick) + MIN_WEIGHT * totals
        return counts


class ErrorMeter:
    """Compares CPDs on one fixed set of joint queries, sampled from the true model."""

    def __init__(self, truth: Model, rng: np.random.Generator) -> None:
        self._network = truth.network
        self._queries = Sampler(truth.network, truth.cpds).sample_codes(QUERY_COUNT, rng)
        self._true_logs = self._score_queries(truth.cpds)

    def create_measurement(
        self,
        status: Status,
        cpds: FloatArray,
        reference_counts: IntArray | FloatArray,
        exact_updates: int,
        seconds: float,
    ) -> Measurement:
        estimated_logs = self._score_queries(cpds)
        reference_logs = self._score_queries(compute_cpds(self._network, reference_counts))
        is_seen = np.isfinite(estimated_logs) | np.isfinite(reference_logs)
        errors = np.abs(estimated_logs[is_seen] - reference_logs[is_seen])
        errors_to_truth = np.abs(estimated_logs[is_seen] - self._true_logs[is_seen])
        return Measurement(
            **{field.name: getattr(status, field.name) for field in structs.fields(Traffic)},
            event_count=status.event_count,
            exact_updates=exact_updates,
            max_log_error=float(errors.max(initial=0)),
            mean_log_error=float(errors.mean()) if errors.size else 0.0,
            mean_log_error_to_truth=float(errors_to_truth.mean()) if errors.size else None,
            unseen_query_count=QUERY_COUNT - errors.size,
            events_per_second=status.event_count / seconds,
        )

    def _score_queries(self, cpds: FloatArray) -> FloatArray:
        return Scorer(self._network, cpds).compute_log_probabilities(self._queries)


def create_stage_meters(scenario: Scenario) -> list[ErrorMeter]:
    """Return each stage's meter. Stages with the same true model share one."""
    truths = scenario.get_stage_truths()
    distinct_truths = {id(truth): truth for truth in truths}
    meters = {key: ErrorMeter(truth, scenario.create_rng("queries")) for key, truth in distinct_truths.items()}
    return [meters[id(truth)] for truth in truths]
