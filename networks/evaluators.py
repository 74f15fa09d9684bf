"""What evaluates events under one set of CPDs. Each part is built on first use."""

from dataclasses import dataclass
from functools import cached_property

from streambn.networks.anomalies.p_values import PValueEstimator
from streambn.networks.anomalies.scores import AnomalyScorer
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import FloatArray, Network
from streambn.networks.smoothing import SmoothedCpds, smooth_cpds

# Sparse CPDs fit their own events better than new ones, so the reference events need more unseen combinations.
_REFERENCE_STRENGTH = 1.5


@dataclass(frozen=True, eq=False)
class Evaluators:
    """`event_count` is the number of events that `cpds` were estimated from, or None if it is unknown."""

    network: Network
    cpds: FloatArray
    event_count: float | None

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.network, self.cpds)

    @cached_property
    def smoothed(self) -> SmoothedCpds:
        return smooth_cpds(self.network, self.cpds, self.event_count)

    @cached_property
    def anomaly_scorer(self) -> AnomalyScorer:
        return AnomalyScorer(self.network, self.smoothed)

    @cached_property
    def p_value_estimator(self) -> PValueEstimator:
        reference = smooth_cpds(self.network, self.cpds, self.event_count, _REFERENCE_STRENGTH)
        return PValueEstimator(self.network, reference.cpds, self.anomaly_scorer.compute_scores)
