"""Ages that count from the site, with a real state directory and clocks that the test sets."""

import contextlib
import math
import shutil
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec import msgpack, structs

from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.coordinator.records import Tick
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.sites.checkpoint import SiteStore
from tests.scripted import NETWORK, Script

HALF_LIFE = 4.0
YEAR = 3e7


@pytest.fixture
def script():
    return Script(HALF_LIFE)


@pytest.fixture
def restart_site(script, tmp_path, monkeypatch):
    def restart_site(site, downtime, clock_step=0):
        monkeypatch.setattr(time, "time", lambda: 1e9)
        with contextlib.closing(SiteStore(tmp_path, "east")) as store:
            store.commit_checkpoint(site.stored)
        script.advance_clock(downtime)
        monkeypatch.setattr(time, "time", lambda: 1e9 + downtime + clock_step)
        with contextlib.closing(SiteStore(tmp_path, "east")) as store:
            return script.start_site("east", store.checkpoint)

    return restart_site


def get_weighted_counts(script):
    answer = script.query_heads()
    return [answer["support_count"] * share for share in (answer["probability"], 1 - answer["probability"])]


@pytest.mark.parametrize("has_final_report", [False, True])
def test_backlog_has_the_ages_of_its_batches(script, has_final_report):
    site = script.open_site("east")
    for heads, tails in (1024, 0), (0, 64):
        site.add_events(heads, tails)
        script.advance_clock(5 * HALF_LIFE)
    if has_final_report:
        site.request_close()
    site.exchange_frames()
    assert get_weighted_counts(script) == pytest.approx([1, 2])
    assert site.machine.is_closed == has_final_report


def test_exact_query_gives_unreported_events_their_age(script):
    site = script.open_site("east", flush_interval=1000)
    site.add_events(1024)
    script.advance_clock(10 * HALF_LIFE)
    script.query_heads(exact_timeout=5)
    site.exchange_frames()
    assert script.replies[-1]["support_count"] == pytest.approx(1)


def test_delayed_welcome_does_not_change_ages(script):
    site = script.start_site("east", script.open_site("east").flush_events(1024).stored)
    welcome = script.send_frame(site.route, site.outbox.pop())
    script.advance_clock(10 * HALF_LIFE)
    site.add_events(0, 8)
    script.deliver_frames(welcome)
    site.exchange_frames()
    assert get_weighted_counts(script) == pytest.approx([1, 8])


def test_round_trip_of_many_ticks_delivers_events(script):
    site = script.start_site("east")
    for _ in range(12):
        script.advance_clock(6)
        if site.outbox:
            site.exchange_frame()
        if site.machine.checkpoint and not site.machine.checkpoint.event_count:
            site.add_events(5)
    assert script.get_counts() == {"east": [5, 0]}


@pytest.mark.parametrize("clock_step", [0, YEAR, -YEAR])
def test_run_that_met_the_coordinator_needs_no_system_clock(script, restart_site, clock_step):
    site = script.open_site("east").flush_events(2048)
    script.advance_clock(HALF_LIFE)
    site.add_events(0, 4096)
    site.request_close()
    restart_site(site, 10 * HALF_LIFE, clock_step).exchange_frames()
    assert get_weighted_counts(script) == pytest.approx([1, 4])


@pytest.mark.parametrize(("clock_step", "expected_weight"), [(0, 8), (YEAR, 4), (-YEAR, 64)])
def test_offline_run_is_dated_between_the_two_welcomes(script, restart_site, clock_step, expected_weight):
    offline_run = restart_site(script.open_site("east").flush_events(16), HALF_LIFE)
    offline_run.add_events(0, 64)
    offline_run.request_close()
    restart_site(offline_run, 3 * HALF_LIFE, clock_step).exchange_frames()
    assert get_weighted_counts(script) == pytest.approx([1, expected_weight])


def test_lost_coordinator_directory_loses_no_ages(script):
    script.advance_clock(100)
    site = script.open_site("east").flush_events(1024)
    script.advance_clock(10 * HALF_LIFE)
    script.stored, script.stored_tick = {}, Tick(0, script.now, clock_id=1)
    script.restart_coordinator()
    site.flush_events(0, 3)
    assert get_weighted_counts(script) == pytest.approx([1, 3])


