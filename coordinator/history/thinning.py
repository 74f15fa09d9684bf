"""Which history records to delete. Times are in milliseconds since 1970 in UTC, in increasing order."""

import itertools
from bisect import bisect_left
from collections.abc import Sequence

_DAY = 86_400_000
_COMPLETE_AGE = 2 * _DAY
_DAILY_AGE = 60 * _DAY
# 1 January 1970 was a Thursday.
_MONDAY_OFFSET = 3 * _DAY


def list_expired_times(times: Sequence[int]) -> list[int]:
    """Keep every record for 2 days, the first of each day for 60, and the first of each week after that.

    Ages count from the latest record.
    """
    expired_times = []
    for previous, time in itertools.pairwise(times[: bisect_left(times, times[-1] - _COMPLETE_AGE)]):
        period = _DAY if times[-1] - time <= _DAILY_AGE else 7 * _DAY
        if (previous + _MONDAY_OFFSET) // period == (time + _MONDAY_OFFSET) // period:
            expired_times.append(time)
    return expired_times


def select_surplus_time(times: Sequence[int]) -> int:
    """Return the record whose deletion leaves the shortest gap for its age, or the first of only two."""
    indices = range(1, len(times) - 1)
    return times[min(indices, key=lambda i: (times[i + 1] - times[i - 1]) / (times[-1] - times[i - 1]), default=0)]
