"""Some of one site's counts at one moment, apart from the running totals and the budgets."""

from dataclasses import dataclass, replace

from streambn.counters.shares import WeightedCounts
from streambn.networks.network import IntArray


@dataclass(frozen=True)
class Reading:
    """Every array but `imputed_totals` has one entry for each cell that was read.

    Attributes:
        counts: The site's unweighted counts, or its reported counts if there are `corrections`.
        event_count: The site's event total at the same moment.
        weighted: The same with their weights, or None without a half-life.
        corrections: Twice the distance from each count to the middle of its bucket. None if the counts are exact.
        imputed_totals: For each variable of the network, the imputed total that the site last reported, if any.
    """

    counts: IntArray
    event_count: int
    weighted: WeightedCounts | None = None
    corrections: IntArray | None = None
    imputed_totals: IntArray | None = None

    def select_cells(self, indices: IntArray) -> "Reading":
        """Return a copy with the entries at `indices`."""
        return Reading(
            self.counts[indices],
            self.event_count,
            self.weighted and replace(self.weighted, counts=self.weighted.counts[indices]),
            None if self.corrections is None else self.corrections[indices],
            self.imputed_totals,
        )
