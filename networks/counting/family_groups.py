"""Grouping of overlapping families, so that one pass over a large batch of events serves several of them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streambn.networks.network import Network

# A joint table of this size fits in the first-level CPU cache.
_MAX_JOINT_CELLS = 4096
# Bounds the search for a group, which would otherwise be quadratic around a variable with many children.
_MAX_CANDIDATES_PER_VARIABLE = 4
_MAX_GROUP_VARIABLES = 16


@dataclass(frozen=True)
class FamilyGroup:
    """Families whose cells are all determined by one joint table over `variables`.

    `cell_maps` has an entry for each family's child: for each joint cell, the index of the cell within that family.
    """

    variables: tuple[int, ...]
    shape: tuple[int, ...]
    cell_maps: dict[int, NDArray[np.integer]]


@lru_cache(maxsize=4)
def group_families(network: Network) -> list[FamilyGroup]:
    """Partition the families greedily, largest first, each into the group whose joint table it enlarges least."""
    state_counts = network.state_counts
    members: list[set[int]] = []
    children: list[list[int]] = []
    sizes: list[int] = []
    groups_by_variable: list[list[int]] = [[] for _ in state_counts]
    family_sizes = np.diff(network.cell_offsets).tolist()
    for child in sorted(range(network.variable_count), key=lambda variable: -family_sizes[variable]):
        family = network.family_indices[child]
        candidates = set(range(len(members))[-_MAX_CANDIDATES_PER_VARIABLE:])
        for variable in family:
            candidates.update(groups_by_variable[variable][-_MAX_CANDIDATES_PER_VARIABLE:])
        best_growth, best_group = math.inf, len(members)
        for group in candidates:
            growth = math.prod([state_counts[variable] for variable in family if variable not in members[group]])
            fits = sizes[group] * growth <= _MAX_JOINT_CELLS and len(members[group]) < _MAX_GROUP_VARIABLES
            if fits and growth < best_growth:
                best_growth, best_group = growth, group
        if best_group == len(members):
            members.append(set())
            children.append([])
            sizes.append(1)
        children[best_group].append(child)
        for variable in set(family) - members[best_group]:
            members[best_group].add(variable)
            sizes[best_group] *= state_counts[variable]
            groups_by_variable[variable].append(best_group)
    return [_create_group(network, group_children) for group_children in children]


def _create_group(network: Network, children: list[int]) -> FamilyGroup:
    variables = tuple(dict.fromkeys(variable for child in children for variable in network.family_indices[child]))
    shape = tuple(network.state_counts[variable] for variable in variables)
    dtype = np.min_scalar_type(math.prod(shape))
    axes = {variable: axis for axis, variable in enumerate(variables)}
    strides = np.zeros((len(variables), len(children), 1, 1), dtype=dtype)
    for row, child in enumerate(children):
        stride = 1
        for variable in reversed(network.family_indices[child]):
            strides[axes[variable], row] = stride
            stride *= network.state_counts[variable]
    cell_maps = np.zeros((len(children), 1, 1), dtype=dtype)
    for axis in reversed(range(len(variables))):
        terms = strides[axis] * np.arange(shape[axis], dtype=dtype)[:, np.newaxis]
        cell_maps = (terms + cell_maps).reshape(len(children), 1, -1)
    return FamilyGroup(variables, shape, dict(zip(children, cell_maps[:, 0], strict=True)))
