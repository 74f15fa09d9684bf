"""Measurements on real sockets. Each runs in a new network namespace, whose IP counters see nothing else."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import zmq

import streambn
from benchmarks.wire import workload
from streambn.events.batches import CountedBatch
from streambn.protocol.keys import create_key

# Frame sizes on both sides of the steps in ZeroMQ's and TCP's headers, and then at intervals.
CALIBRATION_SIZES = [8, 200, 260, 1380, 1460, 4000, 16_000, 64_000, 1_000_000, 16_000_000]

_CALIBRATION_EXCHANGE_COUNT = 10
# Longer than TCP's delayed acknowledgement.
_CALIBRATION_PAUSE = 0.25


def run_in_namespace(function_name: str, *arguments: object) -> object:
    """Call a function of this module in a process whose loopback has Ethernet's MTU and no segmentation offload."""
    script = 'ip link set lo up mtu 1500 gso_max_segs 1 && exec "$@"'
    command = [sys.executable, "-m", "benchmarks.wire.namespace", function_name, json.dumps(arguments)]
    return json.loads(
        subprocess.check_output(["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *command])
    )


def read_ip_bytes() -> int:
    names, values = (line.split() for line in Path("/proc/net/netstat").read_text().splitlines() if "IpExt" in line)
    return int(values[names.index("InOctets")])


def calibrate_exchanges(has_keys: bool) -> list[float]:
    """Return the median IP bytes of a frame of each calibration size and its reply, which has the smallest size."""
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router, context.socket(zmq.DEALER) as dealer:
        if has_keys:
            dealer.curve_serverkey, router.curve_secretkey = zmq.curve_keypair()
            dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
            router.curve_server = True
        dealer.connect(f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}")

        def exchange_frames(size: int) -> int:
            start_bytes = read_ip_bytes()
            dealer.send(bytes(size))
            router.send_multipart([router.recv_multipart()[0], bytes(CALIBRATION_SIZES[0])])
            dealer.recv()
            time.sleep(_CALIBRATION_PAUSE)
            return read_ip_bytes() - start_bytes

        exchange_frames(CALIBRATION_SIZES[0])
        return [
            statistics.median(exchange_frames(size) for _ in range(_CALIBRATION_EXCHANGE_COUNT))
            for size in CALIBRATION_SIZES
        ]


def measure_services(network: str, rate: int, age: int, has_keys: bool, has_exact_queries: bool) -> float:
    """Return the IP bytes per event of a real coordinator and sites. Exact queries stop when the window starts."""
    with tempfile.TemporaryDirectory() as directory:
        for name, role in {"coordinator": "coordinator", "reader": "reader"}.items():
            create_key(directory, name, [role])
        for name in workload.SITE_NAMES:
            create_key(directory, name, ["site"])
        keys = directory if has_keys else None
        return asyncio.run(_run_services(workload.load_truth(network), rate, age, keys, has_exact_queries))


async def _run_services(truth: streambn.Model, rate: int, age: int, keys: str | None, has_exact_queries: bool) -> float:
    stream = workload.create_stream(truth, workload.count_window_events(rate))
    frequencies = workload.measure_frequencies(truth)
    batch_size = rate // workload.BATCHES_PER_SECOND
    async with contextlib.AsyncExitStack() as stack:
        coordinator = streambn.Coordinator(truth.network, bind="tcp://127.0.0.1:0", keys=keys)
        endpoint = (await stack.enter_async_context(coordinator)).endpoint
        client = await stack.enter_async_context(streambn.Client(endpoint, keys=keys, key_name=keys and "reader"))
        sites = {
            name: await stack.enter_async_context(streambn.Site(endpoint, name=name, keys=keys))
            for name in workload.SITE_NAMES
        }
        for name, counts, event_count in workload.iterate_history(truth, frequencies, rate * age):
            sites[name].add_batch(CountedBatch(counts, event_count))
            await sites[name].flush()

        async def add_batches(seconds: int, *, has_queries: bool) -> None:
            start_time = time.monotonic()
            for step in range(1, seconds * workload.BATCHES_PER_SECOND + 1):
                for site in sites.values():
                    site.add_batch(CountedBatch(stream.count_next_events(batch_size), batch_size))
                if has_queries and step % workload.BATCHES_PER_SECOND == 1:
                    await client.get_model(exact=True)
                await asyncio.sleep(start_time + step / workload.BATCHES_PER_SECOND - time.monotonic())

        await add_batches(workload.LEAD_SECONDS if age else 0, has_queries=has_exact_queries)
        await asyncio.sleep(1 / workload.BATCHES_PER_SECOND)
        start_bytes = read_ip_bytes()
        await add_batches(workload.WINDOW_SECONDS, has_queries=False)
        return (read_ip_bytes() - start_bytes) / (rate * len(sites) * workload.WINDOW_SECONDS)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