def test_site_without_weights_adopts_those_of_its_released_record(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent.parent / "stored/format-1-half-life/coordinator", tmp_path / "coordinator")
    monkeypatch.setattr(time, "time", lambda: 1_000_040.0)
    script = Script(40.0)
    checkpoint = script.open_site("template").stored
    with contextlib.closing(CoordinatorStore(tmp_path / "coordinator", NETWORK, 40.0)) as store:
        record = min(store.read_records(), key=lambda record: record.event_count)
        script.stored, script.stored_tick = {record.name: record}, store.resume_ticks(script.now)
    script.restart_coordinator()
    checkpoint.incarnation, checkpoint.run_totals = record.incarnation, {record.run_id: record.event_count}
    checkpoint.counts, checkpoint.event_count, checkpoint.weights = record.share.counts.copy(), record.event_count, None
    site = script.start_site(record.name, checkpoint)
    site.request_close()
    site.exchange_frames()
    assert sum(get_weighted_counts(script)) == pytest.approx(record.event_count / 8)
    script.open_site(record.name, site.stored, replace=True)
    assert sum(get_weighted_counts(script)) == pytest.approx(record.event_count / 8)


@pytest.mark.parametrize("seed", range(10))
def test_snapshot_lowers_no_weight_and_each_weight_is_within_three_ticks(script, seed):
    """Steps 2 and 3 of the proof in docs/half-life.md, through outages of random lengths."""
    rng, batches = np.random.default_rng(seed), []
    site, counter = script.open_site("east"), script.machine.registry.counter
    for _ in range(40):
        batches.append((script.now, rng.integers(1, 100, 2)))
        site.add_events(*batches[-1][1].tolist())
        script.advance_clock(float(rng.choice([0.2, 0.9, 1.9, 2.1, 7])))
        if rng.random() < 0.5:
            continue
        previous_counts = counter.compute_estimates()
        site.machine.request_claims(frozenset())
        site.run_timer()
        while site.outbox:
            has_levels = counter.variances.any()
            site.exchange_frame()
            assert not counter.find_cells_over_budget().size
            previous_counts = 0 if has_levels else previous_counts
        weighted = script.machine.registry.records["east"].share.weighted
        assert (weighted.counts >= previous_counts * (1 - 1e-12)).all()
        expected = sum(counts * 0.5 ** ((script.now - count_time) / HALF_LIFE) for count_time, counts in batches)
        assert np.abs(np.log2(weighted.counts / expected)).max() <= 3 / 4


def test_returning_site_keeps_the_budget_of_an_offline_one(script):
    """The site's own weights are lower than its record's, because its clock has run fast."""
    site = script.open_site("east").flush_events(10**7, 10**7)
    script.open_site("west").acquire_levels()
    site.stored.weights.confirmed[:] = site.stored.weights.pending[:] = 0
    script.open_site("east", site.stored)
    answer = script.query_heads()
    assert (answer["awaited_sites"], answer["support_count"]) == ([], 20_020_002)


def test_outage_does_not_grow_the_stored_state(script):
    site, sizes = script.open_site("east"), set()
    for _ in range(300):
        script.now += HALF_LIFE
        site.add_events(1, 1)
        sizes.add(sum(np.size(value) for value in vars(site.stored.weights).values()))
    assert sizes == {2 * (NETWORK.cell_count + 2) + 8}


def test_messages_have_no_field_for_ages_without_a_half_life():
    script = Script()
    site, lengths = script.start_site("east"), {}
    for step in range(6):
        for _, reply in (replies := script.send_frame(site.route, frame := site.outbox.pop(0))):
            lengths |= {fields[0]: len(fields) for fields in map(msgpack.decode, (frame, reply))}
        script.deliver_frames(replies)
        script.now += 1000
        if step:
            site.machine.request_flush()
            site.add_events(1)
    assert (lengths[1], lengths[2], lengths[3], site.stored.weights) == (7, 8, 5, None)


@pytest.mark.parametrize("weights", [b"x", struct.pack("<2d", math.nan, 0), struct.pack("<2d", -1, 0)])
def test_invalid_weights_are_refused(script, weights):
    site = script.start_site("east").exchange_frame()
    snapshot = structs.replace(decode_upstream(site.outbox.pop()), weights=weights)
    [(_, reply)] = script.send_frame(site.route, encode_message(snapshot))
    assert "`weights`" in decode_downstream(reply).message
    assert script.get_counts() == {}
