"""Summing out the missing variables of many events at once.

An event's missing variables fall into components that share no family, and its probability is a product over them.
Different events have the same few components, so each is planned once and evaluated for all its events together.
Sets of variables are integers, with bit i for variable i.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.contraction import contract_log_factors
from streambn.networks.inference.planning import Plan, plan_families
from streambn.networks.network import Codes, FloatArray, IntArray, Network

_EVENT_AXIS = -1
_MAX_CHUNK_ENTRIES = 2**18
_MAX_CACHED_LEAVES = 2**16


class Component(NamedTuple):
    """Missing `variables` that must be summed out together, and the `families` (by child) that contain them."""

    variables: int
    families: int


def _iterate_variables(variable_set: int) -> Iterator[int]:
    while variable_set:
        variable = variable_set.bit_length() - 1
        variable_set ^= 1 << variable
        yield variable


class Marginaliser:
    """Finds and evaluates components. Variables with one state must not be marked as missing."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._members = [sum(1 << member for member in family) for family in network.family_indices]
        self._children = [0] * network.variable_count
        # The CPD of a variable with one state is 1 everywhere, so such a child is left out.
        for child, parents in enumerate(network.parent_indices):
            for parent in parents:
                self._children[parent] |= (network.state_counts[child] > 1) << child
        self._ranks = np.argsort(network.topological_order).tolist()
        self._plans: BoundedCache[Plan] = BoundedCache(_MAX_CACHED_LEAVES)

    def group_events(self, is_missing: NDArray[np.bool_], target: int | None) -> dict[Component, IntArray]:
        """Return the events that have each component. With a `target`, return only the components that contain it."""
        packed_rows = np.ascontiguousarray(np.packbits(is_missing, axis=1, bitorder="little"))
        events_by_pattern = defaultdict(list)
        for event, pattern in enumerate(packed_rows.view(f"V{packed_rows.shape[1]}").ravel().tolist()):
            events_by_pattern[pattern].append(event)
        events_by_component: defaultdict[Component, list[int]] = defaultdict(list)
        for pattern, events in events_by_pattern.items():
            for component in self.find_components(int.from_bytes(pattern, "little"), target):
                events_by_component[component] += events
        return {component: np.array(events) for component, events in events_by_component.items()}

    def find_components(self, missing: int, target: int | None) -> Iterator[Component]:
        # A missing variable without observed descendants sums to 1, so it and its family are dropped.
        dropped = 0
        for variable in sorted(_iterate_variables(missing), key=self._ranks.__getitem__, reverse=True):
            if variable != target and not self._children[variable] & ~dropped:
                dropped |= 1 << variable
        remaining = missing & ~dropped
        while remaining:
            variables = families = 0
            frontier = remaining & -remaining if target is None else 1 << target
            while frontier:
                variables |= frontier
                new_families, members = frontier, 0
                for variable in _iterate_variables(frontier):
                    new_families |= self._children[variable]
                for child in _iterate_variables(new_families & ~dropped & ~families):
                    members |= self._members[child]
                families |= new_families & ~dropped
                frontier = members & remaining & ~variables
            yield Component(variables, families)
            remaining = remaining & ~variables if target is None else 0

    def list_observed_variables(self, component: Component) -> set[int]:
        """Return the other members of the component's families."""
        families = (self._network.family_indices[child] for child in _iterate_variables(component.families))
        return set().union(*families).difference(_iterate_variables(component.variables))

    def evaluate_component(
        self, log_cpds: FloatArray, component: Component, codes: Codes, events: IntArray, target: int | None
    ) -> FloatArray:
        """Return the log of the families' product, summed over the component except `target`.

        The result has a column per event, and a row per state of `target` if there is one. Raise `LimitError` if the
        component is too large.
        """
        plan = self._get_plan(component, target)
        tables = [log_cpds[leaf.cells].reshape(leaf.shape).transpose(leaf.axes) for leaf in plan.leaves]
        tables = [
            np.moveaxis(table, range(len(leaf.observed)), range(-len(leaf.observed), 0))
            for table, leaf in zip(tables, plan.leaves, strict=True)
        ]
        observed = {variable for leaf in plan.leaves for variable in leaf.observed}
        result = np.empty((*([] if target is None else [self._network.state_counts[target]]), len(events)))
        chunk_size = max(1, _MAX_CHUNK_ENTRIES // (sum(step.size for step in plan.steps) + len(plan.leaves)))
        for start in range(0, len(events), chunk_size):
            chunk = events[start : start + chunk_size]
            columns = {variable: codes[:, variable][chunk] for variable in observed}
            factors = {
                slot: table[..., *map(columns.get, leaf.observed)] if leaf.observed else table[..., np.newaxis]
                for slot, (table, leaf) in enumerate(zip(tables, plan.leaves, strict=True))
            }
            for step in plan.steps:
                factors[step.output] = contract_log_factors(step, [factors.pop(slot) for slot in step.inputs])
            [result[..., start : start + chunk_size]] = factors.values()
        return result

    def _get_plan(self, component: Component, target: int | None) -> Plan:
        """Return a plan in which every factor has a last axis for the events."""
        if plan := self._plans.get_value((component, target)):
            return plan
        children = list(_iterate_variables(component.families))
        plan = plan_families(self._network, children, target, self.list_observed_variables(component))
        plan.steps[:] = [
            step._replace(
                input_scopes=[(*scope, _EVENT_AXIS) for scope in step.input_scopes],
                output_scope=(*step.output_scope, _EVENT_AXIS),
            )
            for step in plan.steps
        ]
        self._plans.put_value((component, target), plan, len(children))
        return plan
