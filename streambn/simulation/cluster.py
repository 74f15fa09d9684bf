"""The production state machines and codec, connected in one process under a fake clock."""

import random
from collections import deque

from streambn.coordinator import instructions as coordinator_instructions
from streambn.coordinator.settings import Settings
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.networks.network import IntArray
from streambn.sites import state_machine as site_instructions
from streambn.sites.state_machine import SiteStateMachine


class Cluster:
    """Sites and a coordinator on a lossless network. Each method returns once all messages have been handled.

    The clock moves only in `run_tick`, so a seed determines every message.
    """

    def __init__(self, settings: Settings, seed: int) -> None:
        self._rng = random.Random(seed)
        self.coordinator = CoordinatorStateMachine(settings, self._rng)
        self.sites: dict[str, SiteStateMachine] = {}
        self._upstream_frames: deque[tuple[bytes, bytes]] = deque()
        self._time = 0.0

    def open_site(self, name: str) -> None:
        """Start a site, or a new run of a closed one."""
        checkpoint = self.sites[name].checkpoint if name in self.sites else None
        self.sites[name] = SiteStateMachine(name, checkpoint, self._rng, flush_interval=0)
        self._exchange_frames(name, self.sites[name].handle_timer(self._time))

    def add_counts(self, name: str, counts: IntArray, event_count: int, imputed_totals: IntArray | None = None) -> None:
        """Add events to a site, which reports only if a bucket changed."""
        site = self.sites[name]
        site.add_counts(counts, event_count, self._time, imputed_totals=imputed_totals)
        self._exchange_frames(name, site.handle_timer(self._time))

    def flush_site(self, name: str) -> None:
        """Make a site report, even if only its event total has changed."""
        self.sites[name].request_flush()
        self._exchange_frames(name, self.sites[name].handle_timer(self._time))

    def close_site(self, name: str) -> None:
        self._exchange_frames(name, self.sites[name].request_close(self._time))

    def run_tick(self) -> None:
        """Advance to the next tick of a coordinator with a half-life, and through the snapshots that it causes."""
        ticks = self.coordinator.ticks
        assert ticks is not None
        next_number = ticks.tick.number + 1
        while ticks.tick.number < next_number or ticks.get_deadline() < ticks.next_tick_time:
            self._time = ticks.get_deadline()
            self._deliver_replies(self.coordinator.handle_timer(self._time))
            self._deliver_upstream_frames()

    def _exchange_frames(self, name: str, instructions: list[site_instructions.Instruction]) -> None:
        self._queue_frames(name.encode(), instructions)
        self._deliver_upstream_frames()

    def _deliver_upstream_frames(self) -> None:
        while self._upstream_frames:
            route, frame = self._upstream_frames.popleft()
            self._deliver_replies(self.coordinator.handle_frame(route, frame, self._time))

    def _deliver_replies(self, replies: list[coordinator_instructions.Instruction]) -> None:
        for reply in replies:
            if isinstance(reply, coordinator_instructions.SendFrame):
                self._queue_frames(reply.route, self.sites[reply.route.decode()].handle_frame(reply.frame, self._time))

    def _queue_frames(self, route: bytes, instructions: list[site_instructions.Instruction]) -> None:
        for instruction in instructions:
            if isinstance(instruction, site_instructions.SendFrame):
                self._upstream_frames.append((route, instruction.frame))
