"""One run of a site's state machine on a socket, a clock and a state directory."""

import asyncio
import contextlib
import logging
import os
import random
import shlex
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from streambn.errors import ResponseTimeoutError, StorageError, StreambnError
from streambn.events.batches import CountedBatch
from streambn.protocol.dealer import DealerSocket
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.lifecycle import DeadlineTimer, Progress
from streambn.protocol.reports import Claim, ClaimKind
from streambn.sites.checkpoint import SiteStore
from streambn.sites.claims import convert_followed_claims, format_location, merge_claims, select_file_claims
from streambn.sites.migration import convert_batch
from streambn.sites.state_machine import Checkpoint, Instruction, ResetConnection, SendFrame, SiteStateMachine
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.interruption import request_stop
from streambn.tables.tracking.offsets import select_partition_keys

logger = logging.getLogger(__name__)

_WAITING_NOTICE_SECONDS = 2.0
_CLAIM_CONNECT_TIMEOUT = 1.0
_FINAL_LISTING_TIMEOUT = 3.0


@dataclass(frozen=True)
class RunOptions:
    endpoint: str
    name: str
    state_directory: str | os.PathLike[str] | None
    key_directory: KeyDirectory | None
    replace: bool
    flush_interval: float | None
    timeout: float
    close_timeout: float
    claims_files: bool


