"""95% credible intervals for queries on CPDs that were estimated from counts. docs/queries.md gives the method."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeAlias

from streambn.errors import LimitError
from streambn.networks.beta_quantiles import NORMAL_QUANTILE, compute_logit_interval
from streambn.networks.cpd_posterior import CountStatistics, CpdPosterior, EvidenceTerms
from streambn.networks.inference.conditions import Conditions
from streambn.networks.inference.tree_queries import TreeEngine
from streambn.networks.network import IntArray, Network

Interval: TypeAlias = tuple[float, float] | tuple[None, None]

# Up to this many states, one pass for all of them is faster than one for the event and one for the evidence.
_MAX_BATCHED_STATES = 32
# Smaller probabilities are raised to this one where they set the width of an interval, so that nothing overflows.
_MIN_PROBABILITY = 1e-290
# The relative variance of 1 - p is capped, because it is rounding noise where p is almost 1.
_MAX_COMPLEMENT_VARIANCE = 1e4


class IntervalEstimator:
    """Gives an answer's interval. There is none without `statistics`, or if its tree is past the inference limit."""

    def __init__(self, network: Network, trees: TreeEngine) -> None:
        self._state_counts = network.state_counts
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
        joint = conditions.add_event(event)
        if joint is None or not (variables := [variable for variable in event if variable not in conditions.codes]):
            return math.exp(log_probability), math.exp(log_probability)
        with suppress(LimitError):
            if self._is_batched(variables):
                moments = self._compute_moments(statistics.posterior, conditions, variables[0])[event[variables[0]]]
            else:
                [moments] = self._compute_moments(statistics.posterior, conditions, None, joint)
            return compute_credible_interval(log_probability, *moments, is_product=len(variables) > 1)
        return None, None

    def compute_state_intervals(
        self, statistics: CountStatistics | None, target: int, conditions: Conditions, log_posterior: list[float]
    ) -> list[Interval]:
        """Return the interval of each state of `target`."""
        if statistics and target in conditions.codes:
            return [(probability, probability) for probability in map(math.exp, log_posterior)]
        if statistics:
            with suppress(LimitError):
                moments = self._compute_moments(statistics.posterior, conditions, target)
                return list(map(compute_credible_interval, log_posterior, *zip(*moments, strict=True)))
        return [(None, None)] * len(log_posterior)

    def get_cost(self, variables: Sequence[int], conditions: Conditions, *, is_posterior: bool) -> float:
        """Return the cost of the intervals of an event or a posterior, as `TreeEngine.get_cost` does."""
        joint = conditions._replace(codes=conditions.codes | dict.fromkeys(variables, 0))
        if self._is_batched(variables):
            return self._trees.get_cost(joint, self._state_counts[variables[0]])
        if is_posterior:
            return math.inf
        return self._trees.get_cost(joint, 1) + (self._trees.get_cost(conditions, 1) if conditions.codes else 0)

    def _is_batched(self, variables: Sequence[int]) -> bool:
        return len(variables) == 1 and self._state_counts[variables[0]] <= _MAX_BATCHED_STATES

    def _compute_moments(
        self, posterior: CpdPosterior, conditions: Conditions, target: int | None, joint: Conditions | None = None
    ) -> list[tuple[float, float]]:
        """Return the moments of each state of `target`, or else of the event that `joint` adds to `conditions`."""
        chunks = self._trees.iterate_cell_posteriors(posterior.cpds, joint or conditions, target)
        first_chunk = next(chunks)
        if not conditions.list_evidence_variables():
            evidence = EvidenceTerms(0.0, 0.0, None)
        elif target is not None and len(first_chunk.log_probabilities) == self._state_counts[target]:
            evidence = posterior.compute_evidence_terms(first_chunk)
        else:
            evidence_chunk = next(self._trees.iterate_cell_posteriors(posterior.cpds, conditions))
            evidence = posterior.compute_evidence_terms(evidence_chunk)
        return [pair for chunk in chain([first_chunk], chunks) for pair in posterior.compute_moments(chunk, evidence)]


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
