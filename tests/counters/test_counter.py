"""Statistical tests of both halves of the counter. Every cell sees the same stream, so each is one trial."""

import random

import numpy as np
import pytest

from streambn.counters.coordinator_counter import CoordinatorCounter
from streambn.counters.shares import Share
from streambn.counters.site_counter import SiteCounter

TRIAL_COUNT = 4000
DEVIATION = 0.05
SITE_COUNT = 6
STEP_COUNT = 400


class Trials:
    def __init__(self, counter_class=CoordinatorCounter, deviation=DEVIATION, trial_count=TRIAL_COUNT):
        self.counter = counter_class(np.full(trial_count, deviation))
        self.trial_count = trial_count
        self.deviation = deviation
        self.rng = random.Random(1)
        self.counts, self.site_counters, self.shares = {}, {}, {}

    def add_events(self, site, event_count):
        if site not in self.site_counters:
            self.open_site(site)
        self.counts[site] += event_count
        cells, excesses = self.site_counters[site].collect_update(np.full(self.trial_count, self.counts[site]))
        increments = self.shares[site].compute_increments(cells, excesses, is_exact=False)
        self.counter.apply_update(self.shares[site], cells, increments, event_count)
        self.site_counters[site].apply_grant(self.counter.grant_levels(self.shares[site], cells, increments))

    def open_site(self, site):
        seed = self.rng.getrandbits(63)
        self.counts[site] = 0
        self.site_counters[site] = SiteCounter(self.trial_count, seed)
        self.shares[site] = Share.create_exact(np.zeros(self.trial_count, np.int64), seed)
        self.counter.add_share(self.shares[site])

    def close_site(self, site):
        self.counter.remove_share(self.shares[site])
        self.shares[site] = Share.create_exact(np.full(self.trial_count, self.counts[site]), 0, is_open=False)
        self.counter.add_share(self.shares[site])

    def compute_variances(self):
        return sum((4.0 ** share.levels.astype(int) - 1) / 12 for share in self.shares.values())

    def compute_errors(self):
        return self.counter.compute_estimates() - sum(self.counts.values())


def run_stream(trials, pattern):
    """Yield after each flush. The stream does not depend on the dithers."""
    rng = random.Random(2)
    for step in range(STEP_COUNT):
        if pattern == "uniform":
            site = rng.randrange(SITE_COUNT)
        elif pattern == "skewed":
            [site] = rng.choices(range(SITE_COUNT), [8.0**-index for index in range(SITE_COUNT)])
        elif pattern == "sequential":
            site = step * SITE_COUNT // STEP_COUNT
        else:
            if step and step % 50 == 0:
                trials.close_site(step // 50 - 1)
            site = step // 50 + (rng.randrange(3) if step % 50 else 0)
        trials.add_events(site, rng.randint(1, 1 + step // 20))
        yield step


def assert_invariant(trials, pattern):
    for _ in run_stream(trials, pattern):
        totals = sum(share.counts for share in trials.shares.values())
        assert (trials.compute_variances() <= (trials.deviation * totals) ** 2 + 1e-9).all(), "V exceeds B"
    np.testing.assert_allclose(trials.counter.variances / 12, trials.compute_variances())


def assert_no_bias(trials, pattern):
    for _ in run_stream(trials, pattern):
        errors = trials.compute_errors()
        assert abs(errors.mean()) <= 4 * errors.std() / np.sqrt(TRIAL_COUNT), "the estimate is biased"
    assert errors.std() > 0


def assert_bounded_variance(trials, pattern):
    for step in run_stream(trials, pattern):
        if step % 40 == 39:
            errors, scale = trials.compute_errors(), DEVIATION * sum(trials.counts.values())
            assert np.mean(errors**2) <= scale**2, "the variance exceeds its bound"
            assert np.mean(errors**2) == pytest.approx(trials.compute_variances().mean(), rel=0.1)
            for z in (2, 3):
                assert np.mean(np.abs(errors) > z * scale) <= 2 * np.exp(-(z**2) / 2)


@pytest.mark.parametrize("pattern", ["uniform", "skewed", "sequential", "membership"])
@pytest.mark.parametrize("assert_property", [assert_invariant, assert_no_bias, assert_bounded_variance])
def test_counter_has_property(assert_property, pattern):
    assert_property(Trials(), pattern)


class ClampedCounter(CoordinatorCounter):
    def compute_estimates(self):
        return np.maximum(super().compute_estimates(), self._reported_totals)


class OverspendingCounter(CoordinatorCounter):
    def _compute_budgets(self, cells):
        return 10 * super()._compute_budgets(cells)


@pytest.mark.parametrize(
    ("counter_class", "assert_property", "message"),
    [
        (ClampedCounter, assert_no_bias, "biased"),
        (OverspendingCounter, assert_invariant, "V exceeds B"),
        (OverspendingCounter, assert_bounded_variance, "variance exceeds"),
    ],
)
def test_checks_detect_a_faulty_counter(counter_class, assert_property, message):
    with pytest.raises(AssertionError, match=message):
        assert_property(Trials(counter_class), "skewed")


def test_running_totals_equal_the_sum_of_bucket_midpoints():
    trials = Trials(trial_count=20)
    for _ in run_stream(trials, "membership"):
        expected = np.zeros(20)
        for site, share in trials.shares.items():
            for cell, (level, dither) in enumerate(zip(share.levels.tolist(), share.dithers.tolist(), strict=True)):
                expected[cell] += (((trials.counts[site] + dither) >> level) << level) - dither + (2**level - 1) / 2
        assert trials.counter.compute_estimates().tolist() == expected.tolist()


def test_zero_deviation_counts_exactly():
    trials = Trials(deviation=0, trial_count=10)
    for _ in run_stream(trials, "uniform"):
        assert not trials.compute_errors().any()


def test_no_level_is_granted_for_a_bucket_narrower_than_the_flush():
    trials = Trials(deviation=0.001, trial_count=10)
    for _ in range(20):
        trials.add_events(0, 10_000)
    assert not trials.counter.variances.any()


def test_counts_near_the_limit_do_not_overflow():
    trials = Trials(trial_count=100)
    for site in range(SITE_COUNT):
        for event_count in (2**47, 1, 1, 2**46, 1):
            trials.add_events(site, event_count)
    assert trials.counter.variances.min() > 2**59
    assert trials.counter.variances.max() <= 2**62
    assert not trials.counter.find_cells_over_budget().size
    assert np.abs(trials.compute_errors()).max() < 2**33
