"""The sizes of the frames that the production state machines exchange, and of frames that ship the events."""

import random

import numpy as np
import pyarrow

import streambn
from benchmarks.wire.workload import BATCHES_PER_SECOND, SITE_NAMES
from streambn.coordinator.instructions import SendFrame
from streambn.coordinator.settings import Settings
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.networks.network import IntArray
from streambn.networks.sampling import Sampler
from streambn.sites import state_machine

# Slightly more than a batch's period, so that rounding does not delay a flush by one batch.
_STEP_SECONDS = 1.000001 / BATCHES_PER_SECOND
_SHIPPED_FRAME_COUNT = 4
_SHIPPED_ACK_BYTES = 8
_COMPRESSION_LEVEL = 3


class SimulatedDeployment:
    """Four open sites on a simulated clock. `exchanges` has the sizes of each later report and its ack."""

    def __init__(self, network: streambn.Network, allocation: str, flush_interval: float | None) -> None:
        rng = random.Random(1)
        self.exchanges: list[tuple[int, int]] = []
        self._now = 0.0
        self._coordinator = CoordinatorStateMachine(Settings(network, allocation), rng)
        self._sites = {
            name: state_machine.SiteStateMachine(name, None, rng, flush_interval=flush_interval) for name in SITE_NAMES
        }
        for name, site in self._sites.items():
            self._exchange_frames(name, site.handle_timer(self._now))
        self.exchanges.clear()

    def advance_clock(self) -> None:
        self._now += _STEP_SECONDS

    def add_counts(self, name: str, counts: IntArray, event_count: int, *, is_flushed: bool = False) -> None:
        site = self._sites[name]
        site.add_counts(counts, event_count, self._now)
        if is_flushed:
            site.request_flush()
        self._exchange_frames(name, site.handle_timer(self._now))

    def _exchange_frames(self, name: str, instructions: list[state_machine.Instruction]) -> None:
        for instruction in instructions:
            if isinstance(instruction, state_machine.SendFrame):
                replies = self._coordinator.handle_frame(name.encode(), instruction.frame, self._now)
                [frame] = [reply.frame for reply in replies if isinstance(reply, SendFrame)]
                self.exchanges.append((len(instruction.frame), len(frame)))
                self._exchange_frames(name, self._sites[name].handle_frame(frame, self._now))


def ship_events(truth: streambn.Model, frame_event_count: int) -> list[tuple[int, int]]:
    """Return exchanges that each ship that many events, in the shortest of three encodings.

    They are the codes packed into the fewest whole bits, the same compressed with Zstandard, and a byte per code in
    column order compressed with Zstandard.
    """
    sampler, rng = Sampler(truth.network, truth.cpds), np.random.default_rng(1)
    codec = pyarrow.Codec("zstd", _COMPRESSION_LEVEL)
    bit_counts = np.array([(state_count - 1).bit_length() for state_count in truth.network.state_counts])
    variables = np.repeat(np.arange(len(bit_counts)), bit_counts)
    shifts = np.concatenate([np.arange(bit_count, dtype=np.uint8) for bit_count in bit_counts])
    exchanges = []
    for _ in range(_SHIPPED_FRAME_COUNT if frame_event_count < 10_000 else 1):
        codes = sampler.sample_codes(frame_event_count, rng).astype(np.uint8)
        bits = codes[:, variables] >> shifts & 1
        layouts = np.packbits(bits, axis=1).tobytes(), codes.T.tobytes()
        size = min(-(-bits.size // 8), *(len(codec.compress(layout)) for layout in layouts))
        exchanges.append((size, _SHIPPED_ACK_BYTES))
    return exchanges
