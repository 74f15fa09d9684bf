"""The exact, unweighted counts of a set of events."""

from dataclasses import dataclass, field

import numpy as np

from streambn.networks.cpd_posterior import CountStatistics
from streambn.networks.cpds import compute_cpds
from streambn.networks.network import FloatArray, IntArray, Network


@dataclass(frozen=True, eq=False)
class Counts:
    """What a count file holds. Treat the arrays as immutable.

    Attributes:
        cell_counts: For each cell of `network`, the count without the prior.
        imputed_totals: For each variable, the events whose contribution to its cells was imputed.
        pseudo_counts: For each cell, the prior.
    """

    network: Network
    event_count: int
    cell_counts: IntArray = field(repr=False)
    imputed_totals: IntArray = field(repr=False)
    pseudo_counts: FloatArray = field(repr=False)

    def compute_cpds(self) -> FloatArray:
        return compute_cpds(self.network, self.cell_counts, self.pseudo_counts)

    def compute_observed_totals(self) -> FloatArray:
        """Return, for each variable, the events in which its whole family was observed."""
        totals = np.add.reduceat(self.cell_counts, self.network.cell_offsets[:-1], dtype=np.float64)
        return np.maximum(totals - self.imputed_totals, 0)

    def create_statistics(self) -> CountStatistics:
        effective_counts = self.compute_observed_totals() if self.imputed_totals.any() else None
        counts = self.cell_counts.astype(np.float64)
        return CountStatistics(self.network, counts, self.pseudo_counts, effective_counts=effective_counts)
