"""The inequalities in the proof of docs/guarantee.md, by exact enumeration or on a grid."""

import itertools
import math

import numpy as np
import pytest

from streambn import Network
from streambn.counters.allocations import compute_budgets

VARIABLE_COUNT = 3
GRANT_COUNT = 12


def enumerate_errors(seed):
    """Return the relative errors of rows of two cells, in every equally likely outcome of adaptive grants.

    Each grant adds a fair sign times a step. Its cell and its step depend on the earlier signs, and each cell's squared
    steps add up to at most 1.
    """
    rng = np.random.default_rng(seed)
    errors, slack = np.zeros((1, 2 * VARIABLE_COUNT)), np.ones((1, 2 * VARIABLE_COUNT))
    for _ in range(GRANT_COUNT):
        outcomes = np.arange(len(errors))
        cells = (slack + rng.uniform(0, 0.5) * np.abs(errors)).argmax(axis=1)
        steps = np.zeros_like(errors)
        steps[outcomes, cells] = np.sqrt(slack[outcomes, cells] * np.where(errors.sum(axis=1) > 0, rng.random(), 0.7))
        errors, slack = np.concatenate([errors + steps, errors - steps]), np.tile(slack - steps**2, (2, 1))
    return errors.reshape(-1, VARIABLE_COUNT, 2)


def compute_terms(seed, deviations, rare_share=0.02):
    """Return `a` and `b` with a column for each variable's cells."""
    cell_errors = enumerate_errors(seed) * deviations[:, np.newaxis]
    return cell_errors, (cell_errors @ [rare_share, 1 - rare_share])[..., np.newaxis]


def test_dither_bits_are_fair_and_give_the_stated_variance():
    for level, count in itertools.product(range(6), (0, 5, 37)):
        sums = count + np.arange(64)
        errors = (2**level - 1) / 2 - sums % 2**level
        assert errors.tolist() == (0 * sums + sum(2**b * (0.5 - (sums >> b & 1)) for b in range(level))).tolist()
        assert np.mean(errors**2) == (4**level - 1) / 12
        assert ((sums >> level & 1).reshape(-1, 2**level).mean(axis=0) == 0.5).all()


@pytest.mark.parametrize("m", [0.01, 0.2, 0.5])
def test_log_ratio_is_within_the_quadratic_remainders(m):
    a, b = np.meshgrid(*2 * [np.linspace(-m, m, 201)])
    remainders = np.log1p(a) - np.log1p(b) - (a - b)
    assert (remainders <= b**2 / (2 * (1 - m)) + 1e-15).all()
    assert (remainders >= -(a**2) / (2 * (1 - m)) - 1e-15).all()


@pytest.mark.parametrize("seed", range(5))
def test_moment_generating_functions_are_bounded(seed):
    deviations, m = np.array([0.02, 0.03, 0.05]), 0.25
    a, b = (errors[..., 0] for errors in compute_terms(seed, deviations))
    first_order_terms, squares = (a - b).sum(axis=1), deviations**2
    variance, c = 2 * squares.sum(), 2 * squares.max() / (1 - m)
    for sign, errors in (1, b), (-1, a):
        square_sums = (errors**2).sum(axis=1)
        for theta in np.linspace(0.01, 0.5, 10) / squares.max():
            product = np.prod(1 - theta * squares) ** -0.5
            assert np.exp(theta * square_sums / 2).mean() <= product <= math.exp(math.log(2) * theta * squares.sum())
        for exponent in np.linspace(0.005, 0.9, 30) / c:
            assert np.log(np.exp(sign * exponent * first_order_terms).mean()) <= exponent**2 * variance / 2
            moment = np.exp(exponent * (sign * first_order_terms + square_sums / (2 * (1 - m)))).mean()
            expected = exponent * math.log(2) * squares.sum() / (1 - m) + exponent**2 * variance / (
                2 * (1 - c * exponent)
            )
            assert math.log(moment) <= expected


@pytest.mark.parametrize("seed", range(5))
def test_moments_of_a_marginal_are_at_most_the_mean_of_the_joint_moments(seed):
    a, b = compute_terms(seed, np.array([0.02, 0.03, 0.05]))
    assignments = np.array(list(np.ndindex(2, 2, 2)))
    ratios = ((1 + a) / (1 + b))[:, np.arange(VARIABLE_COUNT), assignments].prod(axis=2)
    weights = np.random.default_rng(seed).dirichlet(np.full(len(assignments), 0.3))
    for power in -40, -0.5, 1.5, 40:
        assert np.mean((ratios @ weights) ** power) <= np.mean(ratios**power, axis=0) @ weights


@pytest.mark.parametrize("variable_count", [1, 3, 40])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 0.01), (1, 0.999), (1, 0.2), (0.01, 1e-6)])
def test_moment_bound_is_the_minimum_of_the_chernoff_bound_at_an_exponent_above_1(variable_count, epsilon, delta):
    budgets = compute_budgets(Network({f"v{i}": ["x", "y"] for i in range(variable_count)}), "tight", epsilon, delta)
    squares, variance = budgets.deviations**2, budgets.row_variances.sum()
    m = math.sqrt(2 * math.log(4 * variable_count / (0.01 * delta)) * squares.max())
    if m > 0.5:
        assert budgets.compute_moment_bound() == math.inf
        return
    assert 2 * variable_count * 2 * math.exp(-(m**2) / (2 * squares.max())) == pytest.approx(0.01 * delta)
    c = 2 * squares.max() / (1 - m)
    exponent = np.geomspace(1e-5, 0.9999, 20_000) / c
    log_moments = exponent * math.log(2) * squares.sum() / (1 - m) + exponent**2 * variance / (2 * (1 - c * exponent))
    bounds = (log_moments - math.log(0.99 * delta / 2)) / exponent
    assert budgets.compute_moment_bound() == pytest.approx(bounds.min(), rel=1e-5)
    assert exponent[bounds.argmin()] >= 1


@pytest.mark.parametrize("variable_count", [1, 3, 40])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 0.01), (1, 0.2)])
@pytest.mark.parametrize("cell_part", [0, 0.5, 1])
def test_gaussian_errors_that_exhaust_every_budget_fail_less_often_than_delta(
    variable_count, epsilon, delta, cell_part
):
    """`cell_part` of each row's variance is in the queried rare cell, and the rest in the dominant one."""
    budgets = compute_budgets(Network({f"v{i}": ["x", "y"] for i in range(variable_count)}), "tight", epsilon, delta)
    errors = np.random.default_rng(0).standard_normal((2, 20_000, variable_count))
    a, b = (
        cell_errors * np.minimum(np.sqrt(part * budgets.row_variances), budgets.deviations)
        for cell_errors, part in zip(errors, (cell_part, 1 - cell_part), strict=True)
    )
    log_ratios = (np.log1p(np.maximum(a, -0.5)) - np.log1p(np.maximum(b, -0.5))).sum(axis=1)
    assert np.mean(np.abs(log_ratios) > epsilon) <= delta
