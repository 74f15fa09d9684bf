"""Greedy search over acyclic graphs, with restarts that make a few arcs tabu."""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from streambn.networks.inference.ordering import count_elimination_entries
from streambn.networks.network import Codes, IntArray
from streambn.networks.structure.constraints import (
    Arc,
    Constraints,
    Parents,
    count_family_cells,
    find_reachable,
    list_arcs,
)
from streambn.networks.structure.scores import FamilyScorer

# A variable's parents are sought among this many variables that depend on it most, and those for which it is one.
_CANDIDATE_COUNT = 48
# One CPD may grow to this many cells, or to a quarter of the budget if that is more.
_FAMILY_CELLS = 2**16
# Up to this many table entries for exact inference on the whole network, every query has an answer.
_MAX_INFERENCE_ENTRIES = 2**25
# That limit would cost a wider network half of its arcs, and its queries use only a few variables' ancestors.
_MAX_INFERENCE_VARIABLES = 100
_MIN_GAIN = 1e-4
# Restarts may cost this many counted values: more in proportion past the variable count below, and less in proportion
# past the event count, since a needless arc loses less per event in a larger sample.
_RESTART_COST = 10**9
_WIDE_VARIABLE_COUNT, _LARGE_EVENT_COUNT = 200, 10_000
# For "loo", this much of a nat for each cell keeps out large CPDs that are nearly empty.
_CELL_PENALTY = 0.001
_PENALTY_GROWTH = 1.5


@dataclass(frozen=True)
class _Neighbourhood:
    """A family's penalised score, the gain of adding or deleting each parent, and the useful additions, best first."""

    score: float
    gains: dict[int, float]
    additions: list[int]


class _Move(NamedTuple):
    """Adds the arc from `parent` if it is absent, and otherwise deletes or reverses it."""

    gain: float
    parent: int
    is_reversal: bool = False


