import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pgmpy.inference import VariableElimination

from streambn.errors import LimitError, QueryError
from streambn.model import Model, load_model
from streambn.networks.cpds import validate_cpds
from streambn.networks.inference.elimination import InferenceEngine
from streambn.networks.network import Network
from tests.networks.generators import create_binary_network, create_random_cpds, create_random_model, enumerate_joint

# Enough repetitions of one query shape to run it both before and after precomputation.
REPETITION_COUNT = 6


def sum_joint(joint, assignment):
    return joint[tuple(assignment.get(variable, slice(None)) for variable in range(joint.ndim))].sum()


def draw_assignment(network, variables, rng):
    return {variable: int(rng.integers(network.state_counts[variable])) for variable in variables}


@pytest.mark.parametrize("seed", range(30))
def test_queries_equal_enumeration(seed):
    network, cpds = create_random_model(seed, zero_share=0.3 * (seed % 2))
    cpds, joint = validate_cpds(network, cpds), enumerate_joint(network, cpds)
    engine, rng = InferenceEngine(network), np.random.default_rng(seed)
    for _ in range(12):
        event_variables, evidence_variables = (rng.permutation(7)[: rng.integers(8)].tolist() for _ in range(2))
        target = int(rng.integers(7))
        for _ in range(REPETITION_COUNT):
            event = draw_assignment(network, event_variables, rng)
            evidence = draw_assignment(network, evidence_variables, rng)
            evidence_probability = sum_joint(joint, evidence)
            if evidence_probability == 0:
                with pytest.raises(QueryError, match="evidence has probability 0"):
                    engine.compute_log_probability(cpds, event, evidence)
                with pytest.raises(QueryError, match="evidence has probability 0"):
                    engine.compute_log_posterior(cpds, target, evidence)
                continue
            conditional = joint / evidence_probability
            for variable, code in evidence.items():
                conditional = conditional * (np.indices(joint.shape, sparse=True)[variable] == code)
            actual = np.exp(engine.compute_log_probability(cpds, event, evidence))
            np.testing.assert_allclose(actual, [sum_joint(conditional, event), evidence_probability], rtol=1e-10)
            log_posterior, log_evidence = engine.compute_log_posterior(cpds, target, evidence)
            expected = [sum_joint(conditional, {target: code}) for code in range(network.state_counts[target])]
            np.testing.assert_allclose(np.exp(log_posterior), expected, rtol=1e-10)
            assert math.exp(log_evidence) == pytest.approx(evidence_probability, rel=1e-10)


@pytest.mark.parametrize("source", ["asia", "alarm", "hepar2", "link", "munin", *range(5)])
def test_queries_equal_pgmpy(source):
    model = load_model(source) if isinstance(source, str) else Model(*create_random_model(source, variable_count=25))
    reference, rng = VariableElimination(model.to_pgmpy()), np.random.default_rng(0)
    for evidence_count in (0, 2, 4):
        variables = rng.permutation(model.network.variables)[: 2 + evidence_count].tolist()
        for sample in model.sample_events(REPETITION_COUNT, seed=1).select(variables).to_pylist():
            event = {name: sample[name] for name in variables[:2]}
            given = {name: sample[name] for name in variables[2:]}
            expected = reference.query(list(event), given, show_progress=False)
            assert model.get_probability(event, given) == pytest.approx(expected.get_value(**event), rel=1e-9)
            marginal = expected.marginalize([variables[1]], inplace=False).values
            np.testing.assert_allclose(list(model.get_posterior(variables[0], given).values()), marginal, rtol=1e-9)


@pytest.mark.parametrize("name", ["alarm", "munin"])
def test_posterior_given_all_other_variables_is_proportional_to_joint(name):
    model = load_model(name)
    [event] = model.sample_events(1, seed=2).to_pylist()
    for target in model.network.variables[::15]:
        log_joints = np.array([model.get_log_probability(event | {target: s}) for s in model.network.states[target]])
        given = {name: state for name, state in event.items() if name != target}
        log_evidence = np.logaddexp.reduce(log_joints)
        assert list(model.get_posterior(target, given).values()) == pytest.approx(np.exp(log_joints - log_evidence))
        assert model.get_log_probability(given) == pytest.approx(log_evidence)


def test_many_observed_children_do_not_underflow():
    network = create_binary_network({"root": []} | {f"c{index}": ["root"] for index in range(1000)})
    cpds = validate_cpds(network, [0.5, 0.5] + [0.001, 0.999, 0.01, 0.99] * 1000)
    engine = InferenceEngine(network)
    for _ in range(REPETITION_COUNT):
        log_posterior, log_evidence = engine.compute_log_posterior(cpds, 0, dict.fromkeys(range(1, 1001), 0))
        assert log_posterior == pytest.approx([1000 * math.log(0.1), 0])
        assert log_evidence == pytest.approx(math.log(0.5) + 1000 * math.log(0.01))


def test_entries_further_apart_than_float_range_are_both_kept():
    # The children of `root` and those of its copy favour opposite states, each by a factor of 10**1000.
    children = {f"{parent}{index}": [parent] for parent in ("root", "copy") for index in range(5)}
    network = create_binary_network({"root": [], "copy": ["root"]} | children)
    cpds = validate_cpds(network, [0.3, 0.7, 1, 0, 0, 1] + [1, 0, 1e-200, 1] * 5 + [1e-200, 1, 1, 0] * 5)
    engine = InferenceEngine(network)
    for _ in range(REPETITION_COUNT):
        log_posterior, log_evidence = engine.compute_log_posterior(cpds, 0, dict.fromkeys(range(2, 12), 0))
        assert np.exp(log_posterior).tolist() == pytest.approx([0.3, 0.7])
        assert log_evidence == pytest.approx(-1000 * math.log(10))


