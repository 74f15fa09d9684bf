import dataclasses
import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from streambn import Network
from streambn.networks.beta_quantiles import compute_logit_interval
from streambn.networks.cpd_posterior import CountStatistics
from streambn.networks.cpds import compute_cpds, get_row_layout
from streambn.queries import ModelView, QueryEngine
from tests.networks.generators import create_binary_network, create_random_model, enumerate_joint

COIN = Network({"coin": ["heads", "tails"]})


def answer_query(statistics, *terms, event_count=None, **options):
    engine = QueryEngine(statistics.network)
    cpds = compute_cpds(statistics.network, statistics.counts, statistics.pseudo_counts)
    view = ModelView(cpds, event_count=event_count, statistics=statistics)
    return engine.answer_query(engine.parse_query(*terms, **options), view)


def get_interval(value):
    return value.credible_lower, value.credible_upper


def test_beta_quantiles_equal_scipy():
    for a, b in itertools.product([0.5, 1, 2.5, 4.9, 5, 100, 1e6], [0.5, 3, 5, 1e3, 1e9, 1e14]):
        expected = stats.beta.ppf([0.025, 0.975], a, b)
        tolerance = 0.003 * (expected[1] - expected[0])
        np.testing.assert_allclose(special.expit(compute_logit_interval(a, b)), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("heads", "tails"), [(0, 0), (1, 0), (0, 1000), (3, 7), (400, 600), (10**12, 5)])
def test_one_row_gives_the_jeffreys_interval_extended_to_the_answer(heads, tails):
    statistics = CountStatistics(COIN, np.array([heads, tails]))
    lower, upper = stats.beta.ppf([0.025, 0.975], heads + 0.5, tails + 0.5)
    posterior = answer_query(statistics, "coin", {}).distribution["heads"]
    expected = min(lower, posterior.probability), max(upper, posterior.probability)
    for value in posterior, answer_query(statistics, {"coin": "heads"}, {}):
        assert get_interval(value) == pytest.approx(expected, abs=0.01 * (upper - lower))


@pytest.mark.parametrize("seed", range(8))
def test_intervals_match_draws_from_the_posterior_and_of_the_tracking_error(seed):
    network, cpds = create_random_model(seed, variable_count=4, max_state_count=3)
    rng, rows = np.random.default_rng(seed), get_row_layout(network).cell_rows
    counts = cpds * rng.uniform(1e4, 1e5, rows.max() + 1)[rows]
    statistics = CountStatistics(network, counts, variances=counts * rng.uniform(0, 2, len(counts)))
    draws = rng.gamma(counts, size=(4000, len(counts))) + rng.normal(0, statistics.variances**0.5, (4000, len(counts)))
    draws = np.array([compute_cpds(network, draw) for draw in draws]).T
    joints = enumerate_joint(network, draws)
    weights = rng.random(network.state_counts[2])
    conditional = np.einsum("abcn,c->abn", joints[..., 0, :], weights)
    conditional /= conditional.sum(axis=(0, 1))
    given = {"v2": dict(zip(network.states["v2"], weights, strict=True)), "v3": "s0"}
    marginals = answer_query(statistics, None, given)
    for value, samples in [
        (answer_query(statistics, dict.fromkeys(network.variables, "s0"), {}), joints[0, 0, 0, 0]),
        (answer_query(statistics, {"v0": "s0", "v1": "s0"}, given), conditional[0, 0]),
        *zip(marginals["v0"].distribution.values(), conditional.sum(axis=1), strict=True),
        *zip(marginals["v1"].distribution.values(), conditional.sum(axis=0), strict=True),
    ]:
        assert get_interval(value) == pytest.approx(np.quantile(samples, [0.025, 0.975]), abs=samples.std() / 5 + 1e-12)


def test_effective_count_sets_the_width():
    discounted = CountStatistics(COIN, np.array([400.0, 600.0]), effective_counts=np.array([100.0]))
    expected = answer_query(CountStatistics(COIN, np.array([40, 60])), {"coin": "heads"}, {})
    assert get_interval(answer_query(discounted, {"coin": "heads"}, {})) == pytest.approx(get_interval(expected))


