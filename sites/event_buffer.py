"""Single events, held briefly so that they are counted together."""

import asyncio
import contextlib
import math
import threading
import time

from streambn.errors import ParameterError
from streambn.events.accumulator import EventAccumulator
from streambn.events.batches import CountedBatch
from streambn.sites.runner import SiteRunner

_BUFFER_SECONDS = 0.01


class EventBuffer:
    """Passes events to `runner` in batches. Any thread may call `add_event`; the other methods need the event loop.

    Batches are counted on the event loop until one may need a refit of the local model, and from then on in a thread.
    `deadline` is when the buffer must be drained, and infinite while it is empty.
    """

    def __init__(self, accumulator: EventAccumulator, runner: SiteRunner) -> None:
        self.deadline = math.inf
        self._accumulator = accumulator
        self._runner = runner
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._is_closed = self._uses_thread = False
        self._added_count = self._drained_count = 0
        self._running_drain: asyncio.Future[CountedBatch] | None = None

    @property
    def pending_count(self) -> int:
        """The added events that `runner` has not received yet."""
        return self._added_count - self._drained_count

    def add_event(self, event: dict[str, object]) -> None:
        """Validate and buffer an event."""
        with self._lock:
            if self._is_closed:
                raise ParameterError("The site is closing, so the event was not added.")
            self._accumulator.add_events(event)
            self._added_count += 1
            if self.deadline == math.inf:
                self.deadline = time.monotonic() + _BUFFER_SECONDS
                self._loop.call_soon_threadsafe(self._runner.timer.set_deadline, self.deadline)

    def start_drain(self) -> None:
        """Count the buffered events, unless a drain is running."""
        if self.deadline == math.inf or self._running_drain:
            return
        if not self._uses_thread:
            with self._lock:
                self._uses_thread = self._accumulator.may_block()
        if self._uses_thread:
            # An executor refuses work at interpreter exit, when an unclosed site still delivers its events.
            with contextlib.suppress(RuntimeError):
                self._running_drain = self._loop.run_in_executor(None, self._count_events)
                self._running_drain.add_done_callback(self._finish_drain)
                return
        self._add_batch(self._count_events())

    async def wait_for_drain(self) -> None:
        """Return once the running drain, if any, has ended."""
        if self._running_drain:
            await asyncio.wait([self._running_drain])

    async def drain_events(self) -> None:
        """Return once `runner` has every event added so far."""
        await self.wait_for_drain()
        self.start_drain()
        await self.wait_for_drain()

    def replace_accumulator(self, accumulator: EventAccumulator) -> None:
        """Drain the previous accumulator, and encode later events with `accumulator`."""
        with self._lock:
            previous, self._accumulator, self.deadline = self._accumulator, accumulator, math.inf
        self._add_batch(previous.detach_events()())

    async def close(self) -> None:
        """Refuse further events, and drain the buffer."""
        with self._lock:
            self._is_closed = True
        await self.drain_events()

    def _count_events(self) -> CountedBatch:
        with self._lock:
            self.deadline = math.inf
            count_batch = self._accumulator.detach_events()
        return count_batch()

    def _finish_drain(self, drain: asyncio.Future[CountedBatch]) -> None:
        self._running_drain = None
        try:
            self._add_batch(drain.result())
        except Exception as error:
            self._runner.progress.set_failure(error)
        self._runner.timer.set_deadline(self.deadline)

    def _add_batch(self, batch: CountedBatch) -> None:
        if batch.event_count:
            self._drained_count += batch.event_count
            self._runner.add_batch(batch)