class HillClimber:
    """Maximises the score, less a penalty for each arc and each cell, within `constraints`.

    Each family is counted once, against all its candidate parents. One whose parents differ from those in `start`
    costs `change_penalty`.
    """

    def __init__(
        self,
        codes: Codes,
        state_counts: Sequence[int],
        score: str,
        constraints: Constraints,
        start: Parents,
        change_penalty: float = 0.0,
    ) -> None:
        self._scorer = FamilyScorer(codes, state_counts, score)
        self._state_counts = state_counts
        self._constraints = constraints
        self._required_arcs = frozenset(constraints.required)
        self._max_family_cells = max(_FAMILY_CELLS, constraints.max_cells // 4)
        self._candidates = self._select_candidates()
        self._parents: list[tuple[int, ...]] = [()] * len(state_counts)
        self._children: list[set[int]] = [set() for _ in state_counts]
        # The best of many useless candidates gains about this much by chance. The other scores have their own penalty.
        self._arc_penalty = math.log(len(state_counts)) if score == "loo" else 0.0
        self._cell_penalty = _CELL_PENALTY if score == "loo" else 0.0
        self._change_penalty = change_penalty
        self._start_parents = list(map(frozenset, start))
        self._raw_gains: dict[tuple[int, tuple[int, ...]], tuple[float, dict[int, float]]] = {}
        self._neighbourhoods: dict[tuple[int, tuple[int, ...]], _Neighbourhood] = {}
        # The parents that each changed variable had before the current restart.
        self._undo_log: dict[int, tuple[int, ...]] = {}
        for child, parents in enumerate(start):
            self._set_parents(child, parents)
        # A start that is already too dense for inference shows that its user does not need this limit.
        self._limits_inference = len(state_counts) <= _MAX_INFERENCE_VARIABLES and self._is_tractable()

    def search_graph(self, has_restarts: bool = True) -> Parents:
        """Return a local maximum. The penalty for a cell grows until the graph is within the limits."""
        self._climb_to_maximum()
        allowance = _RESTART_COST * max(1, len(self._parents) / _WIDE_VARIABLE_COUNT)
        allowance *= min(1, _LARGE_EVENT_COUNT / self._scorer.counter.event_count)
        max_cost = self._scorer.cost + allowance * has_restarts
        self._enforce_budget()
        is_improved = True
        while is_improved:
            is_improved = False
            for tabu_arcs in takewhile(lambda _: self._scorer.cost < max_cost, self._generate_tabu_sets()):
                is_improved |= self._restart_without(tabu_arcs - self._required_arcs)
        self._climb_to_maximum()
        self._enforce_budget()
        return list(self._parents)

    def _generate_tabu_sets(self) -> Iterator[set[Arc]]:
        """Yield each variable's outgoing, incoming and incident arcs, single arcs, and a neighbourhood's arcs."""
        variables = range(len(self._parents))

        def get_arcs(parents: Iterable[int], children: Iterable[int]) -> set[Arc]:
            outgoing_arcs = {(parent, child) for parent in parents for child in self._children[parent]}
            return outgoing_arcs | {(parent, child) for child in children for parent in self._parents[child]}

        yield from (get_arcs([variable], ()) for variable in variables)
        yield from (get_arcs((), [variable]) for variable in variables)
        yield from (get_arcs([variable], [variable]) for variable in variables)
        yield from ({arc} for arc in list_arcs(self._parents) if arc[0] in self._parents[arc[1]])
        yield from (get_arcs((), [index, *self._parents[index], *self._children[index]]) for index in variables)

    def _enforce_budget(self) -> None:
        while not self._is_within_limits() and not self._required_arcs.issuperset(list_arcs(self._parents)):
            self._cell_penalty = max(_PENALTY_GROWTH * self._cell_penalty, _CELL_PENALTY)
            self._neighbourhoods.clear()
            self._climb_to_maximum()

    def _restart_without(self, tabu_arcs: Collection[Arc]) -> bool:
        """Climb without `tabu_arcs`, and then freely. Return whether that gains, and otherwise undo it."""
        self._undo_log = {}
        for parent, child in sorted(tabu_arcs):
            self._toggle_arc(parent, child)
        self._climb({variable for arc in tabu_arcs for variable in arc}, tabu_arcs)
        self._climb(list(self._undo_log))
        gain = sum(
            self._get_neighbourhood(child).score - self._get_neighbourhood(child, parents).score
            for child, parents in self._undo_log.items()
        )
        if gain <= _MIN_GAIN:
            for child, parents in list(self._undo_log.items()):
                self._set_parents(child, parents)
        return gain > _MIN_GAIN

    def _climb_to_maximum(self) -> None:
        # A deletion can make an arc between two distant variables acyclic, which only a pass over all of them notices.
        while self._climb(range(len(self._parents))):
            pass

    def _climb(self, variables: Iterable[int], tabu_arcs: Collection[Arc] = ()) -> bool:
        """Make the best move at `variables` or near an earlier move, while one gains. Return whether any was made."""
        # An entry holds the negated gain of a variable's best move when it was last computed.
        heap = sorted((-math.inf, variable) for variable in variables)
        has_moved = False
        while heap:
            _, child = heapq.heappop(heap)
            if (move := self._find_best_move(child, tabu_arcs)) is None:
                continue
            if heap and move.gain < -heap[0][0]:
                heapq.heappush(heap, (-move.gain, child))
                continue
            has_moved = True
            self._toggle_arc(move.parent, child)
            affected = {child, move.parent, *self._children[child]}
            if move.is_reversal:
                self._toggle_arc(child, move.parent)
                affected |= self._children[move.parent]
            for variable in affected:
                heapq.heappush(heap, (-math.inf, variable))
        return has_moved

    def _find_best_move(self, child: int, tabu_arcs: Collection[Arc]) -> _Move | None:
        neighbourhood = self._get_neighbourhood(child)
        best_move = _Move(_MIN_GAIN, -1)
        for parent in self._parents[child]:
            if (parent, child) not in self._required_arcs:
                gain = neighbourhood.gains[parent]
                best_move = _Move(gain, parent) if gain > best_move.gain else best_move
                gain += self._get_neighbourhood(parent).gains.get(child, -math.inf)
                is_better = gain > best_move.gain and (child, parent) not in tabu_arcs
                if is_better and child not in find_reachable(self._children[parent] - {child}, self._children):
                    best_move = _Move(gain, parent, is_reversal=True)
        additions = [parent for parent in neighbourhood.additions if neighbourhood.gains[parent] > best_move.gain]
        descendants = find_reachable([child], self._children) if additions else set()
        for parent in additions:
            if parent not in descendants and (parent, child) not in tabu_arcs:
                return _Move(neighbourhood.gains[parent], parent)
        return best_move if best_move.parent >= 0 else None

    def _toggle_arc(self, parent: int, child: int) -> None:
        self._set_parents(child, set(self._parents[child]) ^ {parent})

    def _set_parents(self, child: int, parents: Collection[int]) -> None:
        self._undo_log.setdefault(child, self._parents[child])
        for parent in set(self._parents[child]) ^ set(parents):
            self._children[parent] ^= {child}
        self._parents[child] = tuple(sorted(parents))

    def _is_within_limits(self) -> bool:
        cell_count = sum(count_family_cells(*family, self._state_counts) for family in enumerate(self._parents))
        return cell_count <= self._constraints.max_cells and (not self._limits_inference or self._is_tractable())

    def _is_tractable(self) -> bool:
        families = [(*parents, child) for child, parents in enumerate(self._parents)]
        return count_elimination_entries(families, self._state_counts) <= _MAX_INFERENCE_ENTRIES

    def _get_neighbourhood(self, child: int, parents: tuple[int, ...] | None = None) -> _Neighbourhood:
        parents = self._parents[child] if parents is None else parents
        if (neighbourhood := self._neighbourhoods.get((child, parents))) is not None:
            return neighbourhood
        if (child, parents) not in self._raw_gains:
            self._raw_gains[child, parents] = self._compute_raw_gains(child, parents)
        score, raw_gains = self._raw_gains[child, parents]
        penalty = self._cell_penalty * count_family_cells(child, parents, self._state_counts)
        gains = {
            variable: gain + self._arc_penalty + penalty * (1 - 1 / self._state_counts[variable])
            if variable in parents
            else gain - self._arc_penalty - penalty * (self._state_counts[variable] - 1)
            for variable, gain in raw_gains.items()
        }
        additions = [variable for variable, gain in gains.items() if gain > _MIN_GAIN and variable not in parents]
        additions.sort(key=lambda variable: -gains[variable])
        neighbourhood = _Neighbourhood(score - penalty - self._arc_penalty * len(parents), gains, additions)
        self._neighbourhoods[child, parents] = neighbourhood
        return neighbourhood

    def _compute_raw_gains(self, child: int, parents: tuple[int, ...]) -> tuple[float, dict[int, float]]:
        max_state_count = self._max_family_cells // count_family_cells(child, parents, self._state_counts)
        candidates = [
            variable
            for variable in (self._candidates[child] if len(parents) < self._constraints.max_parents else ())
            if variable not in parents and self._state_counts[variable] <= max_state_count
        ]
        score, deletions, additions = self._scorer.compute_gains(child, parents, np.array(candidates, np.int64))
        gains = dict(zip([*parents, *candidates], [*deletions.tolist(), *additions.tolist()], strict=True))
        differences = self._start_parents[child].symmetric_difference(parents)
        if not differences:
            return score, {variable: gain - self._change_penalty for variable, gain in gains.items()}
        if len(differences) == 1 and (variable := min(differences)) in gains:
            gains[variable] += self._change_penalty
        return score - self._change_penalty, gains

    def _select_candidates(self) -> list[list[int]]:
        is_variable = self._scorer.counter.state_counts > 1
        is_candidate = np.outer(is_variable, is_variable)
        if len(is_variable) > _CANDIDATE_COUNT + 1:
            is_dependent = np.zeros_like(is_candidate)
            for variable, gains in enumerate(self._scorer.compute_pair_gains(self._max_family_cells)):
                best: IntArray = np.argsort(np.where(is_variable, -gains, np.inf), kind="stable")[:_CANDIDATE_COUNT]
                is_dependent[variable, best] = is_dependent[best[gains[best] > 0], variable] = True
            is_candidate &= is_dependent
        np.fill_diagonal(is_candidate, False)
        for parent, child in self._constraints.forbidden:
            is_candidate[child, parent] = False
        return [np.flatnonzero(row).tolist() for row in is_candidate]
