"""Evaluation of an elimination plan on one set of CPDs.

Steps run in linear space, which is several times faster than log space. Every factor entry is a probability, so an
underflow changes the result by at most the smallest float. A result far above that is therefore accurate, and so is a
0 that a Boolean run confirms. In every other case the steps run again in log space.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.networks.inference.contraction import Scope, Step, contract_factors, contract_log_factors, create_step
from streambn.networks.inference.planning import Plan
from streambn.networks.network import FloatArray

MIN_ACCURATE_PROBABILITY = 1e-280
# Limits on precomputation: the entries of one table, of one product, and of all the products for one plan.
_MAX_TABLE_ENTRIES = 2**14
_MAX_PRODUCT_ENTRIES = 2**17
_MAX_TOTAL_PRODUCT_ENTRIES = 2**21


class _Table(NamedTuple):
    """A factor for every combination of evidence: `values` has leading axes for the `observed` variables."""

    values: FloatArray
    observed: Scope


class BoundPlan:
    """A plan together with the tables that its steps read. Instances are immutable."""

    def __init__(self, tables: dict[int, _Table], steps: list[Step]) -> None:
        self._tables = tables
        self._steps = steps
        self._constant_factors = {slot: table.values for slot, table in tables.items() if not table.observed}
        self._selectors = [
            (slot, table.values, itemgetter(*table.observed)) for slot, table in tables.items() if table.observed
        ]

    def count_entries(self) -> int:
        """Return the total size of the tables."""
        return sum(table.values.size for table in self._tables.values())

    def compute_log_factor(self, evidence: Mapping[int, int]) -> list[float]:
        """Return the log of each entry of the plan's final factor."""
        if not self._tables:
            return [0.0]
        factors = self._constant_factors.copy()
        for slot, values, get_codes in self._selectors:
            factors[slot] = values[get_codes(evidence)]
        probabilities = self._run_steps(factors.copy(), contract_factors)
        if min(probabilities) >= MIN_ACCURATE_PROBABILITY:
            return list(map(math.log, probabilities))
        support = self._run_steps({slot: factor > 0 for slot, factor in factors.items()}, contract_factors)
        if support == [probability >= MIN_ACCURATE_PROBABILITY for probability in probabilities]:
            return [math.log(probability) if probability else -math.inf for probability in probabilities]
        with np.errstate(divide="ignore"):
            log_factors = {slot: np.log(factor) for slot, factor in factors.items()}
        return self._run_steps(log_factors, contract_log_factors)

    def precompute_steps(self, state_counts: Sequence[int]) -> "BoundPlan":
        """Return an equivalent plan in which the steps with small results are replaced by tables over the evidence."""
        tables, remaining_steps = dict(self._tables), []
        entry_budget = _MAX_TOTAL_PRODUCT_ENTRIES
        for step in self._steps:
            inputs = [tables[slot] for slot in step.inputs if slot in tables]
            observed = tuple(dict.fromkeys(variable for table in inputs for variable in table.observed))
            combination_count = math.prod(state_counts[variable] for variable in observed)
            table_size = combination_count * math.prod(state_counts[variable] for variable in step.output_scope)
            product_size = combination_count * step.size
            if (
                len(inputs) < len(step.inputs)
                or table_size > _MAX_TABLE_ENTRIES
                or product_size > min(_MAX_PRODUCT_ENTRIES, entry_budget)
                or _can_underflow(inputs)
            ):
                remaining_steps.append(step)
                continue
            entry_budget -= product_size
            scopes = [table.observed + scope for table, scope in zip(inputs, step.input_scopes, strict=True)]
            table_step = create_step(step.inputs, scopes, step.output, observed + step.output_scope, product_size)
            values = contract_factors(table_step, [tables.pop(slot).values for slot in step.inputs])
            tables[step.output] = _Table(np.asarray(values, order="C"), observed)
        return BoundPlan(tables, remaining_steps)

    def _run_steps(
        self, factors: dict[int, Any], contract: Callable[[Step, list[NDArray[Any]]], NDArray[Any]]
    ) -> list[float]:
        for step in self._steps:
            factors[step.output] = contract(step, list(map(factors.pop, step.inputs)))
        [result] = factors.values()
        entries: list[float] = result.tolist() if result.ndim else [result.item()]
        return entries


def bind_plan(plan: Plan, cpds: FloatArray) -> BoundPlan:
    """Attach views of `cpds` to the plan's leaves."""
    tables = {
        slot: _Table(cpds[leaf.cells].reshape(leaf.shape).transpose(leaf.axes), leaf.observed)
        for slot, leaf in enumerate(plan.leaves)
    }
    return BoundPlan(tables, plan.steps)


def _can_underflow(tables: list[_Table]) -> bool:
    smallest_product = math.prod(float(table.values.min(initial=1, where=table.values > 0)) for table in tables)
    return smallest_product < MIN_ACCURATE_PROBABILITY
