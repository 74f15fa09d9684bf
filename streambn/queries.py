"""Answers to queries, with their bounds. A coordinator and `query --network` share this code."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from streambn.answers import Answer, BoundedProbability, MostProbableAnswer, Posterior, QueryResult, Window
from streambn.counters.budgets import Budgets
from streambn.errors import QueryError
from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.counts import Counts
from streambn.networks.cpd_posterior import CountStatistics
from streambn.networks.credible_intervals import IntervalEstimator
from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.conditions import Conditions, parse_conditions
from streambn.networks.inference.dependencies import find_required_cpds
from streambn.networks.inference.elimination import sum_logs
from streambn.networks.inference.solver import QuerySolver
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher

# An event, one variable, or several variables, of which None stands for all.
Subject: TypeAlias = Mapping[str, object] | str | list[str] | None

# The trees that an answer may evaluate on an event loop, in the unit of `TreeEngine.get_cost`: about a millisecond.
_MAX_CHEAP_COST = 2**18
_MAX_CHEAP_CELLS = 2**14
_MAX_CACHED_VALUES = 2**15
_EPSILON_DIGITS = 3
_NO_CONDITIONS = Conditions({})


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
    # The source of `cpds`. Without it there are no credible intervals.
    statistics: CountStatistics | None = None
    window: Window | None = None

    def compute_guarantee(
        self, event_variables: Iterable[int] | None, conditions: Conditions = _NO_CONDITIONS
    ) -> tuple[float | None, float | None]:
        """Return `epsilon` and `delta` for any event on these variables. None stands for all variables."""
        if not self.epsilon:
            return self.epsilon, self.delta
        assert self.budgets is not None
        return _compute_guarantee(self.budgets, self.epsilon, _create_shape(event_variables, conditions))

    @cached_property
    def results(self) -> BoundedCache[QueryResult]:
        """Recent results by `Query.get_key`, since their intervals cost far more than their probabilities."""
        return BoundedCache(_MAX_CACHED_VALUES)

    @cached_property
    def counted_totals(self) -> FloatArray | float | None:
        """For each variable, the weight of the events that were not skipped. One number if none were."""
        total = self.event_count if self.weighted_event_count is None else self.weighted_event_count
        if total is None or self.statistics is None:
            return total
        skipped_totals = self.statistics.compute_skipped_totals(total)
        return total - skipped_totals if skipped_totals.any() else total


def create_count_view(counts: Counts) -> ModelView:
    return ModelView(counts.compute_cpds(), event_count=counts.event_count, statistics=counts.create_statistics())


class Query(NamedTuple):
    """A query on `variables`. A probability has their `codes`, and a joint has every variable's and no conditions."""

    kind: Literal["joint", "probability", "posterior", "marginals", "most_probable"]
    variables: Sequence[int]
    conditions: Conditions
    codes: Sequence[int] = ()

    def get_key(self) -> Hashable:
        """Return a key for `ModelView.results`, or None for a kind of query that is not cached."""
        if self.kind not in ("probability", "posterior") or not self.conditions.is_plain():
            return None
        return tuple(self.variables), tuple(self.codes), tuple(self.conditions.codes.items())

    def list_variables(self) -> list[int]:
        """Return every variable that the query names. It reads only their CPDs and those of their ancestors."""
        return [*self.variables, *self.conditions.codes, *self.conditions.likelihoods]


class _Shape(NamedTuple):
    """The variables of a query, by their role. An `event` of None stands for all variables."""

    event: tuple[int, ...] | None
    observed: tuple[int, ...]
    uncertain: tuple[int, ...]
    intervened: frozenset[int]


