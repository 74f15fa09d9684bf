"""Answers to queries, with their bounds. A coordinator and `query --network` share this code."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from functools import lru_cache
from typing import Any, NamedTuple

from streambn.answers import Answer, BoundedProbability, Posterior
from streambn.counters.budgets import Budgets
from streambn.errors import QueryError
from streambn.networks.inference.dependencies import find_required_cpds
from streambn.networks.inference.elimination import InferenceEngine
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher

_EPSILON_DIGITS = 3


@dataclass(frozen=True)
class ModelView:
    """Immutable CPDs and what is known about their accuracy. The defaults describe a network file."""

    cpds: FloatArray
    # The guarantee for any joint or marginal query, or None while it does not hold.
    epsilon: float | None = 0.0
    delta: float | None = 0.0
    event_count: int | None = None
    stale_sites: list[str] = field(default_factory=list)
    awaited_sites: list[str] = field(default_factory=list)
    # The sum of the events' weights. None without a half-life.
    weighted_event_count: float | None = None
    # The source of `epsilon`, which gives a lower one for a query that depends on fewer CPDs.
    budgets: Budgets | None = None

    def compute_guarantee(
        self, event_variables: Iterable[int] | None, evidence_variables: Iterable[int] = ()
    ) -> tuple[float | None, float | None]:
        """Return `epsilon` and `delta` for any event and evidence on these variables. None stands for all variables."""
        if not self.epsilon:
            return self.epsilon, self.delta
        assert self.budgets is not None
        event_key = None if event_variables is None else tuple(event_variables)
        return _compute_guarantee(self.budgets, self.epsilon, event_key, tuple(evidence_variables))


class Query(NamedTuple):
    """A query on state codes. It asks for the distribution of `target` if that is set, else for `event`.

    An event that is a list has every variable's code, and no evidence.
    """

    event: dict[int, int] | list[int]
    evidence: dict[int, int]
    target: int | None = None


class QueryEngine:
    """Answers queries on any view of one network. `answer_query` may run in several threads."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._matcher = NameMatcher(network)
        self._inference = InferenceEngine(network)

    def parse_query(self, subject: Mapping[str, object] | str, given: Mapping[str, object]) -> Query:
        """Resolve the names in a query. `subject` is an assignment, or the name of the target variable."""
        if not given and not isinstance(subject, str) and (codes := self._matcher.encode_exact_event(subject)):
            return Query(codes, {})
        evidence = self._matcher.encode_assignment(given)
        if isinstance(subject, str):
            return Query({}, evidence, self._matcher.match_variable(subject))
        if not subject:
            raise QueryError("The event is empty. Give at least one variable and its state.")
        return Query(self._matcher.encode_assignment(subject), evidence)

    def is_cheap(self, query: Query) -> bool:
        """Return whether the query is known to be fast enough for an event loop."""
        return isinstance(query.event, list) or self._inference.is_cheap_query(
            query.event, query.evidence, query.target
        )

    def answer_query(self, query: Query, view: ModelView) -> Answer | Posterior:
        if query.target is None:
            log_probability, log_evidence = (
                (self._inference.compute_log_joint(view.cpds, query.event), 0.0)
                if isinstance(query.event, list)
                else self._inference.compute_log_probability(view.cpds, query.event, query.evidence)
            )
            context = _describe_context(query, view, log_evidence)
            return Answer(*_compute_bounds(log_probability, context["epsilon"]), **context)

        log_posterior, log_evidence = self._inference.compute_log_posterior(view.cpds, query.target, query.evidence)
        context = _describe_context(query, view, log_evidence)
        variable = self._network.variables[query.target]
        distribution = {
            state: BoundedProbability(*_compute_bounds(log_probability, context["epsilon"]))
            for state, log_probability in zip(self._network.states[variable], log_posterior.tolist(), strict=True)
        }
        return Posterior(variable, distribution, **context)


@lru_cache(maxsize=1024)
def _compute_guarantee(
    budgets: Budgets, max_epsilon: float, event_variables: tuple[int, ...] | None, evidence_variables: tuple[int, ...]
) -> tuple[float, float]:
    network = budgets.network
    variables = range(network.variable_count) if event_variables is None else event_variables
    # The numerator and the denominator each have their own error.
    bounds = [budgets.compute_error_bound(part) for part in find_required_cpds(network, variables, evidence_variables)]
    bounds = [bound for bound in bounds if bound]
    rounded_sum = float(Context(_EPSILON_DIGITS, ROUND_CEILING).create_decimal(sum(bounds)))
    return min(rounded_sum, len(bounds) * max_epsilon), min(1.0, len(bounds) * budgets.delta)


def _describe_context(query: Query, view: ModelView, log_evidence: float) -> dict[str, Any]:
    event_variables = None if isinstance(query.event, list) else query.event if query.target is None else [query.target]
    epsilon, delta = view.compute_guarantee(event_variables, query.evidence)
    total_weight = view.event_count if view.weighted_event_count is None else view.weighted_event_count
    return {
        "epsilon": epsilon,
        "delta": delta,
        "event_count": view.event_count,
        "support_count": None if total_weight is None else total_weight * math.exp(log_evidence),
        "stale_sites": view.stale_sites,
        "awaited_sites": view.awaited_sites,
        "weighted_event_count": view.weighted_event_count,
    }


def _compute_bounds(
    log_probability: float, epsilon: float | None
) -> tuple[float, float | None, float | None, float | None]:
    """Return the fields of `BoundedProbability`."""
    log_probability = min(0.0, float(log_probability))
    finite_log = log_probability if log_probability > -math.inf else None
    if epsilon is None:
        return math.exp(log_probability), finite_log, None, None
    lower, upper = math.exp(log_probability - epsilon), min(1.0, math.exp(log_probability + epsilon))
    # Above this threshold the guarantee is applied to the complement, which gives the narrower interval.
    if epsilon and upper > (threshold := 1 / (1 + math.exp(-epsilon))):
        complement = -math.expm1(log_probability)
        upper = min(upper, max(threshold, 1 - complement * math.exp(-epsilon)))
        if lower >= threshold:
            lower = max(lower, 1 - complement * math.exp(epsilon))
    return math.exp(log_probability), finite_log, lower, upper
