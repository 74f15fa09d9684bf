"""Chow-Liu forests, also conditional on a class variable."""

from collections.abc import Iterable, Sequence

import numpy as np

from streambn.limits import MAX_CELLS
from streambn.networks.network import Codes, FloatArray
from streambn.networks.structure.constraints import Arc
from streambn.networks.structure.scores import GAIN_DECIMALS, FamilyScorer


def find_forest(
    codes: Codes, state_counts: Sequence[int], forbidden: Iterable[Arc], root: int, condition: int | None = None
) -> list[Arc]:
    """Return the arcs of the forest with the highest AIC, best first, given the variable `condition` if there is one.

    An arc's gain is the event count times the mutual information, less the parameters that it adds. Without that
    penalty, independent variables with many states would outscore dependent ones with few.
    """
    groups = np.zeros(len(codes), np.int8) if condition is None else codes[:, condition]
    gains = np.zeros((len(state_counts),) * 2)
    for group in np.unique(groups):
        gains += FamilyScorer(codes[groups == group], state_counts, "aic").compute_pair_gains(MAX_CELLS)
    # The root decides an arc's direction, so a pair is avoided if either direction is forbidden.
    for parent, child in forbidden:
        gains[parent, child] = gains[child, parent] = -np.inf
    return _find_maximum_forest(gains.round(GAIN_DECIMALS, out=gains), root)


def _find_maximum_forest(gains: FloatArray, root: int) -> list[Arc]:
    """Run Prim's algorithm on the positive gains. Return arcs that point away from the roots, best first."""
    variable_count = len(gains)
    is_outside = np.ones(variable_count, dtype=np.bool_)
    best_gains = np.zeros(variable_count)
    best_parents = np.zeros(variable_count, dtype=np.int64)
    arcs, variable = [], root
    for _ in range(variable_count - 1):
        is_outside[variable] = False
        is_improved = is_outside & (gains[variable] > best_gains)
        best_gains[is_improved], best_parents[is_improved] = gains[variable, is_improved], variable
        variable = int(np.where(is_outside, best_gains, -1).argmax())
        if best_gains[variable] > 0:
            arcs.append((best_parents.item(variable), variable))
    return sorted(arcs, key=lambda arc: -gains[arc])
