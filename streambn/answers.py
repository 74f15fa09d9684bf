"""What a coordinator returns to its clients. The attribute names are the keys of the commands' JSON output."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from streambn.display import format_html_table
from streambn.errors import format_names

SiteState: TypeAlias = Literal["open", "stale", "closed", "retired"]


def format_time(time: datetime) -> str:
    """Return a time in UTC as `since` and `until` accept it, with milliseconds unless they are 0."""
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds").replace("+00:00", "Z")


class Window(Struct, frozen=True):
    """The events that a selection resolved to: those that `sites` counted after `since` and up to `until`.

    `sites` is None for all sites. Each time is a history record's, or else `since` is None and `until` is the present.
    """

    sites: list[str] | None
    since: datetime | None
    until: datetime


def describe_window(window: Window) -> str:
    """Return a phrase that follows "the events"."""
    sites = f"of the site{'s' * (len(window.sites) > 1)} {format_names(window.sites)} " if window.sites else ""
    start = f"from {format_time(window.since)} " if window.since else ""
    return f"{sites}counted {start}until {format_time(window.until)}"


def _get_fields(answer: object, base: type) -> dict[str, object]:
    return {field.name: getattr(answer, field.name) for field in fields(base)}


# These are dataclasses, because a `Struct` cannot inherit fields from two classes.
@dataclass(frozen=True)
class BoundedProbability:
    """A probability with two intervals.

    Attributes:
        log_probability: None for a probability of exactly 0.
        lower, upper: Bounds on the value that exact counts would give. None while they cannot be proved.
        credible_lower, credible_upper: A 95% interval for the true probability, which assumes the network's structure
            and includes the tracking error. None for a network file.
    """

    probability: float
    log_probability: float | None
    lower: float | None
    upper: float | None
    credible_lower: float | None
    credible_upper: float | None


@dataclass(frozen=True, kw_only=True)
class AnswerContext:
    """What an answer rests on.

    Attributes:
        epsilon: The bound on this answer's log error. Only the CPDs that the query depends on add to it.
        delta: The probability with which the bound may fail.
        event_count: The events that the sites have reported, never weighted. None for a network file.
        support_count: The events counted in every CPD that the query depends on, times the probability of the evidence.
            It is weighted under a half-life, and None for a network file or an intervention.
        stale_sites: Open sites that stopped reporting, whose recent events may be missing.
        awaited_sites: Sites that must report before there are bounds again.
        weighted_event_count: The sum of the events' weights, or None without a half-life.
        window: What a selection resolved to, or None without one. A selection is never weighted.
    """

    epsilon: float | None
    delta: float | None
    event_count: int | None
    support_count: float | None
    stale_sites: list[str]
    awaited_sites: list[str]
    weighted_event_count: float | None = None
    window: Window | None = None


@dataclass(frozen=True)
class Answer(AnswerContext, BoundedProbability):
    """The answer to a joint, marginal or conditional query."""

    def _repr_html_(self) -> str:
        return format_html_table([_get_fields(self, BoundedProbability)], _get_fields(self, AnswerContext))


@dataclass(frozen=True)
class Posterior(AnswerContext):
    """The distribution of one variable. The context applies to each state."""

    variable: str
    distribution: dict[str, BoundedProbability]

    def _repr_html_(self) -> str:
        rows = [{"state": state, **vars(value)} for state, value in self.distribution.items()]
        return format_html_table(rows, {"variable": self.variable, **_get_fields(self, AnswerContext)})


@dataclass(frozen=True)
class MostProbable:
    """The jointly most probable states of some variables, and their probability given the evidence."""

    assignment: dict[str, str]
    probability: float
    log_probability: float | None

    def _repr_html_(self) -> str:
        rows = [{"variable": variable, "state": state} for variable, state in self.assignment.items()]
        return format_html_table(rows, {name: value for name, value in vars(self).items() if name != "assignment"})


@dataclass(frozen=True)
class MostProbableAnswer(Answer, MostProbable):
    """A coordinator's `MostProbable`. It has tracking bounds only if the CPDs that it depends on are exact."""

    def _repr_html_(self) -> str:
        return MostProbable._repr_html_(self)


