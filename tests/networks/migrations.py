"""Random networks and random changes to them, with raw rows that give the expected counts independently.

A raw row has a token for each column. Variables name their column, and states list the tokens that they stand for.
"""

import copy
import itertools
from collections import Counter
from dataclasses import dataclass

from streambn import Network, VariableSettings

COLUMNS = [f"column_{index}" for index in range(6)]
TOKENS = range(4)


@dataclass
class Variable:
    """`states` maps each state to its tokens. `identity` changes whenever earlier counts cannot be converted."""

    column: str
    states: dict
    parents: list
    identity: int


class Definition:
    """A network, and the renames that lead to it from the previous one."""

    def __init__(self, rng):
        self.variables, self.renames, self._number = {}, [], 0
        for _ in range(rng.randint(2, 4)):
            self._add_variable(rng)

    def create_network(self):
        return Network(
            {name: list(variable.states) for name, variable in self.variables.items()},
            {name: variable.parents for name, variable in self.variables.items()},
            settings={name: VariableSettings(column=variable.column) for name, variable in self.variables.items()},
        )

    def get_family(self, name):
        return [*self.variables[name].parents, name]

    def get_identities(self, name):
        return {self.variables[member].identity for member in self.get_family(name)}

    def find_state(self, name, row):
        variable = self.variables[name]
        return next(state for state, tokens in variable.states.items() if row[variable.column] in tokens)

    def count_family(self, name, rows):
        """Return the family's cells, given (row, weight) pairs."""
        family, counts = self.get_family(name), Counter()
        for row, weight in rows:
            counts[tuple(self.find_state(member, row) for member in family)] += weight
        return [counts[cell] for cell in itertools.product(*(self.variables[member].states for member in family))]

    def draw_successor(self, rng):
        """Return a copy with several changes. At most one of them is to a given variable's name or states."""
        successor = copy.deepcopy(self)
        successor.renames = []
        for name in rng.sample(list(self.variables), rng.randint(0, min(2, len(self.variables)))):
            rng.choice(_VARIABLE_CHANGES)(successor, rng, name)
        for _ in range(rng.randint(0 if successor.renames else 1, 2)):
            rng.choice(_GRAPH_CHANGES)(successor, rng)
        return successor

    def _draw_number(self):
        self._number += 1
        return self._number

    def _add_variable(self, rng):
        number = self._draw_number()
        groups = rng.choice([[(0, 1), (2, 3)], [(0,), (1,), (2, 3)], [(0,), (1,), (2,), (3,)]])
        parents = rng.sample(list(self.variables), min(len(self.variables), rng.randint(0, 2)))
        states = {f"s{self._draw_number()}": set(group) for group in groups}
        self.variables[f"v{number}"] = Variable(rng.choice(COLUMNS), states, parents, number)

    def _remove_variable(self, rng, name):
        if len(self.variables) > 1:
            del self.variables[name]
            for variable in self.variables.values():
                variable.parents = [parent for parent in variable.parents if parent != name]

    def _rename_variable(self, rng, name):
        new_name = f"v{self._draw_number()}"
        self.renames.append(f"{name}={new_name}")
        self.variables[new_name] = self.variables.pop(name)
        for variable in self.variables.values():
            variable.parents = [new_name if parent == name else parent for parent in variable.parents]

    def _merge_states(self, rng, name):
        """Rename one state, or two to one."""
        states, new_state = self.variables[name].states, f"s{self._draw_number()}"
        old_states = rng.sample(list(states), rng.randint(1, min(2, len(states))))
        states[new_state] = set().union(*map(states.pop, old_states))
        self.renames += [f"{name}:{state}={new_state}" for state in old_states]

    def _swap_state_names(self, rng, name):
        if len(states := self.variables[name].states) > 1:
            first, second = rng.sample(list(states), 2)
            states[first], states[second] = states[second], states[first]
            self.renames += [f"{name}:{first}={second}", f"{name}:{second}={first}"]

    def _add_or_remove_unused_state(self, rng, name):
        states = self.variables[name].states
        if unused_states := [state for state, tokens in states.items() if not tokens]:
            del states[unused_states[0]]
        else:
            states[f"s{self._draw_number()}"] = set()

    def _change_column(self, rng, name):
        variable = self.variables[name]
        variable.column = rng.choice([column for column in COLUMNS if column != variable.column])
        variable.identity = self._draw_number()

    def _reorder_all(self, rng):
        self.variables = dict(rng.sample(list(self.variables.items()), len(self.variables)))
        for variable in self.variables.values():
            variable.states = dict(rng.sample(list(variable.states.items()), len(variable.states)))
            rng.shuffle(variable.parents)

    def _change_arc(self, rng):
        """Add, remove or reverse an arc, unless that gives a cycle."""
        parent, child = (rng.choice(list(self.variables)) for _ in range(2))
        if parent in self.variables[child].parents:
            self.variables[child].parents.remove(parent)
            if rng.random() < 0.5:
                return
            parent, child = child, parent
        if not self._is_ancestor(child, parent) and len(self.variables[child].parents) < 3:
            self.variables[child].parents.append(parent)

    def _is_ancestor(self, ancestor, name):
        return ancestor == name or any(self._is_ancestor(ancestor, parent) for parent in self.variables[name].parents)


_VARIABLE_CHANGES = [
    Definition._remove_variable,
    Definition._rename_variable,
    Definition._merge_states,
    Definition._swap_state_names,
    Definition._add_or_remove_unused_state,
    Definition._change_column,
]
_GRAPH_CHANGES = [Definition._add_variable, Definition._reorder_all, *3 * [Definition._change_arc]]


def draw_row(rng):
    return {column: rng.choice(TOKENS) for column in COLUMNS}


def find_first_versions(definitions):
    """Return, for each variable of the last definition, the earliest version whose events its family still has."""
    first_versions = dict.fromkeys(definitions[0].variables, 0)
    for version, (old, new) in enumerate(itertools.pairwise(definitions), 1):
        previous, first_versions = first_versions, {}
        for name, variable in new.variables.items():
            sources = [source for source in old.variables if new.get_identities(name) <= old.get_identities(source)]
            sources.sort(key=lambda one: (old.variables[one].identity != variable.identity, len(old.get_family(one))))
            first_versions[name] = previous[sources[0]] if sources else version
    return first_versions
