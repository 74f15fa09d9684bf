"""Budgets per row, against conditions (a) and (b) as docs/guarantee.md writes them. Each row is one trial."""

import numpy as np
import pytest

from streambn.counters.coordinator_counter import CoordinatorCounter
from streambn.counters.shares import Share
from streambn.counters.site_counter import SiteCounter

DEVIATION = 0.05
ROW_COUNT = 1000
# Each stream is a sequence of phases: the mean increments of a row's cells per flush.
STREAMS = {
    "dominant and rare": [(9, 1, 0)],
    "uniform": [(3, 3, 3)],
    "swap": [(3, 0.3, 0), (0.3, 30, 0), (90, 0, 0.1)],
    "new cell": [(10, 0, 0), (10, 0, 3)],
}


def compute_query_variances(counts, variances):
    """Return the variance that each row adds to a query of each of its cells."""
    row_totals = np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)
    own_terms = variances * (1 / np.maximum(counts, 1e-9) - 1 / row_totals) ** 2
    return own_terms + (variances.sum(axis=-1, keepdims=True) - variances) / row_totals**2


def create_counter(deviation=DEVIATION, *, is_per_row=True):
    return CoordinatorCounter(np.full(3 * ROW_COUNT, deviation), np.full(ROW_COUNT, 3) if is_per_row else None)


def run_stream(counter, stream, site_count=3):
    """Yield the shares, the true counts of a row and the cells' variances, after every flush."""
    rng, cell_count = np.random.default_rng(0), 3 * ROW_COUNT
    counts = np.zeros((site_count, 3), np.int64)
    sites = [SiteCounter(cell_count, seed) for seed in range(site_count)]
    shares = [Share.create_exact(np.zeros(cell_count, np.int64), seed) for seed in range(site_count)]
    for share in shares:
        counter.add_share(share)
    for means in np.repeat(STREAMS[stream], 300 // len(STREAMS[stream]), axis=0):
        index = rng.integers(site_count)
        counts[index] += rng.poisson(means)
        update = sites[index].collect_update(np.tile(counts[index], ROW_COUNT))
        increments = shares[index].compute_increments(*update, is_exact=False)
        counter.apply_update(shares[index], update.cells, increments, 0)
        sites[index].apply_grant(counter.grant_levels(shares[index], update.cells, increments))
        variances = sum((4.0 ** share.levels.astype(int) - 1) / 12 for share in shares)
        yield shares, counts.sum(axis=0), variances.reshape(-1, 3)


@pytest.mark.parametrize("site_count", [1, 5])
@pytest.mark.parametrize("stream", STREAMS)
def test_every_query_stays_within_the_row_budget(stream, site_count):
    counter, budget, max_load = create_counter(), (1 + 1e-9) * DEVIATION**2, 0
    for shares, counts, variances in run_stream(counter, stream, site_count):
        totals = sum(share.counts for share in shares).reshape(-1, 3)
        assert (variances <= budget * totals**2).all()
        for row_counts in totals, counts, counts + np.array([0, 5, 500]):
            max_load = max(max_load, compute_query_variances(row_counts, variances).max())
        assert not counter.find_cells_over_budget().size
    assert budget / 5 < max_load <= budget

    errors = counter.compute_estimates().reshape(-1, 3) - counts
    is_seen = counts > 0
    first_order_terms = errors[:, is_seen] / counts[is_seen] - errors.sum(axis=1, keepdims=True) / counts.sum()
    expected = compute_query_variances(counts, variances).mean(axis=0)[is_seen]
    np.testing.assert_allclose(np.mean(first_order_terms**2, axis=0), expected, rtol=0.2)
    assert (np.abs(first_order_terms.mean(axis=0)) <= 4 * np.sqrt(expected / ROW_COUNT)).all()


@pytest.mark.parametrize(("deviation", "is_within_budget"), [(DEVIATION, False), (DEVIATION / 2**0.5, True)])
def test_levels_granted_per_cell_are_checked_per_row(deviation, is_within_budget):
    *_, (shares, _, variances) = run_stream(create_counter(deviation, is_per_row=False), "dominant and rare", 8)
    counter = create_counter()
    for share in shares:
        counter.add_share(share)
    loads = compute_query_variances(sum(share.counts for share in shares).reshape(-1, 3), variances).max(axis=1)
    expected_cells = np.flatnonzero((loads > DEVIATION**2)[:, np.newaxis] & (variances > 0))
    assert counter.find_cells_over_budget().tolist() == expected_cells.tolist()
    assert (expected_cells.size == 0) == is_within_budget


def test_both_conditions_are_needed_to_bound_all_larger_counts():
    rng = np.random.default_rng(0)
    totals = np.floor(np.exp(rng.uniform(-1, 8, (50_000, 4))))
    variances = totals**2 * np.exp(rng.uniform(-3, 3, totals.shape))
    cell_loads = (variances / np.maximum(totals, 1) ** 2).max(axis=1)
    row_loads = compute_query_variances(totals, variances).max(axis=1)
    counts = totals + np.exp(rng.uniform(-3, 12, totals.shape)) * rng.integers(2, size=totals.shape)
    loads = compute_query_variances(counts, variances).max(axis=1)
    assert (loads <= (1 + 1e-9) * np.maximum(cell_loads, row_loads)).all()
    assert (loads <= 2 * cell_loads).all()
    assert (loads > 1.5 * cell_loads).any()
    assert (loads > 1.5 * row_loads).any()


@pytest.mark.parametrize("site_count", [2, 4, 8])
def test_sites_that_start_an_epoch_with_large_counts_all_get_levels(site_count):
    rng = np.random.default_rng(0)
    counter, cells = create_counter(), np.arange(3 * ROW_COUNT)
    counts = (10 ** rng.uniform(4, 7, len(cells))).astype(np.int64)
    shares = [Share.create_exact(counts.copy(), seed) for seed in range(site_count)]
    for share in shares:
        counter.add_share(share)
    for share in 2 * shares:
        increments = np.ones_like(cells)
        counter.apply_update(share, cells, increments, 0)
        counter.grant_levels(share, cells, increments)
    assert not counter.find_cells_over_budget().size
    assert np.mean([share.levels == 0 for share in shares]) < 0.001
