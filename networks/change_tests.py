"""Tests of whether two sets of counts come from the same CPDs.

A variable's statistic is G, summed over its CPD rows. A row's G is the sum of those of its 2 x 2 tables "this state or
a later one", and without a change each table is hypergeometric given the earlier ones. So exp(t G), divided by the
tables' moment-generating functions at t, has mean 1, and Markov's inequality gives a p-value that holds however sparse
the counts are. The chi-square distribution is used only for a table whose expected counts are all large.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambn.answers import CellChange, Comparison, VariableChange
from streambn.errors import NetworkError, QueryError
from streambn.limits import DEFAULT_MIN_DIVERGENCE, validate_min_divergence
from streambn.networks.counts import Counts
from streambn.networks.cpds import compute_row_totals, get_row_layout
from streambn.networks.network import FloatArray, IntArray, Network

SIGNIFICANCE_LEVEL = 0.01

# The values of t, of which small ones suit many degrees of freedom. The mean over them still has mean 1.
_EXPONENTS = np.array([0.005, 0.02, 0.06, 0.15, 0.3, 0.42])
_MIN_LARGE_EXPECTATION = 6
# The values that a count with a smaller expectation can take, except with negligible weight.
_SMALL_COUNTS = np.arange(44.0)
_CHUNK_SIZE = 1024
_MAX_LISTED_CELLS = 5


class ChangeScores(NamedTuple):
    """For each variable, the fields of `VariableChange`."""

    divergences: FloatArray
    p_values: FloatArray
    is_changed: NDArray[np.bool_]

    def rank_variables(self) -> list[int]:
        """Return the changed variables and then the others, each by decreasing divergence."""
        variables: list[int] = np.lexsort((self.p_values, -self.divergences, ~self.is_changed)).tolist()
        return variables


def compare_counts(before: Counts, after: Counts, *, min_divergence: float = DEFAULT_MIN_DIVERGENCE) -> Comparison:
    """Find the CPDs that differ between two disjoint sets of events. The priors are ignored."""
    if before.network != after.network:
        raise NetworkError("The counts belong to different networks: variables, states, parents or settings differ.")
    if not before.event_count or not after.event_count:
        raise QueryError(
            f"Cannot compare {after.event_count:,} events with {before.event_count:,}: both must be above 0."
        )
    network, scores = before.network, score_changes(before, after, validate_min_divergence(min_divergence))
    cells = _describe_cells(network, before.cell_counts, after.cell_counts)
    variables = list(map(VariableChange, network.variables, *(values.tolist() for values in scores), cells))
    return Comparison([variables[index] for index in scores.rank_variables()], before.event_count, after.event_count)


def score_changes(
    before: Counts, after: Counts, min_divergence: float = DEFAULT_MIN_DIVERGENCE, comparison_count: int = 1
) -> ChangeScores:
    """Test every variable. The p-values are adjusted for all variables of `comparison_count` comparisons."""
    network = before.network
    cells, statistics, moments = _evaluate_tables(network, before.cell_counts, after.cell_counts)
    variables = network.cell_offsets.searchsorted(cells, "right") - 1
    g, expected_g, *log_mgfs = (
        np.bincount(variables, values, network.variable_count) for values in (statistics, *moments.T)
    )
    totals = np.add.reduceat([before.cell_counts, after.cell_counts], network.cell_offsets[:-1], 1, np.float64)
    observed_totals = np.array([before.compute_observed_totals(), after.compute_observed_totals()])
    scales, observed_scales = ((0.5 / np.maximum(values, 1)).sum(axis=0) for values in (totals, observed_totals))
    # Imputed values are not observations, so the counts are scaled down to the observed totals.
    g = g * scales / observed_scales * observed_totals.all(axis=0)
    log_evidence = np.logaddexp.reduce(_EXPONENTS[:, None] * g - log_mgfs) - np.log(len(_EXPONENTS))
    p_values = np.exp(np.minimum(np.log(network.variable_count * comparison_count) - log_evidence, 0))
    divergences = np.maximum(g - expected_g, 0) * observed_scales
    return ChangeScores(divergences, p_values, (p_values <= SIGNIFICANCE_LEVEL) & (divergences >= min_divergence))


def _evaluate_tables(network: Network, before: IntArray, after: IntArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the cells whose table can vary, each table's G, and G's mean followed by its log MGF at `_EXPONENTS`."""
    layout = get_row_layout(network)
    row_ends = (layout.starts + layout.lengths - 1)[layout.cell_rows]
    pooled = before + after
    total, sample = ((sums := counts.cumsum())[row_ends] - sums + counts for counts in (pooled, after))
    cells = np.flatnonzero((pooled > 0) & (pooled < total) & (sample > 0) & (sample < total))
    count, margin, sample, total = (values[cells].astype(np.float64) for values in (after, pooled, sample, total))
    # Swap rows and columns, so that `count` is the entry with the smallest expectation.
    count, margin = np.where(2 * margin > total, [sample - count, total - margin], [count, margin])
    count, sample = np.where(2 * sample > total, [margin - count, total - sample], [count, sample])

    statistics = _compute_g(count, margin, sample, total)
    moments = np.tile([1, *(-0.5 * np.log1p(-2 * _EXPONENTS))], (len(cells), 1))
    is_large = margin * sample >= _MIN_LARGE_EXPECTATION * total
    # Williams's correction.
    factors = [total / part + total / (total - part) - 1 for part in (margin, sample)]
    statistics = statistics / (1 + is_large * factors[0] * factors[1] / (6 * total))
    small_tables = np.flatnonzero(~is_large)
    for start in range(0, len(small_tables), _CHUNK_SIZE):
        chunk = small_tables[start : start + _CHUNK_SIZE]
        moments[chunk] = _compute_exact_moments(margin[chunk, None], sample[chunk, None], total[chunk, None])
    return cells, statistics, moments


