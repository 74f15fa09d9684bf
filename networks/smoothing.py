"""CPDs under which every event is possible, for judging events that were not counted.

A zero in a CPD row with n events and t seen states becomes m t / (n + t), where m is the state's marginal probability,
and the row is normalised. So a row without zeros is unchanged, and a row without events is the marginal distribution.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.counting.code_columns import select_chunk_event_count
from streambn.networks.cpds import compute_cpds, compute_row_totals, get_cpd_rows, get_row_layout
from streambn.networks.inference.expected_counts import compute_expected_counts
from streambn.networks.network import MISSING_CODE, FloatArray, Network
from streambn.networks.sampling import Sampler

# The event count of CPDs that are not ratios of counts.
DEFAULT_EVENT_COUNT = 100_000
# The pseudo-count that the states of a marginal distribution share.
_MARGINAL_PRIOR = 0.1
_MAX_DENOMINATOR = 10**7
_MAX_INSPECTED_CELLS = 4096
_MAX_WRITTEN_DECIMALS = 8


@dataclass(frozen=True)
class SmoothedCpds:
    """Positive `cpds`, and each variable's positive marginal distribution."""

    cpds: FloatArray
    marginals: list[FloatArray]


def smooth_cpds(network: Network, cpds: FloatArray, event_count: float | None, strength: float = 1) -> SmoothedCpds:
    """Smooth `cpds`, which were estimated from `event_count` events. If that is None, it is inferred from them.

    `strength` multiplies the number of seen states in each row.

    >>> network = Network({"rain": ["no", "yes"], "road": ["dry", "wet"]}, edges=[("rain", "road")])
    >>> smooth_cpds(network, np.array([0.5, 0.5, 0.8, 0.2, 0, 1]), 78).cpds.round(3).tolist()
    [0.5, 0.5, 0.8, 0.2, 0.01, 0.99]
    """
    row_probabilities = _compute_row_probabilities(network, cpds)
    frequencies = _subtract_priors(network, cpds)
    if event_count is None:
        has_prior = cpds.all() and not frequencies.all()
        event_count = _infer_event_count(network, _subtract_row_minima(network, cpds) if has_prior else frequencies)
    offsets = get_row_layout(network).offsets
    marginals = []
    for variable, state_count in enumerate(network.state_counts):
        rows = get_cpd_rows(network, frequencies, variable)
        row_counts = event_count * row_probabilities[offsets[variable] : offsets[variable + 1], np.newaxis]
        state_totals = (row_counts * rows).sum(axis=0) + _MARGINAL_PRIOR / state_count
        marginals.append(state_totals / state_totals.sum())
        backoff_weights = strength * (rows > 0).sum(axis=1, keepdims=True).clip(min=1)
        # Without parents, the marginal is the row itself with a prior, so it needs no further discount.
        discounts = backoff_weights / (row_counts + backoff_weights) if len(rows) > 1 else 1
        rows[:] = np.where(rows > 0, rows, discounts * marginals[-1])
    return SmoothedCpds(compute_cpds(network, frequencies), marginals)


def _compute_row_probabilities(network: Network, cpds: FloatArray) -> FloatArray:
    """Return the probability of each row's parent configuration: from a sample if inference is past its limit."""
    expected = compute_expected_counts(network, cpds, np.full((1, network.variable_count), MISSING_CODE))
    if not expected.skipped_totals.any():
        return compute_row_totals(network, expected.counts)
    codes = Sampler(network, cpds).sample_codes(select_chunk_event_count(network), np.random.default_rng(0))
    return compute_row_totals(network, CellCounter(network).count_codes(codes)) / len(codes)


def _subtract_priors(network: Network, cpds: FloatArray) -> FloatArray:
    """Return the relative frequencies in `cpds`, with only zeros in a row without events.

    A uniform prior, or the uniform row that stands for no events, would make unseen states look ordinary. It is
    recognised where the `other` state ties with another state for the row's smallest entry.
    """
    frequencies = cpds.copy()
    for name, settings in network.settings.items():
        if settings.other is not None:
            rows = get_cpd_rows(network, frequencies, network.variable_indices[name])
            entries = rows[:, [network.states[name].index(settings.other)]]
            rows -= entries * ((rows >= entries).all(axis=1) & ((rows == entries).sum(axis=1) > 1))[:, np.newaxis]
            totals = rows.sum(axis=1, keepdims=True)
            np.divide(rows, totals, out=rows, where=totals > 0)
    return frequencies


def _subtract_row_minima(network: Network, cpds: FloatArray) -> FloatArray:
    """Return ratios of counts without any uniform prior, which would multiply a row's denominator by up to J.

    A row with n events and a smallest count of c gets the denominator n - J c, or only zeros if that is 0.
    """
    layout = get_row_layout(network)
    excesses = cpds - np.minimum.reduceat(cpds, layout.starts)[layout.cell_rows]
    totals = compute_row_totals(network, excesses)[layout.cell_rows]
    ratios: FloatArray = np.divide(excesses, totals, out=excesses, where=totals > 0)
    return ratios


def _infer_event_count(network: Network, frequencies: FloatArray) -> int:
    """Return the fewest events that give the `frequencies` of the smallest CPDs as ratios of counts.

    >>> _infer_event_count(Network({"coin": ["heads", "tails"]}), np.array([300, 401]) / 701)
    701
    """
    values = np.unique(frequencies)
    if np.mean(np.abs(values - values.round(_MAX_WRITTEN_DECIMALS)) < 1e-14) > 0.9:
        return DEFAULT_EVENT_COUNT  # Decimal fractions were written by hand, or rounded.
    sizes = np.diff(network.cell_offsets)
    order = np.argsort(sizes, kind="stable")
    totals = [
        sum(map(_find_common_denominator, get_cpd_rows(network, frequencies, variable).tolist()))
        for variable in order[sizes[order].cumsum() <= _MAX_INSPECTED_CELLS]
    ]
    return int(max(filter(math.isfinite, totals), default=0)) or DEFAULT_EVENT_COUNT


def _find_common_denominator(row: list[float]) -> float:
    """Return 0 for a row of zeros, and infinity if there is no common denominator up to `_MAX_DENOMINATOR`."""
    denominator = int(any(row))
    for value in filter(None, row):
        fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
        denominator = math.lcm(denominator, fraction.denominator)
        if denominator > _MAX_DENOMINATOR or not math.isclose(fraction, value, rel_tol=2e-15):
            return math.inf
    return denominator
