import math

import numpy as np
import pytest

from streambn import Network, load_network
from streambn.counters.allocations import ALLOCATION_NAMES, compute_budgets
from streambn.errors import NameMatchError, ParameterError


def compute_deviations(network, allocation, epsilon, delta):
    return compute_budgets(network, allocation, epsilon, delta).deviations


def compute_bounds(deviations, cell_count, delta, *, is_per_row=False):
    """Evaluate the moment bound and the union bound of docs/guarantee.md."""
    total, largest = sum(deviation**2 for deviation in deviations), max(deviations)
    for share in (0.01, 0.1):
        t, u = math.log(2 / ((1 - share) * delta)), math.log(2 * cell_count / (share * delta))
        m = math.sqrt(2 * u) * largest
        remainder = 2 * t * largest**2 + math.log(2) * total if share == 0.01 else u * total
        yield (
            math.sqrt(2 * t * (1 if is_per_row else 2) * total) + remainder / (1 - m) if m <= 0.5 + 1e-12 else math.inf
        )


@pytest.mark.parametrize("allocation", ALLOCATION_NAMES)
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 0.01), (1, 0.25), (0.001, 0.5), (0.5, 1e-30)])
@pytest.mark.parametrize("network", [Network({"a": ["x", "y"]}), "cancer", "alarm"])
@pytest.mark.parametrize("has_decay", [False, True])
def test_every_allocation_satisfies_the_bound(network, allocation, epsilon, delta, has_decay):
    network = load_network(network)
    budgets = compute_budgets(network, allocation, epsilon, delta, has_decay=has_decay)
    bound, larger_bound = (
        min(compute_bounds(scale * budgets.deviations, network.cell_count, delta, is_per_row=budgets.is_per_row))
        for scale in (1, 1.0001)
    )
    assert budgets.compute_error_bound() == pytest.approx(bound)
    assert bound <= epsilon + 1e-12
    assert not (has_decay and budgets.is_per_row)
    if allocation == "tight":
        assert larger_bound > epsilon
        # Format 1 stores levels that were granted per cell under the union bound, and they must fit.
        cell_deviations = 1.0001 * np.sqrt(budgets.row_variances / 2)
        assert list(compute_bounds(cell_deviations, network.cell_count, delta))[1] > epsilon


@pytest.mark.parametrize("name", ["cancer", "asia", "alarm", "hepar2"])
def test_default_budgets_are_per_row(name):
    assert compute_budgets(load_network(name), "tight", 0.1, 0.01).is_per_row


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
    assert min(compute_bounds(scaled, 4, 0.01)) == pytest.approx(0.1)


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
