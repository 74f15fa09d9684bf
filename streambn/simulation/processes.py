"""A simulation with one process per site, which report over loopback to a coordinator in this process."""

import asyncio
import contextlib
import os
import pickle
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable

import numpy as np

from streambn.coordinator.dashboard.settings import HttpSettings
from streambn.coordinator.service import Coordinator
from streambn.errors import StreambnError
from streambn.limits import check_limit
from streambn.networks.network import IntArray
from streambn.simulation.metrics import Measurement, create_stage_meters
from streambn.simulation.scenario import Scenario
from streambn.simulation.worker import WorkerTask

MAX_SITE_PROCESSES = 128

_PROGRESS_INTERVAL = 0.1


def create_coordinator(scenario: Scenario, http: HttpSettings | None = None) -> Coordinator:
    return Coordinator(
        scenario.truth.network,
        bind="tcp://127.0.0.1:0",
        allocation=scenario.allocation,
        epsilon=scenario.epsilon,
        delta=scenario.delta,
        history_interval=None,
        http=http,
    )


async def simulate_with_processes(scenario: Scenario, report_progress: Callable[[int], None]) -> list[Measurement]:
    async with create_coordinator(scenario) as coordinator:
        return await run_site_processes(scenario, coordinator, report_progress)


async def run_site_processes(
    scenario: Scenario, coordinator: Coordinator, report_progress: Callable[[int], None]
) -> list[Measurement]:
    """Run the scenario. However this ends, every site process has exited by then."""
    check_limit(scenario.site_count, MAX_SITE_PROCESSES, "number of sites without --in-process")
    routing_rng = scenario.create_rng("routing")
    stage_sizes = np.array([routing_rng.multinomial(n, scenario.site_shares) for n in scenario.iterate_stage_sizes()])
    meters, truths = create_stage_meters(scenario), scenario.get_stage_truths()
    async with contextlib.AsyncExitStack() as stack:
        workers = {name: await stack.enter_async_context(_start_worker()) for name in scenario.site_names}
        stack.callback(asyncio.create_task(_poll_progress(coordinator, report_progress)).cancel)

        async def advance_workers(messages: list[bytes]) -> IntArray:
            """Send each worker its message, and return the sum of their totals."""
            total_count = scenario.truth.network.cell_count + 1
            exchanges = map(_exchange_totals, workers, workers.values(), messages, [total_count] * len(workers))
            totals: IntArray = np.sum(await asyncio.gather(*exchanges), axis=0)
            return totals

        tasks = [
            WorkerTask(name, coordinator.endpoint, truths, scenario.create_rng(name), sizes, scenario.batch_size)
            for name, sizes in zip(workers, stage_sizes.T.tolist(), strict=True)
        ]
        await advance_workers([pickle.dumps(task) for task in tasks])
        start_signals = [b"\n"] * len(workers)
        measurements = []
        seconds = 0.0
        for meter in meters:
            start_time = time.perf_counter()
            totals = await advance_workers(start_signals)
            seconds += time.perf_counter() - start_time
            status, cpds = coordinator.get_status(), coordinator.get_model().cpds
            measurements.append(meter.create_measurement(status, cpds, totals[:-1], int(totals[-1]), seconds))
        await advance_workers(start_signals)
    return measurements


@contextlib.asynccontextmanager
async def _start_worker() -> AsyncIterator[Process]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    # In a session of its own, a worker does not receive the terminal's Ctrl-C; this process stops it instead.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", WorkerTask.__module__),
        stdin=PIPE,
        stdout=PIPE,
        env=environment,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _exchange_totals(name: str, process: Process, message: bytes, total_count: int) -> IntArray:
    assert process.stdin is not None
    assert process.stdout is not None
    process.stdin.write(message)
    try:
        return np.frombuffer(await process.stdout.readexactly(8 * total_count), np.int64)
    except asyncio.IncompleteReadError:
        raise StreambnError(f"The process of {name} exited with status {await process.wait()}.") from None


async def _poll_progress(coordinator: Coordinator, report_progress: Callable[[int], None]) -> None:
    while True:
        report_progress(coordinator.get_status().event_count)
        await asyncio.sleep(_PROGRESS_INTERVAL)
