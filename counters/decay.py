"""The coordinator's counter with exponential decay. docs/half-life.md gives the rules and their proof.

A share's weighted counts are stored as of the share's own tick, and only the running totals follow every tick. A tick
therefore costs O(cells) for any number of sites, and changes no stored record.
"""

from collections.abc import Iterable

import numpy as np

from streambn.counters.coordinator_counter import (
    CoordinatorCounter,
    compute_floored_estimates,
    select_share_error,
)
from streambn.counters.interfaces import Grant
from streambn.counters.readings import Reading
from streambn.counters.shares import Share, WeightedCounts
from streambn.networks.network import FloatArray, IntArray

TICKS_PER_HALF_LIFE = 4
# Added to every event's weight, so that no CPD row underflows. Its square is still a normal float.
MIN_WEIGHT = 2.0**-400

# Smaller values are set to 0, because arithmetic on subnormal floats is slow.
_MIN_MAGNITUDE = 2.0**-1000
# Covers the rounding of the running totals.
_BUDGET_TOLERANCE = 1e-9


def compute_weight(tick_count: float) -> float:
    """Return the factor by which `tick_count` ticks multiply a count.

    >>> compute_weight(8)
    0.25
    """
    return float(2.0 ** (-tick_count / TICKS_PER_HALF_LIFE))


def _decay_values(values: FloatArray, weight: float) -> None:
    values *= weight
    values[np.abs(values) < _MIN_MAGNITUDE] = 0


def decay_weight_vector(vector: FloatArray, tick_count: float) -> None:
    """Decay each cell's weighted count, the sum of the events' weights, and the sum of their squares, in that order."""
    weight = compute_weight(max(tick_count, 0))
    vector[-1] *= weight
    _decay_values(vector, weight)


def create_weight_vector(share: Share) -> FloatArray:
    weighted = _get_weighted_counts(share)
    return np.append(weighted.counts, [weighted.event_count, weighted.squared_weight_total])


def _get_weighted_counts(share: Share) -> WeightedCounts:
    assert share.weighted is not None
    return share.weighted


