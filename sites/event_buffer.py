"""Single events, held briefly so that they are counted together."""

import math
import threading
import time

from streambn.errors import ParameterError
from streambn.events.accumulator import EventAccumulator
from streambn.events.batches import CountedBatch

_BUFFER_SECONDS = 0.01


class EventBuffer:
    """Any thread may add events. `deadline` is when the buffer must be drained, and infinite while it is empty."""

    def __init__(self, accumulator: EventAccumulator) -> None:
        self.deadline = math.inf
        self._accumulator = accumulator
        self._lock = threading.Lock()
        self._is_closed = False

    def add_event(self, event: dict[str, object]) -> bool:
        """Validate and buffer an event. Return whether this set a new deadline."""
        with self._lock:
            if self._is_closed:
                raise ParameterError("The site is closing, so the event was not added.")
            self._accumulator.add_events(event)
            is_first = self.deadline == math.inf
            if is_first:
                self.deadline = time.monotonic() + _BUFFER_SECONDS
            return is_first

    def drain_batch(self) -> CountedBatch | None:
        if self.deadline == math.inf:
            return None
        with self._lock:
            self.deadline = math.inf
            return self._accumulator.drain_batch()

    def replace_accumulator(self, accumulator: EventAccumulator) -> CountedBatch | None:
        """Return the events that the previous accumulator still held."""
        with self._lock:
            previous, self._accumulator, self.deadline = self._accumulator, accumulator, math.inf
            return previous.drain_batch()

    def close(self) -> None:
        """Refuse further events, so that the next drain is the last."""
        with self._lock:
            self._is_closed = True
