"""Single queries on junction trees: those with likelihoods or interventions, all marginals, maxima and gradients."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streambn.errors import LimitError
from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.components import CLIQUE_COST, weigh_tree
from streambn.networks.inference.conditions import Conditions
from streambn.networks.inference.junction_tree import Evidence, JunctionTree
from streambn.networks.network import FloatArray, IntArray, Network

_MAX_CACHED_COST = 2**27
_MAX_CHUNK_ENTRIES = 2**20
# Planning takes about as long as this many evaluations of a clique.
_PLANNING_COST = 8 * CLIQUE_COST


class CellPosteriors(NamedTuple):
    """ln P(conditions), the cells that it depends on, and their posteriors. The last axis is that of the batch.

    A cell's posterior is also the derivative of ln P(conditions) by the log of its CPD entry.
    """

    log_probabilities: FloatArray
    cells: IntArray
    posteriors: FloatArray


class _PlanKey(NamedTuple):
    """The plan covers `variables`, `observed` and their ancestors."""

    variables: frozenset[int]
    observed: frozenset[int]
    intervened: frozenset[int]
    deferred: frozenset[int] = frozenset()


class _Plan(NamedTuple):
    tree: JunctionTree
    # The children of the families without a hidden member.
    observed_children: IntArray


class _Batch(NamedTuple):
    """`log_constants` is the product of the `observed_cells` and of the observed variables' likelihoods."""

    tree: JunctionTree
    evidence: Evidence
    observed_cells: IntArray
    log_constants: FloatArray


