"""Validation of an HTTP request's parameters."""

from typing import TypeVar

import msgspec
from aiohttp import web

from streambn.errors import ProtocolError

_MAX_DETAIL_LENGTH = 200

_Parameters = TypeVar("_Parameters", bound=msgspec.Struct)


async def read_parameters(request: web.Request, parameter_type: type[_Parameters]) -> _Parameters:
    """Decode the JSON body of a POST request, or the query string of any other."""
    try:
        if request.method != "POST":
            return msgspec.convert(dict(request.query), parameter_type, strict=False)
        # A page from another origin cannot send this content type without a preflight request, which fails.
        if request.content_type != "application/json":
            raise ProtocolError("The Content-Type header must be application/json.", "invalid_content_type")
        return msgspec.json.decode(await read_body(request), type=parameter_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ProtocolError(f"Invalid request: {str(error)[:_MAX_DETAIL_LENGTH]}.") from None


async def read_body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.RequestPayloadError:
        raise ProtocolError("Invalid request: the body does not match its Content-Encoding or length.") from None


def get_client_route(request: web.Request) -> str:
    """Return the client's key in a `FairExecutor`. All connections from one address share it."""
    return request.remote or ""
