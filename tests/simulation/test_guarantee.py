"""The error bound with sites still open, against counts and probabilities computed without streambn."""

import itertools
import math

import numpy as np
import pytest

from streambn import load_model
from streambn.coordinator.settings import Settings
from streambn.counters.allocations import ALLOCATION_NAMES
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.sampling import Sampler
from streambn.queries import QueryEngine
from streambn.simulation.cluster import Cluster

EPSILON = 0.1
EVENT_COUNT = 60_000
BATCH_SIZE = 40
SITE_COUNT = 8


def compute_joint_table(network, codes):
    """Return the MLE's probability of every complete assignment."""
    operands = []
    for family, shape in zip(network.family_indices, network.family_shapes, strict=True):
        table = np.zeros(shape)
        np.add.at(table, tuple(codes[:, index] for index in family), 1)
        table[table.sum(axis=-1) == 0] = 1
        operands += [table / table.sum(axis=-1, keepdims=True), list(family)]
    return np.einsum(*operands, list(range(network.variable_count)))


def assert_answers_within_bounds(cluster, network, codes):
    """Check every joint probability, and the marginal and conditionals of each variable."""
    joint = compute_joint_table(network, codes)
    engine, view = QueryEngine(network), cluster.coordinator.views.get_view(0)
    names, states = network.variables, network.states

    def check_answer(event, given):
        def sum_joint(assignment):
            return joint[tuple(assignment.get(i, slice(None)) for i in range(len(names)))].sum()

        if not sum_joint(given):
            return 0
        expected = sum_joint(event | given) / sum_joint(given)
        named = [{names[i]: states[names[i]][code] for i, code in part.items()} for part in (event, given)]
        answer = engine.answer_query(engine.parse_query(*named), view)
        assert answer.epsilon <= (2 if given else 1) * EPSILON
        assert answer.lower * (1 - 1e-9) <= expected <= answer.upper * (1 + 1e-9)
        return abs(math.log(answer.probability / expected)) if expected else 0

    errors = [check_answer(dict(enumerate(assignment)), {}) for assignment in np.ndindex(joint.shape)]
    errors += [check_answer({index: 0}, {}) for index in range(len(names))]
    errors += [check_answer({i: 0}, {j: 0}) for i, j in itertools.permutations(range(len(names)), 2)]
    return max(errors)


def choose_site(pattern, progress, rng):
    if pattern == "skewed":
        return min(rng.geometric(0.85) - 1, SITE_COUNT - 1)
    if pattern == "sorted":
        return int(progress * SITE_COUNT)
    if pattern == "membership":
        return (int(progress * 12) + rng.integers(3)) % SITE_COUNT
    return rng.integers(SITE_COUNT)


@pytest.mark.parametrize("pattern", ["uniform", "skewed", "sorted", "membership"])
@pytest.mark.parametrize("allocation", ALLOCATION_NAMES)
def test_open_sites_meet_the_bound_and_closed_sites_are_exact(allocation, pattern):
    truth, rng = load_model("asia"), np.random.default_rng(5)
    network, counter = truth.network, CellCounter(truth.network)
    codes = Sampler(network, truth.cpds).sample_codes(EVENT_COUNT, rng)
    if pattern == "sorted":
        codes = codes[np.lexsort(codes.T)]
    cluster = Cluster(Settings(network, allocation, EPSILON), seed=7)

    max_error = 0
    for end in range(BATCH_SIZE, EVENT_COUNT + 1, BATCH_SIZE):
        name = f"site-{choose_site(pattern, (end - 1) / EVENT_COUNT, rng)}"
        if name not in cluster.sites or cluster.sites[name].is_closed:
            cluster.open_site(name)
        cluster.add_counts(name, counter.count_codes(codes[end - BATCH_SIZE : end]), BATCH_SIZE)
        if pattern == "membership" and rng.random() < 0.01:
            cluster.close_site(name)
        assert not cluster.coordinator.registry.counter.find_cells_over_budget().size
        if end in (2000, 10_000, 30_000, EVENT_COUNT):
            max_error = max(max_error, assert_answers_within_bounds(cluster, network, codes[:end]))
    assert (max_error < 1e-12) == (allocation == "exact")

    for name in cluster.sites:
        cluster.close_site(name)
    assert assert_answers_within_bounds(cluster, network, codes) < 1e-12
    assert cluster.coordinator.views.get_view(0).event_count == EVENT_COUNT
