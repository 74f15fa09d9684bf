"""Plans for variable elimination. A plan depends on which variables are observed, but not on any state or CPD value.

A factor is an array with one axis for each variable in its scope, and is identified by a slot number. Variables with a
single state are certain, so they are left out of every scope. That bounds the number of axes of any factor.
"""

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streambn.networks.inference.contraction import Scope, Step, create_step
from streambn.networks.inference.ordering import find_elimination_order
from streambn.networks.network import IntArray, Network

# Up to this product size, one einsum call for several factors is faster than one call for each pair.
_MAX_FUSED_ENTRIES = 1024
_MAX_FUSED_OPERANDS = 6
# From this number of fully observed families, one gather is faster than a factor for each.
_MIN_GATHERED_FAMILIES = 8


class Leaf(NamedTuple):
    """A CPD as an initial factor: `cpds[cells].reshape(shape).transpose(axes)`, indexed by the `observed` states."""

    cells: slice
    shape: tuple[int, ...]
    axes: list[int]
    observed: Scope
    scope: Scope


@dataclass(frozen=True)
class Plan:
    """Computes P(target, evidence) as the one factor left by `steps`, times an entry of each gathered variable's CPD.

    Leaf i is in slot i.
    """

    leaves: list[Leaf]
    steps: list[Step]
    gathered_variables: IntArray


def create_plan(network: Network, target: int | None, observed: Set[int]) -> Plan:
    """Plan a query with evidence on `observed`. Raise `LimitError` if it needs too large a factor.

    `target` is None, or an unobserved variable with at least two states.
    """
    families = _find_ancestral_families(network, observed if target is None else [*observed, target])
    gathered_variables = [variable for variable, family in families.items() if observed >= set(family)]
    if len(gathered_variables) < _MIN_GATHERED_FAMILIES:
        gathered_variables = []
    for variable in gathered_variables:
        del families[variable]
    leaves = [_create_leaf(network, family, observed) for family in families.values()]
    scopes = [leaf.scope for leaf in leaves]
    builder = _StepBuilder(network.state_counts, scopes, target)
    for variable in find_elimination_order(scopes, network.state_counts, set() if target is None else {target}):
        if variable != target:
            builder.eliminate_variable(variable)
    builder.multiply_remaining_factors()
    return Plan(leaves, builder.steps, np.array(gathered_variables, dtype=np.int64))


def _get_family_scope(network: Network, child: int) -> Scope:
    return tuple([member for member in network.family_indices[child] if network.state_counts[member] > 1])


def _find_ancestral_families(network: Network, variables: Iterable[int]) -> dict[int, Scope]:
    """Return the families of `variables` and their ancestors. The CPDs of all other variables sum out to 1."""
    state_counts = network.state_counts
    families: dict[int, Scope] = {}
    pending = sorted(variable for variable in variables if state_counts[variable] > 1)
    while pending:
        variable = pending.pop()
        if variable not in families:
            families[variable] = _get_family_scope(network, variable)
            pending += families[variable][:-1]
    return families


def _create_leaf(network: Network, family: Scope, observed: Set[int]) -> Leaf:
    shape = tuple([network.state_counts[variable] for variable in family])
    start = network.cell_offsets.item(family[-1])
    observed_members = tuple([variable for variable in family if variable in observed])
    scope = tuple([variable for variable in family if variable not in observed])
    axes = [family.index(variable) for variable in observed_members + scope]
    return Leaf(slice(start, start + math.prod(shape)), shape, axes, observed_members, scope)


class _StepBuilder:
    """Simulates the elimination on scopes alone, and records the steps."""

    def __init__(self, state_counts: tuple[int, ...], scopes: list[Scope], target: int | None) -> None:
        self.steps: list[Step] = []
        self._state_counts = state_counts
        self._target = target
        self._next_slot = 0
        self._scopes: dict[int, Scope] = {}
        self._slots_by_variable: dict[int, set[int]] = {}
        for scope in scopes:
            self._add_factor(scope)

    def eliminate_variable(self, variable: int) -> None:
        # An earlier step has summed the variable out if it consumed every factor that contained it.
        if slots := self._slots_by_variable[variable]:
            self._multiply_factors(slots)

    def multiply_remaining_factors(self) -> None:
        if len(self._scopes) > 1:
            self._multiply_factors(self._scopes.keys())

    def _compute_size(self, variables: Iterable[int]) -> int:
        return math.prod(map(self._state_counts.__getitem__, variables))

    def _add_factor(self, scope: Scope) -> int:
        slot = self._next_slot
        self._next_slot += 1
        self._scopes[slot] = scope
        for variable in scope:
            self._slots_by_variable.setdefault(variable, set()).add(slot)
        return slot

    def _multiply_factors(self, slots: Set[int]) -> None:
        """Replace the factors in `slots` by their product, accumulating from the smallest."""
        inputs: list[int] = []
        variables: set[int] = set()
        for slot in sorted(slots, key=lambda slot: self._compute_size(self._scopes[slot])):
            variables.update(self._scopes[slot])
            if len(inputs) == _MAX_FUSED_OPERANDS or (
                len(inputs) > 1 and self._compute_size(variables) > _MAX_FUSED_ENTRIES
            ):
                inputs = [self._add_step(inputs)]
            inputs.append(slot)
        self._add_step(inputs)

    def _add_step(self, inputs: list[int]) -> int:
        """Multiply `inputs`, sum out the variables that no other factor contains, and return the result's slot."""
        scopes = [self._scopes.pop(slot) for slot in inputs]
        variables = sorted({variable for scope in scopes for variable in scope})
        kept_variables = []
        for variable in variables:
            other_slots = self._slots_by_variable[variable]
            other_slots.difference_update(inputs)
            if other_slots or variable == self._target:
                kept_variables.append(variable)
        output_scope = tuple(kept_variables)
        output = self._add_factor(output_scope)
        self.steps.append(create_step(inputs, scopes, output, output_scope, self._compute_size(variables)))
        return output
