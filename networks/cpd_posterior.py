"""The posterior distribution of CPDs given their counts, and the variance that it gives a query."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.networks.counting.code_columns import enumerate_ranges
from streambn.networks.cpds import compute_row_totals, get_row_layout
from streambn.networks.inference.tree_queries import CellPosteriors
from streambn.networks.network import FloatArray, IntArray, Network

# A variable's estimated total may fall short of the event count by this many standard deviations by chance alone.
_SKIPPED_EVENT_DEVIATIONS = 5
_ROUNDING_TOLERANCE = 1e-12
_MIN_DIVISOR = 1e-290


@dataclass(frozen=True, eq=False)
class CountStatistics:
    """What a set of CPDs was estimated from. Everything derived from it is computed on first use.

    Attributes:
        counts: For each cell, the count without the prior.
        pseudo_counts: For each cell, the prior.
        variances: For each cell, the variance of the tracking error in `counts`.
        effective_counts: For each variable, the number of independent observations that its counts are worth. The
            default is their sum. Imputed values lower it, and weights below 1 raise it.
        is_complete: For each variable, whether no event was skipped. Weighted counts alone cannot show that exactly.
    """

    network: Network
    counts: FloatArray
    pseudo_counts: FloatArray | None = None
    variances: FloatArray | None = None
    effective_counts: FloatArray | None = None
    is_complete: NDArray[np.bool_] | None = None

    @cached_property
    def variable_totals(self) -> FloatArray:
        """The sum of each variable's counts."""
        return np.add.reduceat(self.counts, self.network.cell_offsets[:-1], dtype=np.float64)

    def compute_skipped_totals(self, total: float) -> FloatArray:
        """Return how far each variable's counts fall short of `total`, or 0 where the tracking error explains it."""
        tolerances = _ROUNDING_TOLERANCE * total
        if self.variances is not None:
            variances = np.add.reduceat(self.variances, self.network.cell_offsets[:-1])
            tolerances += _SKIPPED_EVENT_DEVIATIONS * np.sqrt(variances)
        skipped_totals = total - self.variable_totals
        if self.is_complete is not None:
            skipped_totals[self.is_complete] = 0
        return np.where(skipped_totals > tolerances, skipped_totals, 0)

    def has_posterior(self) -> bool:
        """Return whether `posterior`, which takes several passes over all cells, is already computed."""
        return "posterior" in self.__dict__

    @cached_property
    def posterior(self) -> "CpdPosterior":
        return CpdPosterior(self)


class EvidenceTerms(NamedTuple):
    """ln P(evidence), its variance, and its covariance with the log of each CPD entry."""

    log_probability: float
    variance: float
    covariances: FloatArray | None


class CpdPosterior:
    """Independent Dirichlet posteriors of the CPD rows, with a weak prior of one event per row. `cpds` is their mean.

    By the delta method, a query's log has the variance Σ w c², where c is a cell's derivative by its CPD entry minus
    the mean derivative in its row, and w is the sum of the cell's sampling and tracking terms.
    """

    def __init__(self, statistics: CountStatistics) -> None:
        self._network = network = statistics.network
        layout = get_row_layout(network)
        self._rows = rows = layout.cell_rows
        counts = statistics.counts if statistics.pseudo_counts is None else statistics.counts + statistics.pseudo_counts
        totals = compute_row_totals(network, counts.astype(np.float64, copy=False))
        squared_weights = totals
        if statistics.effective_counts is not None:
            # Kish's effective sample size of a row, in which a pseudo-count is an event of weight 1.
            mean_weights = statistics.variable_totals / np.maximum(statistics.effective_counts, _MIN_DIVISOR)
            data_totals = compute_row_totals(network, statistics.counts)
            squared_weights = totals - data_totals + data_totals * mean_weights.repeat(np.diff(layout.offsets))
        scales = totals / np.maximum(squared_weights, _MIN_DIVISOR)
        strengths = totals * scales + 1
        slopes = (scales / strengths)[rows]
        self.cpds: FloatArray = counts * slopes + (1 / (layout.lengths * strengths))[rows]
        self.cpds.flags.writeable = False
        self._weights = self.cpds / (strengths + 1)[rows]
        if statistics.variances is not None:
            self._weights += statistics.variances * slopes * slopes
        self._row_weights = compute_row_totals(network, self._weights)

    def compute_joint_moments(self, cells: IntArray) -> tuple[float, float]:
        """Return the log of the product of `cells`, which lie in different rows, and its variance."""
        log_probability, variance = np.add.reduce(self._joint_terms.take(cells, axis=0)).tolist()
        return log_probability, variance

    def compute_evidence_terms(self, evidence: CellPosteriors) -> EvidenceTerms:
        """Return the terms of the evidence that is the union of the disjoint events in the batch `evidence`."""
        log_probability = float(np.logaddexp.reduce(evidence.log_probabilities))
        posteriors = evidence.posteriors * np.exp(evidence.log_probabilities - log_probability)
        # Only the rows that the evidence touches have a derivative.
        rows, layout = np.unique(self._rows[evidence.cells]), get_row_layout(self._network)
        owners, positions = enumerate_ranges(layout.lengths[rows])
        cells = layout.starts[rows][owners] + positions
        derivatives = np.bincount(cells.searchsorted(evidence.cells.ravel()), posteriors.ravel(), len(cells))
        terms = self._weights[cells] * (derivatives / self.cpds[cells] - np.bincount(owners, derivatives)[owners])
        covariances = np.zeros(len(self.cpds))
        covariances[cells] = terms / self.cpds[cells] - np.bincount(owners, terms)[owners]
        return EvidenceTerms(log_probability, float(derivatives @ covariances[cells]), covariances)

    def compute_moments(self, joints: CellPosteriors, evidence: EvidenceTerms) -> list[tuple[float, float]]:
        """Return ln P(event | evidence) and its variance for each column of `joints`, which includes the evidence."""
        variances = self._compute_variances(joints.cells, joints.posteriors) + evidence.variance
        if evidence.covariances is not None:
            variances -= 2 * np.add.reduce(joints.posteriors * evidence.covariances[joints.cells])
        return list(
            zip((joints.log_probabilities - evidence.log_probability).tolist(), variances.tolist(), strict=True)
        )

    @cached_property
    def _joint_terms(self) -> FloatArray:
        variances = self._weights / self.cpds * (1 / self.cpds - 2) + self._row_weights[self._rows]
        return np.stack([np.log(self.cpds), variances], axis=1)

    def _compute_variances(self, cells: IntArray, posteriors: FloatArray) -> FloatArray:
        """Expand Σ w c², so that only the listed cells are read. Every column has the same cells in one row."""
        if not len(cells):
            return np.zeros(cells.shape[1])
        order = cells[:, 0].argsort()
        cells, posteriors = cells[order], posteriors[order]
        rows = self._rows[cells]
        starts = np.flatnonzero(np.concatenate([[True], rows[1:, 0] != rows[:-1, 0]]))
        derivatives = posteriors / self.cpds[cells]
        terms = self._weights[cells] * derivatives
        means = np.add.reduceat(posteriors, starts)
        row_terms = means * (means * self._row_weights[rows[starts]] - 2 * np.add.reduceat(terms, starts))
        variances: FloatArray = np.add.reduce(terms * derivatives) + np.add.reduce(row_terms)
        return variances
