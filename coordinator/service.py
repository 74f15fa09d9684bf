"""The coordinator as an asyncio service: its state machine on a socket, a clock and a state directory."""

import asyncio
import contextlib
import logging
import os
import random
import time
from functools import partial
from pathlib import Path
from typing import Literal, Self

from streambn.answers import HistoryRecord, Status
from streambn.coordinator.access import SenderKeys
from streambn.coordinator.backlog import SiteBacklog
from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.coordinator.dashboard.settings import HttpSettings
from streambn.coordinator.history.schedule import record_periodically
from streambn.coordinator.history.settings import DEFAULT_INTERVAL, DEFAULT_SIZE, parse_history_settings
from streambn.coordinator.instructions import CommitHistoryRecord, ComputeResponse, Instruction, SendFrame
from streambn.coordinator.settings import Settings
from streambn.coordinator.slow_requests import SlowRequestQueue
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.counters.allocations import DEFAULT_ALLOCATION, DEFAULT_DELTA, DEFAULT_EPSILON, Allocation
from streambn.durations import Duration
from streambn.errors import StorageError
from streambn.model import Model, read_network_source
from streambn.networks.network import Network
from streambn.protocol.codec import encode_response
from streambn.protocol.endpoints import DEFAULT_ENDPOINT
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.lifecycle import DeadlineTimer, Progress
from streambn.protocol.router import RouterSocket
from streambn.storage import DATABASE_NAME

logger = logging.getLogger(__name__)

_MAX_WRITE_TIME_SHARE = 0.1
_WRITE_INTERVAL = 1.0


