"""The structure of a discrete Bayesian network, and the layout of its cells.

A cell is one (variable, parent configuration, state). The cells of all variables form one flat vector: variables in
declaration order, and within a variable a C-ordered array of shape (parent 1, ..., parent m, child).
"""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streambn.errors import NetworkError, format_suggestion, quote_text
from streambn.limits import MAX_CELLS, MAX_VARIABLES, check_limit
from streambn.networks.variable_settings import NO_SETTINGS, VariableSettings, validate_settings

# Shape (event_count, variable_count). An entry is a state's index, or MISSING_CODE.
Codes: TypeAlias = NDArray[np.signedinteger[Any]]
IntArray: TypeAlias = NDArray[np.int64]
FloatArray: TypeAlias = NDArray[np.float64]

MISSING_CODE = -1

# Variables and arcs.
_MAX_DISPLAYED_ELEMENTS = 1000
# A lone surrogate cannot be encoded in a message or a file.
_SURROGATE = re.compile("[\\ud800-\\udfff]")


class Network:
    """Variables, their states and their parents, without probabilities. Treat instances as immutable.

    The graph is given as `parents`, as (parent, child) `edges`, or both. `settings` says how variables are read from
    raw events; the attribute of that name lists only the variables that have any.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> network.parents["traffic"], network.cell_count
    (('rain',), 6)
    """

    def __init__(
        self,
        states: Mapping[str, Sequence[str]],
        parents: Mapping[str, Sequence[str]] | None = None,
        *,
        edges: Iterable[tuple[str, str]] = (),
        settings: Mapping[str, VariableSettings] | None = None,
    ) -> None:
        check_limit(len(states), MAX_VARIABLES, "number of variables")
        if not states:
            raise NetworkError("The network has no variables.")
        self.variables = validate_names(list(states), "variables of the network")
        self.states = {name: validate_names(states[name], f"states of {quote_text(name)}") for name in states}
        self.parents = _collect_parents(self.variables, parents or {}, edges)
        self.settings = _collect_settings(self.states, settings or {})
        self.variable_count = len(self.variables)
        self.variable_indices = {name: index for index, name in enumerate(self.variables)}
        self.parent_indices = tuple(
            tuple(self.variable_indices[parent] for parent in self.parents[name]) for name in self.variables
        )
        self.topological_order = self._sort_topologically()

        for name in self.variables:
            if not self.states[name]:
                raise NetworkError(f"Variable {quote_text(name)} has no states.")
        self.state_counts = tuple(len(self.states[name]) for name in self.variables)
        self.family_indices = tuple((*indices, child) for child, indices in enumerate(self.parent_indices))
        self.family_shapes = tuple(tuple(self.state_counts[i] for i in family) for family in self.family_indices)
        family_sizes = [math.prod(shape) for shape in self.family_shapes]
        self.cell_count = sum(family_sizes)
        check_limit(self.cell_count, MAX_CELLS, "number of cells")
        # Variable i owns the cells from cell_offsets[i] up to cell_offsets[i + 1].
        self.cell_offsets: IntArray = np.cumsum([0, *family_sizes], dtype=np.int64)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the variables, states, parents and settings: everything that gives the counts their meaning."""
        layout: list[object] = [[name, self.states[name], self.parents[name]] for name in self.variables]
        layout += [[name, settings.get_values()] for name, settings in self.settings.items()]
        return hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:32]

    def select_cells(self, variables: Iterable[int]) -> IntArray:
        """Return the cells of the variables with these indices, in increasing order."""
        is_selected = np.zeros(self.variable_count, np.bool_)
        is_selected[list(variables)] = True
        return np.flatnonzero(is_selected.repeat(np.diff(self.cell_offsets)))

    def find_ancestors(self, variables: Iterable[int], excluded: Container[int] = ()) -> set[int]:
        """Return these variable indices and those of their ancestors. No other CPD affects a query about them.

        The search neither includes nor passes the variables in `excluded`.
        """
        ancestors, pending = set[int](), list(variables)
        while pending:
            if (variable := pending.pop()) not in ancestors and variable not in excluded:
                ancestors.add(variable)
                pending += self.parent_indices[variable]
        return ancestors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Network: {self.variable_count} variables, {self.cell_count} cells>"

    def _repr_svg_(self) -> str | None:
        """Return the graph for a notebook, which falls back on `repr` if it is too large."""
        from streambn.networks.drawing.svg import draw_svg

        element_count = self.variable_count + sum(map(len, self.parent_indices))
        return draw_svg(self) if element_count <= _MAX_DISPLAYED_ELEMENTS else None

    def _sort_topologically(self) -> tuple[int, ...]:
        try:
            return tuple(TopologicalSorter(dict(enumerate(self.parent_indices))).static_order())
        except CycleError as error:
            cycle = " -> ".join(quote_text(self.variables[index]) for index in error.args[1])
            raise NetworkError(f"The network has a cycle: {cycle}.") from None


def validate_names(names: Sequence[str], description: str) -> tuple[str, ...]:
    """Return `names` as a tuple. Raise `NetworkError` unless they are distinct, non-empty strings."""
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise NetworkError(f"The {description} must be a list of names, not {type(names).__name__}.")
    validated_names = tuple(names)
    for name in validated_names:
        if not isinstance(name, str) or not name.strip():
            raise NetworkError(f"The {description} must be non-empty strings, but one is {name!r}.")
        if not name.isascii() and _SURROGATE.search(name):
            raise NetworkError(f"The {description} must be valid Unicode, but one is {quote_text(name)}.")
    if len(set(validated_names)) < len(validated_names):
        [(duplicate, _)] = Counter(validated_names).most_common(1)
        raise NetworkError(f"The {description} contain the duplicate name {quote_text(duplicate)}.")
    return validated_names


def _collect_parents(
    variables: Sequence[str], parents: Mapping[str, Sequence[str]], edges: Iterable[tuple[str, str]]
) -> dict[str, tuple[str, ...]]:
    declared = {child: validate_names(names, f"parents of {child!r}") for child, names in parents.items()}
    for parent, child in edges:
        declared[child] = validate_names((*declared.get(child, ()), parent), f"parents of {child!r}")
    collected: dict[str, tuple[str, ...]] = dict.fromkeys(variables, ())
    for child, names in declared.items():
        for name in (child, *names):
            if name not in collected:
                raise NetworkError(
                    f"The family of {child!r} names {name!r}, which is not a variable."
                    + format_suggestion(str(name), variables)
                )
    return collected | declared


def _collect_settings(
    states: Mapping[str, Sequence[str]], settings: Mapping[str, VariableSettings]
) -> dict[str, VariableSettings]:
    for name, variable_settings in settings.items():
        if name not in states:
            raise NetworkError(f"There are settings for {name!r}, which is not a variable.")
        if not isinstance(variable_settings, VariableSettings):
            raise NetworkError(f"The settings of {name!r} must be a VariableSettings.")
        validate_settings(name, states[name], variable_settings)
    return {name: settings[name] for name in states if settings.get(name, NO_SETTINGS) != NO_SETTINGS}
