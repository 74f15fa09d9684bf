"""The guarantee for one query: the CPDs that it depends on, and its interval."""

import itertools
import math

import numpy as np
import pytest

from streambn import Network, load_model
from streambn.counters.allocations import compute_budgets
from streambn.networks.inference.conditions import Conditions
from streambn.networks.inference.dependencies import find_required_cpds
from streambn.queries import ModelView, QueryEngine


def create_view(network, cpds, epsilon=0.1, allocation="tight"):
    return ModelView(cpds, epsilon, 0.01, budgets=compute_budgets(network, allocation, epsilon, 0.01))


def sum_products(network, tables, variables, assignment):
    """Sum the product of the CPDs of `variables` over the states of those that `assignment` leaves free."""
    free_variables = [variable for variable in variables if variable not in assignment]
    total = 0
    for codes in itertools.product(*(range(network.state_counts[variable]) for variable in free_variables)):
        states = dict.fromkeys(range(network.variable_count), 0) | dict(zip(free_variables, codes, strict=True))
        states |= assignment
        total += math.prod(tables[i][tuple(states[member] for member in network.family_indices[i])] for i in variables)
    return total


@pytest.mark.parametrize("seed", range(150))
def test_required_cpds_determine_the_answer_and_each_affects_it(seed):
    rng, names = np.random.default_rng(seed), "abcdef"
    states = {name: ["x", "y"][: rng.choice([1, 2], p=[0.15, 0.85])] for name in names}
    network = Network(states, edges=[edge for edge in itertools.combinations(names, 2) if rng.random() < 0.35])
    tables = [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in network.family_shapes]
    event, evidence = (dict.fromkeys(rng.permutation(6)[:count].tolist(), 0) for count in (2, rng.integers(4)))

    def compute_answer(tables, numerator=range(6), denominator=range(6)):
        joint = sum_products(network, tables, numerator, event | evidence)
        return joint / sum_products(network, tables, denominator, evidence)

    numerator, denominator = find_required_cpds(network, event, evidence)
    expected = compute_answer(tables)
    assert compute_answer(tables, numerator, denominator) == pytest.approx(expected)
    for variable, shape in enumerate(network.family_shapes):
        changed_tables = [*tables[:variable], rng.dirichlet(np.ones(shape[-1]), shape[:-1]), *tables[variable + 1 :]]
        assert math.isclose(compute_answer(changed_tables), expected) == (variable not in numerator)


def test_guarantee_grows_with_the_required_cpds():
    network = Network({name: ["no", "yes"] for name in "abcd"}, edges=[("a", "b"), ("b", "c")])
    view = create_view(network, None)
    root, child, leaf = (view.compute_guarantee([variable]) for variable in range(3))
    assert 0 < root[0] < child[0] < leaf[0] < 0.1
    assert root[0] >= view.budgets.compute_error_bound([0]) > 0.99 * root[0]
    assert view.compute_guarantee(None) == view.compute_guarantee([2, 3]) == (0.1, 0.01)
    assert view.compute_guarantee([0], Conditions({3: 0})) == root
    assert view.compute_guarantee([2], Conditions({1: 0})) == view.compute_guarantee([1], Conditions({0: 0}))
    assert view.compute_guarantee([0], Conditions({2: 0})) == (pytest.approx(2 * leaf[0], rel=0.02), 0.02)
    assert view.compute_guarantee([0], Conditions({0: 0})) == (0, 0)


def test_exactly_counted_variables_add_no_error():
    network = Network({"a": ["x", "y"], "b": ["x", "y"]}, edges=[("a", "b")])
    assert create_view(network, None, allocation={"a": 0, "b": 0.01}).compute_guarantee([0]) == (0, 0)


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 0.5])
def test_interval_holds_the_exact_value_whenever_the_guaranteed_side_is_within_epsilon(epsilon):
    network = Network({"a": ["x", "y"]})
    engine, budgets = QueryEngine(network), compute_budgets(network, "tight", epsilon, 0.01)
    threshold = 1 / (1 + math.exp(-epsilon))
    for exact, factor in itertools.product(
        [*np.linspace(0.01, 0.99, 99), threshold - 1e-9, threshold], np.exp(np.linspace(-epsilon, epsilon, 7))
    ):
        estimate = min(exact * factor, 1) if exact < threshold else 1 - (1 - exact) * factor
        view = ModelView(np.array([estimate, 1 - estimate]), epsilon, 0.01, budgets=budgets)
        answer = engine.answer_query(engine.parse_query({"a": "x"}, {}), view)
        assert answer.epsilon == epsilon
        assert abs(math.log(estimate / exact)) <= epsilon + 1e-12
        assert answer.lower - 1e-12 <= exact <= answer.upper + 1e-12
        assert answer.lower - 1e-12 <= answer.probability <= answer.upper + 1e-12


@pytest.mark.parametrize("name", ["alarm", "hepar2"])
def test_median_marginal_has_a_third_of_the_width_that_the_joint_bound_gives(name):
    model = load_model(name)
    engine, view = QueryEngine(model.network), create_view(model.network, model.cpds)
    answers = [engine.answer_query(engine.parse_query(name, {}), view) for name in model.network.variables]
    values = [value for answer in answers for value in answer.distribution.values()]
    widths = np.array([value.upper - value.lower for value in values])
    probabilities = np.array([value.probability for value in values])
    joint_widths = np.minimum(1, probabilities * math.exp(0.1)) - probabilities * math.exp(-0.1)
    assert np.median([answer.epsilon for answer in answers]) <= 0.1 / 3
    assert np.median(widths) <= np.median(joint_widths) / 3
    assert np.median(widths / joint_widths) <= 1 / 3
