"""An independent model of ticks and weights. It keeps each tick's counts apart, where production keeps running totals.

The guarantees checked here:

- Ticks follow the monotonic clock while a coordinator runs, and the wall clock from the last committed tick to a start.
  A step back that a coordinator has seen is taken off the downtime, once that is at least half as long as the step.
- A tick is committed before any later reply or record.
- A count gets the tick in which the coordinator accepts it, with two exceptions that both concern a record with levels.
  Its updates keep the record's tick, which is allowed for the first half of the next tick only. Its snapshot keeps that
  tick for the counts within the record's buckets.
- A snapshot with weights gives each cell the larger of its weight and the record's, as of the tick of its welcome.
- A count otherwise keeps its tick, unless its record is replaced, removed or rolled back.
- Until a system clock steps, every weight is within 3 ticks, plus the delays of welcomes, of the one that the time of
  counting gives. No outage, restart, replacement, lost directory or constant error of a site's clock changes that.
"""

import math
import struct
from dataclasses import dataclass

from streambn.protocol.integer_codec import decode_indices
from tests.faults.buckets import compute_buckets
from tests.faults.context import require
from tests.faults.streams import CELLS, sum_counts

# In seconds. No tick coincides with a sum of the network's latencies.
HALF_LIVES = [1.913377, 7.310419, 7.310419, 31.077713, 31.077713, 127.190331]
_MIN_WEIGHT = 2.0**-400
# In ticks.
_TIME_TOLERANCE = 1e-9
_MAX_AGE_ERROR = 3


def _compute_decay(age):
    return 0.5 ** (age / 4)


def _compute_weight(age):
    return _compute_decay(age) + _MIN_WEIGHT


@dataclass(frozen=True)
class Cohorts:
    """For each tick with events, oldest first: the tick, and the site's counts and event total before it.

    `base` has the weights, in the first tick, of the counts and the event total before that tick.
    """

    starts: tuple
    base: tuple = (0,) * (len(CELLS) + 1)

    @property
    def last_tick(self):
        return self.starts[-1][0]

    def add_cohort(self, tick, counts, event_count):
        return self if tick == self.last_tick else Cohorts((*self.starts, (tick, counts, event_count)), self.base)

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
        return sum_counts([*terms, self._weigh_base(current_tick)[:-1]])

    def weigh_events(self, event_count, current_tick):
        total, end = 0, event_count
        for tick, _, start in reversed(self.starts):
            total, end = total + _compute_weight(current_tick - tick) * (end - start), start
        return total + self._weigh_base(current_tick)[-1]

    def _weigh_base(self, current_tick):
        tick, counts, event_count = self.starts[0]
        pairs = zip(self.base, (*counts, event_count), strict=True)
        return [_compute_decay(current_tick - tick) * weight + _MIN_WEIGHT * count for weight, count in pairs]


class TickClock:
    """A position is a time in ticks, with its fraction. Without a half-life, `tick` stays 0."""

    def __init__(self, context, half_life):
        self.half_life = half_life
        self.wall_offset = 0.0
        self.has_stepped = False
        # The time and the tick of each epoch's first welcome, and the longest that a site's snapshot came after one.
        self._welcomes = {}
        self._max_welcome_delay = 0.0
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

    def record_welcome(self, epoch):
        self._welcomes.setdefault(epoch, (self._context.now, self.tick))

    def record_welcome_delay(self, epoch):
        self._max_welcome_delay = max(self._max_welcome_delay, self._context.now - self._welcomes[epoch][0])

    def assign_ticks(self, previous, previous_share, report):
        """Return the cohorts after an accepted report. `previous` is the ledger's entry before it."""
        if report.is_snapshot:
            self._context.statistics[f"tick: snapshot {'with' if report.message.weights else 'without'} weights"] += 1
            has_old_levels = (
                previous.report and previous_share.levels.any() and self.tick > previous.cohorts.last_tick + 1
            )
            self._context.statistics["tick: snapshot after several ticks with levels"] += bool(has_old_levels)
        assign = self._apply_weights if report.message.weights else self._assign_arrival_ticks
        cohorts = assign(previous, previous_share, report)
        if not self.has_stepped:
            self._check_ages(cohorts, previous, report)
        return cohorts

    def _check_ages(self, cohorts, previous, report):
        stream = report.stream
        ages = [(self._context.now - count_time) / self._interval for count_time in stream.count_times]
        self._context.statistics["tick: ages checked after a delay of several half-lives"] += any(
            age > 12 for age in ages[len(previous.stream.batches) :]
        )
        expected_counts = sum_counts(
            [_compute_weight(age) * count for count in batch.counts]
            for age, batch in zip(ages, stream.batches, strict=True)
        )
        factor = _compute_decay(_MAX_AGE_ERROR + 2 * self._max_welcome_delay / self._interval)
        for count, expected in zip(cohorts.weigh_counts(stream.counts, self.tick), expected_counts, strict=True):
            is_close = expected * factor <= count <= expected / factor
            require(is_close, "%s has the weight %g where its ages give %g.", report.process, count, expected)

    def _apply_weights(self, previous, previous_share, report):
        message, stream = report.message, report.stream
        *cell_weights, event_weight, _ = (value for (value,) in struct.iter_unpack("<d", message.weights))
        weights = dict(zip(decode_indices(message.cells, len(CELLS)).tolist(), cell_weights, strict=True))
        decay = _compute_decay(self.tick - self._welcomes[message.epoch][1])
        base = [decay * weight for weight in (*(weights.get(cell, 0) for cell in CELLS), event_weight)]
        if previous.report and _is_extension(previous, previous_share, report):
            totals = *previous_share.counts.tolist(), previous.stream.event_count
            recorded = previous.cohorts.weigh_counts(totals[:-1], self.tick)
            recorded += (previous.cohorts.weigh_events(totals[-1], self.tick),)
            base = [max(new, old - _MIN_WEIGHT * total) for new, old, total in zip(base, recorded, totals, strict=True)]
        return Cohorts(((self.tick, stream.counts, stream.event_count),), tuple(base))

    def _assign_arrival_ticks(self, previous, previous_share, report):
        tick, counts, statistics = self.tick, report.stream.counts, self._context.statistics
        if not previous.report or not _is_extension(previous, previous_share, report):
            return Cohorts(((tick, (0,) * len(CELLS), 0),))
        cohorts, has_levels = previous.cohorts, previous_share.levels.any()
        if not report.is_snapshot and has_levels:
            statistics["tick: update before its epoch ended"] += tick > cohorts.last_tick
            is_timely = self._get_position() <= cohorts.last_tick + 1.5
            require(is_timely, "%s updates tick %d in tick %d.", report.process, cohorts.last_tick, tick)
            return cohorts
        if not report.is_snapshot and report.stream == previous.stream:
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
