"""The hour, weekday or month of a timestamp."""

import re
from datetime import UTC, datetime, tzinfo

# The standard library's names follow the locale, and these must not.
TIME_FIELD_NAMES: dict[str, list[str]] = {
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "month": [
        *("January", "February", "March", "April", "May", "June"),
        *("July", "August", "September", "October", "November", "December"),
    ],
}

# Eight digits are an ISO 8601 date, and shorter numbers are more likely a year or an hour than a time in 1970.
_UNIX_SECONDS_PATTERN = re.compile(r"-?[0-9]{9,10}(\.[0-9]*)?|[0-9](\.[0-9]+)?[eE]\+?0?[89]")
# Milliseconds, microseconds and nanoseconds since September 2001. Twelve or 14 digits could be a date and a time.
_UNIX_FRACTIONS_PATTERN = re.compile(r"([0-9]{10})(?:[0-9]{3}){1,3}(?:\.[0-9]*)?")
_UNIX_FLOAT_PATTERN = re.compile(r"([0-9]\.[0-9]+)[eE]\+?1[258]")
_MAX_DATE_LENGTH = len("2000-01-01")


def parse_timestamp(text: str, timezone: tzinfo = UTC, has_hour: bool = False) -> datetime:
    """Return ISO 8601 text or Unix time as a time in `timezone`, which is naive if the text has no offset.

    Raise `ValueError` for other text, and with `has_hour` also for a date alone.
    """
    text = text.strip()
    if match := _UNIX_FRACTIONS_PATTERN.fullmatch(text):
        text = match[1]
    elif match := _UNIX_FLOAT_PATTERN.fullmatch(text):
        text = match[1] + "e9"
    if _UNIX_SECONDS_PATTERN.fullmatch(text):
        time = datetime.fromtimestamp(float(text), timezone)
    else:
        text = text.upper()
        time = datetime.fromisoformat(text.removesuffix(" UTC") + "Z" if text.endswith(" UTC") else text)
        # Any character may separate the date from the time, so other numbers could pass for timestamps.
        if len(text) > _MAX_DATE_LENGTH and "T" not in text and " " not in text:
            raise ValueError("The date and the time are not separated.")
        if has_hour and len(text) <= _MAX_DATE_LENGTH:
            raise ValueError("A date has no hour.")
        try:
            time = time.astimezone(timezone) if time.tzinfo else time
        except OverflowError as error:
            raise ValueError(str(error)) from None
    return time


def extract_time_field(text: str, field: str, timezone: tzinfo = UTC) -> int:
    """Return the hour from 0, the weekday from Monday as 1, or the month from 1. Raise `ValueError` for other text.

    `text` is ISO 8601 or Unix time. A time without an offset is taken to be in `timezone` already.

    >>> extract_time_field("2024-03-04T01:30:00+02:00", "weekday"), extract_time_field("1709508600", "hour")
    (7, 23)
    """
    time = parse_timestamp(text, timezone, has_hour=field == "hour")
    return time.hour if field == "hour" else time.month if field == "month" else time.isoweekday()


def is_timestamp(text: str, has_hour: bool = False) -> bool:
    """Return whether `extract_time_field` accepts `text`. With `has_hour`, a date alone is not accepted."""
    try:
        parse_timestamp(text, has_hour=has_hour)
    except ValueError:
        return False
    return True
