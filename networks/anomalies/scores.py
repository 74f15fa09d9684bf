"""The anomaly score: the larger of an event's standardised negative log densities, with the arcs and without them.

The arcs expose a combination that does not occur. The marginals expose a cluster of extreme values, which the arcs
would explain by one another. A density is a probability divided by the widths of the event's bins.
"""

import numpy as np

from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray, Network
from streambn.networks.sampling import Sampler
from streambn.networks.smoothing import SmoothedCpds
from streambn.networks.states import StateMatcher

_SAMPLE_SIZE = 8192
# In nats. A nearly uniform distribution would otherwise magnify negligible differences.
_MIN_DEVIATION = 1.0
# The order of a sum depends on the batch. Rounding removes the difference, and keeps equal scores equal.
_DECIMALS = 6


class AnomalyScorer:
    """Scores and explains events. A score is NaN if the missing variables are too many to sum out exactly."""

    def __init__(self, network: Network, smoothed: SmoothedCpds) -> None:
        self._scorer = Scorer(network, smoothed.cpds)
        self._log_widths = [
            compute_log_widths(StateMatcher(name, network.states[name]), marginal)
            for name, marginal in zip(network.variables, smoothed.marginals, strict=True)
        ]
        codes = Sampler(network, smoothed.cpds).sample_codes(_SAMPLE_SIZE, np.random.default_rng(1))
        entropies = [-marginal @ np.log(marginal) for marginal in smoothed.marginals]
        joint_ratio = -self._scorer.compute_log_probabilities(codes).mean() / (sum(entropies) or 1)
        # Each state's terms in both densities, less its variable's share of their means. The last is `MISSING_CODE`'s.
        self._state_terms = [
            np.pad([log_widths - joint_ratio * entropy, log_widths - np.log(marginal) - entropy], ((0, 0), (0, 1)))
            for log_widths, marginal, entropy in zip(self._log_widths, smoothed.marginals, entropies, strict=True)
        ]
        self._deviations = self._compute_excesses(codes).std(axis=1, keepdims=True).clip(min=_MIN_DEVIATION)

    def compute_scores(self, codes: Codes) -> FloatArray:
        scores: FloatArray = (self._compute_excesses(codes) / self._deviations).max(axis=0).round(_DECIMALS)
        return scores + 0.0  # Converts -0.0.

    def find_reasons(self, codes: Codes, reason_count: int) -> tuple[IntArray, IntArray]:
        """Return each event's least expected variables and their expected codes, with a row per reason.

        The expected state has the highest density given the event's other values. Variables are ranked by its ratio
        to their own state's density. Past the last variable with an unexpected state, both results are -1.
        """
        gains = np.zeros((reason_count, len(codes)))
        variables, expected_codes = np.full((2, *gains.shape), -1)
        for variable, column in enumerate(codes.T):
            events = np.flatnonzero(column != MISSING_CODE)
            gain, expected = np.zeros(len(codes)), np.zeros(len(codes), np.int64)
            observed_codes = codes[events] if len(events) < len(codes) else codes
            for posteriors in self._scorer.iterate_posteriors(observed_codes, variable):
                chunk, events = np.split(events, [posteriors.shape[1]])
                gain[chunk], expected[chunk] = self._compare_states(variable, posteriors, column[chunk])
            # The variable is inserted into each event's sorted list.
            entry = [gain, np.full(len(codes), variable), expected]
            for rank in range(reason_count):
                is_swapped = (entry[0] > gains[rank]) | ((entry[0] == gains[rank]) & (entry[1] < variables[rank]))
                for table, values in zip((gains, variables, expected_codes), entry, strict=True):
                    table[rank, is_swapped], values[is_swapped] = values[is_swapped], table[rank, is_swapped]
        return variables, expected_codes

    def _compute_excesses(self, codes: Codes) -> FloatArray:
        """Return how far each event's negative log density is above the mean, with the arcs and without them."""
        excesses = np.stack([-self._scorer.compute_log_probabilities(codes), np.zeros(len(codes))])
        for terms, column in zip(self._state_terms, codes.T, strict=True):
            excesses += terms.take(column, axis=1)
        return excesses

    def _compare_states(self, variable: int, posteriors: FloatArray, column: Codes) -> tuple[FloatArray, IntArray]:
        """Return the log density ratio of each event's expected state to its own, and the expected state."""
        log_densities = np.log(posteriors.clip(min=np.finfo(np.float64).tiny))
        log_densities -= self._log_widths[variable][:, np.newaxis]
        log_densities.round(_DECIMALS, out=log_densities)
        gains = log_densities.max(axis=0) - log_densities[column, np.arange(len(column))]
        return gains, log_densities.argmax(axis=0)


def compute_log_widths(matcher: StateMatcher, marginal: FloatArray) -> FloatArray:
    """Return the log width of each state in units of the variable's typical bin, whatever the column's unit.

    An unbounded bin is as wide as the range of all finite edges. A state that is no bin has the typical width.

    >>> matcher = StateMatcher("size", ["[0,1)", "[1,5)", "none"])
    >>> np.exp(compute_log_widths(matcher, np.array([0.4, 0.4, 0.2]))).round(3)
    array([0.5, 2. , 1. ])
    """
    log_widths = np.zeros(len(marginal))
    bounds = {code: (interval.lower, interval.upper) for code, interval in matcher.intervals.items()}
    edges = {edge for pair in bounds.values() for edge in pair if edge.is_finite()}
    codes = [code for code, (lower, upper) in bounds.items() if lower < upper]
    if len(edges) > 1 and codes:
        span = max(edges) - min(edges)
        log_widths[codes] = [float(min(bounds[code][1] - bounds[code][0], span).ln()) for code in codes]
        log_widths[codes] -= np.average(log_widths[codes], weights=marginal[codes])
    return log_widths
