"""A site's own weighted counts under a half-life. docs/half-life.md gives the rules.

A *position* is a time on the coordinator's clock, in ticks. A *weight vector* holds each cell's weighted count, then
the sum of the events' weights, then the sum of their squares.
"""

import math
from dataclasses import dataclass

import numpy as np

from streambn.counters.decay import decay_weight_vector
from streambn.networks.network import FloatArray, IntArray
from streambn.protocol.reports import COUNT_TIME_RESOLUTION, MAX_DELAY_TICKS, Welcome

# Leaves a snapshot without weights some time to arrive.
_MAX_SNAPSHOT_GAP = MAX_DELAY_TICKS - 0.25
_MIN_ROUND_TRIP_LIMIT = 1.0


@dataclass(eq=False)
class SiteWeights:
    """The weights of all events, in two vectors. The local clock cannot change the age of `confirmed`.

    Attributes:
        tick_interval: The seconds per tick.
        clock_id: Identifies the coordinator's clock, to which all positions refer.
        position: The estimated position at `local_time`.
        confirmed: The events whose position is known, weighted as of `confirmed_position`.
        pending: The later events, weighted as of `pending_position`. The next welcome corrects that position.
        is_complete: False while the coordinator alone has the weights of the events that predate these vectors.
        is_synchronized: Whether `position` follows from a welcome by the monotonic clock alone.
        local_time: The monotonic clock's last reading. None until the first one of a run.
    """

    tick_interval: float
    clock_id: float
    position: float
    confirmed: FloatArray
    confirmed_position: float
    pending: FloatArray
    pending_position: float
    is_complete: bool
    is_synchronized: bool = False
    local_time: float | None = None

    def advance_clock(self, now: float) -> None:
        if self.local_time is not None:
            self.position += (now - self.local_time) / self.tick_interval
        self.local_time = now

    def add_downtime(self, seconds: float) -> None:
        """Begin a new run. `seconds` is the system clock's change since the last commit, and may be wrong."""
        if self.is_synchronized:
            self.confirm_pending()
        self.position += max(seconds, 0) / self.tick_interval
        self.is_synchronized = False

    def add_counts(self, counts: IntArray, event_count: int) -> None:
        decay_weight_vector(self.pending, self.position - self.pending_position)
        self.pending[:-2] += counts
        self.pending[-2:] += event_count
        self.pending_position = self.position

    def synchronize_clock(self, clock_id: float, position: float) -> None:
        """Adopt a welcome's position. Pending events keep their local age, but cannot predate confirmed ones."""
        correction = position - self.position
        if clock_id != self.clock_id:
            self.confirmed_position += correction
        self.confirmed_position = min(self.confirmed_position, position)
        self.pending_position = max(self.pending_position + correction, self.confirmed_position)
        self.clock_id, self.position, self.is_synchronized = clock_id, position, True
        self.confirm_pending()

    def confirm_pending(self) -> None:
        decay_weight_vector(self.confirmed, self.position - self.confirmed_position)
        decay_weight_vector(self.pending, self.position - self.pending_position)
        self.confirmed += self.pending
        self.pending.fill(0)
        self.confirmed_position = self.pending_position = self.position


def create_weights(welcome: Welcome, cell_count: int, *, is_complete: bool) -> SiteWeights | None:
    if welcome.tick_interval is None:
        return None
    confirmed, pending = np.zeros((2, cell_count + 2))
    position = welcome.position
    return SiteWeights(
        welcome.tick_interval, welcome.clock_id, position, confirmed, position, pending, position, is_complete
    )


class CountTimes:
    """When the events in each message of one run were counted. Without a half-life, every count time is None."""

    def __init__(self) -> None:
        self.hello_time = 0.0
        self._round_trip_limit = 0.0
        self._welcome: Welcome | None = None
        self._welcome_time = 0.0
        # The welcome and the event total of the previous epoch's snapshot, if that was acknowledged.
        self._acknowledged_snapshot: tuple[Welcome, int] | None = None
        # The local times of the oldest event that awaits a flush, and of the oldest in the unacknowledged report.
        self._unflushed_time = self._reported_time = math.inf

    def accept_welcome(self, welcome: Welcome, now: float) -> bool:
        """Return False if the welcome's position may be out of date. The limit doubles, so a slow link gets through."""
        if welcome.tick_interval:
            limit = max(self._round_trip_limit, welcome.tick_interval, _MIN_ROUND_TRIP_LIMIT)
            round_trip = now - self.hello_time
            self._round_trip_limit = 2 * min(round_trip, limit)
            if round_trip > limit:
                return False
        self._welcome, self._welcome_time = welcome, now
        return True

    def record_events(self, now: float) -> None:
        self._unflushed_time = min(self._unflushed_time, now)

    def record_flush(self) -> int | None:
        """Return the count time of the events since the previous flush."""
        self._reported_time, self._unflushed_time = self._unflushed_time, math.inf
        return self._convert_time(self._reported_time)

    def record_snapshot(self, run_id: int) -> int | None:
        """Return the count time of a snapshot that closely follows the previous one, or None if it needs weights."""
        snapshot, self._acknowledged_snapshot, welcome = self._acknowledged_snapshot, None, self._welcome
        if not snapshot or not welcome or not welcome.tick_interval:
            return None
        previous, event_count = snapshot
        is_recorded = welcome.recorded_run_id == run_id and welcome.recorded_event_count >= event_count
        gap = welcome.position - previous.position
        is_recent = welcome.clock_id == previous.clock_id and 0 <= gap <= _MAX_SNAPSHOT_GAP
        return math.floor(-gap * COUNT_TIME_RESOLUTION) if is_recorded and is_recent else None

    def record_ack(self, snapshot_event_count: int | None) -> None:
        self._reported_time = math.inf
        if self._welcome and snapshot_event_count is not None:
            self._acknowledged_snapshot = self._welcome, snapshot_event_count

    def get_read_time(self) -> int | None:
        """Return the count time of the events that the coordinator may not have yet."""
        return self._convert_time(min(self._unflushed_time, self._reported_time))

    def _convert_time(self, local_time: float) -> int | None:
        if local_time == math.inf or not self._welcome or not self._welcome.tick_interval:
            return None
        return math.floor((local_time - self._welcome_time) / self._welcome.tick_interval * COUNT_TIME_RESOLUTION)
