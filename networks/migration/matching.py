"""Finds which variables and states of two networks correspond."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from streambn.errors import NameMatchError, ParameterError, format_suggestion, quote_text
from streambn.networks.migration.conversion import Migration, Origin
from streambn.networks.network import Network
from streambn.networks.states import StateMatcher
from streambn.networks.variable_settings import NO_SETTINGS, VariableSettings

_StateRenames: TypeAlias = dict[str, dict[str, str]]
_NO_STATE = "\0"


def create_migration(old: Network, new: Network, renames: Iterable[str] = ()) -> Migration:
    """Match by name, apart from `renames`: "OLD=NEW" for a variable, and "VARIABLE:OLD=NEW" for a state.

    >>> import numpy as np
    >>> old, new = Network({"size": ["s", "m", "l"]}), Network({"size": ["large", "s"]})
    >>> create_migration(old, new, ["size:m=large", "size:l=large"]).convert_cells(np.array([1, 2, 4])).tolist()
    [6, 1]
    """
    old_names, state_renames = _parse_renames(old, new, list(dict.fromkeys(renames)))
    origins = tuple(
        _match_variable(old, new, old_names[name], name, state_renames.get(name, {})) if name in old_names else None
        for name in new.variables
    )
    return Migration(old, new, origins)


def get_column(network: Network, variable: str) -> str:
    return network.settings.get(variable, NO_SETTINGS).column or variable


def _split_text(text: str, separator: str) -> list[tuple[str, str]]:
    """Return every way to split `text` in two, since names may contain `separator`."""
    return [(text[:index], text[index + 1 :]) for index, character in enumerate(text) if character == separator]


def _parse_renames(old: Network, new: Network, renames: Sequence[str]) -> tuple[dict[str, str], _StateRenames]:
    """Return the old name of each new variable that has one, and the renamed states by new variable."""
    old_names: dict[str, str] = {}
    state_texts = []
    for text in renames:
        pairs = [pair for pair in _split_text(text, "=") if pair[0] in old.states and pair[1] in new.states]
        if not pairs:
            state_texts.append(text)
        elif len(pairs) > 1 or pairs[0][1] in old_names or pairs[0][0] in old_names.values():
            raise ParameterError(f"The rename {quote_text(text)} is ambiguous, or renames a variable a second time.")
        else:
            old_names[pairs[0][1]] = pairs[0][0]
    renamed_variables = set(old_names.values())
    old_names = {
        name: name for name in new.variables if name in old.states and name not in renamed_variables
    } | old_names

    new_names = {old_name: name for name, old_name in old_names.items()} | {name: name for name in old_names}
    state_renames: _StateRenames = defaultdict(dict)
    for text in state_texts:
        matches = [
            (name, old_state, new_state)
            for variable, states in _split_text(text, ":")
            if (name := new_names.get(variable))
            for old_state, new_state in _split_text(states, "=")
            if old_state in old.states[old_names[name]] and new_state in new.states[name]
        ]
        if not matches:
            raise ParameterError(f"Invalid rename {quote_text(text)}. {_explain_rename(old, new, old_names, text)}")
        name, old_state, new_state = matches[0]
        if len(matches) > 1 or state_renames[name].setdefault(old_state, new_state) != new_state:
            raise ParameterError(f"The rename {quote_text(text)} is ambiguous, or renames a state a second time.")
    return old_names, {name: dict(sorted(states.items())) for name, states in state_renames.items()}


def _explain_rename(old: Network, new: Network, old_names: Mapping[str, str], text: str) -> str:
    source, separator, target = text.partition("=")
    variable, _, state = source.partition(":")
    checks = [("old", "variable", source, old.variables), ("new", "variable", target, new.variables)]
    if state and variable in old_names:
        noun = f"state of {quote_text(variable)} named"
        checks = [("old", noun, state, old.states[old_names[variable]]), ("new", noun, target, new.states[variable])]
    for side, noun, name, names in checks if separator else ():
        if name not in names:
            return f"The {side} network has no {noun} {quote_text(name)}.{format_suggestion(name, names)}"
    return "Write OLD=NEW for a variable, or VARIABLE:OLD=NEW for a state."


def _create_matcher(states: Sequence[str]) -> StateMatcher:
    return StateMatcher("", [*states, _NO_STATE], VariableSettings(other=_NO_STATE))


def _find_code(matcher: StateMatcher, token: str) -> int | None:
    try:
        code = matcher.match_token(token)
    except NameMatchError:
        return None
    return code if 0 <= code < len(matcher.states) - 1 else None


def _find_number_targets(old_matcher: StateMatcher, new_matcher: StateMatcher) -> dict[int | None, set[int | None]]:
    """Return the new codes of the numbers in each old state. One number stands for each range between two bounds."""
    bounds = sorted({-math.inf, *old_matcher.breakpoints, *new_matcher.breakpoints})
    numbers = [math.nextafter(lower, upper) for lower, upper in itertools.pairwise(bounds)] + bounds[1:-1]
    targets = defaultdict(set)
    for token in map(repr, numbers):
        targets[_find_code(old_matcher, token)].add(_find_code(new_matcher, token))
    return targets


def _match_variable(old: Network, new: Network, old_name: str, name: str, renamed_states: dict[str, str]) -> Origin:
    old_states, states = old.states[old_name], new.states[name]
    old_settings, settings = old.settings.get(old_name, NO_SETTINGS), new.settings.get(name, NO_SETTINGS)
    matcher = _create_matcher(states)
    number_targets = {} if old_states == states else _find_number_targets(_create_matcher(old_states), matcher)
    other_codes = {matcher.exact_codes[settings.other]} if settings.other else set()
    targets, is_split = {}, False
    for old_code, state in enumerate(old_states):
        codes = number_targets.get(old_code, set())
        if len(codes) > 1:
            is_split = True
        elif state in renamed_states or not codes or state in matcher.exact_codes:
            codes = {_find_code(matcher, renamed_states.get(state, state))}
        targets[state] = tuple(sorted({code for code in codes if code is not None} or other_codes))

    def keeps_fallback(old_state: str | None, state: str | None) -> bool:
        """Return whether the events that a setting gave to `old_state` are converted to `state`."""
        return old_state is None or targets[old_state] == (() if state is None else (matcher.exact_codes[state],))

    old_column, column = get_column(old, old_name), get_column(new, name)
    is_read_alike = (
        (old_column == column or (old_column, column) == (old_name, name))
        and (old_settings.extract, old_settings.timezone or "UTC") == (settings.extract, settings.timezone or "UTC")
        and keeps_fallback(old_settings.missing, settings.missing)
        # Without `other`, the rows that it would have received are invalid.
        and (settings.other is None or keeps_fallback(old_settings.other, settings.other))
    )
    return Origin(
        old.variable_indices[old_name], tuple(targets.values()), is_read_alike and not is_split, renamed_states
    )
