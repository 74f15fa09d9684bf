"""Allocations: the relative standard deviation `nu` that each variable's counters may have.

docs/guarantee.md derives the inequality that `Budgets.compute_error_bound` evaluates.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from streambn.counters.budgets import Budgets
from streambn.errors import ParameterError, format_names, format_suggestion
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher

Allocation: TypeAlias = str | Mapping[str, float]

DEFAULT_ALLOCATION = "tight"
DEFAULT_EPSILON = 0.1
DEFAULT_DELTA = 0.01

_BISECTION_STEP_COUNT = 80


def _compute_weights(family_sizes: FloatArray, exponent: float) -> FloatArray:
    weights: FloatArray = family_sizes**exponent
    return weights / math.sqrt(np.square(weights).sum())


# Each formula maps (cells per variable, epsilon) to nu. That of `tight` always violates the bound, so it is scaled
# down to the largest multiple that satisfies it.
_FORMULAS: dict[str, Callable[[FloatArray, float], FloatArray]] = {
    "exact": lambda sizes, epsilon: np.zeros(len(sizes)),
    "baseline": lambda sizes, epsilon: np.full(len(sizes), epsilon / (3 * len(sizes))),
    "uniform": lambda sizes, epsilon: _compute_weights(sizes, 0) * epsilon / 16,
    "nonuniform": lambda sizes, epsilon: _compute_weights(sizes, 1 / 3) * epsilon / 16,
    "tight": lambda sizes, epsilon: _compute_weights(sizes, 1 / 5) * epsilon,
}
ALLOCATION_NAMES = tuple(_FORMULAS)


def compute_budgets(
    network: Network, allocation: Allocation, epsilon: float, delta: float, *, has_decay: bool = False
) -> Budgets:
    """Return the allocation's budgets, scaled down if necessary so that the error bound is at most `epsilon`.

    >>> network = Network({"rain": ["no", "yes"]})
    >>> compute_budgets(network, "uniform", epsilon=0.16, delta=0.01).deviations.tolist()
    [0.01]
    """
    if not 0 < epsilon <= 1:
        raise ParameterError(f"epsilon must be above 0 and at most 1, not {epsilon}.")
    if not 0 < delta < 1:
        raise ParameterError(f"delta must be above 0 and below 1, not {delta}.")
    if isinstance(allocation, Mapping):
        deviations = _read_deviations(network, allocation)
    elif allocation in _FORMULAS:
        deviations = _FORMULAS[allocation](np.diff(network.cell_offsets).astype(np.float64), epsilon)
    else:
        raise ParameterError(
            f"Unknown allocation {allocation!r}.{format_suggestion(str(allocation), ALLOCATION_NAMES)} "
            f"The allocations are {format_names(ALLOCATION_NAMES)}."
        )

    if allocation == "tight" and not has_decay:
        row_budgets = _scale_budgets(Budgets(network, deviations, delta, is_per_row=True), epsilon)
        # A state directory of format 1 may hold any levels that budgets per cell allow under the union bound. Budgets
        # per row include those unless the network is very small.
        if Budgets(network, row_budgets.deviations / math.sqrt(2), delta).compute_union_bound() >= epsilon:
            return row_budgets
    return _scale_budgets(Budgets(network, deviations, delta), epsilon)


def _scale_budgets(budgets: Budgets, epsilon: float) -> Budgets:
    if budgets.compute_error_bound() <= epsilon:
        return budgets
    valid_scale, invalid_scale = 0.0, 1.0
    for _ in range(_BISECTION_STEP_COUNT):
        scale = (valid_scale + invalid_scale) / 2
        if replace(budgets, deviations=scale * budgets.deviations).compute_error_bound() <= epsilon:
            valid_scale = scale
        else:
            invalid_scale = scale
    return replace(budgets, deviations=valid_scale * budgets.deviations)


def _read_deviations(network: Network, allocation: Mapping[str, float]) -> FloatArray:
    matcher = NameMatcher(network)
    deviations = np.full(network.variable_count, np.nan)
    for name, deviation in allocation.items():
        if not 0 <= deviation <= 1:
            raise ParameterError(f"allocation[{name!r}] must be between 0 and 1, not {deviation}.")
        deviations[matcher.match_variable(name)] = deviation
    if omitted := [network.variables[index] for index in np.flatnonzero(np.isnan(deviations))]:
        raise ParameterError(f"allocation has no value for {format_names(omitted)}. Use 0 for exact counting.")
    return deviations
