"""The half-life with real processes and the real clock.

The reference dates each batch by the wall clock alone. A batch may fall into any tick between the start of its delivery
and its acknowledgement, so a slow machine widens the reference's interval instead of failing the test. A site that
returns sends its own weights, which follow no ticks and may raise the weight of its earlier batches by up to a tick.
"""

import asyncio
import contextlib
import itertools
import math
import signal
import sqlite3
import subprocess
import time
from datetime import timedelta

import pytest
from msgspec import msgpack

import streambn
from tests.processes import wait_until

HALF_LIFE = 3.0
TICK_INTERVAL = HALF_LIFE / 4
EPSILON = 0.1
NETWORK_FILE = '[variables.coin]\nstates = ["heads", "tails"]\n'


class WeightedReference:
    def __init__(self, tick_start_time):
        self._tick_start_time = tick_start_time
        self._batches = []

    @contextlib.contextmanager
    def record_batch(self, heads, tails):
        # Events just after a tick may still join the previous one.
        first_tick = self._get_tick(time.time() - 0.05)
        yield
        self._batches.append((heads, tails, range(first_tick, self._get_tick(time.time() + 0.01) + 1)))

    def record_return(self):
        self._batches = [(heads, tails, range(ticks.start, ticks.stop + 1)) for heads, tails, ticks in self._batches]

    def check_answer(self, answer):
        probabilities = []
        for ticks in itertools.product(*(batch[2] for batch in self._batches)):
            weights = [2 ** (tick / 4) for tick in ticks]
            heads, tails = (sum(w * batch[i] for w, batch in zip(weights, self._batches, strict=True)) for i in (0, 1))
            probabilities.append(heads / (heads + tails))
        assert answer.lower <= max(probabilities) * (1 + 1e-9)
        assert answer.upper >= min(probabilities) * (1 - 1e-9)

    def wait_for_next_tick(self, tick_count):
        """Return a little after a tick, so that the next batch has only one possible tick."""
        tick = self._get_tick(time.time()) + tick_count
        time.sleep(self._tick_start_time + tick * TICK_INTERVAL + 0.06 - time.time())

    def _get_tick(self, wall_time):
        return math.floor((wall_time - self._tick_start_time) / TICK_INTERVAL)


def stop_process(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def read_tick_start_time(directory):
    with contextlib.closing(sqlite3.connect(directory / ".streambn/coordinator/state.sqlite")) as connection:
        [value] = connection.execute("SELECT value FROM entries WHERE section = 'ticks'").fetchone()
    return msgpack.decode(value)["start_time"]


@pytest.mark.system
def test_answers_follow_the_weighted_mle_through_an_offline_site_and_a_restart(workspace):
    (workspace.directory / "coin.toml").write_text(NETWORK_FILE)
    arguments = "coin.toml", "--half-life", f"{HALF_LIFE}s"
    stop_process(workspace.start_coordinator(*arguments))
    reference = WeightedReference(read_tick_start_time(workspace.directory))
    coordinator = workspace.start_coordinator(*arguments)
    west = workspace.start("site", "-", "--name", "west", "--format", "csv", stdin=subprocess.PIPE)
    west.stdin.write(b"coin\n")

    with (
        streambn.blocking.Client(workspace.endpoint, timeout=60) as client,
        streambn.blocking.Site(workspace.endpoint, name="east", timeout=60) as east,
    ):

        def add_west_events(heads, tails):
            event_count = client.get_status().event_count + heads + tails
            with reference.record_batch(heads, tails):
                west.stdin.write(b"heads\n" * heads + b"tails\n" * tails)
                west.stdin.flush()
                wait_until(lambda: client.get_status().event_count == event_count)

        def add_east_events(heads, tails):
            with reference.record_batch(heads, tails):
                east.add_events([{"coin": "heads"}] * heads + [{"coin": "tails"}] * tails)
                east.flush()

        def get_answer(**options):
            answer = client.get_probability({"coin": "heads"}, **options)
            reference.check_answer(answer)
            return answer

        wait_until(lambda: len(client.get_status().sites) == 2)
        reference.wait_for_next_tick(1)
        add_west_events(9000, 1000)
        while get_answer().epsilon == 0:
            add_west_events(1, 1)
        west.send_signal(signal.SIGSTOP)
        reference.wait_for_next_tick(6)
        add_east_events(500, 4500)
        assert get_answer().probability < 0.55  # Without decay it would be 0.63.

        stop_process(coordinator)
        reference.wait_for_next_tick(4)
        workspace.start_coordinator(*arguments, bind=workspace.endpoint)
        reference.record_return()
        assert "west" in get_answer().stale_sites
        west.send_signal(signal.SIGCONT)
        wait_until(lambda: not client.get_probability({"coin": "heads"}).stale_sites)
        reference.wait_for_next_tick(1)
        add_east_events(2000, 0)
        get_answer()
        answer = get_answer(exact=True)
        assert answer.epsilon == 0
        assert answer.support_count < answer.event_count / 2
    assert "Half-life 3s: " in workspace.run("status").stdout


@pytest.mark.system
def test_commands_refuse_an_invalid_or_changed_half_life(workspace):
    assert "at least 0.4 s" in workspace.get_error("coordinator", "asia", "--half-life", "0.1", expected_status=2)
    stop_process(workspace.start_coordinator("asia", "--half-life", "6h"))
    assert "Start with --half-life 6h" in workspace.get_error("coordinator", "asia", "--bind", "tcp://127.0.0.1:0")


def test_coordinator_ticks_without_messages():
    async def run_coordinator():
        async with streambn.Coordinator("asia", bind="tcp://127.0.0.1:0", half_life=timedelta(seconds=0.4)) as service:
            async with streambn.Site(service.endpoint, name="east") as site:
                await site.add_events(streambn.load_model("asia").sample_events(1000, seed=0))
            await asyncio.sleep(0.6)
            return service.get_status()

    status = asyncio.run(run_coordinator())
    assert (status.half_life, status.event_count) == (0.4, 1000)
    assert 0 < status.weighted_event_count < 501


def test_wall_clock_step_during_a_run_is_not_taken_for_downtime(tmp_path, monkeypatch):
    def create_coordinator():
        return streambn.Coordinator("asia", bind="tcp://127.0.0.1:0", half_life="1h", state_dir=tmp_path)

    async def run_coordinators():
        async with create_coordinator() as service, streambn.Site(service.endpoint, name="east") as site:
            await site.add_events(streambn.load_model("asia").sample_events(1000, seed=0))
            get_time = time.time
            monkeypatch.setattr(time, "time", lambda: get_time() + 86_400)
        async with create_coordinator() as service:
            return service.get_status()

    assert asyncio.run(run_coordinators()).weighted_event_count == 1000
