"""What a coordinator returns to its clients. The attribute names are the keys of the commands' JSON output."""

from typing import Literal, TypeAlias

from msgspec import Struct

SiteState: TypeAlias = Literal["open", "stale", "closed", "retired"]


class BoundedProbability(Struct, frozen=True):
    """A probability, with bounds on the value that exact counts would give.

    The bounds cover the tracking error only: they are not a confidence interval for the true probability. They are
    None while the coordinator cannot prove them. `log_probability` is None for a probability of exactly 0.
    """

    probability: float
    log_probability: float | None
    lower: float | None
    upper: float | None


class Answer(BoundedProbability, frozen=True):
    """The answer to a joint, marginal or conditional query.

    Attributes:
        epsilon: The bound on this answer's log error. Only the CPDs that the query depends on add to it.
        delta: The probability with which the bound may fail.
        event_count: The events that the sites have reported, never weighted. None for a network file.
        support_count: `event_count` times the probability of the evidence. With a half-life, `weighted_event_count`
            takes the place of `event_count`.
        stale_sites: Open sites that stopped reporting, whose recent events may be missing.
        awaited_sites: Sites that must report before there are bounds again.
        weighted_event_count: The sum of the events' weights, or None without a half-life.
    """

    epsilon: float | None
    delta: float | None
    event_count: int | None
    support_count: float | None
    stale_sites: list[str]
    awaited_sites: list[str]
    weighted_event_count: float | None = None


class Posterior(Struct, frozen=True):
    """The distribution of one variable. The other attributes are those of `Answer`, and apply to each state."""

    variable: str
    distribution: dict[str, BoundedProbability]
    epsilon: float | None
    delta: float | None
    event_count: int | None
    support_count: float | None
    stale_sites: list[str]
    awaited_sites: list[str]
    weighted_event_count: float | None = None


class SiteStatus(Struct, frozen=True):
    """`seconds_since_report` is None for a site that has not reported since the coordinator started.

    `held_file_count` is the number of files that the site does not count, because they may repeat counted events.
    """

    name: str
    state: SiteState
    event_count: int
    rejected_count: int
    seconds_since_report: float | None
    held_file_count: int = 0


class VariableStatus(Struct, frozen=True):
    """The share of events skipped for a missing value in the family, and of CPD rows without data."""

    name: str
    skipped_share: float
    empty_row_share: float


class Traffic(Struct):
    """Site messages since the coordinator started. An update is one cell in one report or acknowledgement."""

    updates_up: int = 0
    updates_down: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    frame_count: int = 0


class Status(Traffic, kw_only=True):
    """A coordinator's totals, traffic, sites and variables.

    Attributes:
        half_life: In seconds, or None.
        weighted_event_count: The sum of the events' weights, or None without a half-life. No other field is weighted.
    """

    event_count: int
    rejected_count: int
    sites: list[SiteStatus]
    variables: list[VariableStatus]
    half_life: float | None = None
    weighted_event_count: float | None = None