class SiteRunner:
    """Must be used on one event loop.

    `drain_buffer` is called whenever a report may have to include every event, and `follow_migration` after `version`
    has grown.
    """

    def __init__(
        self, options: RunOptions, drain_buffer: Callable[[], None], follow_migration: Callable[[], None]
    ) -> None:
        self.progress = Progress()
        # Set when the site can no longer report, so that no more input is consumed.
        self.reader_stop = threading.Event()
        self.store: SiteStore | None = None
        self._options = options
        self._drain_buffer = drain_buffer
        self._follow_migration = follow_migration
        self._has_write_failed = self._is_disconnected = False
        with contextlib.ExitStack() as resources:
            self._socket = DealerSocket(
                options.endpoint,
                options.key_directory,
                options.name,
                self._handle_frame,
                self._handle_connection,
                self._stop_reporting,
            )
            resources.callback(self._socket.close)
            self.timer = DeadlineTimer(self._handle_timer)
            resources.callback(self.timer.close)
            if options.state_directory is not None:
                self.store = SiteStore(options.state_directory, options.name)
                resources.callback(self.store.close)
            self.positions = self.store.read_positions() if self.store else {}
            self._machine = SiteStateMachine(
                options.name,
                self.store.checkpoint if self.store else None,
                random.SystemRandom(),
                host=socket.gethostname(),
                state_directory=format_location(str(self.store.path)) if self.store else None,
                replace=options.replace,
                claims=self._read_claims(),
                flush_interval=options.flush_interval,
            )
            self._resources = resources.pop_all()

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._machine.checkpoint is not None
        return self._machine.checkpoint

    @property
    def version(self) -> int:
        """The number of migrations in this run."""
        return len(self._machine.migrations)

    async def wait_for_network(self) -> None:
        """Return once the network is known. After an error, the runner is closed."""
        timeout = self._options.timeout

        def has_network() -> bool:
            return self._machine.checkpoint is not None

        with self._resources as resources:
            self._handle_timer()
            if not await self.progress.wait_until(has_network, min(timeout, _WAITING_NOTICE_SECONDS)):
                if timeout > _WAITING_NOTICE_SECONDS:
                    logger.info("Waiting up to %g s for a coordinator at %s.", timeout, self._socket.endpoint)
                if not await self.progress.wait_until(has_network, timeout - _WAITING_NOTICE_SECONDS):
                    raise self._socket.create_timeout_error(timeout)
            await self._wait_for_welcome()
            self._resources = resources.pop_all()

    async def _wait_for_welcome(self) -> None:
        """Give a reachable coordinator time to name its migrations, or new events would be read with an old network."""

        def is_answered() -> bool:
            return self._machine.is_welcomed or self.progress.failure is not None

        # A failure is raised by the site's next call.
        with contextlib.suppress(StreambnError):
            await self.progress.wait_until(is_answered, min(self._options.timeout, _CLAIM_CONNECT_TIMEOUT))
            if self._socket.is_connected:
                await self.progress.wait_until(is_answered, self._options.timeout)

    def add_batch(self, batch: CountedBatch) -> None:
        """Add a batch in one step, so that a commit has its counts and its positions or neither."""
        is_outdated = batch.version < self.version
        batch = convert_batch(batch, self._machine.migrations)

        def add_counts(now: float) -> list[Instruction]:
            if self.store:
                self.store.stage_batch(batch)
            for key, position in batch.positions.items():
                if position:
                    self.positions[key] = position
                else:
                    self.positions.pop(key, None)
            if batch.held_file_count is not None and batch.held_file_count != self._machine.held_file_count:
                self._machine.held_file_count = batch.held_file_count
                self._machine.request_flush()
            self._machine.add_counts(
                batch.counts,
                batch.event_count,
                now,
                len(batch.rejected_rows),
                batch.imputed_totals,
                is_outdated=is_outdated,
            )
            return self._machine.handle_timer(now)

        self._run_handler(add_counts)

    async def flush(self) -> None:
        flush_number, timeout = self._machine.request_flush(), self._options.timeout
        self._handle_timer()
        if not await self.progress.wait_until(lambda: self._machine.acknowledged_flush >= flush_number, timeout):
            raise self._socket.create_timeout_error(timeout)

    async def claim_sources(self, new_claims: frozenset[Claim], *, needs_answer: bool) -> None:
        """Return once the sources may be read. Without `needs_answer`, that includes an unreachable coordinator."""
        machine, claims = self._machine, merge_claims(self._machine.claims, new_claims)
        if claims <= machine.claims:
            return
        machine.request_claims(claims)
        flush_number = machine.request_flush()
        self._handle_timer()

        def is_answered() -> bool:
            return machine.acknowledged_flush >= flush_number or machine.claim_error is not None

        await self.progress.wait_until(is_answered, _CLAIM_CONNECT_TIMEOUT)
        if needs_answer or self._socket.is_connected:
            await self.progress.wait_until(is_answered, self._options.timeout)
        if machine.claim_error:
            raise machine.claim_error
        if needs_answer and not is_answered():
            raise self._socket.create_timeout_error(self._options.timeout)
        machine.keep_claims()
        if self.store:
            followed_claims = (claim for claim in claims if claim.kind is ClaimKind.FOLLOWED)
            self.store.stage_claims(select_file_claims(claims).union(followed_claims))

    async def claim_followed_files(self, options: ReadOptions) -> None:
        """Claim what has arrived at the followed paths, which closing releases. A killed run may have followed them."""
        claims, stop = self._machine.claims, threading.Event()
        if self.progress.failure or all(claim.kind is not ClaimKind.FOLLOWED for claim in claims):
            return

        def create_claims() -> frozenset[Claim]:
            request_stop.set(stop)
            return convert_followed_claims(claims, options)

        asyncio.get_running_loop().call_later(_FINAL_LISTING_TIMEOUT, stop.set)
        try:
            await self.claim_sources(await asyncio.to_thread(create_claims), needs_answer=False)
        except (StreambnError, OSError) as error:
            logger.warning("The files that arrived at the followed paths stay unclaimed. %s", error)
            return
        self._machine.keep_claims()
        if self.store:
            self.store.stage_claims(select_file_claims(self._machine.claims))

    async def close(self, *, has_failed: bool) -> None:
        """Commit, send the final report, and release the socket and the state directory."""
        with self._resources:
            self._run_handler(partial(self._machine.request_close, has_failed=has_failed))
            if not await self.progress.wait_until(lambda: self._machine.is_closed, self._options.close_timeout):
                raise self._create_close_error()

    def _read_claims(self) -> frozenset[Claim]:
        claims = frozenset(map(Claim, select_partition_keys(self.positions)))
        if self.store and self.store.checkpoint:
            if self._options.claims_files and self.store.checkpoint.event_count:
                return claims | self.store.read_claims()
            self.store.stage_claims(frozenset())
        return claims

    def _handle_frame(self, frame: bytes) -> None:
        if self._is_disconnected:
            self._is_disconnected = False
            logger.info("The coordinator at %s responds again.", self._socket.endpoint)
        # The frame may end the epoch, and the snapshot that follows must include every event.
        self._drain_buffer()
        version = self.version
        self._run_handler(partial(self._machine.handle_frame, frame))
        if self.version > version:
            self._follow_migration()

    def _handle_connection(self) -> None:
        self._run_handler(self._machine.handle_connection)

    def _handle_timer(self) -> None:
        self._drain_buffer()
        self._run_handler(self._machine.handle_timer)

    def _run_handler(self, handler: Callable[[float], list[Instruction]]) -> None:
        """Run one step of the state machine. After a refusal commits go on; after a failed write nothing does."""
        if self._has_write_failed:
            return
        try:
            for instruction in handler(time.monotonic()):
                self._perform_instruction(instruction)
        except StreambnError as error:
            self._has_write_failed = isinstance(error, StorageError)
            self._stop_reporting(error)
        self.timer.set_deadline(self._machine.get_deadline())
        self.progress.notify_waiters()

    def _stop_reporting(self, error: StreambnError) -> None:
        self.progress.set_failure(error)
        self.reader_stop.set()
        self._socket.close()

    def _perform_instruction(self, instruction: Instruction) -> None:
        if isinstance(instruction, SendFrame):
            self._socket.send_frame(instruction.frame)
            if self._socket.has_lost_connection and not self._is_disconnected:
                self._log_outage()
        elif isinstance(instruction, ResetConnection):
            if not self.progress.failure:
                self._log_outage()
                self._socket.reset_connection()
        elif self.store:
            self.store.commit_checkpoint(instruction.checkpoint)

    def _log_outage(self) -> None:
        self._is_disconnected = True
        cause = self._socket.describe_connection_failure()
        logger.warning("Counting continues without the coordinator at %s. %s", self._socket.endpoint, cause)

    def _create_close_error(self) -> ResponseTimeoutError:
        options = self._options
        if self.store is None:
            remedy = "The site has no state directory, so the counts that it has not reported are lost."
        else:
            arguments = [
                "--name",
                options.name,
                "--state-dir",
                str(self.store.path),
                "--connect",
                self._socket.endpoint,
            ]
            arguments += [] if options.key_directory is None else ["--keys", os.fspath(options.key_directory)]
            arguments += ["--replace"] * self._machine.is_replacing
            remedy = f"The counts are stored. To deliver them, run: streambn site {shlex.join(arguments)}"
        return ResponseTimeoutError(f"{self._socket.create_timeout_error(options.close_timeout)} {remedy}")
