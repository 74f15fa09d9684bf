"""Selections of events by site and by the time of counting, and the forms in which users give them."""

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, TypeAlias, TypedDict

from msgspec import Meta, Struct

from streambn.durations import convert_to_seconds
from streambn.errors import ParameterError, quote_text
from streambn.limits import MAX_SITES
from streambn.protocol.reports import Name, validate_name

MAX_EXACT_TIMEOUT = 3600.0

ReadTimeout: TypeAlias = Annotated[float, Meta(gt=0, le=MAX_EXACT_TIMEOUT)]
# A time, or an age in seconds on the coordinator's clock.
Time: TypeAlias = Annotated[datetime, Meta(tz=True)] | Annotated[float, Meta(ge=0)]
TimeArgument: TypeAlias = str | date | timedelta | None


class SelectionOptions(TypedDict, total=False):
    """The keyword arguments with which a `Client` call selects events."""

    site: str | Iterable[str] | None
    since: TimeArgument
    until: TimeArgument


class Selection(Struct, frozen=True):
    """`timeout` is how long to wait for the sites' present counts. `sites` of None stands for all sites."""

    timeout: ReadTimeout
    sites: Annotated[list[Name], Meta(min_length=1, max_length=MAX_SITES)] | None = None
    since: Time | None = None
    until: Time | None = None


def create_selection(
    timeout: float, site: str | Iterable[str] | None = None, since: TimeArgument = None, until: TimeArgument = None
) -> Selection | None:
    """Validate `SelectionOptions`. Return None if none is given."""
    if site is None and since is None and until is None:
        return None
    names = None
    if site is not None:
        if not (names := [site] if isinstance(site, str) or not isinstance(site, Iterable) else list(site)):
            raise ParameterError("`site=` is empty. Name at least one site, or omit it.")
        for name in names:
            validate_name(name)
    return Selection(timeout, names and sorted(set(names)), parse_time("since", since), parse_time("until", until))


def parse_time(parameter: str, value: TimeArgument) -> Time | None:
    """Convert ISO 8601 or an age with a unit. A time without an offset is local.

    >>> parse_time("since", "90m"), str(parse_time("since", "2024-02-08T07:00-05:00"))
    (5400.0, '2024-02-08 12:00:00+00:00')
    """
    if value is None:
        return None
    if isinstance(value, str | date):
        try:
            return datetime.fromisoformat(str(value).strip()).astimezone(UTC)
        except (ValueError, OverflowError):
            pass
    has_unit = isinstance(value, timedelta) or (isinstance(value, str) and value.rstrip()[-1:].isalpha())
    if has_unit and 0 <= (age := convert_to_seconds(value)) < math.inf:
        return age
    raise ParameterError(
        f"`{parameter}=` must be an ISO 8601 time such as 2024-02-08T07:00Z, or an age with the units s, m (minutes), "
        f"h, d or w, such as 7d, not {quote_text(str(value))}."
    )
