"""Exact joint, marginal and conditional probabilities by variable elimination."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from streambn.errors import QueryError
from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.evaluation import BoundPlan, bind_plan
from streambn.networks.inference.planning import Plan, create_plan
from streambn.networks.network import FloatArray, IntArray, Network

# The target, if any, and the observed variables.
_PlanKey: TypeAlias = tuple[int | None, frozenset[int]]

# A leaf or a step counts as this many factor entries, both in memory and in run time.
_STEP_WEIGHT = 128
_MAX_CACHE_WEIGHT = 2**23
_MAX_CHEAP_WEIGHT = 2**17
# Precomputation costs about as much as this many evaluations, so it waits until the plan has been used as often.
_USES_BEFORE_PRECOMPUTATION = 4
# Up to this many probabilities, a Python product is faster than NumPy's sum of logs.
_MAX_MULTIPLIED_ENTRIES = 128


class ImpossibleEvidenceError(QueryError):
    """The evidence has probability 0."""


@dataclass
class _Binding:
    plan: Plan
    bound_plan: BoundPlan
    # Concurrent updates may be lost, which only delays or repeats the precomputation.
    use_count: int = 0


class InferenceEngine:
    """Answers queries, given as {variable index: state code}, on any CPDs of one network. It is thread-safe.

    Plans are cached by the variables of the query. While successive calls pass the same read-only `cpds` array, partial
    results of repeated plans are cached too.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> cpds = np.array([0.5, 0.5, 0.8, 0.2, 0.4, 0.6])
    >>> log_posterior, log_evidence = InferenceEngine(network).compute_log_posterior(cpds, 0, {1: 1})
    >>> np.exp(log_posterior).round(6).tolist(), round(math.exp(log_evidence), 6)
    ([0.25, 0.75], 0.4)
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self._indexer = get_cell_indexer(network)
        self._plans: BoundedCache[Plan] = BoundedCache(_MAX_CACHE_WEIGHT)
        self._bindings: tuple[FloatArray | None, BoundedCache[_Binding]] = (None, BoundedCache(0))

    def compute_log_probability(
        self, cpds: FloatArray, event: Mapping[int, int], evidence: Mapping[int, int]
    ) -> tuple[float, float]:
        """Return ln P(event | evidence) and ln P(evidence). Raise `QueryError` if the evidence is impossible."""
        if len(event) == 1:
            [(target, code)] = event.items()
            log_posterior, log_evidence = self.compute_log_posterior(cpds, target, evidence)
            return log_posterior[code], log_evidence
        if not evidence:
            return min(0.0, self.compute_log_marginal(cpds, event)), 0.0
        log_evidence = _check_evidence(self.compute_log_marginal(cpds, evidence))
        if any(evidence.get(variable, code) != code for variable, code in event.items()):
            return -math.inf, log_evidence
        return min(0.0, self.compute_log_marginal(cpds, {**event, **evidence}) - log_evidence), log_evidence

    def compute_log_joint(self, cpds: FloatArray, codes: Sequence[int]) -> float:
        """Return ln P(event) for a complete event, given as the state code of each variable."""
        return sum_logs(cpds, self._indexer.compute_event_indices(codes))

    def is_cheap_query(
        self, event_variables: Collection[int], evidence_variables: Collection[int], target: int | None = None
    ) -> bool:
        """Return whether a query is known to need no planning and little arithmetic. A posterior gives `target`."""
        observed = frozenset(evidence_variables)
        if len(event_variables) == 1:
            [target] = event_variables
        keys: list[_PlanKey]
        if target is not None:
            keys = [(None if self._is_certain(target, observed) else target, observed)]
        elif event_variables:
            keys = [(None, observed), (None, observed.union(event_variables))]
        else:
            return False
        return all(map(self._is_cheap_plan, keys))

    def _is_cheap_plan(self, key: _PlanKey) -> bool:
        if key[0] is None and len(key[1]) in (0, self.network.variable_count):
            return True
        plan = self._plans.get_value(key)
        return plan is not None and _weigh_plan(plan) + sum(step.size for step in plan.steps) <= _MAX_CHEAP_WEIGHT

    def _is_certain(self, target: int, observed: Collection[int]) -> bool:
        return target in observed or self.network.state_counts[target] == 1

    def compute_log_posterior(
        self, cpds: FloatArray, target: int, evidence: Mapping[int, int]
    ) -> tuple[list[float], float]:
        """Return ln P(state | evidence) for each state of `target`, and ln P(evidence)."""
        if self._is_certain(target, evidence):
            log_posterior = [-math.inf] * self.network.state_counts[target]
            log_posterior[evidence.get(target, 0)] = 0.0
            return log_posterior, _check_evidence(self.compute_log_marginal(cpds, evidence))
        log_posterior, log_evidence = normalise_log_factor(*self._evaluate_plan(cpds, target, evidence))
        return log_posterior, log_evidence if evidence else 0.0

    def compute_log_marginal(self, cpds: FloatArray, assignment: Mapping[int, int]) -> float:
        """Return ln P(assignment), which may be -inf."""
        if not assignment:
            return 0.0
        if len(assignment) == self.network.variable_count:
            return self.compute_log_joint(cpds, [assignment[variable] for variable in range(len(assignment))])
        [log_probability], log_constant = self._evaluate_plan(cpds, None, assignment)
        return log_probability + log_constant

    def _evaluate_plan(
        self, cpds: FloatArray, target: int | None, evidence: Mapping[int, int]
    ) -> tuple[list[float], float]:
        """Return ln P(target, evidence) as a term for each state of `target`, and a term that they all share."""
        binding = self._get_binding(cpds, (target, frozenset(evidence)))
        log_constant = 0.0
        if len(binding.plan.gathered_variables):
            codes = [evidence.get(variable, 0) for variable in range(self.network.variable_count)]
            log_constant = sum_logs(cpds, self._indexer.compute_event_indices(codes)[binding.plan.gathered_variables])
        return binding.bound_plan.compute_log_factor(evidence), log_constant

    def _get_binding(self, cpds: FloatArray, key: _PlanKey) -> _Binding:
        bound_cpds, bindings = self._bindings
        if cpds is not bound_cpds or cpds.flags.writeable:
            bindings = BoundedCache(_MAX_CACHE_WEIGHT)
            self._bindings = (cpds, bindings)
        binding = bindings.get_value(key)
        if binding is None:
            plan = self._plans.get_value(key)
            if plan is None:
                plan = create_plan(self.network, *key)
                self._plans.put_value(key, plan, _weigh_plan(plan))
            binding = _Binding(plan, bind_plan(plan, cpds))
            bindings.put_value(key, binding, _weigh_plan(plan))
        binding.use_count += 1
        if binding.use_count == _USES_BEFORE_PRECOMPUTATION:
            binding.bound_plan = binding.bound_plan.precompute_steps(self.network.state_counts)
            bindings.put_value(key, binding, _weigh_plan(binding.plan) + binding.bound_plan.count_entries())
        return binding


