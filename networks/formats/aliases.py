"""Substitutes for names that a format cannot hold, and the annotations from which a reader restores them.

An annotation belongs to one variable. It lists percent-encoded ALIAS:NAME pairs, first the variable's own and then
those of its renamed states. A pair applies only while its alias is in use, so a later edit in another program wins.
The variable's settings follow as @KEY:VALUE pairs. No encoded alias contains "@".
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from streambn.networks.formats.quotas import check_token_size
from streambn.networks.network import Network, validate_names
from streambn.networks.variable_settings import NO_SETTINGS, VariableSettings

ANNOTATION_KEY = "streambn_names"
# The position of a variable in the declaration order, where a format imposes another order.
INDEX_KEY = "streambn_index"
_MAX_ALIAS_LENGTH = 200
_MAX_UNUSED_PAIRS = 100
_PAIR = re.compile(rb"([^:,@]++):([^:,]++),?")
_SETTING = re.compile(rb",@(%s):([^:,]++)" % "|".join(VariableSettings.__struct_fields__).encode())


@dataclass(frozen=True)
class NameRule:
    """A name is written as it is if it matches `valid_name`. Otherwise each match of `invalid_text` becomes "_"."""

    valid_name: re.Pattern[str]
    invalid_text: re.Pattern[str]

    def create_aliases(self, names: Sequence[str]) -> list[str]:
        """Return a distinct valid name for each of `names`.

        >>> IDENTIFIER_RULE.create_aliases(["a b", "a_b", "<5"])
        ['a_b_0', 'a_b', 'x_5']
        """
        valid_names = set(filter(self.valid_name.fullmatch, names))
        used_aliases = set(valid_names)
        aliases = []
        for index, name in enumerate(names):
            alias = name
            if name not in valid_names:
                alias = self.invalid_text.sub("_", name[:_MAX_ALIAS_LENGTH])
                if not self.valid_name.fullmatch(alias):
                    alias = f"x{alias}"
                while alias in used_aliases:
                    alias = f"{alias}_{index}"
                used_aliases.add(alias)
            aliases.append(alias)
        return aliases


IDENTIFIER_RULE = NameRule(re.compile(r"[A-Za-z][A-Za-z0-9_]*"), re.compile(r"[^A-Za-z0-9_]+"))


@dataclass(frozen=True)
class AliasedVariable:
    """A variable as a file spells it. `annotation` is empty if there is nothing to restore."""

    name: str
    states: Sequence[str]
    parents: Sequence[str]
    annotation: str


def alias_variables(network: Network, variable_rule: NameRule, state_rule: NameRule) -> list[AliasedVariable]:
    aliases = variable_rule.create_aliases(network.variables)
    variables = []
    for name, alias, parent_indices in zip(network.variables, aliases, network.parent_indices, strict=True):
        states = state_rule.create_aliases(network.states[name])
        parents = [aliases[parent] for parent in parent_indices]
        variables.append(AliasedVariable(alias, states, parents, format_annotation(network, name, alias, states)))
    return variables


def format_annotation(network: Network, name: str, alias: str, state_aliases: Sequence[str]) -> str:
    """Return the annotation of the variable `name`, or "" if it has no settings and no name needs an alias.

    >>> format_annotation(Network({"dog out": ["no", "<5"]}), "dog out", "dog_out", ["no", "x_5"])
    'dog_out:dog%20out,x_5:%3C5'
    """
    state_pairs = [pair for pair in zip(state_aliases, network.states[name], strict=True) if pair[0] != pair[1]]
    settings = network.settings.get(name, NO_SETTINGS).get_values()
    if alias == name and not state_pairs and not settings:
        return ""
    pairs = [":".join(quote(text, safe="") for text in pair) for pair in [(alias, name), *state_pairs]]
    return ",".join(pairs + [f"@{key}:{quote(value, safe='')}" for key, value in settings.items()])


def restore_names(network: Network, annotations: Mapping[str, bytes]) -> Network:
    """Return `network` with the original names and settings. `annotations` is keyed by the variables' aliases."""
    if not annotations:
        return network
    names, states, settings = {}, [], {}
    for alias in network.variables:
        state_aliases = network.states[alias]
        # The margin admits the pairs of states that another program has removed.
        pairs = list(islice(_iterate_pairs(annotations.get(alias, b"")), len(state_aliases) + _MAX_UNUSED_PAIRS))
        names[alias], original_states = dict(pairs[:1]).get(alias, alias), dict(pairs[1:])
        states.append([original_states.get(state, state) for state in state_aliases])
        matches = _SETTING.finditer(annotations.get(alias, b""))
        values: dict[str, Any] = {match[1].decode(): unquote(match[2]) for match in matches}
        settings[names[alias]] = VariableSettings(**values)
    variables = validate_names(list(names.values()), "variables of the network")
    parents = {names[alias]: [names[parent] for parent in network.parents[alias]] for alias in network.variables}
    return Network(dict(zip(variables, states, strict=True)), parents, settings=settings)


def _iterate_pairs(annotation: bytes) -> Iterator[tuple[str, str]]:
    offset = 0
    while match := _PAIR.match(annotation, offset):
        check_token_size(match.end() - offset)
        offset = match.end()
        yield unquote(match[1]), unquote(match[2])
