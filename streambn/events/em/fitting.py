"""EM on a set of events that can be read repeatedly."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streambn.networks.cpds import compute_cpds, compute_pseudo_counts
from streambn.networks.inference.expected_counts import compute_expected_counts
from streambn.networks.network import Codes, FloatArray, IntArray, Network

# Keeps every CPD entry positive, so that no event is impossible.
_MIN_PSEUDO_COUNT = 1e-9
_STEP_GROWTH = 4
# Below this share of the tolerance, a gain ends EM whatever the step was.
_STALL_RATIO = 0.01


class WeightedRows(NamedTuple):
    """Distinct events, and how often each occurred."""

    codes: Codes
    weights: FloatArray


class Iterate(NamedTuple):
    """CPDs, and the log-posterior of the CPDs that they were computed from."""

    cpds: FloatArray
    log_posterior: float


def merge_rows(codes: Codes, weights: FloatArray | None = None) -> WeightedRows:
    """Deduplicate events.

    >>> merge_rows(np.array([[0, 1], [1, 1], [0, 1]])).weights.tolist()
    [2.0, 1.0]
    """
    codes = np.ascontiguousarray(codes)
    keys, indices = np.unique(codes.view(f"V{codes.shape[1] * codes.itemsize}").ravel(), return_inverse=True)
    merged_weights = np.bincount(indices, weights).astype(np.float64)
    return WeightedRows(keys.view(codes.dtype).reshape(-1, codes.shape[1]), merged_weights)


def select_incomplete_rows(codes: Codes) -> Codes:
    """Return the events that lack a value."""
    return codes[codes.min(axis=1) < 0] if codes.min(initial=0) < 0 else codes[:0]


def select_imputable_variables(network: Network, skipped_variables: Collection[int]) -> list[int]:
    """Return the variables of which an event must lack one for any of its families to be imputed."""
    return sorted(set[int]().union(*network.parent_indices).difference(skipped_variables))


def has_missing_value(codes: Codes, variables: list[int]) -> bool:
    """Return whether an event lacks one of `variables`."""
    return bool(codes.min(initial=0) < 0 and codes.min(axis=0)[variables].min(initial=0) < 0)


class Fitter:
    """Maximises the posterior of the CPDs, given incomplete events.

    Args:
        network: The events' network.
        observed_counts: The counts of the complete families of all events, including those of `iterate_rows`.
        iterate_rows: Yields the incomplete events, and is called once per iteration.
        pseudo_counts: The prior.
    """

    def __init__(
        self,
        network: Network,
        observed_counts: IntArray,
        iterate_rows: Callable[[], Iterable[WeightedRows]],
        pseudo_counts: FloatArray,
    ) -> None:
        self._network = network
        self._base_counts = observed_counts + np.maximum(pseudo_counts, _MIN_PSEUDO_COUNT)
        self._iterate_rows = iterate_rows

    def create_initial_cpds(self) -> FloatArray:
        """Return the estimate from complete families, with one more event per CPD row.

        That event is spread unevenly, since EM could never make a hidden variable depend on others from uniform CPDs.
        """
        noise = np.random.default_rng(0).uniform(0.5, 1.5, self._network.cell_count)
        return compute_cpds(self._network, self._base_counts, noise * compute_pseudo_counts(self._network, "auto"))

    def update_cpds(self, cpds: FloatArray) -> Iterate:
        """Run one iteration of EM."""
        counts, log_cpds = self._base_counts.astype(np.float64), np.log(cpds)
        log_posterior = counts @ log_cpds
        for codes, weights in self._iterate_rows():
            expected = compute_expected_counts(self._network, cpds, codes, weights, skips_barren=True)
            counts += expected.imputed_counts
            log_posterior += np.nansum(weights * expected.log_probabilities) - expected.observed_counts @ log_cpds
        return Iterate(compute_cpds(self._network, counts), float(log_posterior))

    def iterate_cpds(self, cpds: FloatArray, tolerance: float) -> Iterator[FloatArray]:
        """Yield each iteration's CPDs, until an extrapolation raises the log-posterior by less than `tolerance`.

        Every third iteration starts from an extrapolation of the last two, by SQUAREM (Varadhan and Roland, 2008)
        on the square roots of the CPDs. Its result is discarded if the extrapolation lowered the log-posterior.
        """
        max_step = float(_STEP_GROWTH)
        while True:
            first = self.update_cpds(cpds)
            yield first.cpds
            second = self.update_cpds(first.cpds)
            yield second.cpds
            start, middle, end = np.sqrt([cpds, first.cpds, second.cpds])
            change, curvature = middle - start, end - 2 * middle + start
            step = min(max_step, max(1, math.sqrt(change @ change / max(curvature @ curvature, 1e-300))))
            roots = start + 2 * step * change + step**2 * curvature
            third = self.update_cpds(compute_cpds(self._network, np.maximum(roots, end / _STEP_GROWTH) ** 2))
            gain = third.log_posterior - second.log_posterior
            cpds = third.cpds if gain >= 0 else second.cpds
            yield cpds
            # A step that was cut short says little about the distance that remains.
            if 0 <= gain < tolerance and step < max_step:
                return
            if max(second.log_posterior - first.log_posterior, gain) < tolerance * _STALL_RATIO:
                return
            max_step = max(max_step, step * _STEP_GROWTH) if gain >= 0 else max(step / _STEP_GROWTH, 1)
