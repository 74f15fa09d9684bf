"""The expectation step of EM: the cell counts that a batch of incomplete events is expected to have."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.counting.code_columns import iterate_column_chunks
from streambn.networks.inference.components import get_tree_planner
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, Network

# The arrays with an entry per variable and event have at most this size.
_MAX_CHUNK_ENTRIES = 2**21


@dataclass(frozen=True)
class ExpectedCounts:
    """Each family of each event is either observed, imputed or skipped. All sums are weighted.

    Attributes:
        observed_counts: For each cell, the events that have every member of its family.
        imputed_counts: For each cell, the sum of its posterior over the events whose family is imputed.
        imputed_totals: For each variable, the events whose family is imputed.
        skipped_totals: For each variable, the events whose family is skipped.
        log_probabilities: For each event, ln P(observed values), unweighted. NaN past the limit of exact inference.
    """

    observed_counts: FloatArray
    imputed_counts: FloatArray
    imputed_totals: FloatArray
    skipped_totals: FloatArray
    log_probabilities: FloatArray

    @property
    def counts(self) -> FloatArray:
        """The expected count of each cell."""
        return self.observed_counts + self.imputed_counts


def compute_expected_counts(
    network: Network,
    cpds: FloatArray,
    codes: Codes,
    weights: FloatArray | None = None,
    skipped_variables: Collection[int] = (),
    *,
    skips_barren: bool = False,
) -> ExpectedCounts:
    """Return the expected counts of the events `codes` under `cpds`. `weights` has one entry per event.

    An incomplete family is skipped if a missing member is in `skipped_variables`, or if its connected group of missing
    variables is past the limit of exact inference. It may be skipped in an event of probability 0, so pass positive
    `cpds`. For the posteriors of other families, `skipped_variables` are summed out under `cpds` like any missing
    variable. A variable with one state is never missing. With `skips_barren`, the family of a missing variable without
    an observed descendant is skipped too: its expected counts would only repeat `cpds`.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> result = compute_expected_counts(network, np.array([0.5, 0.5, 0.8, 0.2, 0.4, 0.6]), np.array([[0, 0], [-1, 1]]))
    >>> result.counts.round(6).tolist(), result.imputed_totals.tolist()
    ([1.25, 0.75, 1.0, 0.25, 0.0, 0.75], [1.0, 1.0])
    """
    sizes = (network.cell_count, network.cell_count, network.variable_count, network.variable_count, len(codes))
    result = ExpectedCounts(*map(np.zeros, sizes))
    weights = np.ones(len(codes)) if weights is None else np.asarray(weights, np.float64)
    start = 0
    for columns in iterate_column_chunks(network, codes, _MAX_CHUNK_ENTRIES):
        rows = slice(start, start + columns.shape[1])
        result.log_probabilities[rows] = _add_chunk(
            network, cpds, columns, weights[rows], skipped_variables, skips_barren, result
        )
        start = rows.stop
    return result


def _add_chunk(
    network: Network,
    cpds: FloatArray,
    columns: Codes,
    weights: FloatArray,
    skipped_variables: Collection[int],
    skips_barren: bool,
    result: ExpectedCounts,
) -> FloatArray:
    """Add one chunk to the counts and totals of `result`, and return its log-probabilities."""
    planner, indexer = get_tree_planner(network), get_cell_indexer(network)
    columns = planner.copy_columns(columns, np.arange(len(weights)))
    cells = indexer.compute_cells(columns)
    is_observed = cells >= 0
    np.add.at(result.observed_counts, np.maximum(cells, 0).ravel(), (is_observed * weights).ravel())
    with np.errstate(divide="ignore"):
        log_probabilities: FloatArray = np.log(cpds.take(cells, mode="clip")).sum(axis=0, where=is_observed)

    events = np.flatnonzero(~is_observed.all(axis=0))
    columns, is_incomplete, weights = columns.take(events, axis=1), ~is_observed.take(events, axis=1), weights[events]
    is_imputable = is_incomplete & ~_mark_skipped_families(network, columns, skipped_variables)
    is_imputable &= log_probabilities[events] > -np.inf
    if skips_barren:
        is_imputable &= ~_mark_barren_variables(network, columns)
    is_imputed = np.zeros_like(is_imputable)
    for tree, component, evidence in planner.group_events(columns, keeps_barren=not skips_barren):
        rows = events[evidence.events]
        if tree is None:
            log_probabilities[rows] = np.nan
            continue
        posterior = tree.propagate(cpds, evidence)
        log_probabilities[rows] = posterior.log_probabilities + (log_probabilities[rows] if component else 0)
        is_possible, group_weights = posterior.log_probabilities > -np.inf, weights[evidence.events]
        for child, family_cells, probabilities in posterior.iterate_families():
            is_imputed[child, evidence.events] = is_selected = is_imputable[child, evidence.events] & is_possible
            if family_cells.shape[1] == 1 and probabilities.shape[1] == len(rows):
                result.imputed_counts[family_cells[:, 0]] += probabilities @ (is_selected * group_weights)
            else:
                terms = probabilities * (is_selected * group_weights)
                np.add.at(result.imputed_counts, np.broadcast_to(family_cells, terms.shape).ravel(), terms.ravel())
    result.imputed_totals[:] += is_imputed @ weights
    result.skipped_totals[:] += (is_incomplete & ~is_imputed) @ weights
    return np.minimum(log_probabilities, 0)


def _mark_skipped_families(network: Network, columns: Codes, skipped_variables: Collection[int]) -> NDArray[np.bool_]:
    """Return, for each family and event, whether one of its `skipped_variables` is missing."""
    if not len(skipped_variables):
        return np.zeros(columns.shape, bool)
    is_listed = np.isin(np.arange(len(columns)), list(skipped_variables))[:, np.newaxis]
    return get_cell_indexer(network).compute_cells(np.where(is_listed & (columns == MISSING_CODE), MISSING_CODE, 0)) < 0


def _mark_barren_variables(network: Network, columns: Codes) -> NDArray[np.bool_]:
    """Return, for each variable and event, whether the variable and all its descendants are missing or certain."""
    is_barren: NDArray[np.bool_] = columns == MISSING_CODE
    is_barren[np.equal(network.state_counts, 1)] = True
    for child in reversed(network.topological_order):
        for parent in network.parent_indices[child]:
            is_barren[parent] &= is_barren[child]
    return is_barren