def normalise_log_factor(log_factor: list[float], log_constant: float) -> tuple[list[float], float]:
    """Return ln P(state | evidence) and ln P(evidence), given ln P(state, evidence) less `log_constant`."""
    log_scale = max(log_factor)
    log_total = math.log(sum([math.exp(entry - log_scale) for entry in log_factor]))
    log_evidence = _check_evidence(log_constant + log_scale + log_total)
    return [entry - log_scale - log_total for entry in log_factor], log_evidence


def _weigh_plan(plan: Plan) -> int:
    # The key grows with the evidence, which has at most one variable for each leaf or gathered variable.
    return _STEP_WEIGHT * (1 + len(plan.leaves) + len(plan.steps)) + 8 * len(plan.gathered_variables)


def sum_logs(cpds: FloatArray, cell_indices: IntArray) -> float:
    """Return the log of the product of some CPD entries."""
    entries = cpds[cell_indices]
    if len(entries) <= _MAX_MULTIPLIED_ENTRIES and (product := math.prod(entries.tolist())) >= sys.float_info.min:
        return math.log(product)
    return float(np.add.reduce(np.log(entries))) if np.count_nonzero(entries) == len(entries) else -math.inf


def _check_evidence(log_evidence: float) -> float:
    """Return `log_evidence` without rounding above 0. Raise `QueryError` if it is -inf, or NaN from scaling by -inf."""
    if not log_evidence > -math.inf:
        raise ImpossibleEvidenceError(
            "The evidence has probability 0, so a probability conditional on it is undefined."
        )
    return min(0.0, log_evidence)
