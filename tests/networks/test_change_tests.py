import itertools
import math

import numpy as np
import pytest
from scipy import stats

from streambn import Counts, Estimator, Model, Network, compare_counts, load_model, save_counts
from streambn.errors import NetworkError, ParameterError, QueryError
from streambn.networks.change_tests import score_changes
from streambn.networks.cpds import get_cpd_rows
from streambn.networks.sampling import Sampler


def create_counts(cell_counts, imputed_total=0):
    network = Network({"x": [str(code) for code in range(len(cell_counts))]})
    cells = np.array(cell_counts)
    return Counts(network, int(cells.sum()), cells, np.array([imputed_total]), np.zeros(len(cells)))


def count_codes(network, codes):
    estimator = Estimator(network)
    estimator.add_events(codes)
    return estimator.get_counts()


def test_divergence_is_the_scaled_excess_of_g():
    before, after = [50_000, 30_000, 20_000], [4000, 3000, 3000]
    g = stats.chi2_contingency([before, after], lambda_="log-likelihood").statistic
    [change] = compare_counts(create_counts(before), create_counts(after)).variables
    assert change.divergence == pytest.approx((g - 2) * 110_000 / (2 * 10**9), rel=1e-3)
    assert stats.chi2.sf(g, 2) < change.p_value < 1e-90
    assert [(cell.state, cell.before, cell.after) for cell in change.cells[:2]] == [("2", 0.2, 0.3), ("0", 0.5, 0.4)]


@pytest.mark.parametrize(
    ("margins", "sample"), [((3, 4, 5), 6), ((2000, 6, 9), 12), ((14, 14), 14), ((10**6, 3000), 2100), ((40, 9, 1), 24)]
)
def test_p_value_bounds_the_exact_probability_of_one_as_small(margins, sample):
    """Enumerate the tables with these margins, except those with a negligible probability."""
    tails = itertools.product(*(range(min(margin, 60) + 1) for margin in margins[1:]))
    tables = [(sample - sum(tail), *tail) for tail in tails if 0 <= sample - sum(tail) <= margins[0]]
    probabilities = stats.multivariate_hypergeom.pmf(tables, margins, sample)
    assert probabilities.sum() == pytest.approx(1)
    p_values = np.array(
        [score_changes(create_counts(np.subtract(margins, one)), create_counts(one)).p_values[0] for one in tables]
    )
    assert p_values.min() < 0.5
    assert all(probabilities[p_values <= p_value].sum() <= p_value for p_value in p_values[p_values < 1])


@pytest.mark.parametrize(("name", "trial_count"), [("alarm", 100), ("hepar2", 50), ("link", 5)])
@pytest.mark.parametrize("sizes", [(30, 30), (3000, 20), (2000, 1000)])
def test_equal_distributions_are_not_flagged(name, trial_count, sizes):
    model, rng = load_model(name), np.random.default_rng(0)
    sampler = Sampler(model.network, model.cpds)
    pairs = (
        [count_codes(model.network, sampler.sample_codes(size, rng)) for size in sizes] for _ in range(trial_count)
    )
    assert sum(score_changes(*pair, min_divergence=0).is_changed.any() for pair in pairs) <= 0.01 * trial_count


def test_state_that_the_baseline_lacks_is_a_change():
    [change] = compare_counts(create_counts([10**6, 0]), create_counts([95, 5])).variables
    assert (change.is_changed, change.cells[0].state, change.cells[0].after) == (True, "1", 0.05)


def test_small_effect_is_significant_but_no_change():
    before, after = create_counts([5 * 10**13, 5 * 10**13]), create_counts([5001 * 10**10, 4999 * 10**10])
    [change] = compare_counts(before, after).variables
    assert (change.p_value, change.is_changed, change.divergence) == (0, False, pytest.approx(2e-8, rel=1e-3))
    assert compare_counts(before, after, min_divergence=0).variables[0].is_changed


def test_imputed_values_are_no_evidence():
    def compute_p_value(after, imputed_total):
        before = create_counts([sum(after) // 2] * 2, imputed_total)
        return compare_counts(before, create_counts(after, imputed_total)).variables[0].p_value

    assert math.log(compute_p_value([7000, 3000], 9000)) == pytest.approx(
        math.log(compute_p_value([700, 300], 0)), 0.01
    )
    assert compute_p_value([7000, 3000], 10_000) == 1


def test_invalid_comparisons_are_refused():
    counts = create_counts([1, 2])
    with pytest.raises(NetworkError, match="different networks"):
        compare_counts(counts, create_counts([1, 2, 3]))
    with pytest.raises(QueryError, match="Cannot compare 0 events with 3"):
        compare_counts(counts, create_counts([0, 0]))
    with pytest.raises(ParameterError, match="min_divergence"):
        compare_counts(counts, counts, min_divergence=math.nan)


def test_command_names_the_changed_cpd_of_two_files(workspace):
    asia = load_model("asia")
    cpds = asia.cpds.copy()
    get_cpd_rows(asia.network, cpds, asia.network.variable_indices["lung"])[0] = 0.5
    for seed, model in enumerate([asia, Model(asia.network, cpds)]):
        save_counts(count_codes(asia, model.sample_events(4000, seed)), workspace.directory / f"{seed}.parquet")
    variables = workspace.get_json("compare", "0.parquet", "1.parquet")["variables"]
    assert [variable["name"] for variable in variables if variable["is_changed"]] == [variables[0]["name"]] == ["lung"]
    cell = variables[0]["cells"][0]
    assert (cell["state"], cell["given"]) == ("yes", {"smoke": "yes"})
    assert (cell["before"], cell["after"]) == pytest.approx((0.1, 0.5), abs=0.03)
    output = workspace.run("compare", "0.parquet", "1.parquet").stdout
    assert "1 of 8 variables changed" in output
    assert f"P(lung=yes | smoke=yes) rose from {cell['before']:.3g} to {cell['after']:.3g}" in output
    assert "either two count files" in workspace.get_error("compare", "0.parquet", expected_status=2)
