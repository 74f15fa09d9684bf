"""Ticks and the half-life in a real state directory."""

import contextlib
import shutil
import time
from pathlib import Path

import pytest

from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.coordinator.records import Tick
from streambn.errors import StorageError
from tests.scripted import NETWORK, Script


def open_store(path, half_life=40.0):
    return contextlib.closing(CoordinatorStore(path, NETWORK, half_life))


def resume_ticks(path, monkeypatch, wall_time):
    monkeypatch.setattr(time, "time", lambda: wall_time)
    with open_store(path) as store:
        return store.resume_ticks(now=0)


def test_missed_ticks_are_added_at_once_and_keep_their_phase(tmp_path, monkeypatch):
    ticks = [resume_ticks(tmp_path, monkeypatch, wall_time) for wall_time in (1000, 1009, 1012, 1003 + 10**13)]
    assert ticks == [Tick(0, 0), Tick(0, -9), Tick(1, -2), Tick(10**12, -3)]


def test_wall_clock_step_back_neither_reverses_nor_postpones_ticks(tmp_path, monkeypatch, caplog):
    ticks = [resume_ticks(tmp_path, monkeypatch, wall_time) for wall_time in (1000, 1050, 200, 210)]
    assert ticks == [Tick(0, 0), Tick(5, 0), Tick(5, 0), Tick(6, 0)]
    assert "850.0 s behind" in caplog.text


@pytest.mark.parametrize("wrong_times", [[13_610], [13_610, 13_612], [13_610, 5]])
def test_correction_of_a_clock_that_was_behind_is_not_downtime(tmp_path, monkeypatch, wrong_times):
    wall_times = 100_000, *wrong_times, 100_035, 200_000
    ticks = [resume_ticks(tmp_path, monkeypatch, wall_time) for wall_time in wall_times]
    assert ticks[-2:] == [Tick(3, -5), Tick(10_000, 0)]


@pytest.mark.parametrize("running_times", [[13_600], [13_600, 100_000]])
def test_step_back_while_running_does_not_become_downtime(tmp_path, monkeypatch, running_times):
    monkeypatch.setattr(time, "time", lambda: 100_000)
    with open_store(tmp_path) as store:
        tick = store.resume_ticks(now=0)
        for wall_time in running_times:
            monkeypatch.setattr(time, "time", lambda wall_time=wall_time: wall_time)
            store.write_tick(tick, now=0).result()
    assert resume_ticks(tmp_path, monkeypatch, 100_035) == Tick(3, -5)


@pytest.mark.parametrize(
    ("stored", "requested", "remedy"),
    [
        (21_600, 3600, "Start with `half_life=6h`"),
        (21_600, None, "Start with `half_life=6h`"),
        (None, 3600, "Start without `half_life=`"),
    ],
)
def test_changed_half_life_is_refused_and_changes_nothing(tmp_path, stored, requested, remedy):
    CoordinatorStore(tmp_path, NETWORK, stored).close()
    content = (tmp_path / "state.sqlite").read_bytes()
    with pytest.raises(StorageError, match=f"{remedy}, or choose a new `state_dir=`"):
        CoordinatorStore(tmp_path, NETWORK, requested)
    assert (tmp_path / "state.sqlite").read_bytes() == content


def test_directory_size_does_not_grow_with_ticks(tmp_path):
    script = Script(40.0)
    site = script.open_site("east").acquire_levels()
    sizes = []
    for tick_count in 5, 300:
        with open_store(tmp_path) as store:
            for _ in range(tick_count):
                script.advance_clock(10)
                site.exchange_frames().flush_events(1, 1)
                store.write_tick(script.stored_tick, script.now).result()
                store.write_record(script.machine.registry.pop_changed_record()).result()
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert (script.stored_tick.number, sizes[0]) == (305, sizes[1])


def test_released_directory_with_a_half_life_opens(tmp_path, monkeypatch):
    """Tick 0 has 4,800 events, and tick 4 has 20,002 at a site with levels. The stored tick 8 began at 1,000,000 s."""
    shutil.copytree(Path(__file__).parent.parent / "stored/format-1-half-life/coordinator", tmp_path / "coordinator")
    monkeypatch.setattr(time, "time", lambda: 1_000_045.0)
    script = Script(40.0)
    with open_store(tmp_path / "coordinator") as store:
        script.stored = {record.name: record for record in store.read_records()}
        script.stored_tick = store.resume_ticks(script.now)
    script.restart_coordinator()
    answer = script.query_heads()
    assert (answer["event_count"], answer["support_count"]) == (24_802, pytest.approx(4800 / 8 + 20_002 / 4))
    # The value depends on the stored weighted counts, levels and seed.
    assert answer["probability"] == pytest.approx(0.4644746279361664, rel=1e-12)
