"""Messages between a client and the coordinator."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Raw, Struct

from streambn.errors import (
    LimitError,
    NameMatchError,
    ProtocolError,
    QueryError,
    ResponseTimeoutError,
    StreambnError,
)
from streambn.limits import MAX_VARIABLES
from streambn.protocol.reports import Identifier, Name, Refusal

MAX_EXACT_TIMEOUT = 3600.0
# Unanswered requests on one connection.
MAX_PENDING_REQUESTS = 32

# The length is capped because matching a name copies and normalises it on the event loop.
Token: TypeAlias = Annotated[str, Meta(max_length=4096)]
Assignment: TypeAlias = Annotated[dict[Token, Token], Meta(max_length=MAX_VARIABLES)]
# A state, a list of possible states, or the likelihood of each state.
Evidence: TypeAlias = Annotated[dict[Token, Token | list[Token] | dict[Token, float]], Meta(max_length=MAX_VARIABLES)]
Variables: TypeAlias = Annotated[list[Token], Meta(max_length=MAX_VARIABLES)]
# Seconds to wait for every open site's exact counts. None asks for the current estimate.
ExactTimeout: TypeAlias = Annotated[float, Meta(gt=0, le=MAX_EXACT_TIMEOUT)] | None


class _Call(Struct, tag_field="method", frozen=True):
    pass


class ProbabilityCall(_Call, tag="probability", frozen=True):
    event: Assignment
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class PosteriorCall(_Call, tag="posterior", frozen=True):
    variable: Token
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class MarginalsCall(_Call, tag="marginals", frozen=True):
    variables: Variables | None
    given: Evidence
    exact_timeout: ExactTimeout = None
    do: Assignment | None = None


class MostProbableCall(MarginalsCall, tag="most_probable", frozen=True):
    pass


class ModelCall(_Call, tag="model", frozen=True):
    exact_timeout: ExactTimeout = None


class StatusCall(_Call, tag="status", frozen=True):
    pass


class RetireCall(_Call, tag="retire", frozen=True):
    name: Name


class RemoveCall(_Call, tag="remove", frozen=True):
    name: Name


QueryCall: TypeAlias = ProbabilityCall | PosteriorCall | MarginalsCall | MostProbableCall
Call: TypeAlias = QueryCall | ModelCall | StatusCall | RetireCall | RemoveCall


class Request(Struct, tag=5, frozen=True, array_like=True):
    version: int
    nonce: Identifier
    call: Call


class Response(Struct, tag=6, frozen=True, array_like=True):
    """`result` is a `QueryResult`, a `SerializedModel`, a `Status` or a `SiteStatus`, by method."""

    nonce: Identifier
    result: Raw


class SerializedModel(Struct, frozen=True):
    network: bytes
    cpds: bytes
    epsilon: float | None
    stale_sites: list[str]


_ERROR_CLASSES: dict[str, type[StreambnError]] = {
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
