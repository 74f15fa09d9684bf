import math

import numpy as np
import pytest

from streambn import Network, load_network
from streambn.counters.allocations import ALLOCATION_NAMES, compute_budgets
from streambn.errors import NameMatchError, ParameterError


def compute_deviations(network, allocation, epsilon, delta):
    return compute_budgets(network, allocation, epsilon, delta).deviations


def satisfies_bound(deviations, cell_count, epsilon, delta):
    """Evaluate the inequality of docs/guarantee.md."""
    total = sum(deviation**2 for deviation in deviations)
    for share in (0.01, 0.1):
        t, u = math.log(2 / ((1 - share) * delta)), math.log(2 * cell_count / (share * delta))
        m = math.sqrt(2 * u) * max(deviations)
        remainder = min(u * total, 2 * t * max(deviations) ** 2 + math.log(2) * total)
        if m <= 0.5 + 1e-12 and math.sqrt(2 * t * 2 * total) + remainder / (1 - m) <= epsilon + 1e-12:
            return True
    return False


@pytest.mark.parametrize("allocation", ALLOCATION_NAMES)
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 0.01), (1, 0.25), (0.001, 0.5), (0.5, 1e-30)])
@pytest.mark.parametrize("network", [Network({"a": ["x", "y"]}), "cancer", "alarm"])
def test_every_allocation_satisfies_the_bound(network, allocation, epsilon, delta):
    network = load_network(network)
    deviations = compute_deviations(network, allocation, epsilon, delta)
    assert satisfies_bound(deviations, network.cell_count, epsilon, delta)
    if allocation == "tight":
        assert not satisfies_bound(deviations * 1.0001, network.cell_count, epsilon, delta)


def test_published_allocations_follow_their_formulas():
    network = load_network("alarm")
    weights = np.array([math.prod(shape) for shape in network.family_shapes]) ** (1 / 3)
    expected = {
        "exact": 0,
        "baseline": 0.1 / (3 * 37),
        "uniform": 0.1 / (16 * math.sqrt(37)),
        "nonuniform": 0.1 * weights / np.linalg.norm(weights) / 16,
    }
    for allocation, deviations in expected.items():
        np.testing.assert_allclose(compute_deviations(network, allocation, 0.1, 0.01), deviations)


def test_mapping_is_kept_or_scaled_down():
    network = Network({"a": ["x", "y"], "b": ["x", "y"]})
    assert compute_deviations(network, {"B": 0.002, "a": 0}, 0.1, 0.01).tolist() == [0, 0.002]
    scaled = compute_deviations(network, {"a": 0.25, "b": 0.5}, 0.1, 0.01)
    assert scaled[1] == pytest.approx(2 * scaled[0])
    assert satisfies_bound(scaled, 4, 0.1, 0.01)


@pytest.mark.parametrize(
    ("allocation", "epsilon", "delta", "message"),
    [
        ("tigth", 0.1, 0.01, "Did you mean 'tight'"),
        ("tight", 0, 0.01, "epsilon"),
        ("tight", 1.5, 0.01, "epsilon"),
        ("tight", math.nan, 0.01, "epsilon"),
        ("tight", 0.1, 1, "delta"),
        ({"a": 0.01}, 0.1, 0.01, "no value for 'b'"),
        ({"a": -1, "b": 0}, 0.1, 0.01, "between 0 and 1"),
        ({"c": 0.01}, 0.1, 0.01, "no variable 'c'"),
    ],
)
def test_invalid_parameters_are_refused(allocation, epsilon, delta, message):
    with pytest.raises((ParameterError, NameMatchError), match=message):
        compute_deviations(Network({"a": ["x", "y"], "b": ["x", "y"]}), allocation, epsilon, delta)
