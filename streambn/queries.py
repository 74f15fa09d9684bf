"""Answers to queries, with their bounds. A coordinator and `query --network` share this code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streambn.answers import Answer, BoundedProbability, Posterior
from streambn.errors import QueryError
from streambn.networks.inference.elimination import InferenceEngine
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher


@dataclass(frozen=True)
class ModelView:
    """Immutable CPDs and what is known about their accuracy. The defaults describe a network file."""

    cpds: FloatArray
    # The guarantee for a joint or marginal query, or None while it does not hold.
    epsilon: float | None = 0.0
    delta: float | None = 0.0
    event_count: int | None = None
    stale_sites: list[str] = field(default_factory=list)
    awaited_sites: list[str] = field(default_factory=list)
    # The sum of the events' weights. None without a half-life.
    weighted_event_count: float | None = None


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


def _describe_context(query: Query, view: ModelView, log_evidence: float) -> dict[str, Any]:
    # A conditional is a ratio of two marginals, and each of them has its own error.
    marginal_count = 2 if query.evidence else 1
    total_weight = view.event_count if view.weighted_event_count is None else view.weighted_event_count
    return {
        "epsilon": None if view.epsilon is None else marginal_count * view.epsilon,
        "delta": None if view.delta is None else min(1.0, marginal_count * view.delta),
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
    return math.exp(log_probability), finite_log, lower, upper
