"""The choice of a network's arcs from a sample of state codes."""

import logging
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from streambn.errors import ParameterError, format_names, format_suggestion, quote_text
from streambn.extras import import_extra
from streambn.limits import MAX_CELLS
from streambn.networks.mutual_information import compute_mutual_information, count_observed_states
from streambn.networks.network import Codes, FloatArray

logger = logging.getLogger(__name__)

# (parent, child), as variable indices.
Arc: TypeAlias = tuple[int, int]

STRUCTURES = ("chow-liu", "naive-bayes", "tan", "hill-climb")
_CLASSIFIER_STRUCTURES = ("naive-bayes", "tan")
_MAX_HILL_CLIMB_PARENTS = 3
# Scores are rounded so that equal ones are ordered by variable index, whatever their floating-point error.
_SCORE_DECIMALS = 6


def select_structure(structure: str | None, has_target: bool) -> str:
    """Return `structure` or its default. Raise an error if it cannot be learned, which needs no sample."""
    if structure is None:
        return "tan" if has_target else "chow-liu"
    if structure not in STRUCTURES:
        raise ParameterError(
            f"There is no structure {quote_text(str(structure))}.{format_suggestion(str(structure), STRUCTURES)} "
            f"The structures are {format_names(STRUCTURES)}."
        )
    if structure in _CLASSIFIER_STRUCTURES and not has_target:
        raise ParameterError(f"The structure {structure!r} needs a class column: `target=`.")
    if structure == "hill-climb":
        import_extra("pgmpy", "pgmpy")
    return structure


def learn_arcs(
    codes: Codes, state_counts: Sequence[int], structure: str | None = None, target: int | None = None
) -> list[Arc]:
    """Return the arcs of an acyclic graph whose CPDs fit in `MAX_CELLS`. No code may be missing.

    >>> learn_arcs(np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 5), [2, 2, 2])
    [(0, 1)]
    """
    structure = select_structure(structure, target is not None)
    if target is not None and structure in _CLASSIFIER_STRUCTURES:
        arcs = [(target, child) for child in range(len(state_counts)) if child != target]
        if structure == "tan":
            arcs += _find_maximum_forest(score_arcs(codes, target), 0)
    elif structure == "hill-climb":
        arcs = _search_by_hill_climbing(codes)
    else:
        arcs = _find_maximum_forest(score_arcs(codes), target or 0)
    return _select_arcs_within_limit(arcs, state_counts)


def score_arcs(codes: Codes, condition: int | None = None) -> FloatArray:
    """Return what each arc adds to the log-likelihood, less the parameters that it adds (Akaike's criterion).

    The gain is the event count times the mutual information, given the variable `condition` if there is one. Without
    the penalty, independent variables with many states would outscore dependent ones with few.
    """
    groups = np.zeros(len(codes), dtype=np.int8) if condition is None else codes[:, condition]
    scores = np.zeros((codes.shape[1], codes.shape[1]))
    for group in np.unique(groups):
        group_codes = codes[groups == group]
        degrees = count_observed_states(group_codes) - 1
        for variable, information in enumerate(compute_mutual_information(group_codes)):
            scores[variable] += len(group_codes) * information - degrees[variable] * degrees
    return scores.round(_SCORE_DECIMALS, out=scores)


def _find_maximum_forest(scores: FloatArray, root: int) -> list[Arc]:
    """Run Prim's algorithm on the positive scores. Return arcs that point away from the roots, best first."""
    variable_count = len(scores)
    is_outside = np.ones(variable_count, dtype=np.bool_)
    best_scores = np.zeros(variable_count)
    best_parents = np.zeros(variable_count, dtype=np.int64)
    arcs, variable = [], root
    for _ in range(variable_count - 1):
        is_outside[variable] = False
        is_improved = is_outside & (scores[variable] > best_scores)
        best_scores[is_improved], best_parents[is_improved] = scores[variable, is_improved], variable
        variable = int(np.where(is_outside, best_scores, -1).argmax())
        if best_scores[variable] > 0:
            arcs.append((best_parents.item(variable), variable))
    return sorted(arcs, key=lambda arc: -scores[arc])


def _search_by_hill_climbing(codes: Codes) -> list[Arc]:
    """Return the arcs that pgmpy's search finds with the Bayesian information criterion, best first."""
    if min(codes.shape) < 2:
        return []
    search = import_extra("pgmpy.causal_discovery", "pgmpy").HillClimbSearch(
        scoring_method="bic-d", max_indegree=_MAX_HILL_CLIMB_PARENTS, return_type="dag", show_progress=False
    )
    # pgmpy breaks ties in the order of a set. With integer labels, that order is the same in every process.
    frame = import_extra("pandas", "pgmpy").DataFrame(codes).astype("category")
    arcs = sorted((int(parent), int(child)) for parent, child in search.fit(frame).causal_graph_.edges())
    scores = score_arcs(codes)
    return sorted(arcs, key=lambda arc: -scores[arc])


def _select_arcs_within_limit(arcs: Sequence[Arc], state_counts: Sequence[int]) -> list[Arc]:
    """Keep each arc, in order, if the CPDs still fit in `MAX_CELLS` with it."""
    family_sizes = list(state_counts)
    cell_count = sum(family_sizes)
    selected_arcs = []
    for parent, child in arcs:
        added_count = family_sizes[child] * (state_counts[parent] - 1)
        if cell_count + added_count <= MAX_CELLS:
            cell_count += added_count
            family_sizes[child] += added_count
            selected_arcs.append((parent, child))
    if len(selected_arcs) < len(arcs):
        logger.warning(
            "Only %d of %d arcs fit in the limit of %s cells. Lower `max_states=` or `bins=` to keep them all.",
            len(selected_arcs),
            len(arcs),
            f"{MAX_CELLS:,}",
        )
    return selected_arcs
