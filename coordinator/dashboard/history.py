"""Recent totals of events and traffic, in bounded memory."""

from collections import deque
from itertools import pairwise
from typing import Literal, TypeAlias

from msgspec import Struct

from streambn.answers import Traffic

SAMPLE_INTERVAL = 1.0

Period: TypeAlias = Literal["10m", "24h"]

_SECOND_SAMPLE_COUNT = 600
_MINUTE_SAMPLE_COUNT = 1440
_SITE_SAMPLE_COUNT = 60
_RATE_SECONDS = 60


class Sample(Struct, frozen=True, array_like=True):
    """The totals at `uptime` seconds after the server started."""

    uptime: float
    event_count: int
    bytes_up: int
    bytes_down: int


class History:
    """Keeps a sample per second for 10 minutes and one per minute for 24 hours, and each site's last minute."""

    def __init__(self) -> None:
        self.samples: dict[Period, deque[Sample]] = {
            "10m": deque(maxlen=_SECOND_SAMPLE_COUNT + 1),
            "24h": deque(maxlen=_MINUTE_SAMPLE_COUNT + 1),
        }
        self.site_event_counts: dict[str, deque[int]] = {}

    def add_sample(self, uptime: float, traffic: Traffic, event_counts: dict[str, int]) -> None:
        """Record the totals. The history of a site that `event_counts` lacks is dropped."""
        sample = Sample(round(uptime, 3), sum(event_counts.values()), traffic.bytes_up, traffic.bytes_down)
        # The first sample has the counts from before a restart. A site that appears later starts from 0.
        initial_counts = [0] if self.samples["10m"] else []
        self.samples["10m"].append(sample)
        minute_samples = self.samples["24h"]
        if not minute_samples or sample.uptime // 60 > minute_samples[-1].uptime // 60:
            minute_samples.append(sample)
        self.site_event_counts = {
            name: self.site_event_counts.get(name) or deque(initial_counts, _SITE_SAMPLE_COUNT + 1)
            for name in event_counts
        }
        for name, event_count in event_counts.items():
            self.site_event_counts[name].append(event_count)

    def list_samples(self, period: Period) -> list[Sample]:
        """Return the samples of `period`, or those of each second while they still reach back to the start."""
        return list(self.samples[period if len(self.samples["10m"]) > _SECOND_SAMPLE_COUNT else "10m"])

    def compute_site_rate(self, name: str) -> float:
        """Return the events that a site reported in the last minute, per second of that whole minute."""
        samples = self.samples["10m"]
        intervals = zip(reversed(samples), pairwise(reversed(self.site_event_counts.get(name, ()))), strict=False)
        event_count = sum(
            max(later_count - earlier_count, 0)
            for sample, (later_count, earlier_count) in intervals
            if samples[-1].uptime - sample.uptime < _RATE_SECONDS
        )
        return event_count / _RATE_SECONDS
