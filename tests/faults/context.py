"""What all parts of one schedule share: the clock, the random numbers, the event log and the statistics."""

import heapq
import itertools
import random
from collections import Counter, deque

LOG_LENGTH = 80
_MAX_STEP_COUNT = 100_000


class ViolationError(Exception):
    """The production code broke a guarantee."""


def require(condition, description, *values):
    """Raise `ViolationError` unless `condition` holds. `description` is a %-format for `values`."""
    if not condition:
        raise ViolationError(description % values)


class ScheduleContext:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.has_faults = True
        self.statistics = Counter()
        self._log = deque(maxlen=LOG_LENGTH)
        self._queue = []
        self._step_numbers = itertools.count()

    def draw_boolean(self, probability):
        return self.rng.random() < probability

    def draw_fault(self, probability):
        return self.has_faults and self.draw_boolean(probability)

    def log_event(self, *values):
        self._log.append((self.now, values))

    def count_event(self, kind, *values):
        """Log an event and add it to the statistics under `kind`."""
        self.statistics[kind] += 1
        self.log_event(kind, *values)

    def format_log(self):
        return "\n".join(f"{time:9.3f}  {' '.join(map(str, values))}" for time, values in self._log)

    def call_at(self, time, callback, *arguments):
        step_number = next(self._step_numbers)
        require(step_number < _MAX_STEP_COUNT, "The schedule exceeds %d steps.", _MAX_STEP_COUNT)
        heapq.heappush(self._queue, (max(time, self.now), step_number, callback, arguments))

    def call_later(self, delay, callback, *arguments):
        self.call_at(self.now + delay, callback, *arguments)

    def advance_clock(self, duration):
        end_time = self.now + duration
        while self._queue and self._queue[0][0] <= end_time:
            self.now, _, callback, arguments = heapq.heappop(self._queue)
            callback(*arguments)
        self.now = end_time
