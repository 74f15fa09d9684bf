"""Seeded networks, and references that share no logic with the code under test."""

import itertools
import math

import numpy as np

from streambn.networks.network import Network


def create_random_model(seed, variable_count=7, max_state_count=4, max_parent_count=3, zero_share=0.0):
    """Return (network, cpds). The declaration order is not topological, and some variables have a single state."""
    rng = np.random.default_rng(seed)
    names = [f"v{index}" for index in range(variable_count)]
    states = {name: [f"s{code}" for code in range(rng.integers(1, max_state_count + 1))] for name in names}
    order = rng.permutation(names).tolist()
    parents = {
        name: rng.permutation(order[:position]).tolist()[: rng.integers(max_parent_count + 1)]
        for position, name in enumerate(order)
    }
    network = Network(states, parents)
    return network, create_random_cpds(network, rng, zero_share)


def create_random_cpds(network, rng, zero_share=0.0):
    tables = []
    for shape in network.family_shapes:
        rows = rng.random((math.prod(shape[:-1]), shape[-1])) + 0.01
        rows[(rng.random(rows.shape) < zero_share) & (rows < rows.max(axis=1, keepdims=True))] = 0
        tables.append((rows / rows.sum(axis=1, keepdims=True)).ravel())
    return np.concatenate(tables)


def create_binary_network(parents):
    return Network({name: ["0", "1"] for name in parents}, parents)


def create_intractable_network():
    """Return 30 roots, followed by a child for each pair of them."""
    roots = [f"root{index}" for index in range(30)]
    parents = {f"{first}-{second}": [first, second] for first in roots for second in roots if first < second}
    return Network({name: ["no", "yes"] for name in [*roots, *parents]}, parents)


def create_codes(network, seed, event_count, missing_share):
    rng = np.random.default_rng(seed)
    codes = rng.integers(network.state_counts, size=(event_count, network.variable_count), dtype=np.int8)
    codes[rng.random(codes.shape) < missing_share] = -1
    return codes


def compute_cell_index(network, variable, event):
    index = 0
    for member in network.family_indices[variable]:
        index = index * network.state_counts[member] + event[member]
    return int(network.cell_offsets[variable]) + index


def enumerate_joint(network, cpds):
    """Return the joint distribution as an array with an axis for each variable, then any further axes of `cpds`."""
    variables = range(network.variable_count)
    probabilities = [
        math.prod(cpds[compute_cell_index(network, variable, event)] for variable in variables)
        for event in itertools.product(*map(range, network.state_counts))
    ]
    return np.reshape(probabilities, network.state_counts + cpds.shape[1:])
