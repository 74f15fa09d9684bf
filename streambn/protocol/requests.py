"""Messages between a client and the coordinator."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Raw, Struct

from streambn.answers import Window
from streambn.errors import (
    LimitError,
    NameMatchError,
    ParameterError,
    ProtocolError,
    QueryError,
    ResponseTimeoutError,
    StreambnError,
)
from streambn.limits import MAX_VARIABLES
from streambn.protocol.reports import Identifier, Name, Refusal
from streambn.protocol.selections import ReadTimeout, Selection

# Unanswered requests on one connection.
MAX_PENDING_REQUESTS = 32
MAX_RENAMES = 2**16

# The length is capped because matching a name copies and normalises it on the event loop.
Token: TypeAlias = Annotated[str, Meta(max_length=4096)]
Assignment: TypeAlias = Annotated[dict[Token, Token], Meta(max_length=MAX_VARIABLES)]
# A state, a list of possible states, or the likelihood of each state.
Evidence: TypeAlias = Annotated[dict[Token, Token | list[Token] | dict[Token, float]], Meta(max_length=MAX_VARIABLES)]
Variables: TypeAlias = Annotated[list[Token], Meta(max_length=MAX_VARIABLES)]
# Seconds to wait for every open site's exact counts. None asks for the current estimate.
ExactTimeout: TypeAlias = ReadTimeout | None


class _Call(Struct, tag_field="method", frozen=True):
    pass


class _QueryCall(_Call, frozen=True, kw_only=True, omit_defaults=True):
    selection: Selection | None = None


class ProbabilityCall(_QueryCall, tag="probability", frozen=True):
    event: Assignment
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class PosteriorCall(_QueryCall, tag="posterior", frozen=True):
    variable: Token
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class MarginalsCall(_QueryCall, tag="marginals", frozen=True):
    variables: Variables | None
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class MostProbableCall(MarginalsCall, tag="most_probable", frozen=True):
    pass


class ModelCall(_Call, tag="model", frozen=True):
    exact_timeout: ExactTimeout = None


class CountsCall(_Call, tag="counts", frozen=True):
    """With `is_exact`, an open site that does not reply is an error."""

    selection: Selection
    is_exact: bool


class CompareCall(_Call, tag="compare", frozen=True):
    selection: Selection
    min_divergence: Annotated[float, Meta(ge=0)]


class HistoryCall(_Call, tag="history", frozen=True):
    pass


class RecordCall(_Call, tag="record", frozen=True):
    timeout: ReadTimeout


class StatusCall(_Call, tag="status", frozen=True):
    pass


class RetireCall(_Call, tag="retire", frozen=True):
    name: Name


class RemoveCall(_Call, tag="remove", frozen=True):
    name: Name


class MigrateCall(_Call, tag="migrate", frozen=True):
    """Without `base_version`, only the plan is returned. With it, that must be the coordinator's version."""

    network: bytes
    cpds: bytes | None
    renames: Annotated[list[Token], Meta(max_length=MAX_RENAMES)]
    base_version: Annotated[int, Meta(ge=0)] | None = None
    may_discard: bool = False


class MigrationsCall(_Call, tag="migrations", frozen=True):
    pass


QueryCall: TypeAlias = ProbabilityCall | PosteriorCall | MarginalsCall | MostProbableCall
Call: TypeAlias = (
    QueryCall
    | ModelCall
    | CountsCall
    | CompareCall
    | HistoryCall
    | RecordCall
    | StatusCall
    | RetireCall
    | RemoveCall
    | MigrateCall
    | MigrationsCall
)


class Request(Struct, tag=5, frozen=True, array_like=True):
    version: int
    nonce: Identifier
    call: Call


class Response(Struct, tag=6, frozen=True, array_like=True):
    """`result` is a type of `streambn.answers`, a `SerializedModel` or a `SerializedCounts`, by method."""

    nonce: Identifier
    result: Raw


class SerializedModel(Struct, frozen=True):
    network: bytes
    cpds: bytes
    epsilon: float | None
    stale_sites: list[str]
    event_count: float | None = None


class SerializedCounts(Struct, frozen=True):
    """`counts` is the result of `serialize_counts`."""

    counts: bytes
    window: Window
    stale_sites: list[str]


class SerializedMigrations(Struct, frozen=True):
    """The first version of the network, and the results of `serialize_migration`."""

    network: bytes
    migrations: tuple[bytes, ...]


_ERROR_CLASSES: dict[str, type[StreambnError]] = {
    "invalid_parameter": ParameterError,
    "unknown_name": NameMatchError,
    "invalid_query": QueryError,
    "limit_exceeded": LimitError,
    "site_timeout": ResponseTimeoutError,
}
_ERROR_CODES = {error_class: code for code, error_class in _ERROR_CLASSES.items()}


def get_subject(call: QueryCall) -> Assignment | Token | Variables | None:
    """Return what a query asks about."""
    if isinstance(call, MarginalsCall):
        return call.variables
    return call.event if isinstance(call, ProbabilityCall) else call.variable


def create_refusal(error: StreambnError, reply_to: int | None) -> Refusal:
    code = error.code if isinstance(error, ProtocolError) else _ERROR_CODES.get(type(error), "failed")
    return Refusal(code, str(error), reply_to)


def create_error(refusal: Refusal) -> StreambnError:
    """Return the exception that the coordinator raised, so that local and remote queries fail alike."""
    error_class = _ERROR_CLASSES.get(refusal.code)
    return error_class(refusal.message) if error_class else ProtocolError(refusal.message, refusal.code)
