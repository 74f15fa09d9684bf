"""What a query is conditional on: observed states, likelihoods and interventions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streambn.errors import NameMatchError, ParameterError, QueryError, quote_text
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher
from streambn.query_terms import parse_likelihoods

_TEXT_TYPES = frozenset({str})


class Conditions(NamedTuple):
    """Maps from variable indices. An intervened variable is in `codes` too. The largest weight of a likelihood is 1."""

    codes: dict[int, int]
    likelihoods: Mapping[int, FloatArray] = {}
    intervened: frozenset[int] = frozenset()

    def is_plain(self) -> bool:
        """Return whether there are only observed states."""
        return not (self.likelihoods or self.intervened)

    def list_evidence_variables(self) -> list[int]:
        """Return the variables that are observed or have a likelihood."""
        return [variable for variable in self.codes | dict(self.likelihoods) if variable not in self.intervened]

    def select_evidence(self, variables: Sequence[int]) -> "Conditions":
        """Return the interventions, and the evidence on `variables` alone."""
        return Conditions(
            {variable: self.codes[variable] for variable in (*variables, *self.intervened) if variable in self.codes},
            {variable: self.likelihoods[variable] for variable in variables if variable in self.likelihoods},
            self.intervened,
        )

    def add_event(self, event: Mapping[int, int]) -> "Conditions | None":
        """Return the conditions with `event` observed too, or None if it contradicts `codes`."""
        codes = {**self.codes, **event}
        return self._replace(codes=codes) if self.codes.items() <= codes.items() else None

    def describe_term(self, network: Network, variable: int) -> str:
        """Format the condition on one variable for a message."""
        name = network.variables[variable]
        codes = [self.codes[variable]] if variable in self.codes else np.flatnonzero(self.likelihoods[variable])
        return f"{quote_text(name)} = {' or '.join(quote_text(network.states[name][code]) for code in codes)}"


def parse_conditions(
    matcher: NameMatcher, given: Mapping[str, object] | None, do: Mapping[str, object] | None = None
) -> Conditions:
    """Resolve names. A value of `given` is a state, a list of possible states, or a map from states to likelihoods.

    >>> matcher = NameMatcher(Network({"a": ["x", "y", "z"], "b": ["x", "y"]}))
    >>> parse_conditions(matcher, {"a": {"x": 0.2, "z": 0.1}}, do={"b": "y"})
    Conditions(codes={1: 1}, likelihoods={0: array([1. , 0. , 0.5])}, intervened=frozenset({1}))
    """
    if given is None or (type(given) is dict and _TEXT_TYPES.issuperset(map(type, given.values()))):
        conditions = Conditions(matcher.encode_assignment(given or {}))
    else:
        conditions = _parse_evidence(matcher, given)
    if do is None:
        return conditions
    interventions = matcher.encode_assignment(do)
    for variable in interventions.keys() & conditions.list_evidence_variables():
        name = quote_text(matcher.network.variables[variable])
        raise QueryError(f"Variable {name} has both evidence and an intervention. Remove it from `given=` or `do=`.")
    return Conditions(conditions.codes | interventions, conditions.likelihoods, frozenset(interventions))


def _parse_evidence(matcher: NameMatcher, given: Mapping[str, object]) -> Conditions:
    if not isinstance(given, Mapping):
        raise ParameterError(f"`given=` must map variables to states, but is a {type(given).__name__}.")
    parsed = {name: parse_likelihoods(name, value) for name, value in given.items()}
    uncertain = {name: weights for name, weights in parsed.items() if weights is not None}
    codes = matcher.encode_assignment({name: value for name, value in given.items() if name not in uncertain})
    likelihoods = {}
    for name, value in uncertain.items():
        variable = matcher.match_variable(name)
        if variable in codes or variable in likelihoods:
            raise NameMatchError(f"Variable {quote_text(matcher.network.variables[variable])} is given twice.")
        weights = _encode_weights(matcher, variable, value)
        if np.count_nonzero(weights) == 1:
            codes[variable] = int(weights.argmax())
        else:
            likelihoods[variable] = weights / weights.max()
    return Conditions(codes, likelihoods)


def _encode_weights(matcher: NameMatcher, variable: int, weights_by_state: Mapping[object, float]) -> FloatArray:
    name, weights_by_code = quote_text(matcher.network.variables[variable]), dict[int, float]()
    for state, weight in weights_by_state.items():
        if weights_by_code.setdefault(matcher.state_matchers[variable].match_state(state), weight) != weight:
            raise NameMatchError(f"The state {quote_text(str(state))} of {name} is given two likelihoods.")
    if not any(weights_by_code.values()):
        raise QueryError(f"The evidence on {name} rules out every state. List a state, or give one a positive weight.")
    weights = np.zeros(matcher.network.state_counts[variable])
    weights[list(weights_by_code)] = list(weights_by_code.values())
    return weights
