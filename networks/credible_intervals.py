"""95% credible intervals for queries on CPDs that were estimated from counts. docs/queries.md gives the method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from streambn.errors import LimitError
from streambn.networks.beta_quantiles import NORMAL_QUANTILE, compute_logit_interval
from streambn.networks.cpd_posterior import CountStatistics, CpdPosterior, EvidenceTerms
from streambn.networks.inference.conditions import Conditions
from streambn.networks.inference.tree_queries import TreeEngine
from streambn.networks.network import IntArray

Interval: TypeAlias = tuple[float, float] | tuple[None, None]

# Smaller probabilities are raised to this one where they set the width of an interval, so that nothing overflows.
_MIN_PROBABILITY = 1e-290
# The relative variance of 1 - p is capped, because it is rounding noise where p is almost 1.
_MAX_COMPLEMENT_VARIANCE = 1e4


class IntervalEstimator:
    """Gives an answer's interval. There is none without `statistics`, or if its tree is past the inference limit."""

    def __init__(self, trees: TreeEngine) -> None:
        self._trees = trees

    def compute_joint_interval(
        self, statistics: CountStatistics | None, cells: IntArray, log_probability: float
    ) -> Interval:
        """Return the interval of a complete event, which selects `cells`."""
        if statistics is None:
            return None, None
        moments = statistics.posterior.compute_joint_moments(cells)
        return compute_credible_interval(log_probability, *moments, is_product=len(cells) > 1)

    def compute_event_interval(
        self,
        statistics: CountStatistics | None,
        event: Mapping[int, int],
        conditions: Conditions,
        log_probability: float,
    ) -> Interval:
        """Return the interval of P(event | conditions)."""
        if statistics is None:
            return None, None
        joint, posterior = conditions.add_event(event), statistics.posterior
        if joint is None or len(joint.codes) == len(conditions.codes):
            return math.exp(log_probability), math.exp(log_probability)
        with suppress(LimitError):
            [moments] = self._compute_moments(posterior, joint, None, self._compute_evidence(posterior, conditions))
            return compute_credible_interval(
                log_probability, *moments, is_product=len(joint.codes) > len(conditions.codes) + 1
            )
        return None, None

    def iterate_state_intervals(
        self,
        statistics: CountStatistics | None,
        variables: Sequence[int],
        conditions: Conditions,
        log_posteriors: list[list[float]],
    ) -> Iterator[list[Interval]]:
        """Yield, for each of `variables`, the interval of each state."""
        evidence = None
        for variable, log_posterior in zip(variables, log_posteriors, strict=True):
            intervals: list[Interval] = [(None, None)] * len(log_posterior)
            if statistics and variable in conditions.codes:
                intervals = [(probability, probability) for probability in map(math.exp, log_posterior)]
            elif statistics:
                with suppress(LimitError):
                    evidence = evidence or self._compute_evidence(statistics.posterior, conditions)
                    moments = self._compute_moments(statistics.posterior, conditions, variable, evidence)
                    intervals = list(map(compute_credible_interval, log_posterior, *zip(*moments, strict=True)))
            yield intervals

    def _compute_evidence(self, posterior: CpdPosterior, conditions: Conditions) -> EvidenceTerms:
        if not conditions.list_evidence_variables():
            return EvidenceTerms(0.0, 0.0, None)
        return posterior.compute_evidence_terms(next(self._trees.iterate_cell_posteriors(posterior.cpds, conditions)))

    def _compute_moments(
        self, posterior: CpdPosterior, conditions: Conditions, target: int | None, evidence: EvidenceTerms
    ) -> list[tuple[float, float]]:
        chunks = self._trees.iterate_cell_posteriors(posterior.cpds, conditions, target)
        return [moments for chunk in chunks for moments in posterior.compute_moments(chunk, evidence)]


def compute_credible_interval(
    log_probability: float, log_mean: float, log_variance: float, *, is_product: bool = False
) -> tuple[float, float]:
    """Return an interval that contains the answer. `log_mean` and `log_variance` are the moments from `CpdPosterior`.

    It is the Jeffreys interval for the number of trials that has the same variance. `is_product` marks an event on
    several variables, whose errors multiply, so that the interval must contain the log-normal one too.

    >>> [round(bound, 3) for bound in compute_credible_interval(0.0, math.log(0.75), 1 / 9)]
    [0.147, 1.0]
    """
    probability, complement = math.exp(min(0.0, log_probability)), -math.expm1(log_mean)
    log_variance = min(log_variance, _MAX_COMPLEMENT_VARIANCE * complement * complement)
    if log_mean == -math.inf or complement <= 0 or not log_variance > 0:
        return probability, probability
    variance_ratio = max(math.exp(log_mean) * log_variance, _MIN_PROBABILITY)
    trial_count = max(0.0, complement / variance_ratio - 2)
    logits = compute_logit_interval(probability * trial_count + 0.5, (1 - probability) * trial_count + 0.5)
    lower, upper = [math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit))) for logit in logits]
    if is_product:
        factor = math.exp(NORMAL_QUANTILE * math.sqrt(log_variance))
        lower, upper = min(lower, probability / factor), max(upper, min(1.0, probability * factor))
    return min(lower, probability), max(upper, probability)
