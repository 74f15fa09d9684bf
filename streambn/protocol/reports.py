"""Messages between a site and the coordinator. docs/protocol.md gives their rules."""

import re
from enum import IntEnum
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from streambn.errors import ParameterError, quote_text
from streambn.limits import MAX_SITE_EVENTS

PROTOCOL_VERSION = 2
IDENTIFIER_BITS = 63
SNAPSHOT_SEQUENCE = 1
MAX_LIST_COLUMN_LENGTH = 12
MAX_LOCATION_LENGTH = 1024
MAX_CLAIMS = 8192
MAX_CLAIM_FINGERPRINT_BYTES = 1024

HEARTBEAT_INTERVAL = 5.0
STALE_TIMEOUT = 3 * HEARTBEAT_INTERVAL

# With a half-life, events may be dated by their arrival if that is at most this many ticks from their count time.
MAX_DELAY_TICKS = 2
# The units of a count time in one tick.
COUNT_TIME_RESOLUTION = 8

UNKNOWN_EPOCH = "unknown_epoch"
PARTITION_CONFLICT = "partition_conflict"
SOURCE_CONFLICT = "source_conflict"
UNAUTHORIZED = "unauthorized"

# A name is also a directory name and a key file name.
_NAME_PATTERN = r"\A\w[\w.@+-]{0,63}\Z"

Identifier: TypeAlias = Annotated[int, Meta(ge=0, le=2**IDENTIFIER_BITS - 1)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_SITE_EVENTS)]
# When the oldest new event of a message was counted, relative to the epoch's welcome. Only with a half-life.
CountTime: TypeAlias = Annotated[int, Meta(ge=-(2**62), le=2**62)]
Name: TypeAlias = Annotated[str, Meta(pattern=_NAME_PATTERN)]
Location: TypeAlias = Annotated[str, Meta(max_length=MAX_LOCATION_LENGTH)]
# See `streambn.protocol.integer_codec`.
Column: TypeAlias = Annotated[list[Count], Meta(max_length=MAX_LIST_COLUMN_LENGTH)] | bytes


def validate_name(name: str) -> None:
    """Raise `ParameterError` unless `name` is a valid name for a site or key."""
    if not isinstance(name, str) or not re.match(_NAME_PATTERN, name):
        raise ParameterError(
            f"Invalid name {quote_text(str(name))}. A name has 1 to 64 letters, digits, underscores or characters "
            "from '.@+-', and does not start with one of the latter."
        )


class ClaimKind(IntEnum):
    # Content that is part of the site's counts.
    COUNTED = 0
    # A path whose future content the site counts until it closes.
    FOLLOWED = 1
    # A path that the site reads once. It conflicts with a followed path, but excludes no later site.
    READ = 2


class Claim(Struct, frozen=True, array_like=True):
    """Two claims overlap if their locations are equal, and one fingerprint is a prefix of the other.

    A Kafka partition has an empty fingerprint. `source` names the claim in messages, if `location` does not.
    """

    location: Location
    fingerprint: Annotated[bytes, Meta(max_length=MAX_CLAIM_FINGERPRINT_BYTES)] = b""
    kind: ClaimKind = ClaimKind.COUNTED
    source: Location = ""


class Hello(Struct, tag=0, frozen=True, array_like=True):
    """A site asks for a new epoch."""

    version: int
    nonce: Identifier
    name: Name
    incarnation: Identifier
    run_id: Identifier
    host: Location
    state_directory: Location | None
    fingerprint: Location | None
    replace: bool
    # What the site has read or is about to read.
    claims: Annotated[frozenset[Claim], Meta(max_length=MAX_CLAIMS)] = frozenset()
    # Identifies the migrations that led to the site's network, if any.
    version_id: Location | None = None


class Welcome(Struct, tag=1, frozen=True, array_like=True):
    """The coordinator opens an epoch, and says which run's events it holds for this incarnation."""

    nonce: Identifier
    epoch: Identifier
    seed: Identifier
    recorded_run_id: Identifier | None
    recorded_event_count: Count
    network: bytes | None
    # With a half-life, the seconds per tick. Events that wait longer for their flush would get too low an age.
    tick_interval: Annotated[float, Meta(gt=0)] | None = None
    # With a half-life, the identity of the coordinator's clock, and its reading in ticks when the epoch began.
    clock_id: float = 0.0
    position: Annotated[float, Meta(ge=0, le=2.0**62)] = 0.0
    # The migrations from the site's network, or from `network`, and the id of the version that they end with.
    migrations: tuple[bytes, ...] = ()
    version_id: Location | None = None


class Outcome(IntEnum):
    """Whether a report is its site's last. A failed site's sources go on without it, so it is listed as stale."""

    RUNNING = 0
    CLOSED = 1
    FAILED = 2


class Report(Struct, tag=2, frozen=True, array_like=True):
    """The counts that have left their bucket. An epoch's first report starts from 0, so it is a snapshot."""

    epoch: Identifier
    sequence: Count
    outcome: Outcome
    event_count: Count
    rejected_count: Count
    cells: Column
    excesses: Column
    held_file_count: Count = 0
    count_time: CountTime | None = None
    # With a half-life, a snapshot has a count time or the site's weights, unless the site has no weights yet.
    weights: bytes | None = None
    # For each variable, the growth of its imputed total since it was last reported in this epoch.
    imputed_increments: Column | None = None
    # The variables that a migration added, and whose family the site has not observed.
    unobserved_variables: Column | None = None

    @property
    def is_final(self) -> bool:
        return self.outcome != Outcome.RUNNING


class Ack(Struct, tag=3, frozen=True, array_like=True):
    """A report was applied. `indices` select the report's cells that get new `levels`."""

    epoch: Identifier
    sequence: Count
    indices: Column
    levels: Column
    # The record's weights, in reply to a snapshot from a site that has none yet.
    weights: bytes | None = None


class Read(Struct, tag=7, frozen=True, array_like=True):
    """The coordinator asks for the committed counts of the cells of `variables`. Neither end's counter changes."""

    epoch: Identifier
    number: Count
    variables: Column
    # The serial of the latest reply of all cells that the coordinator holds, or 0.
    base_serial: Count = 0


class ReadReply(Struct, tag=8, frozen=True, array_like=True):
    """The fields of a `Read`, and the exact counts that it asks for."""

    epoch: Identifier
    number: Count
    variables: Column
    event_count: Count
    counts: Column
    # Replies of all cells are numbered from 1 in each epoch. With a `base_serial`, see `streambn.protocol.read_bases`.
    serial: Count = 0
    base_serial: Count = 0
    count_time: CountTime | None = None
    # For every variable of the network. The reported totals lag, which would distort a short window.
    imputed_totals: Column | None = None


class Refusal(Struct, tag=4, frozen=True, array_like=True):
    """The `error` message. `reply_to` is the nonce or epoch of the refused message, if it could be read."""

    code: str
    message: str
    reply_to: Identifier | None
