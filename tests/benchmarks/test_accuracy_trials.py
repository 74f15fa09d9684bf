import dataclasses
import math

import numpy as np
import pytest

from benchmarks.reproduce.accuracy_trials import (
    PATTERNS,
    ChangingCluster,
    compute_exact_logs,
    create_worst_case,
    run_trial,
    select_queries,
    summarize_errors,
    swap_extreme_cells,
)
from streambn import Network, load_model
from streambn.coordinator.settings import Settings


def test_exact_logs_match_a_hand_calculation():
    network = Network({"a": ["x", "y", "z"], "b": ["x", "y"]}, edges=[("a", "b")])
    events = np.array([[0, 0], [0, 0], [0, 1], [1, 1]])
    logs = compute_exact_logs(network, events, np.array([[0, 0], [1, 1], [1, 0], [2, 0]]))
    np.testing.assert_allclose(np.exp(logs), [0.5, 0.25, 0, 0])


def test_removal_restarts_the_other_sites_with_exact_counts():
    cluster = ChangingCluster(Settings(Network({"a": ["x", "y"]})), seed=0)
    for name in ("kept", "removed"):
        cluster.open_site(name)
        for _ in range(500):
            cluster.add_counts(name, np.array([3, 1]), 4)
    registry = cluster.coordinator.registry
    old_share = registry.records["kept"].share
    cluster.remove_site("removed")
    assert old_share.levels.all()
    assert registry.records["kept"].share.seed != old_share.seed
    assert registry.counter.compute_estimates().tolist() == [1500, 500]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_trial_separates_a_correct_counter_from_an_overspending_one(pattern):
    truth = load_model("asia")
    settings, queries = Settings(truth.network), select_queries(truth)
    assert 0.001 < np.nanmax(np.abs(run_trial(truth, settings, pattern, [10_000], queries, seed=0))) <= 0.1
    settings.budgets = dataclasses.replace(settings.budgets, deviations=30 * settings.budgets.deviations)
    assert np.nanmax(np.abs(run_trial(truth, settings, pattern, [10_000], queries, seed=0))) > 0.1


def test_worst_case_has_every_query_and_its_swap_reverses_each_row():
    truth = create_worst_case()
    assert len(np.unique(select_queries(truth), axis=0)) == 2**8
    assert swap_extreme_cells(truth).tolist() == truth.cpds[::-1].tolist()


def test_summary_counts_failures_per_query_and_skips_unseen_queries():
    summary = summarize_errors(np.array([[0.2, 0.0], [-0.3, math.nan], [0.05, 0.15]]))
    assert (summary.worst_query_failure_count, summary.median_error, summary.max_error) == (2, 0.15, 0.3)
    assert summary.bias == pytest.approx((0.1 - 0.3 + 0.1) / 3)
