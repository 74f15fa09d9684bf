"""The arguments of queries, in the forms that `Model` and `Client` share. This module imports no NumPy."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TypeAlias

from streambn.errors import ParameterError, QueryError, quote_text

# The value of `given` or `do`.
Terms: TypeAlias = Mapping[str, object] | None


def list_variables(variables: Iterable[str] | None) -> list[str] | None:
    """Return the argument `variables` as a list. A single name stands for itself."""
    if isinstance(variables, Mapping) or not isinstance(variables, Iterable | None):
        raise ParameterError(f"`variables=` must be a list of names, not {type(variables).__name__}.")
    return None if variables is None else [variables] if isinstance(variables, str) else list(map(str, variables))


def parse_likelihoods(variable: object, value: object) -> dict[object, float] | None:
    """Return the weights by state that a value of `given` stands for, or None if it is a single state.

    >>> parse_likelihoods("HR", ["LOW", "HIGH"]), parse_likelihoods("HR", "LOW")
    ({'LOW': 1.0, 'HIGH': 1.0}, None)
    """
    if isinstance(value, list | tuple | set | frozenset):
        return dict.fromkeys(map(str, value), 1.0)
    if not isinstance(value, Mapping):
        return None
    for state, weight in value.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            term = f"{quote_text(str(variable))} = {quote_text(str(state))}"
            raise QueryError(f"The likelihood of {term} must be a finite number of at least 0, not {weight!r}.")
    return {state: float(weight) for state, weight in value.items()}