def test_prior_that_outweighs_decayed_counts_does_not_inherit_their_precision():
    statistics = CountStatistics(COIN, np.array([1e-9, 0]), np.ones(2), effective_counts=np.array([1e6]))
    expected = answer_query(CountStatistics(COIN, np.ones(2)), {"coin": "heads"}, {})
    assert get_interval(answer_query(statistics, {"coin": "heads"}, {})) == pytest.approx(get_interval(expected))


def test_answer_that_the_conditions_decide_has_no_width():
    statistics = CountStatistics(Network({"a": ["x", "y", "z"], "b": ["x", "y"]}), np.array([1, 2, 3, 4, 2]))
    assert get_interval(answer_query(statistics, {"a": "x"}, {"a": "x"})) == (1, 1)
    assert get_interval(answer_query(statistics, {"a": "x"}, {}, {"a": "y"})) == (0, 0)
    assert get_interval(answer_query(statistics, "a", {"a": ["x", "y"]}).distribution["z"]) == (0, 0)


def test_probability_below_the_float_range_has_a_positive_upper_bound():
    network = create_binary_network({f"v{index}": [] for index in range(200)})
    answer = answer_query(CountStatistics(network, np.array([1, 999] * 200)), dict.fromkeys(network.variables, "0"), {})
    assert answer.log_probability == pytest.approx(200 * math.log(1e-3))
    assert answer.credible_lower < answer.credible_upper < 1e-250


def test_support_leaves_out_the_events_skipped_in_the_required_cpds():
    network = create_binary_network({"a": [], "b": ["a"], "c": ["b"]})
    statistics = CountStatistics(network, np.array([5, 5, 4, 1, 1, 4, 250, 250, 250, 250]))
    assert answer_query(statistics, "b", {"a": "0"}, event_count=1000).support_count == pytest.approx(5)
    assert answer_query(statistics, "c", {"b": "0"}, event_count=1000).support_count == pytest.approx(500)


def test_variable_with_more_states_than_fit_one_batch():
    states = [f"s{index}" for index in range(3000)]
    network = Network({"item": states, "size": ["small", "large"]}, edges=[("item", "size")])
    statistics = CountStatistics(network, np.array([40] * 3000 + [30, 10] * 3000))
    distribution = answer_query(statistics, "item", {"size": "large"}).distribution
    expected = get_interval(answer_query(statistics, {"item": "s0"}, {"size": "large"}))
    assert expected == pytest.approx(stats.beta.ppf([0.025, 0.975], 10.5, 29_990.5), rel=0.03)
    np.testing.assert_allclose([get_interval(value) for value in distribution.values()], [expected] * 3000)


def test_only_a_planned_query_on_possible_evidence_is_cheap():
    network = create_binary_network({"a": [], "b": ["a"]})
    engine, statistics = QueryEngine(network), CountStatistics(network, np.array([5, 5, 5, 0, 5, 0]))
    view = ModelView(compute_cpds(network, statistics.counts), statistics=statistics)
    possible, impossible = (engine.parse_query("a", {"b": state}) for state in "01")
    assert not engine.is_cheap(possible, view)
    engine.answer_query(possible, view)
    assert not engine.is_cheap(impossible, view)
    assert engine.is_cheap(possible, dataclasses.replace(view))


def test_repeated_query_is_answered_from_its_own_view():
    engine, view = QueryEngine(COIN), ModelView(np.array([0.25, 0.75]))
    query, same_query = (engine.parse_query(name, {}) for name in ("coin", "COIN"))
    assert engine.answer_query(query, view) is engine.answer_query(same_query, view)
    new_view = dataclasses.replace(view, cpds=np.array([0.5, 0.5]))
    assert engine.answer_query(query, new_view).distribution["heads"].probability == 0.5
