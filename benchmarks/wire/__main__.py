"""Print IP bytes per event, without and with keys. It needs Linux, `unshare` and `ip`.

Run `python -m benchmarks.wire [NETWORK]... [--rates N...]`.
"""

import argparse
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import streambn
from benchmarks.wire import workload
from benchmarks.wire.frames import SimulatedDeployment, ship_events
from benchmarks.wire.namespace import CALIBRATION_SIZES, run_in_namespace
from benchmarks.wire.workload import BATCHES_PER_SECOND, LEAD_SECONDS, SITE_NAMES, WINDOW_SECONDS
from streambn.simulation.streams import EventStream

AGES = {"start": 0, "1 hour": 3600, "1 day": 86_400}
# The allocation and the flush interval.
CONFIGURATIONS = {"Default": ("tight", None), "`exact`": ("exact", None), "Every 0.1 s": ("tight", 0.1)}
SHIPPING_INTERVALS = (1, 5)
HEADLINE_RATE = 100


def format_cost(calibrations: list[list[float]], exchanges: list[tuple[int, int]], event_count: int) -> str:
    """Return the IP bytes per event for each calibration. An ack costs as much more than the smallest as a report."""
    costs = [
        (np.interp(exchanges, CALIBRATION_SIZES, calibration).sum() - len(exchanges) * calibration[0]) / event_count
        for calibration in calibrations
    ]
    return " / ".join(f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}" for cost in costs)


def run_second(deployments: list[SimulatedDeployment], stream: EventStream, rate: int) -> None:
    for _ in range(BATCHES_PER_SECOND):
        for deployment in deployments:
            deployment.advance_clock()
        for name in SITE_NAMES:
            counts = stream.count_next_events(rate // BATCHES_PER_SECOND)
            for deployment in deployments:
                deployment.add_counts(name, counts, rate // BATCHES_PER_SECOND)


def measure_windows(
    truth: streambn.Model, rate: int, frequencies: np.ndarray
) -> dict[str, list[list[tuple[int, int]]]]:
    """Return the exchanges in the window of each age and configuration."""
    deployments = {
        age: [SimulatedDeployment(truth.network, *options) for options in CONFIGURATIONS.values()] for age in AGES
    }
    for age, seconds in AGES.items():
        for batch in workload.iterate_history(truth, frequencies, rate * seconds):
            for deployment in deployments[age]:
                deployment.add_counts(*batch, is_flushed=True)
    stream = workload.create_stream(truth, workload.count_window_events(rate))
    aged_deployments = [deployment for age in AGES if AGES[age] for deployment in deployments[age]]
    for _ in range(LEAD_SECONDS):
        run_second(aged_deployments, stream, rate)
    for deployment in aged_deployments:
        deployment.exchanges.clear()
    for _ in range(WINDOW_SECONDS):
        run_second(list(itertools.chain(*deployments.values())), stream, rate)
    return {age: [deployment.exchanges for deployment in deployments[age]] for age in AGES}


def print_grid(networks: list[str], rates: list[int], calibrations: list[list[float]]) -> None:
    shipping_titles = [f"Events every {seconds} s" for seconds in SHIPPING_INTERVALS]
    print("| Network | Events/s | Age |", " | ".join([*CONFIGURATIONS, *shipping_titles]), "|")
    for network in networks:
        truth = workload.load_truth(network)
        frequencies = workload.measure_frequencies(truth)
        for rate in rates:
            shipping_costs = []
            for seconds in SHIPPING_INTERVALS:
                exchanges = ship_events(truth, rate * seconds)
                shipping_costs.append(format_cost(calibrations, exchanges, rate * seconds * len(exchanges)))
            event_count = rate * len(SITE_NAMES) * WINDOW_SECONDS
            for age, windows in measure_windows(truth, rate, frequencies).items():
                costs = [format_cost(calibrations, exchanges, event_count) for exchanges in windows]
                print(f"| {network} | {rate:,} | {age} |", " | ".join(costs + shipping_costs), "|", flush=True)


def print_whole_hours(calibrations: list[list[float]]) -> None:
    """Simulate every batch of ALARM's first hour and the next ten minutes, with no sampled history."""
    truth, event_rate = workload.load_truth("alarm"), HEADLINE_RATE * len(SITE_NAMES)
    periods = {"The first hour": 3600, "The next ten minutes": 600}
    deployment = SimulatedDeployment(truth.network, *CONFIGURATIONS["Default"])
    stream = workload.create_stream(truth, event_rate * sum(periods.values()))
    for title, seconds in periods.items():
        deployment.exchanges.clear()
        for _ in range(seconds):
            run_second([deployment], stream, HEADLINE_RATE)
        cost = format_cost(calibrations, deployment.exchanges, event_rate * seconds)
        print(f"{title} of alarm at {HEADLINE_RATE} events/s: {cost}", flush=True)


def print_real_windows(executor: ThreadPoolExecutor) -> None:
    measure_services = partial(run_in_namespace, "measure_services", "alarm", HEADLINE_RATE)
    futures = {
        age + ", after exact queries" * has_queries: [
            executor.submit(measure_services, AGES[age], has_keys, has_queries) for has_keys in (False, True)
        ]
        for age, has_queries in [*((age, False) for age in AGES), ("1 hour", True)]
    }
    for title, pair in futures.items():
        print(f"Real services, {title}:", " / ".join(f"{future.result():.3g}" for future in pair), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["alarm", "random", "munin"])
    parser.add_argument("--rates", type=int, nargs="+", default=[10, 100, 1000, 10_000], help="events/s at each site")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(8) as pool:
        measured_calibrations = list(pool.map(partial(run_in_namespace, "calibrate_exchanges"), (False, True)))
        print("IP bytes per exchange:", *zip(CALIBRATION_SIZES, *measured_calibrations, strict=True))
        if "alarm" in arguments.networks and HEADLINE_RATE in arguments.rates:
            print_real_windows(pool)
            print_whole_hours(measured_calibrations)
    print_grid(arguments.networks, arguments.rates, measured_calibrations)
