"""Greedy search for an order in which to eliminate variables."""

import heapq
import math
from collections.abc import Iterable, Sequence, Set

from streambn.errors import LimitError
from streambn.limits import MAX_FACTOR_ENTRIES

# Each variable in a scope has at least two states, so a variable with more neighbours cannot be eliminated yet.
_MAX_NEIGHBOURS = MAX_FACTOR_ENTRIES.bit_length() - 2
# Scoring by fill-in takes about as long as multiplying this many factor entries per variable.
_FILL_SEARCH_ENTRIES_PER_VARIABLE = 512


def find_elimination_order(
    scopes: Sequence[Sequence[int]], state_counts: Sequence[int], deferred: Set[int]
) -> list[int]:
    """Return an order of the variables in `scopes`, with `deferred` last. Raise `LimitError` if all are too large."""
    entry_count, order = _find_best_order(scopes, state_counts, deferred)
    if entry_count == math.inf:
        raise LimitError(
            f"Exact inference for this query needs a factor above the limit of {MAX_FACTOR_ENTRIES:,} entries."
        )
    return order


def count_elimination_entries(scopes: Sequence[Sequence[int]], state_counts: Sequence[int]) -> float:
    """Return the total size of the factors that eliminate all of `scopes`, or infinity if one is above the limit."""
    return _find_best_order(scopes, state_counts, frozenset())[0]


def _find_best_order(
    scopes: Sequence[Sequence[int]], state_counts: Sequence[int], deferred: Set[int]
) -> tuple[float, list[int]]:
    """Run the minimum-size heuristic. Unless its order is already cheap, try minimum fill-in as well."""
    entry_count, order = _search_order(scopes, state_counts, deferred, scores_fill=False)
    if entry_count <= _FILL_SEARCH_ENTRIES_PER_VARIABLE * len(order):
        return entry_count, order
    return min((entry_count, order), _search_order(scopes, state_counts, deferred, scores_fill=True))


def _search_order(
    scopes: Sequence[Sequence[int]], state_counts: Sequence[int], deferred: Set[int], *, scores_fill: bool
) -> tuple[float, list[int]]:
    """Return the total size of an order's factors, which is infinite if one is above the limit, and the order."""
    graph: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable, neighbours in graph.items():
        neighbours.remove(variable)

    heap: list[tuple[int, int, int]] = []
    blocked = set(deferred)
    current_scores: dict[int, tuple[int, int, int]] = {}

    def update_scores(variables: Iterable[int]) -> None:
        for variable in variables:
            neighbours = graph[variable]
            current_scores.pop(variable, None)
            if variable in blocked or len(neighbours) > _MAX_NEIGHBOURS:
                continue
            size = math.prod(map(state_counts.__getitem__, neighbours), start=state_counts[variable])
            if size <= MAX_FACTOR_ENTRIES:
                # Each difference contains the neighbour itself, and each absent edge is seen from both of its ends.
                fill = sum([len(neighbours - graph[other]) - 1 for other in neighbours]) if scores_fill else 0
                current_scores[variable] = (fill, size, variable)
                heapq.heappush(heap, current_scores[variable])

    update_scores(graph)
    entry_count, order = 0, []
    while heap or (blocked and graph and graph.keys() <= blocked):
        if not heap:
            blocked.clear()
            update_scores(graph)
            continue
        _, size, variable = score = heapq.heappop(heap)
        if current_scores.get(variable) is not score:
            continue
        entry_count += size
        order.append(variable)
        neighbours = graph.pop(variable)
        affected = set(neighbours)
        for neighbour in neighbours:
            adjacent = graph[neighbour]
            adjacent.remove(variable)
            added = neighbours - adjacent - {neighbour}
            if scores_fill:
                affected.update(*(adjacent & graph[other] for other in added if other > neighbour))
            adjacent |= added
        update_scores(affected)
    return (math.inf if graph else entry_count), order
