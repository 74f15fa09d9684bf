"""The half-life on the state machines, with expected values that can be checked by hand."""

import math
from datetime import timedelta

import numpy as np
import pytest

from streambn import Network
from streambn.coordinator.half_life import parse_half_life
from streambn.coordinator.instructions import CommitTick
from streambn.coordinator.settings import Settings
from streambn.durations import format_duration
from streambn.errors import ParameterError
from streambn.protocol.requests import RemoveCall, RetireCall, StatusCall
from streambn.queries import QueryEngine
from streambn.simulation.cluster import Cluster
from tests.scripted import Script

HALF_LIFE = 4.0


@pytest.fixture
def script():
    return Script(HALF_LIFE)


def assert_weighted_counts(script, heads, tails):
    answer = script.query_heads()
    assert answer["epsilon"] == 0
    assert answer["probability"] == pytest.approx(heads / (heads + tails), rel=1e-12, abs=0)
    assert answer["support_count"] == pytest.approx(heads + tails, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "value",
    [21_600, 21_600.0, np.int64(21_600), "21600", "6h", " 6 H ", "6 hours", "0.25d", "5h60m", timedelta(hours=6)],
)
def test_equal_durations_give_one_half_life(value):
    assert format_duration(parse_half_life(value)) == "6h"


@pytest.mark.parametrize(
    "value", ["", "h", "6x", "6h30", "-6h", "1M", "1,5h", "500ms", "nan", math.inf, True, [6], np.timedelta64(6, "h")]
)
def test_invalid_half_life_is_refused_with_the_units(value):
    with pytest.raises(ParameterError, match="such as 6h"):
        parse_half_life(value)


@pytest.mark.parametrize("value", [0, -1, "0.39s", timedelta(0)])
def test_half_life_below_the_limit_is_refused(value):
    with pytest.raises(ParameterError, match=r"at least 0\.4 s"):
        parse_half_life(value)


def test_weight_halves_after_each_half_life_and_event_count_does_not(script):
    site = script.open_site("east").flush_events(800)
    script.advance_clock(2 * HALF_LIFE)
    site.flush_events(0, 100)
    assert_weighted_counts(script, 200, 100)
    status = script.send_call(StatusCall())
    assert (status["event_count"], status["half_life"]) == (900, HALF_LIFE)
    assert status["weighted_event_count"] == pytest.approx(300)
    assert status["variables"][0]["skipped_share"] == 0


def test_tick_commits_one_number_and_ends_only_epochs_with_levels(script):
    exact_site, site = script.open_site("west").flush_events(500), script.open_site("east").acquire_levels()
    script.store_changed_records()
    script.now = 1
    [commit] = script.machine.handle_timer(script.now)
    assert isinstance(commit, CommitTick)
    script.advance_clock(0.5)
    assert (len(site.outbox), len(exact_site.outbox)) == (1, 0)
    assert script.machine.registry.pop_changed_record() is None
    answer = script.query_heads()
    assert (answer["epsilon"], answer["stale_sites"]) == (0.1, [])


def test_epochs_end_one_by_one_within_half_a_tick(script):
    sites = [script.open_site(f"site-{index}").acquire_levels() for index in range(3)]
    ended_counts = []
    for _ in sites:
        script.run_next_timer()
        ended_counts.append(sum(len(site.outbox) for site in sites))
    assert ended_counts == [1, 2, 3]
    assert script.now < 1.5


def test_counts_concealed_by_a_bucket_keep_their_tick(script):
    site = script.open_site("east").acquire_levels().flush_events(2, 0)
    assert script.get_counts() == {"east": [10_001, 10_001]}
    script.advance_clock(30 * HALF_LIFE)
    site.exchange_frames().flush_events(0, 1)
    assert_weighted_counts(script, 10_003 / 2**30, 10_001 / 2**30 + 1)


