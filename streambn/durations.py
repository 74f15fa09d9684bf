"""Durations as users write them. Importing this module loads no numerical library."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import TypeAlias

Duration: TypeAlias = float | str | timedelta

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNIT_NAMES = {
    "s": ("sec", "secs", "second", "seconds"),
    "m": ("min", "mins", "minute", "minutes"),
    "h": ("hr", "hrs", "hour", "hours"),
    "d": ("day", "days"),
    "w": ("week", "weeks"),
}
_SECONDS_BY_NAME = {name: _UNIT_SECONDS[unit] for unit, names in _UNIT_NAMES.items() for name in (unit, *names)}
_TERM_PATTERN = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *([a-zA-Z]+) *")


def format_duration(seconds: float) -> str:
    """Return the duration, without rounding, in the largest unit that divides it.

    >>> [format_duration(seconds) for seconds in (21_600, 5400, 0.5)]
    ['6h', '90m', '0.5s']
    """
    unit = next((unit for unit in reversed(_UNIT_SECONDS) if seconds % _UNIT_SECONDS[unit] == 0), "s")
    return repr(seconds / _UNIT_SECONDS[unit]).removesuffix(".0") + unit


def convert_to_seconds(value: object) -> float:
    """Return NaN for a value that is not a duration."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    # NumPy's timedelta64 is a `Real`, but its unit need not be seconds.
    if not isinstance(value, Real | str) or type(value).__name__ in ("bool", "timedelta64"):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        text = str(value).strip()
    terms = _TERM_PATTERN.findall(text)
    # "M" could mean months.
    if not terms or _TERM_PATTERN.sub("", text) or any(unit == "M" for _, unit in terms):
        return math.nan
    return sum(float(number) * _SECONDS_BY_NAME.get(unit.lower(), math.nan) for number, unit in terms)
