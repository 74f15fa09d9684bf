"""The `half_life` parameter: its accepted forms and its limit. Importing this module loads no numerical library."""

import math

from streambn.durations import Duration, convert_to_seconds
from streambn.errors import ParameterError, quote_text

# A tick then lasts as long as a site's shortest default flush interval, which is the resolution of an event's age.
MIN_HALF_LIFE = 0.4


def parse_half_life(value: Duration) -> float:
    """Return a half-life in seconds, rounded to microseconds so that equal durations compare equal.

    >>> from datetime import timedelta
    >>> [parse_half_life(value) for value in (90, "90", "1.5m", "1m 30s", timedelta(seconds=90))]
    [90.0, 90.0, 90.0, 90.0, 90.0]
    """
    seconds = convert_to_seconds(value)
    if not math.isfinite(seconds):
        raise ParameterError(
            f"Invalid half-life {quote_text(str(value))}. Give a number of seconds, or a duration with the units s, m "
            "(minutes), h, d or w, such as 6h or 1h30m."
        )
    if seconds < MIN_HALF_LIFE:
        raise ParameterError(f"The half-life must be at least {MIN_HALF_LIFE} s, not {seconds:g} s.")
    return round(seconds, 6)