def test_log_space_steps_agree_with_linear_steps():
    base, base_cpds = create_random_model(4, variable_count=30)
    network = Network(base.states | {"rare": ["0", "1"]}, base.parents)
    cpds = np.append(base_cpds, [1e-300, 1])
    evidence = dict.fromkeys(range(20, 30), 0)
    for target in range(20):
        expected, _ = InferenceEngine(base).compute_log_posterior(base_cpds, target, evidence)
        actual, _ = InferenceEngine(network).compute_log_posterior(cpds, target, evidence | {30: 0})
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_large_factors_with_zeros_equal_enumeration():
    names = [f"v{index}" for index in range(14)]
    network = create_binary_network({name: names[:index] for index, name in enumerate(names)})
    cpds = create_random_cpds(network, np.random.default_rng(0), zero_share=0.2)
    cpds[:2] = [1, 0]
    joint, engine = enumerate_joint(network, cpds), InferenceEngine(network)
    for target in (0, 6, 12):
        log_posterior, log_evidence = engine.compute_log_posterior(cpds, target, {13: 1})
        expected = [sum_joint(joint, {target: code, 13: 1}) for code in (0, 1)]
        np.testing.assert_allclose(np.exp(np.add(log_posterior, log_evidence)), expected, rtol=1e-10)


def test_longest_chain():
    network = create_binary_network({f"v{index}": [f"v{index - 1}"] if index else [] for index in range(10_000)})
    cpds = np.array([1, 0] + [0.9999, 0.0001, 0.0001, 0.9999] * 9999)
    engine = InferenceEngine(network)
    log_probability, _ = engine.compute_log_probability(cpds, {9999: 0}, {})
    assert math.exp(log_probability) == pytest.approx((1 + 0.9998**9999) / 2)
    alternating_event = {variable: variable % 2 for variable in range(10_000)}
    assert engine.compute_log_probability(cpds, alternating_event, {})[0] == pytest.approx(9999 * math.log(0.0001))


def test_family_with_more_parents_than_numpy_has_dimensions():
    constants = {f"k{index}": ["only"] for index in range(100)}
    model = Model(Network(constants | {"child": ["0", "1"]}, {"child": list(constants)}), [1] * 100 + [0.25, 0.75])
    assert model.get_posterior("child", {"k3": "only"}) == pytest.approx({"0": 0.25, "1": 0.75})
    assert model.get_posterior("k0", {"child": "1"}) == {"only": 1}


def test_query_above_factor_limit_is_refused():
    roots = {f"r{index}": [] for index in range(30)}
    network = create_binary_network(roots | {a + b: [a, b] for a, b in itertools.combinations(roots, 2)})
    cpds = np.full(network.cell_count, 0.5)
    with pytest.raises(LimitError, match="67,108,864"):
        InferenceEngine(network).compute_log_posterior(cpds, 0, dict.fromkeys(range(30, network.variable_count), 0))


@pytest.mark.parametrize("is_updated_in_place", [False, True])
def test_answers_follow_changed_cpds(is_updated_in_place):
    network = create_binary_network({"a": [], "b": ["a"]})
    engine, buffer = InferenceEngine(network), np.empty(6)
    for prior in (0.2, 0.6):
        buffer[:] = [prior, 1 - prior, 1, 0, 0.5, 0.5]
        cpds = buffer if is_updated_in_place else validate_cpds(network, buffer)
        for _ in range(REPETITION_COUNT):
            assert math.exp(engine.compute_log_probability(cpds, {1: 1}, {})[0]) == pytest.approx((1 - prior) / 2)


def test_threads_with_different_cpds_share_one_engine():
    network, _ = create_random_model(1, variable_count=20)
    versions = [validate_cpds(network, create_random_cpds(network, np.random.default_rng(seed))) for seed in range(4)]
    engine = InferenceEngine(network)

    def compute_posteriors(query_engine, cpds):
        return np.concatenate([query_engine.compute_log_posterior(cpds, index % 5, {9: 0})[0] for index in range(300)])

    with ThreadPoolExecutor(4) as executor:
        results = executor.map(compute_posteriors, [engine] * 4, versions)
    for actual, cpds in zip(results, versions, strict=True):
        np.testing.assert_allclose(actual, compute_posteriors(InferenceEngine(network), cpds), atol=1e-12)


def test_only_full_joints_and_small_cached_plans_are_cheap():
    roots = {f"r{index}": [] for index in range(18)}
    network = create_binary_network(roots | {"child": list(roots)})
    engine, cpds = InferenceEngine(network), np.full(network.cell_count, 0.5)
    assert engine.is_cheap_query(range(19), [])
    assert not engine.is_cheap_query([0, 1], [2])
    assert not engine.is_cheap_query([], [2], target=0)
    for event in ({0: 0, 1: 0}, {0: 0}, {18: 0}):
        engine.compute_log_probability(cpds, event, {2: 0})
    assert engine.is_cheap_query([0, 1], [2])
    assert engine.is_cheap_query([], [2], target=0)
    assert not engine.is_cheap_query([18], [2])
