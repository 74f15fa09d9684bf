"""The schedule on which a site repeats its unanswered message."""

import math
import random

from streambn.protocol.reports import HEARTBEAT_INTERVAL

_INITIAL_DELAY = 1.0
_INITIAL_RESET_DELAY = 20.0
_MAX_RESET_DELAY = 320.0
_MAX_POSTPONEMENT = 10.0


class Retransmission:
    """The outstanding frame, with exponential backoff and jitter."""

    def __init__(self, rng: random.Random) -> None:
        self.frame: bytes | None = None
        self.deadline = math.inf
        self._rng = rng
        self._delay = _INITIAL_DELAY
        self._reset_delay = _INITIAL_RESET_DELAY
        self._reset_time = math.inf

    def start(self, frame: bytes, now: float) -> bytes:
        """Make `frame` the outstanding one, and return it."""
        self.frame = frame
        self._delay, self._reset_delay = _INITIAL_DELAY, _INITIAL_RESET_DELAY
        self.deadline, self._reset_time = now + self._delay, now + self._reset_delay
        return frame

    def postpone_frame(self, now: float, failure_count: int) -> None:
        """Schedule the first attempt at random, in a period that grows with `failure_count`."""
        self.deadline = now + self._rng.uniform(0, min(failure_count * _INITIAL_DELAY, _MAX_POSTPONEMENT))

    def stop(self) -> None:
        self.frame = None

    def record_attempt(self, now: float) -> bool:
        """Schedule the next attempt, and return whether no reply has come for long enough to reset the connection."""
        self._delay = min(2 * self._delay, HEARTBEAT_INTERVAL)
        self.deadline = now + self._delay * self._rng.uniform(0.5, 1)
        if now < self._reset_time:
            return False
        # The delay grows so that a large snapshot can finish on a slow link.
        self._reset_delay = min(2 * self._reset_delay, _MAX_RESET_DELAY)
        self._reset_time = now + self._reset_delay
        return True
