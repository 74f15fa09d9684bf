"""An independent model of ticks and weights. It keeps each tick's counts apart, where production keeps running totals.

The guarantees checked here:

- Ticks follow the monotonic clock while a coordinator runs, and the wall clock from the last committed tick to a start.
  A step back that a coordinator has seen is taken off the downtime, once that is at least half as long as the step.
- A tick is committed before any later reply or record.
- A count gets the tick in which the coordinator accepts it, with two exceptions that both concern a record with levels.
  Its updates keep the record's tick, which is allowed for the first half of the next tick only. Its snapshot keeps that
  tick for the counts within the record's buckets.
- A count keeps its tick, unless its record is replaced, removed or rolled back.
"""

import math
from dataclasses import dataclass

from tests.faults.buckets import compute_buckets
from tests.faults.context import require
from tests.faults.streams import CELLS, sum_counts

# In seconds. No tick coincides with a sum of the network's latencies.
HALF_LIVES = [1.913377, 7.310419, 7.310419, 31.077713, 127.190331]
_MIN_WEIGHT = 2.0**-400
# In ticks.
_TIME_TOLERANCE = 1e-9


def _compute_weight(age):
    return 0.5 ** (age / 4) + _MIN_WEIGHT


@dataclass(frozen=True)
class Cohorts:
    """For each tick with events, oldest first: the tick, and the site's counts and event total before it."""

    starts: tuple

    @property
    def last_tick(self):
        return self.starts[-1][0]

    def add_cohort(self, tick, counts, event_count):
        return self if tick == self.last_tick else Cohorts((*self.starts, (tick, counts, event_count)))

    def add_snapshot(self, tick, previous_share, counts, previous_event_count):
        buckets = compute_buckets(previous_share)
        starts = tuple(min(count, bucket[-1]) for count, bucket in zip(counts, buckets, strict=True))
        return self.add_cohort(tick, starts, previous_event_count)

    def get_last_weight(self, current_tick):
        return _compute_weight(current_tick - self.last_tick)

    def weigh_counts(self, counts, current_tick):
        terms, ends = [], counts
        for tick, starts, _ in reversed(self.starts):
            weight = _compute_weight(current_tick - tick)
            terms.append([weight * (end - start) for start, end in zip(starts, ends, strict=True)])
            ends = starts
        return sum_counts(terms)

    def weigh_events(self, event_count, current_tick):
        total, end = 0, event_count
        for tick, _, start in reversed(self.starts):
            total, end = total + _compute_weight(current_tick - tick) * (end - start), start
        return total


class TickClock:
    """A position is a time in ticks, with its fraction. Without a half-life, `tick` stays 0."""

    def __init__(self, context, half_life):
        self.half_life = half_life
        self.wall_offset = 0.0
        # The tick in the coordinator's directory, the wall time of its start, and `_lag`. None for a new directory.
        self.stored_position = None
        # How far the wall clock has gone back, and `wall_offset` at the last commit.
        self._lag = self._committed_offset = 0.0
        self._context = context
        self._interval = half_life / 4 if half_life else math.inf
        # The current coordinator process started at `_start_time`, when the position was `_start_position`.
        self._start_time = self._start_position = 0.0

    @property
    def wall_time(self):
        return self._context.now + self.wall_offset

    @property
    def tick(self):
        return math.floor(self._get_position() + _TIME_TOLERANCE)

    def resume_ticks(self):
        if not self.half_life:
            return
        tick, wall_time, lag = self.stored_position or (0, self.wall_time, 0.0)
        downtime = self.wall_time - wall_time
        correction = min(downtime, lag) if downtime < 0 or downtime >= lag / 2 else 0
        self._lag, self._committed_offset = lag - correction, self.wall_offset
        missed_tick_count = (downtime - correction) / self._interval
        self._start_time, self._start_position = self._context.now, tick + missed_tick_count
        self._context.statistics["tick: missed while the coordinator was down"] += missed_tick_count >= 1
        self._context.statistics["tick: weights underflowed"] += missed_tick_count > 4400
        self.record_commit()

    def record_commit(self):
        self._context.count_event("tick: committed", self.tick)
        self._lag = max(0.0, self._lag + self._committed_offset - self.wall_offset)
        self._committed_offset = self.wall_offset
        start_time = self.wall_time - (self._get_position() - self.tick) * self._interval
        self.stored_position = self.tick, start_time, self._lag

    def check_commit(self):
        require(not self.half_life or self.stored_position[0] == self.tick, "Tick %d is not committed.", self.tick)

    def assign_ticks(self, previous, previous_share, report):
        """Return the cohorts after an accepted report. `previous` is the ledger's entry before it."""
        tick, counts, statistics = self.tick, report.stream.counts, self._context.statistics
        if not previous.report or not _is_extension(previous, previous_share, report):
            return Cohorts(((tick, (0,) * len(CELLS), 0),))
        cohorts, has_levels = previous.cohorts, previous_share.levels.any()
        if report.is_snapshot:
            statistics["tick: snapshot after several ticks with levels"] += has_levels and tick > cohorts.last_tick + 1
        elif has_levels:
            statistics["tick: update before its epoch ended"] += tick > cohorts.last_tick
            is_timely = self._get_position() <= cohorts.last_tick + 1.5
            require(is_timely, "%s updates tick %d in tick %d.", report.process, cohorts.last_tick, tick)
            return cohorts
        elif report.stream == previous.stream:
            return cohorts
        return cohorts.add_snapshot(tick, previous_share, counts, previous.stream.event_count)

    def _get_position(self):
        return self._start_position + (self._context.now - self._start_time) / self._interval


def _is_extension(previous, previous_share, report):
    pairs = zip(report.stream.counts, previous_share.counts.tolist(), strict=True)
    return (
        report.process.hello.incarnation == previous.report.process.hello.incarnation
        and report.stream.event_count >= previous.stream.event_count
        and all(count >= reported_count for count, reported_count in pairs)
    )
