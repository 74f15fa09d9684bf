"""The schedule of ticks, and of the snapshots that follow them.

A tick decays the counter and is committed as one number. Each epoch whose levels predate the tick must then end. The
epochs end one by one, because simultaneous snapshots from all sites would delay queries. Until its epoch ends, a site's
updates belong to the previous tick.
"""

import math
from collections import deque

from streambn.coordinator.instructions import CommitTick, Instruction
from streambn.coordinator.records import Epoch, Tick
from streambn.coordinator.registry import Registry
from streambn.counters.decay import TICKS_PER_HALF_LIFE, DecayingCounter
from streambn.protocol.reports import COUNT_TIME_RESOLUTION, MAX_DELAY_TICKS, SNAPSHOT_SEQUENCE

# The seconds between two epoch ends: several times the CPU time of a snapshot.
_BASE_SPACING = 0.003
_SPACING_PER_CELL = 5e-7
# All epochs have ended after this fraction of a tick.
MAX_SPREAD = 0.5


class TickScheduler:
    def __init__(self, registry: Registry, counter: DecayingCounter, half_life: float, tick: Tick) -> None:
        self.tick = tick
        self._registry = registry
        self._counter = counter
        self._interval = half_life / TICKS_PER_HALF_LIFE
        # When to end each site's epoch, in order of time.
        self._epoch_ends: deque[tuple[float, str]] = deque()

    @property
    def next_tick_time(self) -> float:
        return self.tick.start_time + self._interval

    def get_position(self, now: float) -> float:
        """Return the time in ticks."""
        return self.tick.number + max(now - self.tick.start_time, 0) / self._interval

    def is_late(self, epoch: Epoch, count_time: int | None, now: float) -> bool:
        """Return whether a message's events cannot be dated by their arrival. A site's clock may also have drifted."""
        if count_time is None:
            return False
        return abs(self.get_position(now) - epoch.position - count_time / COUNT_TIME_RESOLUTION) > MAX_DELAY_TICKS

    def get_deadline(self) -> float:
        return min(self.next_tick_time, self._epoch_ends[0][0] if self._epoch_ends else math.inf)

    def handle_timer(self, now: float) -> list[Instruction]:
        instructions = self._apply_ticks(now) if now >= self.next_tick_time else []
        names = []
        while self._epoch_ends and now >= self._epoch_ends[0][0]:
            names.append(self._epoch_ends.popleft()[1])
        return instructions + self._end_outdated_epochs(names, 1)

    def _apply_ticks(self, now: float) -> list[Instruction]:
        # The division may round to just below 1 at `next_tick_time`.
        self.tick = self.tick.add_ticks(max(1, int((now - self.tick.start_time) / self._interval)), self._interval)
        self._counter.advance_to_tick(self.tick.number)
        self._registry.increment_versions()
        names = self._registry.get_open_names()
        spacing = min(
            _BASE_SPACING + _SPACING_PER_CELL * self._registry.network.cell_count,
            MAX_SPREAD * self._interval / max(len(names), 1),
        )
        self._epoch_ends = deque((self.tick.start_time + index * spacing, name) for index, name in enumerate(names))
        # If this process was suspended, updates must not be added to a tick before the previous one.
        return [CommitTick(self.tick), *self._end_outdated_epochs(names, 2)]

    def _end_outdated_epochs(self, names: list[str], min_tick_count: int) -> list[Instruction]:
        """Skip epochs that await their snapshot, or a site whose round trip exceeds a tick could never report."""
        epochs, records = self._registry.epochs_by_name, self._registry.records
        return self._registry.end_epochs(
            name
            for name in names
            if name in epochs
            and epochs[name].sequence >= SNAPSHOT_SEQUENCE
            and self._counter.is_outdated(records[name].share, min_tick_count)
        )
