"""Hold many connected sites with keys at one coordinator, query it, and kill and restart it.

Run `python -m benchmarks.scale [NETWORK:SITES]...`; `--help` lists the options. The coordinator has one core, and the
sites share the others. It needs Linux.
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
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

import streambn
from benchmarks.processes import STREAMBN, wait_for_endpoint
from streambn.protocol.keys import create_key

SITES_PER_PROCESS = 250
QUERY_INTERVAL = 0.01
COORDINATOR_CORE = max(os.sched_getaffinity(0))


@dataclass
class Queries:
    latencies: list[float] = field(default_factory=list)
    stale_sites: set[str] = field(default_factory=set)


@contextlib.contextmanager
def start_process(command: list[str], cores: set[int], **streams: object) -> Iterator[psutil.Popen]:
    with psutil.Popen(command, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores), **streams) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


async def run_queries(client: streambn.Client, model: streambn.Model, seconds: float) -> Queries:
    """Start queries on a fixed schedule, so that a pause delays every query that falls into it.

    Half are joint probabilities, and half are posteriors of ten shapes with three observed variables.
    """
    events, rng, queries = model.sample_events(100, seed=1).to_pylist(), random.Random(1), Queries()
    shapes = [rng.sample(model.network.variables, 4) for _ in range(10)]

    async def run_query(index: int, start_time: float) -> None:
        event, (target, *observed) = rng.choice(events), rng.choice(shapes)
        given = {name: event[name] for name in observed}
        answer = await (client.get_posterior(target, given) if index % 2 else client.get_probability(event))
        queries.latencies.append(time.monotonic() - start_time)
        queries.stale_sites.update(answer.stale_sites)

    async with asyncio.TaskGroup() as tasks:
        first_time = time.monotonic()
        for index in range(round(seconds / QUERY_INTERVAL)):
            start_time = first_time + index * QUERY_INTERVAL
            await asyncio.sleep(start_time - time.monotonic())
            tasks.create_task(run_query(index, start_time))
    return queries


async def wait_for_sites(client: streambn.Client, site_count: int) -> None:
    async with asyncio.timeout(300):
        while sum(site.state == "open" for site in (await client.get_status()).sites) < site_count:  # noqa: ASYNC110
            await asyncio.sleep(0.25)


async def measure_migration(client: streambn.Client, model: streambn.Model) -> str:
    """Reorder the network, remove an arc and add one, while queries run."""
    old = model.network
    first, *_, last = (old.variables[index] for index in old.topological_order)
    child = next(name for name in old.variables if old.parents[name] and name != last)
    parents = old.parents | {child: old.parents[child][1:], last: tuple(dict.fromkeys([*old.parents[last], first]))}
    new = streambn.Network({name: old.states[name][::-1] for name in reversed(old.variables)}, parents)
    await asyncio.sleep(10)  # The sites earn levels again after the restart.
    query_task, start_time = asyncio.create_task(run_queries(client, model, 30)), time.monotonic()
    await client.migrate_network(new, yes=True)
    command_seconds, unbounded_seconds = time.monotonic() - start_time, 0.0
    while True:
        is_followed = all(site.network_version for site in (await client.get_status()).sites)
        if (await client.get_posterior(last)).epsilon is None:
            unbounded_seconds = time.monotonic() - start_time
        elif is_followed:
            break
        await asyncio.sleep(0.25)
    follow_seconds = time.monotonic() - start_time
    queries = await query_task
    median, longest = np.percentile(queries.latencies, [50, 100]) * 1000
    return (
        f"Migration: applied after {command_seconds:.1f} s, no bounds until {unbounded_seconds:.1f} s, "
        f"all sites converted after {follow_seconds:.1f} s. {len(queries.latencies):,} queries: "
        f"median {median:.1f} ms, longest {longest:.0f} ms, {len(queries.stale_sites)} stale sites."
    )


async def measure_scale(network: str, site_count: int, options: argparse.Namespace, directory: Path) -> str:
    names, keys, model = (
        [f"site-{index}" for index in range(site_count)],
        directory / "keys",
        streambn.load_model(network),
    )
    for name, role in [("coordinator", "coordinator"), ("reader", "admin"), *zip(names, itertools.repeat("site"))]:
        create_key(keys, name, [role])
    command = [STREAMBN, "coordinator", network, "--keys", str(keys), "--state-dir", str(directory / "state")]
    command += ["--prior", "auto", *(["--half-life", options.half_life] if options.half_life else [])]
    site_cores = os.sched_getaffinity(0) - {COORDINATOR_CORE} or {COORDINATOR_CORE}
    async with contextlib.AsyncExitStack() as stack:

        def start_coordinator(bind: str) -> tuple[psutil.Popen, str]:
            with (directory / "log").open("w") as log:
                process = stack.enter_context(start_process([*command, "--bind", bind], {COORDINATOR_CORE}, stderr=log))
            return process, wait_for_endpoint(process, directory / "log")

        coordinator, endpoint = start_coordinator("tcp://127.0.0.1:0")
        host_command = [sys.executable, "-m", "benchmarks.scale_sites"]
        host_command += ["--flush-interval", options.flush_interval] if options.flush_interval else []
        host_command += [network, endpoint, str(keys), options.interval, options.batch_size]
        hosts = [
            stack.enter_context(
                start_process(
                    host_command + names[start : start + SITES_PER_PROCESS], site_cores, stdout=subprocess.PIPE
                )
            )
            for start in range(0, site_count, SITES_PER_PROCESS)
        ]
        client = await stack.enter_async_context(streambn.Client(endpoint, keys=keys, key_name="reader", timeout=60))
        for host in hosts:
            host.stdout.readline()
        await wait_for_sites(client, site_count)
        await asyncio.sleep(options.warm_up)

        frame_count, start_time = (await client.get_status()).frame_count, time.monotonic()
        coordinator.cpu_percent()
        queries = await run_queries(client, model, options.seconds)
        cpu_percent, megabytes = coordinator.cpu_percent(), coordinator.memory_info().rss / 2**20
        report_rate = ((await client.get_status()).frame_count - frame_count) / 2 / (time.monotonic() - start_time)

        coordinator.kill()
        coordinator.wait()
        start_time = time.monotonic()
        start_coordinator(endpoint)
        await wait_for_sites(client, site_count)
        recovery_seconds = time.monotonic() - start_time

        if options.migrate:
            print(await measure_migration(client, model), flush=True)

        for host in hosts:
            host.terminate()
        event_count = sum(int(host.stdout.readline()) for host in hosts)
        assert (await client.get_status()).event_count == event_count
    median, high = np.percentile(queries.latencies, [50, 99]) * 1000
    return (
        f"| {network.upper()} | {site_count:,} | {report_rate:,.0f} | {cpu_percent:.0f}% | {megabytes:.0f} MB "
        f"| {median:.1f} ms | {high:.1f} ms | {len(queries.stale_sites)} | {recovery_seconds:.1f} s |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["alarm:1000", "alarm:5000", "munin:200"])
    parser.add_argument("--seconds", type=float, default=30, help="how long to query")
    parser.add_argument("--warm-up", type=float, default=30, help="how long the sites run before the queries")
    parser.add_argument("--interval", default="1", help="the seconds between a site's batches")
    parser.add_argument("--batch-size", default="100", help="the events in a batch")
    parser.add_argument("--flush-interval", help="the sites' flush interval, instead of the default rule")
    parser.add_argument("--half-life")
    parser.add_argument("--migrate", action="store_true", help="also migrate the network, after the restart")
    arguments = parser.parse_args()
    print("| Network | Sites | Reports/s | CPU | Memory | Median | 99th percentile | Stale sites | Back after |")
    for run in arguments.runs:
        network_name, _, count = run.partition(":")
        with tempfile.TemporaryDirectory() as work_directory:
            print(asyncio.run(measure_scale(network_name, int(count), arguments, Path(work_directory))), flush=True)