class DecayingCounter(CoordinatorCounter):
    """Keeps weighted totals, as of `tick`, beside the unweighted totals of the base class."""

    def __init__(self, cell_deviations: FloatArray, tick: int) -> None:
        super().__init__(cell_deviations)
        self.tick = tick
        self._shares: dict[Share, None] = {}
        self._weighted_event_count = self._squared_weight_total = 0.0
        self._weighted_totals, self._weighted_corrections, self._weighted_variances = np.zeros(
            (3, len(cell_deviations))
        )

    def advance_to_tick(self, tick: int) -> None:
        """Decay all totals. A variance falls by the same factor as its budget, so the invariant is preserved."""
        weight = compute_weight(tick - self.tick)
        self.tick = tick
        self._weighted_event_count *= weight
        self._squared_weight_total *= weight**2
        _decay_values(self._weighted_totals, weight)
        _decay_values(self._weighted_corrections, weight)
        _decay_values(self._weighted_variances, weight**2)
        _decay_values(self._demands, weight ** (2 / 3))

    def is_outdated(self, share: Share, min_tick_count: int = 1) -> bool:
        """Return whether the share has levels that are at least `min_tick_count` ticks old."""
        return self.tick - _get_weighted_counts(share).tick >= min_tick_count and bool(share.levels.any())

    def remove_share(self, share: Share) -> None:
        """Also discard the share's rounding errors, which may exceed the weighted counts that remain."""
        super().remove_share(share)
        self._weighted_event_count = self._squared_weight_total = 0.0
        for totals in self._weighted_totals, self._weighted_corrections, self._weighted_variances:
            totals.fill(0)
        for other_share in self._shares:
            self._accumulate_weighted_counts(other_share, 1)

    def apply_snapshot(self, share: Share, new_event_count: int, previous: Share | None = None) -> None:
        if share.weighted:
            share.weighted = self._merge_weights(share, previous or share)
        elif previous:
            share.weighted = self.weigh_counts(previous, slice(None), share.counts, new_event_count)
        else:
            share.weighted = WeightedCounts(self.tick, share.counts.astype(np.float64), new_event_count)
        super().apply_snapshot(share, new_event_count, previous)

    def weigh_counts(
        self, share: Share, cells: IntArray | slice, counts: IntArray, new_event_count: int
    ) -> WeightedCounts:
        """Return the weighted counts of `cells`, given exact `counts` that extend `share`.

        The counts up to the end of each of its buckets may have been covered by answers already, so they keep the
        share's tick. The counts beyond it get the current tick.
        """
        weighted, weight, reported_counts = _get_weighted_counts(share), self._get_weight(share), share.counts[cells]
        bucket_ends = reported_counts + share.compute_min_increments(cells) - 1
        covered_counts = np.minimum(counts, bucket_ends)
        weighted_counts = weighted.counts[cells] + (covered_counts - reported_counts)
        _decay_values(weighted_counts, weight)
        weighted_counts += counts - covered_counts
        event_count = weight * weighted.event_count + new_event_count
        squared_weight_total = weight**2 * weighted.squared_weight_total + new_event_count
        return WeightedCounts(self.tick, weighted_counts, event_count, squared_weight_total)

    def _add_event_count(self, share: Share, event_count: int) -> None:
        """Count an update's events. This chooses the update's tick."""
        weighted = _get_weighted_counts(share)
        if weighted.tick != self.tick and not share.levels.any():
            # The share is exact, so it can move to the current tick without a snapshot.
            weight = self._get_weight(share)
            _decay_values(weighted.counts, weight)
            weighted.tick, weighted.event_count = self.tick, weight * weighted.event_count
            weighted.squared_weight_total *= weight**2
        weighted.event_count += event_count
        weighted.squared_weight_total += event_count
        self._squared_weight_total += self._get_weight(share) ** 2 * event_count
        self._weighted_event_count += self._get_weight(share) * event_count

    def apply_update(self, share: Share, cells: IntArray, increments: IntArray, new_event_count: int) -> None:
        if not cells.size and not new_event_count:
            return
        self._add_event_count(share, new_event_count)
        weight, old_corrections = self._get_weight(share), self._corrections[cells]
        super().apply_update(share, cells, increments, new_event_count)
        _get_weighted_counts(share).counts[cells] += increments
        self._weighted_totals[cells] += weight * increments
        self._weighted_corrections[cells] += weight * (self._corrections[cells] - old_corrections)

    def grant_levels(self, share: Share, cells: IntArray, increments: IntArray) -> Grant:
        if _get_weighted_counts(share).tick != self.tick:
            return Grant()  # The share's epoch is about to end.
        old_corrections, old_variances = self._corrections[cells], self.variances[cells]
        indices, levels = super().grant_levels(share, cells, increments)
        cells = cells[indices]
        self._weighted_corrections[cells] += self._corrections[cells] - old_corrections[indices]
        self._weighted_variances[cells] += self.variances[cells] - old_variances[indices]
        return Grant(indices, levels)

    def get_weighted_event_count(self) -> float:
        return max(self._weighted_event_count, 0.0)

    def get_mean_weight(self) -> float:
        if min(self._weighted_event_count, self._squared_weight_total) <= MIN_WEIGHT**2:
            return 1.0
        return min(1.0, self._squared_weight_total / self._weighted_event_count)

    def compute_variances(self) -> FloatArray:
        return np.maximum(self._weighted_variances, 0) / 12

    def compute_estimates(self) -> FloatArray:
        totals: FloatArray = np.multiply(self._reported_totals, MIN_WEIGHT)
        corrections: FloatArray = np.multiply(self._corrections, MIN_WEIGHT)
        totals += self._weighted_totals
        corrections += self._weighted_corrections
        return compute_floored_estimates(totals, corrections)

    def sum_readings(self, readings: Iterable[Reading], cell_count: int) -> tuple[FloatArray, float]:
        totals, corrections = np.zeros((2, cell_count))
        event_count = 0.0
        for reading in readings:
            assert reading.weighted is not None
            weight = compute_weight(self.tick - reading.weighted.tick)
            event_count += weight * reading.weighted.event_count
            totals += weight * reading.weighted.counts + MIN_WEIGHT * reading.counts
            if reading.corrections is not None:
                corrections += (weight + MIN_WEIGHT) * reading.corrections
        return compute_floored_estimates(totals, corrections), event_count

    def find_cells_over_budget(self) -> IntArray:
        totals = self._weighted_totals + MIN_WEIGHT * self._reported_totals
        deviations = np.sqrt(np.maximum(self._weighted_variances, 0)) + MIN_WEIGHT * np.sqrt(self.variances)
        is_over_budget = deviations * deviations > (1 + _BUDGET_TOLERANCE) * self._budget_factors * totals * totals
        return np.flatnonzero(is_over_budget & (self.variances > 0))

    def _get_weight(self, share: Share) -> float:
        return compute_weight(self.tick - _get_weighted_counts(share).tick)

    def _merge_weights(self, share: Share, previous: Share) -> WeightedCounts:
        """Raise each of a site's own weights to that of `previous`, so that no budget falls."""
        vector = np.maximum(self._compute_current_weights(share), self._compute_current_weights(previous))
        return WeightedCounts(self.tick, vector[:-2], *vector[-2:].tolist())

    def _compute_current_weights(self, share: Share) -> FloatArray:
        vector = create_weight_vector(share)
        decay_weight_vector(vector, self.tick - _get_weighted_counts(share).tick)
        return vector

    def _compute_grant_limits(self, share: Share, cells: IntArray) -> tuple[FloatArray, IntArray]:
        budgets = self._budget_factors[cells] * np.square(self._weighted_totals[cells])
        fair_widths = self._compute_fair_widths(cells, budgets, _get_weighted_counts(share).counts[cells])
        # `MIN_WEIGHT` applies to the unweighted counts, so their invariant must hold too.
        unweighted_slack = self._compute_budgets(cells) - self.variances[cells]
        slack = np.minimum(budgets - self._weighted_variances[cells], unweighted_slack)
        return fair_widths, np.minimum(np.floor(slack).astype(np.int64), unweighted_slack)

    def _update_demands(self, share: Share, cells: IntArray, old_counts: IntArray, new_counts: IntArray) -> None:
        old_values, weight = _get_weighted_counts(share).counts[cells], self._get_weight(share)
        new_values = old_values + (new_counts - old_counts)
        self._demands[cells] += np.cbrt(weight * new_values) ** 2 - np.cbrt(weight * old_values) ** 2

    def _accumulate_demands(self, share: Share, sign: int) -> None:
        weighted_counts = _get_weighted_counts(share).counts
        (cells,) = (share.counts > 0).nonzero()
        self._demands[cells] += sign * np.cbrt(self._get_weight(share) * weighted_counts[cells]) ** 2

    def _accumulate_share(self, share: Share, sign: int) -> None:
        super()._accumulate_share(share, sign)
        if sign > 0:
            self._shares[share] = None
        else:
            del self._shares[share]
        self._accumulate_weighted_counts(share, sign)

    def _accumulate_weighted_counts(self, share: Share, sign: int) -> None:
        weighted, weight = _get_weighted_counts(share), self._get_weight(share)
        self._weighted_event_count += sign * weight * weighted.event_count
        self._squared_weight_total += sign * weight**2 * weighted.squared_weight_total
        self._weighted_totals += sign * weight * weighted.counts
        cells, error = select_share_error(share)
        self._weighted_corrections[cells] += sign * weight * error.corrections
        self._weighted_variances[cells] += sign * weight**2 * error.variances