def _compute_exact_moments(margin: FloatArray, sample: FloatArray, total: FloatArray) -> FloatArray:
    counts = _SMALL_COUNTS[:-1]
    ratios = (
        np.maximum(margin - counts, 0) * (sample - counts) / ((counts + 1) * (total - margin - sample + counts + 1))
    )
    probabilities = np.cumprod(np.hstack([np.ones_like(total), ratios]), axis=1)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    g = _compute_g(np.minimum(_SMALL_COUNTS, np.minimum(margin, sample)), margin, sample, total) * (probabilities > 0)
    log_mgfs = [np.log((probabilities * np.exp(exponent * g)).sum(axis=1)) for exponent in _EXPONENTS]
    return np.column_stack([(probabilities * g).sum(axis=1), *log_mgfs])


def _compute_g(count: FloatArray, margin: FloatArray, sample: FloatArray, total: FloatArray) -> FloatArray:
    """Return G of the 2 x 2 table with the entry `count`, whose row sums to `margin` and whose column to `sample`."""
    expected = margin * sample / total
    excess = count - expected
    terms = _compute_deviances(expected, excess) + _compute_deviances(total - margin - sample + expected, excess)
    return terms + _compute_deviances(margin - expected, -excess) + _compute_deviances(sample - expected, -excess)


def _compute_deviances(expected: FloatArray, excess: FloatArray) -> FloatArray:
    """Return 2 n ln(n / expected) for n = expected + excess, which is 0 for n = 0."""
    ratios = np.maximum(excess / expected, np.nextafter(-1, 0))
    deviances: FloatArray = 2 * (expected + excess) * np.log1p(ratios)
    return deviances


def _describe_cells(network: Network, before: IntArray, after: IntArray) -> list[list[CellChange]]:
    """Return each variable's cells with the largest terms of G, among the rows that both sides have seen."""
    rows = get_row_layout(network).cell_rows
    before_totals, after_totals = (compute_row_totals(network, counts)[rows] for counts in (before, after))
    cells = np.flatnonzero((before_totals > 0) & (after_totals > 0))
    cells = cells[before[cells] / before_totals[cells] != after[cells] / after_totals[cells]]
    margins, samples = (before + after)[cells].astype(np.float64), after_totals[cells]
    expected = margins * samples / (before_totals[cells] + samples)
    excess = after[cells] - expected
    terms = _compute_deviances(expected, excess) + _compute_deviances(margins - expected, -excess)

    def describe_cell(variable: int, cell: int) -> CellChange:
        codes = np.unravel_index(cell - network.cell_offsets[variable], network.family_shapes[variable])
        names = [network.variables[index] for index in network.family_indices[variable]]
        given = {name: network.states[name][code] for name, code in zip(names, codes, strict=True)}
        totals = int(before_totals[cell]), int(after_totals[cell])
        return CellChange(
            given.pop(names[-1]), given, int(before[cell]) / totals[0], int(after[cell]) / totals[1], *totals
        )

    return [
        [describe_cell(variable, cell) for cell in cells[start + np.argsort(-terms[start:stop])[:_MAX_LISTED_CELLS]]]
        for variable, (start, stop) in enumerate(itertools.pairwise(cells.searchsorted(network.cell_offsets)))
    ]
