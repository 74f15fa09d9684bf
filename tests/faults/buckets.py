"""The counter's arithmetic in Python integers, independent of the production code's running totals."""

import functools

from tests.faults.streams import CELLS, sum_counts

_MASK = 2**64 - 1
# The production code computes budgets in floating point.
_BUDGET_TOLERANCE = 1e-12
_SUM_TOLERANCE = 1e-9


@functools.lru_cache(maxsize=64)
def _compute_dithers(seed):
    dithers = []
    for cell in CELLS:
        state = (seed + (cell + 1) * 0x9E3779B97F4A7C15) & _MASK
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = ((state ^ (state >> shift)) * factor) & _MASK
        dithers.append((state ^ (state >> 31)) >> 33)
    return dithers


def compute_buckets(share):
    """Return, for each cell, the range of counts that the share cannot tell from its reported count."""
    columns = zip(share.counts.tolist(), share.levels.tolist(), _compute_dithers(share.seed), strict=True)
    return [
        range(start := ((count + dither) >> level << level) - dither, start + 2**level)
        for count, level, dither in columns
    ]


def compute_estimates(records, ledger, *exact_counts):
    totals = sum_counts([_sum_reported_counts(records, ledger), *exact_counts])
    corrections = sum_counts(
        [
            ledger.get_level_weight(name) * ((bucket[0] + bucket[-1]) / 2 - count)
            for bucket, count in zip(compute_buckets(record.share), record.share.counts.tolist(), strict=True)
        ]
        for name, record in records.items()
    )
    return [max(total + correction, total / 2) for total, correction in zip(totals, corrections, strict=True)]


def find_sites_over_budget(records, ledger, settings):
    """Return the sorted names of the sites that have a level in a cell whose variance exceeds its budget."""
    levels = {name: record.share.levels.tolist() for name, record in records.items()}
    variances = sum_counts(
        [ledger.get_level_weight(name) ** 2 * (4**level - 1) for level in levels[name]] for name in records
    )
    totals = _sum_reported_counts(records, ledger)
    rain_deviation, traffic_deviation = settings.budgets.deviations.tolist()
    cell_deviations = 2 * [rain_deviation] + 4 * [traffic_deviation]
    budgets = [12 * (deviation * total) ** 2 for deviation, total in zip(cell_deviations, totals, strict=True)]
    tolerance = _SUM_TOLERANCE if settings.half_life else _BUDGET_TOLERANCE
    cells = [cell for cell in CELLS if variances[cell] > budgets[cell] * (1 + tolerance)]
    if settings.budgets.is_per_row:
        for start in CELLS[::2]:
            if _compute_row_load(totals[start : start + 2], variances[start : start + 2]) > (
                12 * cell_deviations[start] ** 2 * (1 + _SUM_TOLERANCE)
            ):
                cells += [start, start + 1]
    return sorted(name for name, site_levels in levels.items() if any(site_levels[cell] for cell in cells))


def _compute_row_load(totals, variances):
    """Return the largest left side of condition (b) in a row of two cells."""
    row_total = sum(totals) or 1
    return max(
        variance * (1 / (total or 1) - 1 / row_total) ** 2 + other_variance / row_total**2
        for total, variance, other_variance in zip(totals, variances, variances[::-1], strict=True)
    )


def _sum_reported_counts(records, ledger):
    return sum_counts(ledger.weigh_counts(name, record.share.counts.tolist()) for name, record in records.items())
