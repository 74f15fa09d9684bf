"""Many sites in one process, for `benchmarks.scale`. It prints `ready`, and its event total after SIGTERM."""

import argparse
import asyncio
import itertools
import logging
import random
import resource
import signal

import streambn
from streambn.events.accumulator import EventAccumulator

BATCH_COUNT = 50
TIMEOUT = 120


async def run_sites(
    network: str,
    endpoint: str,
    keys: str,
    interval: float,
    batch_size: int,
    flush_interval: float | None,
    names: list[str],
) -> None:
    model, stop = streambn.load_model(network), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    accumulator = EventAccumulator(model.network)
    # Counting in advance keeps the sites from taking the coordinator's share of a small machine.
    batches = [accumulator.count_events(model.sample_events(batch_size)) for _ in range(BATCH_COUNT)]
    open_counter = itertools.count(1)

    async def run_site(name: str) -> int:
        async with streambn.Site(
            endpoint, name=name, keys=keys, flush_interval=flush_interval, timeout=TIMEOUT, close_timeout=TIMEOUT
        ) as site:
            if next(open_counter) == len(names):
                print("ready", flush=True)
            await asyncio.sleep(random.uniform(0, interval))
            while not stop.is_set():
                site.add_batch(random.choice(batches))
                await asyncio.sleep(interval)
            return site.event_count

    print(sum(await asyncio.gather(*map(run_site, names))))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    # Each site takes four file descriptors.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    parser = argparse.ArgumentParser(description=__doc__)
    for argument, value_type in {
        "network": str,
        "endpoint": str,
        "keys": str,
        "interval": float,
        "batch_size": int,
    }.items():
        parser.add_argument(argument, type=value_type)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--flush-interval", type=float)
    asyncio.run(run_sites(**vars(parser.parse_args())))