class TreeEngine:
    """Answers queries on any CPDs of one network, and caches their trees. It is thread-safe.

    With a `target`, which must not be in `conditions.codes`, a result has an entry for each of its states in turn.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._variables = frozenset(range(network.variable_count))
        self._constants = {variable for variable, count in enumerate(network.state_counts) if count == 1}
        self._plans: BoundedCache[_Plan | str] = BoundedCache(_MAX_CACHED_COST)

    def compute_log_probabilities(
        self, cpds: FloatArray, conditions: Conditions, target: int | None = None
    ) -> FloatArray:
        """Return ln P(state, evidence) under the interventions."""
        batches = self._iterate_batches(cpds, conditions, target)
        return np.concatenate([b.log_constants + b.tree.compute_log_probabilities(cpds, b.evidence) for b in batches])

    def iterate_cell_posteriors(
        self, cpds: FloatArray, conditions: Conditions, target: int | None = None
    ) -> Iterator[CellPosteriors]:
        """Yield the results for consecutive states of `target`."""
        for tree, evidence, observed_cells, log_constants in self._iterate_batches(cpds, conditions, target):
            posterior = tree.propagate(cpds, evidence)
            cells = np.empty((tree.cell_count + len(observed_cells), len(evidence.events)), np.int64)
            posteriors, start = np.ones(cells.shape), 0
            for _, family_cells, family_posteriors in posterior.iterate_families():
                stop = start + len(family_cells)
                cells[start:stop], posteriors[start:stop], start = family_cells, family_posteriors, stop
            cells[start:] = observed_cells
            yield CellPosteriors(log_constants + posterior.log_probabilities, cells, posteriors)

    def compute_marginals(
        self, cpds: FloatArray, conditions: Conditions, variables: Collection[int]
    ) -> tuple[dict[int, list[float]], float]:
        """Return the posterior of each of `variables` that is uncertain, and ln P(evidence)."""
        relevant = frozenset([*variables, *conditions.codes, *conditions.likelihoods])
        key = _PlanKey(relevant, conditions.intervened, conditions.intervened)
        # One small tree serves any evidence, as likelihoods. A larger one repays a plan without the observed variables.
        plan = self._find_plan(key)
        if isinstance(plan, str) or plan.tree.entry_count > _PLANNING_COST * len(plan.tree.cliques):
            plan = self._get_plan(key._replace(observed=frozenset(conditions.codes)))
        batch = self._create_batch(plan, cpds, conditions)
        posterior = batch.tree.propagate(cpds, batch.evidence)
        uncertain = [v for v in variables if v in plan.tree.hidden and v not in conditions.codes]
        marginals = {variable: posterior.compute_marginal(variable).ravel().tolist() for variable in uncertain}
        return marginals, (batch.log_constants + posterior.log_probabilities).item()

    def find_most_probable(self, cpds: FloatArray, conditions: Conditions, variables: Iterable[int]) -> dict[int, int]:
        """Return the jointly most probable codes of `variables`. All other variables are summed out."""
        codes = {variable: conditions.codes.get(variable, 0) for variable in variables}
        maximised = frozenset(v for v in codes if v not in conditions.codes and self._network.state_counts[v] > 1)
        key = _create_key(conditions, None)
        plan = self._get_plan(key._replace(variables=key.variables | maximised, deferred=maximised))
        evidence = self._create_batch(plan, cpds, conditions).evidence
        _, best_codes = plan.tree.find_most_probable(cpds, evidence, maximised)
        return codes | {variable: code.item() for variable, code in best_codes.items()}

    def get_cost(self, conditions: Conditions, batch_size: int) -> float:
        """Return the time of one pass, in that of a table entry. It is infinite if the tree has yet to be planned."""
        plan = self._plans.get_value(_create_key(conditions, None))
        if not isinstance(plan, _Plan):
            return np.inf
        entry_count = plan.tree.entry_count + plan.tree.cell_count + self._network.variable_count
        return CLIQUE_COST * len(plan.tree.cliques) + batch_size * entry_count

    def _iterate_batches(self, cpds: FloatArray, conditions: Conditions, target: int | None) -> Iterator[_Batch]:
        plan = self._get_plan(_create_key(conditions, target))
        if target is None:
            yield self._create_batch(plan, cpds, conditions)
            return
        chunk_size = max(1, _MAX_CHUNK_ENTRIES // (plan.tree.entry_count + plan.tree.cell_count + len(self._variables)))
        codes = np.arange(self._network.state_counts[target])
        for start in range(0, len(codes), chunk_size):
            yield self._create_batch(plan, cpds, conditions, (target, codes[start : start + chunk_size]))

    def _create_batch(
        self, plan: _Plan, cpds: FloatArray, conditions: Conditions, target_codes: tuple[int, IntArray] | None = None
    ) -> _Batch:
        columns = np.zeros((len(self._variables), len(target_codes[1]) if target_codes else 1), np.int64)
        likelihoods, hidden = {}, plan.tree.hidden
        for variable, code in conditions.codes.items():
            if variable in hidden:
                likelihoods[variable] = np.zeros(self._network.state_counts[variable])
                likelihoods[variable][code] = 1
            else:
                columns[variable] = code
        if target_codes:
            columns[target_codes[0]] = target_codes[1]
        cells = columns[:0]
        if len(plan.observed_children):
            cells = get_cell_indexer(self._network).compute_cells(columns)[plan.observed_children]
        with np.errstate(divide="ignore"):
            log_constants = np.add.reduce(np.log(cpds[cells]))
            for variable, weights in conditions.likelihoods.items():
                if variable in hidden:
                    likelihoods[variable] = weights
                else:
                    log_constants += np.log(weights[columns[variable]])
        return _Batch(plan.tree, Evidence(columns, np.arange(columns.shape[1]), likelihoods), cells, log_constants)

    def _get_plan(self, key: _PlanKey) -> _Plan:
        if isinstance(plan := self._find_plan(key), str):
            raise LimitError(plan)
        return plan

    def _find_plan(self, key: _PlanKey) -> _Plan | str:
        """Return the plan, or the message of the limit that it exceeds."""
        if plan := self._plans.get_value(key):
            return plan
        network = self._network
        children = sorted(network.find_ancestors(key.variables | key.observed, key.intervened | self._constants))
        hidden = {child for child in children if child not in key.observed}
        observed_children = {child for child in children if hidden.isdisjoint(network.family_indices[child])}
        weight = CLIQUE_COST + 64 * (len(children) + sum(map(len, key)))
        try:
            tree = JunctionTree(network, [c for c in children if c not in observed_children], hidden, key.deferred)
            plan, weight = _Plan(tree, np.array(sorted(observed_children), np.int64)), weight + weigh_tree(tree)
        except LimitError as error:
            plan = str(error)
        self._plans.put_value(key, plan, weight)
        return plan


def _create_key(conditions: Conditions, target: int | None) -> _PlanKey:
    observed = frozenset(conditions.codes if target is None else [*conditions.codes, target])
    return _PlanKey(frozenset(conditions.likelihoods), observed, conditions.intervened)
