"""The parameters `history_interval` and `history_size`."""

import math
import re
from typing import NamedTuple

from streambn.durations import Duration, convert_to_seconds
from streambn.errors import ParameterError, quote_text

DEFAULT_INTERVAL = "1h"
DEFAULT_SIZE = "1GiB"

_MIN_INTERVAL = 0.1
_SIZE_PATTERN = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?")


class HistorySettings(NamedTuple):
    """`interval` is in seconds, or None without scheduled records. `max_size` is in bytes."""

    interval: float | None
    max_size: int


def parse_history_settings(
    interval: Duration | None = DEFAULT_INTERVAL, size: int | str = DEFAULT_SIZE
) -> HistorySettings:
    """Validate both parameters.

    >>> parse_history_settings("10m", "1.5 KiB"), parse_history_settings("off", "2MB")
    (HistorySettings(interval=600.0, max_size=1536), HistorySettings(interval=None, max_size=2000000))
    """
    seconds = None if interval is None or str(interval).lower() == "off" else convert_to_seconds(interval)
    if seconds is not None and not _MIN_INTERVAL <= seconds < math.inf:
        raise ParameterError(
            f"`history_interval=` must be 'off', or a duration of at least {_MIN_INTERVAL} s such as 10m or 1h, "
            f"not {quote_text(str(interval))}."
        )
    if match := _SIZE_PATTERN.fullmatch(str(size).strip().lower()):
        number, prefix, is_binary = match.groups()
        max_size = float(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " ")
        if 1 <= max_size < 2**63:
            return HistorySettings(seconds, int(max_size))
    raise ParameterError(f"`history_size=` must be a size such as 500MB or 2GiB, not {quote_text(str(size))}.")
