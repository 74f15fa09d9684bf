"""What a learned graph must have, and may not have."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from streambn.limits import MAX_CELLS, MAX_VARIABLES

# (parent, child), as variable indices.
Arc: TypeAlias = tuple[int, int]
# Each variable's parents.
Parents: TypeAlias = list[tuple[int, ...]]


@dataclass(frozen=True)
class Constraints:
    """The `required` arcs must form an acyclic graph that satisfies the other constraints."""

    max_cells: int = MAX_CELLS
    max_parents: int = MAX_VARIABLES
    required: tuple[Arc, ...] = ()
    forbidden: frozenset[Arc] = frozenset()

    def build_graph(self, arcs: Iterable[Arc], state_counts: Sequence[int]) -> Parents:
        """Add the required arcs, and then each of `arcs` that closes no cycle and violates no constraint.

        >>> Constraints(required=((1, 0),), max_parents=1).build_graph([(0, 1), (0, 2), (1, 2)], [2, 2, 2])
        [(1,), (), (0,)]
        """
        parents: Parents = [()] * len(state_counts)
        cell_count = sum(state_counts)
        for parent, child in (*self.required, *arcs):
            added_count = count_family_cells(child, parents[child], state_counts) * (state_counts[parent] - 1)
            is_allowed = (parent, child) not in self.forbidden and parent not in parents[child]
            is_within_limits = cell_count + added_count <= self.max_cells and len(parents[child]) < self.max_parents
            if is_allowed and is_within_limits and child not in find_reachable([parent], parents):
                cell_count += added_count
                parents[child] += (parent,)
        return parents


def list_arcs(parents: Iterable[Iterable[int]]) -> list[Arc]:
    return [(parent, child) for child, indices in enumerate(parents) for parent in indices]


def count_family_cells(child: int, parents: Iterable[int], state_counts: Sequence[int]) -> int:
    return math.prod(state_counts[variable] for variable in (*parents, child))


def find_reachable(variables: Iterable[int], neighbours: Sequence[Iterable[int]]) -> set[int]:
    """Return `variables` and their ancestors if `neighbours` lists parents, or descendants if it lists children."""
    reachable = frontier = set(variables)
    while frontier := {neighbour for variable in frontier for neighbour in neighbours[variable]} - reachable:
        reachable |= frontier
    return reachable