class Coordinator:
    """Keeps a network's CPDs current from its sites' reports, and answers queries. Use it as an async context manager.

    Args:
        network: A `Network`, or anything that `load_model` accepts.
        bind: The endpoint to listen on. With port 0, read the chosen port from `endpoint`.
        allocation: The name of an allocation, or a mapping from each variable to its relative standard deviation.
        epsilon: A joint or marginal probability is within a factor e**epsilon of what exact counts would give,
        delta: except with this probability.
        prior: The pseudo-count of every cell, or "auto" for 1 / J in a variable with J states.
        prior_events: The weight of the network's own CPDs, in events per CPD row.
        half_life: The age at which an event has half its weight: seconds, a string such as "6h", or a timedelta.
        history_interval: The time between history records, in the forms of `half_life`. None or "off" schedules none.
        history_size: The size past which the history is thinned further: bytes, or a string such as "500MB".
        state_dir: Where to store the sites' records and the history. Without it, they are kept in memory only.
        keys: A key directory. It is required unless `bind` is loopback or IPC.
        http: Where to serve the dashboard: a loopback "HOST:PORT", or an `HttpSettings`. Its URL is `http_url`.
    """

    endpoint: str
    http_url: str | None = None

    def __init__(
        self,
        network: object,
        *,
        bind: str = DEFAULT_ENDPOINT,
        allocation: Allocation = DEFAULT_ALLOCATION,
        epsilon: float = DEFAULT_EPSILON,
        delta: float = DEFAULT_DELTA,
        prior: float | Literal["auto"] = 0,
        prior_events: float = 0,
        half_life: Duration | None = None,
        history_interval: Duration | None = DEFAULT_INTERVAL,
        history_size: int | str = DEFAULT_SIZE,
        state_dir: str | os.PathLike[str] | None = None,
        keys: KeyDirectory | None = None,
        http: str | HttpSettings | None = None,
    ) -> None:
        self._http = HttpSettings(http) if isinstance(http, str) else http
        structure, file_cpds = read_network_source(network)
        self._prior_events = prior_events
        if file_cpds is None and state_dir is not None and (Path(state_dir).expanduser() / DATABASE_NAME).exists():
            prior_events = 0  # A migration may have stored CPDs, so the check must wait until the directory is open.
        self._settings = Settings(
            structure,
            allocation,
            epsilon,
            delta,
            prior=prior,
            prior_events=prior_events,
            file_cpds=file_cpds,
            half_life=half_life,
        )
        self._ignores_file_cpds = file_cpds is not None and not prior_events
        self._history_settings = parse_history_settings(history_interval, history_size)
        self._bind = bind
        self._key_directory = keys
        self._state_directory = state_dir

    @property
    def network(self) -> Network:
        """The current version, which is later than the constructor's after a migration."""
        return self._machine.registry.network if hasattr(self, "_machine") else self._settings.network

    async def __aenter__(self) -> Self:
        self._progress = Progress()
        async with contextlib.AsyncExitStack() as resources:
            self._backlog = SiteBacklog(self._handle_frame)
            self._socket = RouterSocket(self._bind, self._key_directory, self._backlog.add_frame)
            self._is_serving = True
            resources.callback(self._close_socket)
            self._slow_requests = SlowRequestQueue(self._socket.send_frame)
            resources.callback(self._slow_requests.close)
            self._timer = DeadlineTimer(self._handle_timer)
            resources.callback(self._timer.close)
            self._store = store = CoordinatorStore(
                self._state_directory, self._settings.network, self._settings.half_life, self._history_settings
            )
            resources.callback(store.close)
            self._machine = CoordinatorStateMachine(
                self._settings.follow_lineage(store.lineage, store.file_version, self._prior_events),
                random.SystemRandom(),
                store.read_records(),
                store.read_removed_incarnations(),
                store.resume_ticks(time.monotonic()),
                store.history,
                start_time=time.monotonic(),
                count_directory=store.count_directory,
                restored_time=store.restored_time,
            )
            if interval := self._history_settings.interval:
                has_sites = bool(self._machine.registry.records)
                schedule = record_periodically(
                    lambda: self._machine.history, interval, has_sites, self._perform_instructions
                )
                resources.callback(asyncio.create_task(schedule).cancel)
            if self._state_directory is not None:
                resources.callback(self._write_remaining_records, store)
                resources.callback(asyncio.create_task(self._write_changed_records(store)).cancel)
            self._timer.set_deadline(self._machine.get_deadline())
            if self._http is not None:
                from streambn.coordinator.dashboard.server import serve_http

                self.http_url = await resources.enter_async_context(
                    serve_http(self._http, self._machine, self._slow_requests.executor, self._progress)
                )
            self._resources = resources.pop_all()
        self.endpoint = self._socket.endpoint
        if self._ignores_file_cpds:
            logger.info("The network's own CPDs are not used. `prior_events=N` gives them the weight of N events.")
        logger.info("Listening on %s", self.endpoint)
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self._resources.aclose()
        self._progress.raise_failure()

    async def serve_forever(self) -> None:
        """Wait until cancelled, or raise the error that stopped the coordinator."""
        await self._progress.wait_until(lambda: False)

    def get_status(self) -> Status:
        return self._machine.views.get_status(time.monotonic())

    def get_model(self) -> Model:
        """Return the current CPDs, without a round trip through the socket."""
        return Model(self.network, self._machine.views.get_view(time.monotonic()).cpds)

    def _handle_frame(self, route: bytes, frame: bytes, keys: SenderKeys) -> None:
        self._perform_instructions(self._machine.handle_frame(route, frame, time.monotonic(), keys))

    def _handle_timer(self) -> None:
        self._perform_instructions(self._machine.handle_timer(time.monotonic()))

    def _perform_instructions(self, instructions: list[Instruction]) -> None:
        if not self._is_serving:
            return
        try:
            for instruction in instructions:
                if isinstance(instruction, SendFrame):
                    self._socket.send_frame(instruction.route, instruction.frame)
                elif isinstance(instruction, ComputeResponse):
                    self._slow_requests.add_request(instruction)
                elif isinstance(instruction, CommitHistoryRecord):
                    future = asyncio.wrap_future(self._store.write_history_record(instruction))
                    future.add_done_callback(partial(self._finish_history_record, instruction))
                else:
                    # Waiting here keeps any later message, such as a duplicate, from being answered before the commit.
                    self._store.write_commit(instruction, time.monotonic()).result()
        except StorageError as error:
            self._stop_serving(error)
        else:
            self._timer.set_deadline(self._machine.get_deadline())

    def _finish_history_record(self, commit: CommitHistoryRecord, future: asyncio.Future[HistoryRecord]) -> None:
        try:
            record = future.result()
        except StorageError as error:
            self._stop_serving(error)
        else:
            if commit.route is not None and self._is_serving:
                self._socket.send_frame(commit.route, encode_response(commit.nonce, record))

    def _close_socket(self) -> None:
        self._is_serving = False
        self._socket.close()
        self._backlog.clear()

    def _stop_serving(self, error: StorageError) -> None:
        self._close_socket()
        self._timer.close()
        self._progress.set_failure(error)

    async def _write_changed_records(self, store: CoordinatorStore) -> None:
        try:
            while not self._progress.failure:
                for _ in range(len(self._machine.registry.records)):
                    if self._progress.failure or not (record := self._machine.registry.pop_changed_record()):
                        break
                    # A write that has been queued must finish, because the record is no longer marked as changed.
                    duration = await asyncio.shield(asyncio.wrap_future(store.write_record(record)))
                    await asyncio.sleep(duration / _MAX_WRITE_TIME_SHARE - duration)
                await asyncio.sleep(_WRITE_INTERVAL)
                self._write_tick_after_clock_step(store)
        except StorageError as error:
            self._stop_serving(error)

    def _write_remaining_records(self, store: CoordinatorStore) -> None:
        while not self._progress.failure and (record := self._machine.registry.pop_changed_record()):
            store.write_record(record).result()
        self._write_tick_after_clock_step(store)

    def _write_tick_after_clock_step(self, store: CoordinatorStore) -> None:
        if self._machine.ticks and not self._progress.failure and store.has_clock_stepped(time.monotonic()):
            store.write_tick(self._machine.ticks.tick, time.monotonic()).result()
