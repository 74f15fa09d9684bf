"""What the state machines know of the counter. Buckets, budgets and decay lie behind these interfaces."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from streambn.counters.readings import Reading
from streambn.counters.shares import Share, WeightedCounts
from streambn.networks.network import FloatArray, IntArray

_NO_VALUES: IntArray = np.zeros(0, np.int64)


class Update(NamedTuple):
    """The cells of one report, and how far each count exceeds the lowest one that would have been reported."""

    cells: IntArray = _NO_VALUES
    excesses: IntArray = _NO_VALUES


class Grant(NamedTuple):
    """New levels for some cells of an update. `indices` refer to `Update.cells`."""

    indices: IntArray = _NO_VALUES
    levels: IntArray = _NO_VALUES


class SiteTracker(Protocol):
    """A site's counter for one epoch. Its first update is a snapshot of all non-zero counts."""

    def collect_update(self, counts: IntArray, *, is_exact: bool = False) -> Update:
        """Return the cells that must be reported, and mark them as reported. With `is_exact`, every change counts."""

    def apply_grant(self, grant: Grant) -> None:
        """Apply the reply to the latest update. Raise `ProtocolError`, and change nothing, if it is invalid."""


class Aggregator(Protocol):
    """The coordinator's totals over the shares of all sites."""

    @property
    def variances(self) -> IntArray:
        """Twelve times the variance of each cell's unweighted estimate."""

    def add_share(self, share: Share) -> None:
        """Add a stored share."""

    def remove_share(self, share: Share) -> None: ...

    def apply_snapshot(self, share: Share, new_event_count: int, previous: Share | None = None) -> None:
        """Add an exact share. It replaces `previous`, all of whose events it must include."""

    def close_share(self, share: Share, *, is_exact: bool) -> None:
        """Take a share out of the competition for budget. With `is_exact`, also free the budget that it holds."""

    def apply_update(self, share: Share, cells: IntArray, increments: IntArray, new_event_count: int) -> None:
        """Add the result of `Share.compute_increments` to an open share. `cells` must be strictly ascending."""

    def grant_levels(self, share: Share, cells: IntArray, increments: IntArray) -> Grant:
        """Raise the levels of the cells just reported, as far as the budgets allow."""

    def compute_estimates(self) -> FloatArray:
        """Return the estimated counts from which to compute the CPDs."""

    def compute_unweighted_estimates(self) -> FloatArray: ...

    def get_weighted_event_count(self) -> float | None:
        """Return the sum of the events' weights, or None without a half-life."""

    def get_mean_weight(self) -> float:
        """Return the sum of the events' squared weights over that of their weights. It is 1 without a half-life."""

    def compute_variances(self) -> FloatArray:
        """Return the variance of each entry of `compute_estimates`."""

    def weigh_counts(
        self, share: Share, cells: IntArray, counts: IntArray, new_event_count: int
    ) -> WeightedCounts | None:
        """Weigh newer exact `counts` of `cells` as a snapshot would, but change nothing. None without a half-life."""

    def sum_readings(self, readings: Iterable[Reading], cell_count: int) -> tuple[FloatArray, float | None]:
        """Return the estimated counts and the weighted event count that `readings` alone give."""

    def find_cells_over_budget(self) -> IntArray:
        """Return the cells whose levels void the guarantee, because a total fell or a budget was lowered."""
