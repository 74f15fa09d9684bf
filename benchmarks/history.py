"""Measure the history's traffic, size and latency, and the change test's false alarms.

Run `python -m benchmarks.history [PART]...`; `--help` lists the parts. `latency` needs Linux.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import streambn
from benchmarks.processes import STREAMBN, wait_for_endpoint
from benchmarks.scale import COORDINATOR_CORE, SITES_PER_PROCESS, run_queries, start_process, wait_for_sites
from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.coordinator.history import thinning
from streambn.coordinator.instructions import SendFrame
from streambn.coordinator.settings import Settings
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.counters.readings import Reading
from streambn.networks.change_tests import score_changes
from streambn.networks.network import FloatArray
from streambn.networks.sampling import Sampler
from streambn.protocol.keys import create_key
from streambn.sites import state_machine

HOUR, DAY = 3600, 86_400
EVENT_RATE = 100
FLUSH_INTERVAL = 5
# For each frame, half of what docs/traffic.md gives for a report and its ack. A further TCP segment has IP and TCP's.
HEADER_BYTES, SEGMENT_BYTES, SEGMENT_HEADER_BYTES = 80, 1448, 52


def count_sample(model: streambn.Model, event_count: int, rng: np.random.Generator) -> streambn.Counts:
    estimator = streambn.Estimator(model)
    estimator.add_events(Sampler(model.network, model.cpds).sample_codes(event_count, rng))
    return estimator.get_counts()


def draw_reading(network: streambn.Network, shares: FloatArray, seconds: float, rng: np.random.Generator) -> Reading:
    """Draw each cell independently, which is far cheaper than sampling a year of events."""
    counts = rng.poisson(shares * EVENT_RATE * seconds)
    return Reading(counts, int(np.add.reduceat(counts, network.cell_offsets[:-1]).max()))


def measure_traffic(name: str, age_days: int, rng: np.random.Generator) -> str:
    """Run four sites with `age_days` of counts on a simulated clock, and compare a record with the second hour."""
    model, now, byte_count = streambn.load_model(name), 0.0, 0
    shares = count_sample(model, 50_000, rng).cell_counts / 50_000
    coordinator = CoordinatorStateMachine(Settings(model.network), random.Random(1))
    sites = {
        b"%d" % index: state_machine.SiteStateMachine(str(index), None, random.Random(index)) for index in range(4)
    }

    def deliver_frames(route: bytes, instructions: list[object]) -> None:
        nonlocal byte_count
        for one in instructions:
            if isinstance(one, SendFrame | state_machine.SendFrame):
                byte_count += len(one.frame) + HEADER_BYTES + len(one.frame) // SEGMENT_BYTES * SEGMENT_HEADER_BYTES
            if isinstance(one, SendFrame):
                deliver_frames(one.route, sites[one.route].handle_frame(one.frame, now))
            elif isinstance(one, state_machine.SendFrame):
                deliver_frames(route, coordinator.handle_frame(route, one.frame, now))

    for route, site in sites.items():
        deliver_frames(route, site.handle_timer(now))
    for _ in range(2):
        byte_count = 0
        for _ in range(HOUR // FLUSH_INTERVAL):
            seconds, now = FLUSH_INTERVAL if now else age_days * DAY, now + FLUSH_INTERVAL
            for route, site in sites.items():
                reading = draw_reading(model.network, shares, seconds, rng)
                site.add_counts(reading.counts, reading.event_count, now)
                site.request_flush()
                deliver_frames(route, site.handle_timer(now))
        hour_bytes, byte_count = byte_count, 0
        deliver_frames(b"", coordinator.history.request_record(30, now))
    return f"| {name} | {age_days} d | {hour_bytes // 4:,} B | {byte_count // 4:,} B | {byte_count / hour_bytes:.1%} |"


def list_kept_times(end_time: int) -> list[int]:
    """Return the milliseconds of the hourly records that remain after a year."""
    times = [1000 * (end_time - age) for age in range(365 * DAY, 0, -HOUR)]
    return sorted(set(times).difference(thinning.list_expired_times(times)))


def measure_size(site_count: int, directory: Path, rng: np.random.Generator) -> None:
    model, times = streambn.load_model("alarm"), list_kept_times(int(time.time()) // HOUR * HOUR)
    shares = count_sample(model, 1_000_000, rng).cell_counts / 1_000_000
    readings = {
        f"site-{index}": Reading(np.zeros(model.network.cell_count, np.int64), 0) for index in range(site_count)
    }
    with contextlib.closing(CoordinatorStore(directory, model.network)) as store:
        for previous_time, record_time in itertools.pairwise([times[0] - 1000 * HOUR, *times]):
            for name, old in readings.items():
                new = draw_reading(model.network, shares, (record_time - previous_time) / 1000, rng)
                readings[name] = Reading(old.counts + new.counts, old.event_count + new.event_count)
            start_time = time.process_time()
            store.history.add_record(record_time, readings, set())
        record_seconds, history = time.process_time() - start_time, store.history.describe_history()
    start_time = time.process_time()
    CoordinatorStore(directory, model.network).close()
    print(
        f"{site_count:,} sites: {len(history.records)} records, {history.thinned_count} thinned for size; "
        f"{(directory / 'state.sqlite').stat().st_size / 2**20:.0f} MiB on disk, {history.size / 2**20:.0f} MiB by its "
        f"own count. CPU time: {record_seconds:.2f} s for a record, {time.process_time() - start_time:.1f} s to open."
    )


async def measure_latency(site_count: int, directory: Path) -> None:
    """Query connected sites without and with a record every 3 s, on the year that `measure_size` has left, if any."""
    names, keys, model = (
        [f"live-{index}" for index in range(site_count)],
        directory / "keys",
        streambn.load_model("alarm"),
    )
    for name, role in [("coordinator", "coordinator"), ("admin", "admin"), *zip(names, itertools.repeat("site"))]:
        create_key(keys, name, [role])
    async with contextlib.AsyncExitStack() as stack:
        command = [STREAMBN, "coordinator", "alarm", "--bind", "tcp://127.0.0.1:0", "--prior", "auto"]
        command += ["--keys", str(keys), "--state-dir", str(directory)]
        with (directory / "log").open("w") as log:
            coordinator = stack.enter_context(start_process(command, {COORDINATOR_CORE}, stderr=log))
        endpoint = wait_for_endpoint(coordinator, directory / "log")
        site_cores = os.sched_getaffinity(0) - {COORDINATOR_CORE} or {COORDINATOR_CORE}
        for start in range(0, site_count, SITES_PER_PROCESS):
            command = [sys.executable, "-m", "benchmarks.scale_sites", "alarm", endpoint, str(keys), "1", "100"]
            command += names[start : start + SITES_PER_PROCESS]
            stack.enter_context(start_process(command, site_cores, stdout=subprocess.DEVNULL))
        client = await stack.enter_async_context(streambn.Client(endpoint, keys=keys, key_name="admin", timeout=60))
        await wait_for_sites(client, site_count)
        await asyncio.sleep(10)
        times = []
        for has_records in (False, True):
            queries = asyncio.create_task(run_queries(client, model, 12))
            while has_records and not queries.done():
                times.append((await asyncio.gather(client.record_history(), asyncio.sleep(3)))[0].time)
            median, high = np.percentile((await queries).latencies, [50, 99]) * 1000
            print(f"Queries with{'' if has_records else 'out'} records: median {median:.1f} ms, 99% {high:.1f} ms.")
        for selection in (["--since", times[0].isoformat()], ["--site", names[0]]):
            command = [STREAMBN, "compare", "--connect", endpoint, "--keys", str(keys), "--key-name", "admin"]
            command += ["--timeout", "60"]
            durations = []
            for _ in range(3):
                start_time = time.monotonic()
                await asyncio.to_thread(subprocess.run, command + selection, check=True, capture_output=True)
                durations.append(time.monotonic() - start_time)
            print(f"`compare {selection[0]}`: median {np.median(durations):.2f} s.")


def measure_false_alarms(name: str, trial_count: int, rng: np.random.Generator) -> str:
    """Compare samples of one model with `min_divergence=0`, so that only the p-value prevents an alarm."""
    model, sizes = streambn.load_model(name), [(20, 20), (300, 300), (5000, 30), (5000, 1000)]
    samples = ([count_sample(model, size, rng) for size in pair] for pair in sizes for _ in range(trial_count))
    alarm_count = sum(score_changes(*pair, min_divergence=0).is_changed.any() for pair in samples)
    return f"{name}: {alarm_count} of {len(sizes) * trial_count:,} comparisons flag a variable."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["traffic", "size", "latency", "alarms"], help="default: %(default)s"
    )
    parser.add_argument("--sites", type=int, default=1000)
    parser.add_argument("--networks", nargs="+", default=["asia", "alarm", "hepar2", "link"])
    arguments, generator = parser.parse_args(), np.random.default_rng(1)
    if "traffic" in arguments.parts:
        print("| Network | Age | A site's hour | Its record | Share |")
        for network_name, age in itertools.product(arguments.networks, (1, 365)):
            print(measure_traffic(network_name, age, generator), flush=True)
    with tempfile.TemporaryDirectory() as state_directory:
        if "size" in arguments.parts:
            measure_size(arguments.sites, Path(state_directory), generator)
        if "latency" in arguments.parts:
            asyncio.run(measure_latency(arguments.sites, Path(state_directory)))
    for network_name in arguments.networks if "alarms" in arguments.parts else ():
        print(
            measure_false_alarms(network_name, 25 if network_name in ("link", "munin") else 250, generator), flush=True
        )