def test_offline_site_decays_within_the_bound_and_its_backlog_is_new(script):
    offline_site, site = script.open_site("east").acquire_levels(), script.open_site("west")
    script.advance_clock(3 * HALF_LIFE)
    site.flush_events(0, 2500)
    answer = script.query_heads()
    assert answer["lower"] < 1250 / 5000 < answer["upper"]
    offline_site.add_events(100_000)
    offline_site.exchange_frames()
    assert script.query_heads()["probability"] == pytest.approx(101_250 / 105_000, rel=1e-3)


def test_suspended_coordinator_applies_its_ticks_before_the_next_report(script):
    sites = [script.open_site(name).acquire_levels() for name in ("east", "west")]
    script.now += 50 * HALF_LIFE
    sites[1].flush_events(100_000)
    assert script.query_heads()["probability"] == pytest.approx(1)


def test_closed_site_decays_and_its_next_run_is_new(script):
    site = script.open_site("east").acquire_levels()
    site.request_close()
    site.exchange_frames()
    script.advance_clock(HALF_LIFE)
    next_run = script.start_site("east", site.stored)
    next_run.add_events(7)
    next_run.exchange_frames()
    assert_weighted_counts(script, 10_001 / 2 + 7, 10_001 / 2)


def test_retired_site_decays_with_its_bound(script):
    script.open_site("east").acquire_levels()
    script.send_call(RetireCall("east"))
    script.advance_clock(HALF_LIFE)
    answer = script.query_heads(exact_timeout=5)
    assert (answer["epsilon"], answer["support_count"]) == (0.1, pytest.approx(10_001))


def test_replacement_keeps_the_ages_in_its_directory(script):
    site = script.open_site("east").flush_events(800)
    script.advance_clock(HALF_LIFE)
    site.flush_events(0, 100)
    script.open_site("east", site.stored, replace=True)
    assert_weighted_counts(script, 400, 100)


def test_removal_leaves_no_rounding_error_in_much_older_counts(script):
    script.open_site("east").flush_events(3, 1)
    script.advance_clock(100 * HALF_LIFE)
    script.open_site("west").flush_events(10**9, 10**9)
    script.send_call(RemoveCall("west"))
    assert_weighted_counts(script, 3 / 2**100, 1 / 2**100)


def test_prior_does_not_decay(script):
    script.restart_coordinator(prior=1)
    script.open_site("east").flush_events(16)
    script.advance_clock(3 * HALF_LIFE)
    assert script.query_heads()["probability"] == pytest.approx(3 / 4)


@pytest.mark.parametrize("half_life_count", [399, 540, 1030, 1074, 10**9])
def test_underflow_keeps_the_row_and_its_bound(script, half_life_count):
    script.open_site("east").flush_events(20_000).acquire_levels()
    script.now += half_life_count * HALF_LIFE
    answer = script.query_heads()
    assert answer["lower"] < 0.75 < answer["upper"]


def test_product_of_minimal_weights_has_a_finite_log_probability():
    network = Network({name: ["old", "new"] for name in "abcde"}, edges=list(zip("abcd", "bcde", strict=True)))
    cluster = Cluster(Settings(network, half_life=HALF_LIFE), seed=0)
    cluster.open_site("east")
    cluster.add_counts("east", np.tile([1, 0], network.cell_count // 2), 2)
    cluster.coordinator.handle_timer(10**6)
    cluster.add_counts("east", np.tile([0, 1], network.cell_count // 2), 2)
    engine = QueryEngine(network)
    answer = engine.answer_query(
        engine.parse_query(dict.fromkeys("abcd", "old"), {}), cluster.coordinator.views.get_view(0)
    )
    assert answer.log_probability == pytest.approx(-4 * 400 * math.log(2))


def test_credible_interval_counts_weighted_events_by_their_effective_number(script):
    site = script.open_site("east").flush_events(800)
    script.advance_clock(2 * HALF_LIFE)
    site.flush_events(0, 200)
    # The weights sum to 400, and their squares to 250.
    margin = 1.96 * math.sqrt(0.25 / (400**2 / 250))
    answer = script.query_heads()
    assert (answer["credible_lower"], answer["credible_upper"]) == pytest.approx((0.5 - margin, 0.5 + margin), abs=2e-4)