QueryResult: TypeAlias = Answer | Posterior | dict[str, Posterior]


class HistoryRecord(Struct, frozen=True):
    """`unanswered_sites` kept their last exact counts. `network` is the fingerprint of the counts' network."""

    time: datetime
    event_count: int
    unanswered_sites: list[str]
    network: str


class History(Struct, frozen=True):
    """The history records, oldest first.

    Attributes:
        interval: The seconds between scheduled records, or None.
        size, max_size: In bytes on disk.
        thinned_count: The records that were deleted only to stay under `max_size`.
    """

    records: list[HistoryRecord]
    interval: float | None
    size: int
    max_size: int
    thinned_count: int


class CellChange(Struct, frozen=True):
    """P(state | given) on both sides of a comparison, and the events in its CPD row on each."""

    state: str
    given: dict[str, str]
    before: float
    after: float
    before_count: int
    after_count: int


class VariableChange(Struct, frozen=True):
    """How one CPD differs between two sets of events.

    Attributes:
        divergence: In nats per event, less what chance alone would give on average.
        p_value: An upper bound, adjusted for the number of variables.
        is_changed: Whether `p_value` is at most 0.01, and `divergence` at least `min_divergence`.
        cells: The entries that moved most, by their part in `divergence`.
    """

    name: str
    divergence: float
    p_value: float
    is_changed: bool
    cells: list[CellChange]


class Comparison(Struct, frozen=True):
    """`variables` has the changed ones first, by decreasing divergence. A selection is the side "after"."""

    variables: list[VariableChange]
    before_event_count: int
    after_event_count: int
    window: Window | None = None
    stale_sites: list[str] = []


class NetworkChange(Struct, frozen=True):
    """One difference between two networks, and its `effect` on the counts. `variable` is None if it concerns all."""

    variable: str | None
    effect: Literal["kept", "summed", "restarted", "discarded"]
    description: str
    discards_counts: bool = False


class MigrationPlan(Struct, frozen=True):
    """`prior_events` is the weight of a restarted family's prior, per CPD row."""

    changes: list[NetworkChange]
    discards_counts: bool
    prior_events: float


class MigrationResult(MigrationPlan, frozen=True):
    """A coordinator's plan.

    Attributes:
        version: The number of migrations that the coordinator has applied, including this one if `is_applied`.
        count_file: The path of the previous version's counts on the coordinator's host, if it has a state directory.
    """

    version: int
    is_applied: bool = False
    count_file: str | None = None


class SiteStatus(Struct, frozen=True):
    """`seconds_since_report` is None for a site that has not reported since the coordinator started.

    `held_file_count` is the number of files that the site does not count, because they may repeat counted events.
    `network_version` is the version that the site last reported with. `unobserved_variables` are those that a migration
    added, and whose family has been incomplete in all the site's events since. `bytes_up` and `bytes_down` are its
    part of the coordinator's `Traffic`.
    """

    name: str
    state: SiteState
    event_count: int
    rejected_count: int
    seconds_since_report: float | None
    held_file_count: int = 0
    network_version: int = 0
    unobserved_variables: list[str] = []
    bytes_up: int = 0
    bytes_down: int = 0


class VariableStatus(Struct, frozen=True):
    """The shares of events skipped and imputed for a missing value in the family, and of CPD rows without data.

    `counted_since` is the time of the migration that restarted the family, if any. The shares are of the later events.
    """

    name: str
    skipped_share: float
    empty_row_share: float
    counted_since: datetime | None = None
    imputed_share: float = 0.0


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
        network_version: The number of migrations so far.
        restored_time: The time of the backup that the state directory began as, or None.
    """

    event_count: int
    rejected_count: int
    sites: list[SiteStatus]
    variables: list[VariableStatus]
    half_life: float | None = None
    weighted_event_count: float | None = None
    restored_time: datetime | None = None
    network_version: int = 0
