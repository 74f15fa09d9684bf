"""Decay on the state machines against weights given to single events, and the simulation's drift."""

import numpy as np
import pytest

from streambn import load_model
from streambn.coordinator.settings import Settings
from streambn.errors import ParameterError
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.inference.scoring import Scorer
from streambn.networks.sampling import Sampler
from streambn.simulation.cluster import Cluster
from streambn.simulation.in_process import simulate_in_process
from streambn.simulation.scenario import Scenario

EPSILON = 0.1


def create_scenario(allocation="tight", **options):
    return Scenario(load_model("asia"), allocation, EPSILON, 0.01, 4, 200_000, 100, **options)


def simulate(**options):
    return simulate_in_process(create_scenario(**options), lambda count: None)


def compute_weighted_log_probabilities(network, events, weights, queries):
    """Use neither cells nor counters: sum the weights of the events that match each family."""
    log_probabilities = np.zeros(len(queries))
    for index, name in enumerate(network.variables):
        parents = [network.variables.index(parent) for parent in network.parents[name]]
        for query_index, query in enumerate(queries):
            is_match = (events[:, parents] == query[parents]).all(axis=1)
            family_weight = weights[is_match & (events[:, index] == query[index])].sum()
            log_probabilities[query_index] += np.log(family_weight / weights[is_match].sum())
    return log_probabilities


@pytest.mark.parametrize("seed", range(3))
def test_joint_queries_are_within_epsilon_of_the_weighted_mle(seed):
    scenario, rng = create_scenario(seed=seed), np.random.default_rng(seed)
    network = scenario.truth.network
    cluster, counter = Cluster(Settings(network, half_life=4), seed), CellCounter(network)
    for name in scenario.site_names:
        cluster.open_site(name)
    blocks, errors = [], []
    for tick in range(12):
        truth = scenario.truth if tick < 6 else scenario.drifted_truth
        blocks.append(Sampler(network, truth.cpds).sample_codes(4000, rng))
        for batch in np.split(blocks[-1], 200):
            name = scenario.site_names[rng.choice(4, p=[0.7, 0.2, 0.05, 0.05])]
            cluster.add_counts(name, counter.count_codes(batch), len(batch))
        view, queries = cluster.coordinator.views.get_view(0), blocks[-1][:5]
        weights = np.repeat(0.5 ** (np.arange(tick, -1, -1) / 4), 4000)
        expected = compute_weighted_log_probabilities(network, np.concatenate(blocks), weights, queries)
        errors.append(np.abs(Scorer(network, view.cpds).compute_log_probabilities(queries) - expected).max())
        assert view.epsilon == EPSILON
        cluster.run_tick()
    assert 0 < min(errors) <= max(errors) <= EPSILON


@pytest.mark.system
def test_half_life_follows_a_drift_within_epsilon_at_a_cost_in_traffic():
    plain, decayed = simulate(drift_count=100_000), simulate(drift_count=100_000, half_life=10_000)
    assert [measurement.event_count for measurement in decayed] == [100_000, 200_000]
    assert all(0 < measurement.max_log_error <= EPSILON for measurement in plain + decayed)
    assert 5 * decayed[-1].mean_log_error_to_truth < plain[-1].mean_log_error_to_truth
    assert decayed[-1].updates_up > plain[-1].updates_up


def test_exact_allocation_equals_the_weighted_reference():
    [measurement] = simulate(allocation="exact", half_life=30_001)
    assert measurement.max_log_error < 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [({"drift_count": 200_000}, "below --events"), ({"half_life": 3}, "at least 4 events")],
    ids=["drift", "half-life"],
)
def test_invalid_parameter_is_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        create_scenario(**options)


@pytest.mark.system
def test_command_takes_a_half_life_in_events(workspace):
    result = workspace.get_json("simulate", "asia", "--events", 100_000, "--drift-at", 50_000, "--half-life", 4000)
    assert result["max_log_error"] <= EPSILON
    assert result["mean_log_error_to_truth"] < 0.2


@pytest.mark.system
def test_site_processes_sample_the_redrawn_cpds(workspace):
    result = workspace.get_json("simulate", "asia", "--sites", 2, "--events", 50_000, "--drift-at", 10)
    assert result["max_log_error"] <= EPSILON
    assert result["mean_log_error_to_truth"] < 0.1
