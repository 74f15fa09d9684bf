"""The choice of junction trees for a batch of incomplete events.

One tree of the whole network serves every pattern of missing values, with the observed values as likelihoods. Where it
costs too much, each event's missing variables are split into components that share no family. Different events have
the same few components, so each is planned once. Sets of variables are integers, with bit i for variable i.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import numpy as np

from streambn.errors import LimitError
from streambn.networks.counting.code_columns import enumerate_ranges, select_code_dtype
from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.junction_tree import Evidence, JunctionTree
from streambn.networks.network import MISSING_CODE, Codes, IntArray, Network

# Costs, in the time for one table entry: of a clique's NumPy calls, and of finding and planning the component of one
# missing value in a new pattern.
CLIQUE_COST = 2**11
_MISSING_VALUE_COST = 2**13
_MAX_CACHED_COST = 2**27
# A cached cell index takes as much memory as this share of a clique.
_CELL_COST = 16


class Component(NamedTuple):
    """Missing `variables` that must be summed out together, and the `families` (by child) that contain them."""

    variables: int
    families: int


class EventGroup(NamedTuple):
    """Events that share a tree. `tree` is None if the `component` is past the limit of exact inference.

    `component` is None for the tree of the whole network, which is then the only group of these events.
    """

    tree: JunctionTree | None
    component: Component | None
    evidence: Evidence


def iterate_variables(variable_set: int) -> Iterator[int]:
    """Yield the members of a set of variables."""
    while variable_set:
        variable = variable_set.bit_length() - 1
        variable_set ^= 1 << variable
        yield variable


class TreePlanner:
    """Groups events by junction tree, and caches the trees. It is thread-safe."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._certain_variables = [variable for variable, count in enumerate(network.state_counts) if count == 1]
        self._trees: BoundedCache[tuple[JunctionTree | None]] = BoundedCache(_MAX_CACHED_COST)

    def copy_columns(self, columns: Codes, events: IntArray) -> Codes:
        """Return the columns of `events`, with the only state of each single-state variable filled in."""
        columns = columns.take(events, axis=1)
        columns[self._certain_variables] = 0
        return columns

    def group_events(self, columns: Codes, target: int | None = None, *, keeps_barren: bool) -> Iterator[EventGroup]:
        """Yield chunks of the events in a result of `copy_columns`, so that their trees cover every missing value.

        A `target` must be missing in every event. It is deferred, and only its own components are covered. A barren
        variable is missing and has no observed descendant. It sums to 1, so it is left out unless `keeps_barren`.
        """
        packed_rows = np.ascontiguousarray(np.packbits(columns == MISSING_CODE, axis=0, bitorder="little").T)
        patterns = packed_rows.view(f"V{packed_rows.shape[1]}").ravel().tolist()
        split_cost = _MISSING_VALUE_COST * int.from_bytes(b"".join(set(patterns))).bit_count()
        spare_cost = split_cost - CLIQUE_COST * self._network.variable_count
        tree = self.get_whole_tree(target) if spare_cost > 0 else None
        if tree and tree.entry_count * len(patterns) <= spare_cost:
            for events in _split_events(np.arange(len(patterns)), tree):
                yield EventGroup(tree, None, self._encode_likelihoods(columns, events, tree))
            return
        for component, component_events in self._group_patterns(patterns, target, keeps_barren).items():
            tree = self._get_tree(component, target)
            for events in _split_events(np.array(component_events), tree):
                yield EventGroup(tree, component, Evidence(columns, events, {}))

    def group_blankets(self, columns: Codes, target: int) -> Iterator[tuple[IntArray, EventGroup]]:
        """Like `group_events` for any columns, ignoring their codes of `target`. Yield each group's events too.

        The events whose Markov blanket of `target` is complete share one tree, whatever else they lack.
        """
        [blanket] = self._find_components(1 << target, self._certain_set, target)
        members = reduce(or_, map(self._members.__getitem__, iterate_variables(blanket.families)))
        observed = list(iterate_variables(members & ~blanket.variables & ~self._certain_set))
        is_incomplete = columns[observed].min(axis=0, initial=0) == MISSING_CODE
        tree = self._get_tree(blanket, target)
        for events in _split_events(np.flatnonzero(~is_incomplete), tree):
            yield events, EventGroup(tree, blanket, Evidence(columns, events, {}))
        if is_incomplete.any():
            events = np.flatnonzero(is_incomplete)
            columns = self.copy_columns(columns, events)
            columns[target] = MISSING_CODE
            for group in self.group_events(columns, target, keeps_barren=False):
                yield events[group.evidence.events], group

    def get_whole_tree(self, target: int | None = None) -> JunctionTree | None:
        """Return the tree in which every variable with several states is hidden, or None if it is past the limit."""
        return self._get_tree(self._whole_component, target)

    @cached_property
    def _members(self) -> list[int]:
        return [sum(1 << member for member in family) for family in self._network.family_indices]

    @cached_property
    def _children(self) -> list[int]:
        children = [0] * self._network.variable_count
        for child, parents in enumerate(self._network.parent_indices):
            for parent in parents:
                children[parent] |= 1 << child
        return children

    @cached_property
    def _ranks(self) -> list[int]:
        ranks: list[int] = np.argsort(self._network.topological_order).tolist()
        return ranks

    @cached_property
    def _certain_set(self) -> int:
        return sum(1 << variable for variable in self._certain_variables)

    @cached_property
    def _whole_component(self) -> Component:
        variables = (1 << self._network.variable_count) - 1 - self._certain_set
        return Component(variables, sum(1 << child for child, family in enumerate(self._members) if family & variables))

    def _get_tree(self, component: Component, target: int | None) -> JunctionTree | None:
        if cached := self._trees.get_value((component, target)):
            return cached[0]
        children, hidden = list(iterate_variables(component.families)), set(iterate_variables(component.variables))
        try:
            tree = JunctionTree(self._network, children, hidden, set() if target is None else {target})
        except LimitError:
            tree = None
        self._trees.put_value((component, target), (tree,), weigh_tree(tree) if tree else CLIQUE_COST)
        return tree

    def _encode_likelihoods(self, columns: Codes, events: IntArray, tree: JunctionTree) -> Evidence:
        state_variables, state_codes, rows = self._state_layout
        codes = columns[:, events[0] : events[-1] + 1][state_variables]
        likelihoods = ((codes == state_codes) | (codes == MISSING_CODE)).astype(np.float64)
        return Evidence(columns, events, {variable: likelihoods[rows[variable]] for variable in tree.hidden})

    @cached_property
    def _state_layout(self) -> tuple[IntArray, Codes, list[slice]]:
        """The variable and the code of every state, and the range of each variable's states."""
        state_counts = np.array(self._network.state_counts)
        variables, codes = enumerate_ranges(state_counts)
        rows = [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(state_counts).tolist()])]
        return variables, codes.astype(select_code_dtype(self._network))[:, np.newaxis], rows

    def _group_patterns(
        self, patterns: list[bytes], target: int | None, keeps_barren: bool
    ) -> dict[Component, list[int]]:
        events_by_pattern = defaultdict(list)
        for event, pattern in enumerate(patterns):
            events_by_pattern[pattern].append(event)
        events_by_component: defaultdict[Component, list[int]] = defaultdict(list)
        for pattern, events in events_by_pattern.items():
            missing = int.from_bytes(pattern, "little")
            barren = 0 if keeps_barren else self._find_barren_variables(missing, target)
            for component in self._find_components(missing & ~barren, barren, target):
                events_by_component[component] += events
        return events_by_component

    def _find_barren_variables(self, missing: int, target: int | None) -> int:
        # The CPD of a variable with one state is 1 everywhere, so it is no evidence.
        barren = self._certain_set
        for variable in sorted(iterate_variables(missing), key=self._ranks.__getitem__, reverse=True):
            if variable != target and not self._children[variable] & ~barren:
                barren |= 1 << variable
        return barren

    def _find_components(self, remaining: int, barren: int, target: int | None) -> Iterator[Component]:
        while remaining:
            variables = families = 0
            frontier = remaining & -remaining if target is None else 1 << target
            while frontier:
                variables |= frontier
                new_families, members = frontier, 0
                for variable in iterate_variables(frontier):
                    new_families |= self._children[variable]
                for child in iterate_variables(new_families & ~barren & ~families):
                    members |= self._members[child]
                families |= new_families & ~barren
                frontier = members & remaining & ~variables
            yield Component(variables, families)
            remaining = remaining & ~variables if target is None else 0


get_tree_planner = lru_cache(maxsize=4)(TreePlanner)


def weigh_tree(tree: JunctionTree) -> int:
    """Return the weight of a tree in a cache."""
    return CLIQUE_COST * (1 + len(tree.cliques)) + _CELL_COST * tree.cell_count


def _split_events(events: IntArray, tree: JunctionTree | None) -> Iterator[IntArray]:
    chunk_size = tree.chunk_event_count if tree else len(events)
    return (events[start : start + chunk_size] for start in range(0, len(events), chunk_size))
