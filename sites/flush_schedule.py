"""When a site flushes: new combinations at once, and a steady stream once per heartbeat.

The guarantee's proof needs flush times that are independent of the dithers. This module therefore sees only the clock
and the events, and never a bucket, a reported count or whether a flush caused a report.
"""

import math

from streambn.protocol.reports import HEARTBEAT_INTERVAL

MIN_FLUSH_INTERVAL = 0.1
MIN_IDLE_TIMEOUT = 0.25
MAX_IDLE_TIMEOUT = 2.0

_IDLE_TIMEOUT_GROWTH = 1.25
_IDLE_TIMEOUT_HALF_LIFE = 30.0


class FlushSchedule:
    """With `interval`, rows are flushed that many seconds after the previous flush. None selects the default rule.

    By default, a stream is idle after `_idle_timeout` without rows. The rows before and the first rows after such a gap
    are flushed promptly. The timeout adapts to about twice the stream's usual gaps, so that a source that delivers a
    batch every second counts as steady.

    >>> schedule = FlushSchedule(None)
    >>> schedule.record_rows(10.0, has_new_cell=False)
    >>> schedule.record_flush(10.0)
    >>> schedule.record_rows(10.1, has_new_cell=False)
    >>> schedule.get_deadline()
    10.35
    """

    def __init__(self, interval: float | None) -> None:
        self.interval = interval
        # The time between the flushes of a steady stream under the default rule.
        self.steady_interval = HEARTBEAT_INTERVAL
        self._flush_time = self._row_time = -math.inf
        self._idle_timeout = MIN_IDLE_TIMEOUT
        self._has_rows = self._is_urgent = False

    def record_rows(self, now: float, *, has_new_cell: bool) -> None:
        """Record a batch of events or rejected rows. `has_new_cell` says that it counts a cell that was 0."""
        gap, self._row_time = now - self._row_time, now
        self._has_rows = True
        self._is_urgent |= has_new_cell or gap >= self._idle_timeout
        timeout = self._idle_timeout * 0.5 ** (gap / _IDLE_TIMEOUT_HALF_LIFE)
        if self._idle_timeout / 2 < gap < MAX_IDLE_TIMEOUT:
            timeout *= _IDLE_TIMEOUT_GROWTH
        self._idle_timeout = min(max(timeout, MIN_IDLE_TIMEOUT), MAX_IDLE_TIMEOUT)

    def record_flush(self, now: float) -> None:
        self._flush_time = now
        self._has_rows = self._is_urgent = False

    def get_deadline(self) -> float:
        """Return the time of the next flush, which is infinite while there is nothing to flush."""
        if not self._has_rows:
            return math.inf
        if self.interval is not None:
            return self._flush_time + self.interval
        if self._is_urgent:
            return self._flush_time + MIN_FLUSH_INTERVAL
        return min(self._flush_time + self.steady_interval, self._row_time + self._idle_timeout)