class QueryEngine:
    """Answers queries on any view of one network. `answer_query` may run in several threads."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.matcher = NameMatcher(network)
        self.solver = QuerySolver(network)
        self._intervals = IntervalEstimator(network, self.solver.trees)

    def parse_query(
        self,
        subject: Subject,
        given: Mapping[str, object] | None,
        do: Mapping[str, object] | None = None,
        *,
        is_most_probable: bool = False,
    ) -> Query:
        """Resolve the names in a query. With `is_most_probable`, a `subject` of None is every variable not fixed."""
        conditions = parse_conditions(self.matcher, given, do)
        variables: Sequence[int] = range(self._network.variable_count)
        if isinstance(subject, Mapping):
            if not given and not do and (codes := self.matcher.encode_exact_event(subject)):
                return Query("joint", variables, conditions, codes)
            if not (event := self.matcher.encode_assignment(subject)):
                raise QueryError("The event is empty. Give at least one variable and its state.")
            return Query("probability", list(event), conditions, list(event.values()))
        if isinstance(subject, str):
            variables = [self.matcher.match_variable(subject)]
        elif subject is not None:
            if not (variables := list(dict.fromkeys(map(self.matcher.match_variable, subject)))):
                raise QueryError("The list of variables is empty. Name at least one, or omit the list.")
        elif is_most_probable:
            variables = [variable for variable in variables if variable not in conditions.codes]
        if is_most_probable:
            return Query("most_probable", variables, conditions)
        return Query("posterior" if isinstance(subject, str) else "marginals", variables, conditions)

    def is_cheap(self, query: Query, view: ModelView) -> bool:
        """Return whether the query is known to be fast enough for an event loop."""
        kind, variables, conditions, _ = query
        if self._network.cell_count > _MAX_CHEAP_CELLS and view.statistics and not view.statistics.has_posterior():
            return False
        if kind == "joint" or view.results.get_value(query.get_key()):
            return True
        elimination = self.solver.elimination
        if (
            kind not in ("probability", "posterior")
            or not conditions.is_plain()
            or not elimination.is_cheap_query(variables, conditions.codes)
            or self._intervals.get_cost(variables, conditions, is_posterior=kind == "posterior") > _MAX_CHEAP_COST
        ):
            return False
        try:
            elimination.compute_log_probability(view.cpds, dict.fromkeys(variables, 0), conditions.codes)
        except QueryError:
            return False  # Finding the terms at fault takes new plans.
        return True

    def answer_query(self, query: Query, view: ModelView) -> QueryResult:
        """Return the result, which callers must not change."""
        if (key := query.get_key()) is None:
            return self._compute_result(query, view)
        if (result := view.results.get_value(key)) is None:
            result = self._compute_result(query, view)
            state_count = len(result.distribution) if isinstance(result, Posterior) else 1
            view.results.put_value(key, result, state_count + len(query.list_variables()))
        return result

    def decode_assignment(self, codes: Mapping[int, int]) -> dict[str, str]:
        """Convert {variable index: state code} to {variable: state}."""
        names, states = self._network.variables, self._network.states
        return {names[variable]: states[names[variable]][code] for variable, code in codes.items()}

    def _compute_result(self, query: Query, view: ModelView) -> QueryResult:
        kind, variables, conditions, codes = query
        if kind == "joint":
            return self._answer_joint(codes, conditions, view)
        if kind == "probability":
            event = dict(zip(variables, codes, strict=True))
            log_probability, log_evidence = self.solver.compute_log_probability(view.cpds, event, conditions)
            context = self._describe_context(variables, conditions, view, log_evidence)
            interval = self._intervals.compute_event_interval(view.statistics, event, conditions, log_probability)
            return Answer(*_compute_bounds(log_probability, context["epsilon"]), *interval, **context)
        if kind == "most_probable":
            return self._answer_most_probable(variables, conditions, view)
        log_posteriors, log_evidence = self.solver.compute_log_marginals(view.cpds, variables, conditions)
        posteriors = {}
        for variable, log_posterior in zip(variables, log_posteriors, strict=True):
            context = self._describe_context([variable], conditions, view, log_evidence)
            intervals = self._intervals.compute_state_intervals(view.statistics, variable, conditions, log_posterior)
            name = self._network.variables[variable]
            distribution = {
                state: BoundedProbability(*_compute_bounds(log_probability, context["epsilon"]), *interval)
                for state, log_probability, interval in zip(
                    self._network.states[name], log_posterior, intervals, strict=True
                )
            }
            posteriors[name] = Posterior(name, distribution, **context)
        return posteriors if kind == "marginals" else posteriors[name]

    def _answer_joint(self, codes: Sequence[int], conditions: Conditions, view: ModelView) -> Answer:
        cells = get_cell_indexer(self._network).compute_event_indices(codes)
        log_probability = sum_logs(view.cpds, cells)
        context = self._describe_context(None, conditions, view, 0.0)
        interval = self._intervals.compute_joint_interval(view.statistics, cells, log_probability)
        return Answer(*_compute_bounds(log_probability, context["epsilon"]), *interval, **context)

    def _answer_most_probable(self, variables: Sequence[int], conditions: Conditions, view: ModelView) -> Answer:
        event, log_probability, log_evidence = self.solver.find_most_probable(view.cpds, variables, conditions)
        context = self._describe_context(variables, conditions, view, log_evidence)
        if context["epsilon"]:
            # The guarantee does not cover an event that was chosen by looking at the estimates.
            context |= {"epsilon": None, "delta": None}
        interval = self._intervals.compute_event_interval(view.statistics, event, conditions, log_probability)
        bounds = _compute_bounds(log_probability, context["epsilon"])
        return MostProbableAnswer(self.decode_assignment(event), *bounds, *interval, **context)

    def _describe_context(
        self, variables: Sequence[int] | None, conditions: Conditions, view: ModelView, log_evidence: float
    ) -> dict[str, Any]:
        epsilon, delta = view.compute_guarantee(variables, conditions)
        total = None if conditions.intervened else view.counted_totals
        if isinstance(total, np.ndarray):
            required, _ = _find_required_cpds(self._network, _create_shape(variables, conditions))
            total = float(total[required].min(initial=total.max()))
        return {
            "epsilon": epsilon,
            "delta": delta,
            "event_count": view.event_count,
            "support_count": None if total is None else total * math.exp(log_evidence),
            "stale_sites": view.stale_sites,
            "awaited_sites": view.awaited_sites,
            "weighted_event_count": view.weighted_event_count,
            "window": view.window,
        }


def _create_shape(event_variables: Iterable[int] | None, conditions: Conditions) -> _Shape:
    event = None if event_variables is None else tuple(event_variables)
    return _Shape(event, tuple(conditions.codes), tuple(conditions.likelihoods), conditions.intervened)


@lru_cache(maxsize=1024)
def _find_required_cpds(network: Network, shape: _Shape) -> tuple[list[int], list[int]]:
    return find_required_cpds(
        network, range(network.variable_count) if shape.event is None else shape.event, *shape[1:]
    )


@lru_cache(maxsize=1024)
def _compute_guarantee(budgets: Budgets, max_epsilon: float, shape: _Shape) -> tuple[float, float]:
    # The numerator and the denominator each have their own error.
    bounds = [budgets.compute_error_bound(part) for part in _find_required_cpds(budgets.network, shape)]
    bounds = [bound for bound in bounds if bound]
    rounded_sum = float(Context(_EPSILON_DIGITS, ROUND_CEILING).create_decimal(sum(bounds)))
    return min(rounded_sum, len(bounds) * max_epsilon), min(1.0, len(bounds) * budgets.delta)


def _compute_bounds(
    log_probability: float, epsilon: float | None
) -> tuple[float, float | None, float | None, float | None]:
    """Return the fields of `BoundedProbability` up to `upper`."""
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
