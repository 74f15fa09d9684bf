"""The variables and arcs that fit a sample's latest rows much worse than its earlier ones."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streambn.networks.network import Codes, FloatArray
from streambn.networks.structure.constraints import Arc, Parents, list_arcs
from streambn.networks.structure.holdout import Holdout
from streambn.networks.structure.scores import FamilyScorer

SECONDS_PER_YEAR = 365 * 86_400
_LATEST_SHARE = 0.2
_MIN_PART_ROWS = 50
# A storm or an outage costs a variable a few tenths of a nat per row, and values that never occurred cost about 10.
_MAX_VARIABLE_LOSS = 1.0
_STANDARD_ERRORS = 2
_MIN_EXPLAINED_SHARE = 0.9
# Times that span more are a property of the row, such as a date of birth, unless the rows are sorted by them.
_MAX_UNSORTED_SECONDS = 5 * SECONDS_PER_YEAR
_MIN_SORTED_CORRELATION = 0.9


def select_event_times(timestamp_columns: Sequence[FloatArray]) -> FloatArray | None:
    """Return the latest of the columns that give the rows' order. Each has Unix seconds, and NaN for a gap."""
    return max(filter(_is_event_time, timestamp_columns), key=lambda times: float(np.nanmedian(times)), default=None)


def _is_event_time(times: FloatArray) -> bool:
    known_times = times[~np.isnan(times)]
    # A time that many rows lack, such as that of a cancellation, orders only some kinds of rows.
    if len(known_times) < (1 - _LATEST_SHARE / 2) * len(times):
        return False
    if np.ptp(known_times) <= _MAX_UNSORTED_SECONDS:
        return True
    return bool(abs(np.corrcoef(known_times, np.arange(len(known_times)))[0, 1]) >= _MIN_SORTED_CORRELATION)


def hold_out_latest_rows(codes: Codes, state_counts: Sequence[int], times: FloatArray | None) -> Holdout | None:
    """Return a split at a timestamp that precedes about a fifth of the rows, or None if a part would be too small."""
    if times is None:
        return None
    is_timed = ~np.isnan(times)
    times = times[is_timed]
    is_latest = times >= np.quantile(times, 1 - _LATEST_SHARE)
    if min(is_latest.sum(), (~is_latest).sum()) < _MIN_PART_ROWS:
        return None
    return Holdout(codes[is_timed], state_counts, is_latest)


def explain_variable_drift(holdout: Holdout, variable: int) -> str | None:
    """Return the reason to leave `variable` out, or None."""
    earlier_mean, latest_values = holdout.compute_family_likelihoods(variable, ())
    if earlier_mean - _compute_upper_bound(latest_values) <= _MAX_VARIABLE_LOSS:
        return None
    return (
        f"its values change with time (log-probability per row {earlier_mean:.2f} in the earlier rows, "
        f"{latest_values.mean():.2f} in the latest fifth)"
    )


def find_determining_variable(codes: Codes) -> int | None:
    """Return the index of a variable that explains nearly all of the entropy of variable 0, or None."""
    scorer = FamilyScorer(codes, (codes.max(axis=0).astype(np.int64) + 1).tolist(), "aic")
    score, _, gains = scorer.compute_gains(0, (), np.arange(1, codes.shape[1]))
    return int(gains.argmax()) + 1 if gains.max(initial=0) > -score * _MIN_EXPLAINED_SHARE else None


def find_drifting_arcs(holdout: Holdout, graph: Parents) -> Iterator[tuple[Arc, str]]:
    """Yield, with the reason, each arc that helps to predict the earlier rows and makes the latest less probable."""
    for parent, child in list_arcs(graph):
        earlier_mean, latest_values = holdout.compute_family_likelihoods(child, graph[child])
        other_parents = [variable for variable in graph[child] if variable != parent]
        earlier_base, latest_base = holdout.compute_family_likelihoods(child, other_parents)
        earlier_gain, latest_gains = earlier_mean - earlier_base, latest_values - latest_base
        if _compute_upper_bound(latest_gains) < min(0, earlier_gain):
            reason = (
                f"the dependence changes with time (gain in log-probability per row {earlier_gain:.2g} in the earlier "
                f"rows, {latest_gains.mean():.2g} in the latest fifth)"
            )
            yield (parent, child), reason


def _compute_upper_bound(values: FloatArray) -> float:
    return float(values.mean() + _STANDARD_ERRORS * values.std() / math.sqrt(len(values)))
