"""The public `Site`: the ways in which events enter a running site."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace as replace_fields
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from streambn.errors import ParameterError, SourceError, StreambnError
from streambn.events.batches import BatchCounter, CountedBatch
from streambn.networks.network import Network
from streambn.protocol.dealer import DEFAULT_TIMEOUT, validate_duration
from streambn.protocol.endpoints import DEFAULT_ENDPOINT
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.reports import Claim, validate_name
from streambn.sites.claims import create_file_claims
from streambn.sites.counting import create_counting
from streambn.sites.event_buffer import EventBuffer
from streambn.sites.ingestion import consume_batches
from streambn.sites.runner import RunOptions, SiteRunner
from streambn.tables.read_options import ReadOptions, collect_names

logger = logging.getLogger(__name__)

DEFAULT_CLOSE_TIMEOUT = 30.0

_MAX_LOGGED_ROWS = 5


class Site:
    """Counts events and reports them to a coordinator. Use it as an async context manager.

    Entering gets the network from the coordinator, unless the state directory has it. Leaving sends exact counts.

    Args:
        endpoint: The coordinator's endpoint.
        name: The site's name, which must be unique at that coordinator.
        state_dir: Where to store the counts. Without it, they are in memory, and a later run needs another name.
        keys: A key directory with the key `name`. It is required unless `endpoint` is loopback or IPC.
        replace: Overwrite what the coordinator holds under this name.
        flush_interval: The minimum number of seconds between automatic reports. By default, new combinations and rows
            after an idle time are reported within 0.1 s, and a steady stream every 5 s.
        timeout: Seconds to wait for the coordinator on entering and in `flush`.
        close_timeout: Seconds to wait for the acknowledgement of the final report.
        unobserved: Variables that the events may lack.
        incomplete: For a family with a missing value, add its expected counts ("em") or "skip" it.
        format: The format of event files, if their extension does not give it.
        encoding: The text encoding of event files.
        duplicates: For a file that repeats a counted one, "count" all of it or "skip" the shared bytes.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        name: str,
        state_dir: str | os.PathLike[str] | None = None,
        keys: KeyDirectory | None = None,
        replace: bool = False,
        flush_interval: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        close_timeout: float = DEFAULT_CLOSE_TIMEOUT,
        unobserved: Iterable[str] = (),
        incomplete: str = "em",
        format: str | None = None,
        encoding: str = "utf-8",
        duplicates: str | None = None,
    ) -> None:
        validate_name(name)
        self.name = name
        self._run_options = RunOptions(
            endpoint,
            name,
            state_dir,
            keys,
            replace,
            None if flush_interval is None else validate_duration("flush_interval", flush_interval),
            validate_duration("timeout", timeout),
            validate_duration("close_timeout", close_timeout),
            claims_files=duplicates != "count",
        )
        self._read_options = ReadOptions(
            format, encoding, collect_names(unobserved), duplicates=duplicates, incomplete=incomplete
        )
        self._started_runner: SiteRunner | None = None
        self._is_open = self._has_following_failed = False
        self._logged_row_count = 0
        self._reader_lock = asyncio.Lock()

    @property
    def network(self) -> Network:
        return self._runner.checkpoint.network

    @property
    def event_count(self) -> int:
        """The events counted so far, including those of earlier runs on the state directory."""
        return self._runner.checkpoint.event_count + self._buffer.pending_count

    @property
    def rejected_count(self) -> int:
        """The invalid rows of sources, including those of earlier runs on the state directory."""
        return self._runner.checkpoint.rejected_count

    @property
    def rejected_path(self) -> Path | None:
        """The file that lists the invalid rows, if there is a state directory."""
        return self._runner.store.rejected_path if self._runner.store else None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        runner = SiteRunner(self._run_options, self._drain_buffer, self._follow_migration)
        await runner.wait_for_network()
        self._started_runner = runner
        try:
            window = runner.store.read_window() if runner.store else b""
            self._counting = create_counting(runner.checkpoint, runner.version, self._read_options, window)
        except StreambnError:
            await runner.close(has_failed=False)
            raise
        self._initial_accumulator = self._counting.accumulator
        self._buffer = EventBuffer(self._counting.accumulator, runner)
        self._is_open = True
        return self

    async def __aexit__(self, exception_type: object, exception: BaseException | None, traceback: object) -> None:
        try:
            await self.close()
        except StreambnError as error:
            if exception is None:
                raise
            if error is not exception:
                logger.error("%s", error)

    async def add_events(self, events: object) -> None:
        """Count a dict, dicts, a table, a file or an array of state codes. If any event is invalid, none is counted."""
        if not isinstance(events, dict):
            self.add_batch(await asyncio.to_thread(self.count_events, events))
            return
        self.add_event(events)
        if time.monotonic() >= self._buffer.deadline:
            # A caller that never suspends would otherwise stop reports and heartbeats.
            await asyncio.sleep(0)
            await self._buffer.wait_for_drain()

    def add_event(self, event: dict[str, object]) -> None:
        """Count one event. Any thread may call this."""
        self._check_open()
        self._buffer.add_event(event)

    def count_events(self, events: object) -> CountedBatch:
        """Validate and count events for `add_batch`. Any thread may call this."""
        self._check_open()
        # State codes have no names, so they keep the meaning that they had when the site was opened.
        accumulator = self._initial_accumulator if isinstance(events, np.ndarray) else self._counting.accumulator
        return accumulator.count_events(events)

    def add_batch(self, batch: CountedBatch) -> None:
        """Add events that have already been validated and counted."""
        self._check_open()
        self._runner.add_batch(batch)
        self._runner.progress.raise_failure()

    async def read_sources(
        self, sources: Sequence[str | os.PathLike[str]], *, follow: bool = False, rotated: bool = False
    ) -> None:
        """Count files, directories, URLs or "-" as `streambn site` does, until they end or the call is cancelled.

        Invalid rows are rejected instead of raising an error, and records that the site has read before are skipped.
        """
        from streambn.events.pipeline import count_sources

        def get_counter() -> tuple[BatchCounter, ReadOptions]:
            counting = self._counting
            return counting.counter, counting.options

        read_batches = partial(count_sources, get_counter=get_counter)
        await self.consume_sources(read_batches, sources, follow=follow, rotated=rotated)

    async def consume_sources(
        self,
        count_sources: Callable[..., Iterator[CountedBatch]],
        sources: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        follow: bool = False,
        rotated: bool = False,
    ) -> None:
        """Like `read_sources`, with a function that has the contract of `streambn.events.pipeline.count_sources`."""
        paths = [os.fspath(path) for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
        options = replace_fields(self._read_options, follow=follow, rotated=rotated)
        self._check_open()
        runner = self._runner
        if self._reader_lock.locked():
            raise ParameterError("read_sources is already running. Pass all sources to one call.")
        if runner.store:
            runner.store.check_sources(paths)

        def claim_sources(claims: frozenset[Claim], *, needs_answer: bool) -> None:
            coroutine = runner.claim_sources(claims, needs_answer=needs_answer)
            asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

        def claim_partitions(keys: Sequence[str]) -> None:
            claim_sources(frozenset(map(Claim, keys)), needs_answer=True)

        def generate_batches(positions: dict[str, bytes], stop: threading.Event) -> Iterator[CountedBatch]:
            if self._run_options.claims_files:
                claim_sources(create_file_claims(paths, options), needs_answer=False)
            counting = self._counting
            batches = count_sources(
                counting.counter.network,
                paths,
                replace_fields(counting.options, follow=follow, rotated=rotated),
                positions=positions,
                stop=stop,
                claim_partitions=claim_partitions,
                counter=counting.counter,
            )
            # A batch that no counter made is for the network that `count_sources` was given.
            yield from (replace_fields(one, version=max(one.version, counting.counter.version)) for one in batches)

        async with self._reader_lock:
            self._has_following_failed = False
            runner.reader_stop = stop = threading.Event()
            try:
                await consume_batches(generate_batches(dict(runner.positions), stop), self._add_source_batch, stop)
            except SourceError:
                self._has_following_failed = follow
                raise
        runner.progress.raise_failure()

    async def flush(self) -> None:
        """Return once every event added so far is committed, and the coordinator has acknowledged a report on it."""
        self._check_open()
        await self._buffer.drain_events()
        await self._runner.flush()

    async def close(self) -> None:
        """Stop reading, send exact counts, and wait for their acknowledgement."""
        self._runner.reader_stop.set()
        async with self._reader_lock:
            if not self._is_open:
                return
            await self._buffer.close()
            if window := self._counting.counter.drain_window():
                self._runner.add_batch(replace_fields(self._counting.counter.create_empty_batch(), window=window))
            self._is_open = False
        try:
            await self._runner.claim_followed_files(self._read_options)
        finally:
            await self._runner.close(has_failed=self._has_following_failed)

    @property
    def _runner(self) -> SiteRunner:
        if self._started_runner is None:
            raise self._create_state_error()
        return self._started_runner

    def _check_open(self) -> None:
        if not self._is_open:
            raise self._create_state_error()
        self._runner.progress.raise_failure()

    def _create_state_error(self) -> ParameterError:
        return ParameterError(f"Site {self.name!r} is not open. Use it inside `async with streambn.Site(...)`.")

    def _add_source_batch(self, batch: CountedBatch) -> None:
        for row in batch.rejected_rows[: _MAX_LOGGED_ROWS - self._logged_row_count]:
            logger.warning("Rejected %s", row)
            self._logged_row_count += 1
        self._runner.add_batch(batch)

    def _follow_migration(self) -> None:
        if not self._is_open:
            return
        logger.info("Site %r has converted its counts to a new version of the network.", self.name)
        self._counting = create_counting(self._runner.checkpoint, self._runner.version, self._read_options)
        self._buffer.replace_accumulator(self._counting.accumulator)

    def _drain_buffer(self) -> None:
        if self._is_open:
            self._buffer.start_drain()
