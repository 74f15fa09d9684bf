"""What the coordinator stores of one site's counter."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.counters.dither import BUCKET_WIDTHS, compute_bucket_positions, compute_dithers
from streambn.networks.network import FloatArray, IntArray


@dataclass(eq=False)
class WeightedCounts:
    """A share's reported counts and events under a half-life, with the weights that they had in `tick`."""

    tick: int
    counts: FloatArray
    event_count: float
    squared_weight_total: float = math.inf

    def __post_init__(self) -> None:
        # No weight exceeds 1, so this bound stands in for an unknown total.
        self.squared_weight_total = min(self.squared_weight_total, self.event_count)


class TrackingError(NamedTuple):
    """For each cell, twice the distance from the reported count to the estimate, and twelve times the variance."""

    corrections: IntArray
    variances: IntArray


@dataclass(eq=False)
class Share:
    """One site's part of every cell: its reported counts, and the levels granted under one dither seed."""

    counts: IntArray
    levels: NDArray[np.uint8]
    seed: int
    # Only open shares compete for the budget. The others keep what they were granted.
    is_open: bool = True
    weighted: WeightedCounts | None = None
    # What the buckets concealed when a migration converted the share. Such a share has no levels and no epoch.
    inherited_error: TrackingError | None = None
    dithers: NDArray[np.int32] = field(init=False)

    def __post_init__(self) -> None:
        self.dithers = compute_dithers(self.seed, len(self.counts))

    @classmethod
    def create_exact(cls, counts: IntArray, seed: int, *, is_open: bool = True) -> "Share":
        return cls(counts, np.zeros(len(counts), np.uint8), seed, is_open)

    def is_estimated(self, cells: IntArray) -> bool:
        """Return whether the share adds to the variance of one of `cells`."""
        return bool((self.inherited_error.variances if self.inherited_error else self.levels)[cells].any())

    def compute_min_increments(self, cells: IntArray | slice) -> IntArray:
        """Return the increment that takes each of `cells` out of its bucket."""
        widths = BUCKET_WIDTHS[self.levels[cells]]
        return widths - compute_bucket_positions(self.counts[cells], self.dithers[cells], widths)

    def compute_increments(self, cells: IntArray, excesses: IntArray, *, is_exact: bool) -> IntArray:
        """Return what an update adds to `cells`. `is_exact` is the value with which the site collected it."""
        return excesses + (1 if is_exact else self.compute_min_increments(cells))
