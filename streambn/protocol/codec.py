"""Conversion between messages and frames. A frame is one msgpack array, validated against its type on decoding."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import astuple

from streambn.errors import ProtocolError
from streambn.limits import MAX_MESSAGE_BYTES, check_limit
from streambn.protocol.reports import (
    PROTOCOL_VERSION,
    Ack,
    Hello,
    Identifier,
    Read,
    ReadReply,
    Refusal,
    Report,
    Welcome,
)
from streambn.protocol.requests import Request, Response

UpstreamMessage: TypeAlias = Hello | Report | ReadReply | Request
DownstreamMessage: TypeAlias = Welcome | Ack | Read | Response | Refusal
_TrimmedMessage: TypeAlias = Welcome | Report | Ack | ReadReply

_MAX_DETAIL_LENGTH = 200
_SITE_CHANNELS = {
    msgpack.encode(message_type.__struct_config__.tag): channel
    for message_type, channel in [(Hello, "report"), (Report, "report"), (ReadReply, "read")]
}
_Decoded = TypeVar("_Decoded")


class _Envelope(Struct, array_like=True):
    """The leading fields that a hello and a request keep in every protocol version."""

    tag: Literal[0, 5]
    version: int
    nonce: Identifier


_upstream_decoder = msgpack.Decoder(UpstreamMessage)
_downstream_decoder = msgpack.Decoder(DownstreamMessage)
_envelope_decoder = msgpack.Decoder(_Envelope)
_get_decoder: Callable[[type], msgpack.Decoder[Any]] = functools.cache(msgpack.Decoder)


def encode_message(message: UpstreamMessage | DownstreamMessage) -> bytes:
    frame = msgpack.encode(_list_fields(message) if isinstance(message, _TrimmedMessage) else message)
    check_limit(len(frame), MAX_MESSAGE_BYTES, "size of a message in bytes")
    return frame


def encode_response(nonce: int, result: object) -> bytes:
    return encode_message(Response(nonce, Raw(msgpack.encode(result))))


def get_site_channel(frame: bytes) -> str | None:
    """Return None unless the tag after the array's one-byte header is that of a site's message.

    A site has one outstanding message on each channel.
    """
    return _SITE_CHANNELS.get(frame[1:2])


def decode_upstream(frame: bytes) -> UpstreamMessage | Refusal:
    """Decode a frame sent to the coordinator. For an invalid one, return the refusal to send back."""
    try:
        message: UpstreamMessage = _decode_frame(_upstream_decoder, frame)
    except ProtocolError as error:
        try:
            envelope = _decode_frame(_envelope_decoder, frame)
        except ProtocolError:
            return Refusal(error.code, str(error), None)
        return _check_version(envelope) or Refusal(error.code, str(error), envelope.nonce)
    return message if isinstance(message, Report | ReadReply) else _check_version(message) or message


def decode_downstream(frame: bytes) -> DownstreamMessage:
    """Decode a frame sent by the coordinator, or raise `ProtocolError`."""
    message: DownstreamMessage = _decode_frame(_downstream_decoder, frame)
    return message


def decode_result(response: Response, result_type: type[_Decoded]) -> _Decoded:
    result: _Decoded = _decode_frame(_get_decoder(result_type), response.result)
    return result


def _list_fields(message: _TrimmedMessage) -> list[object]:
    """Leave out trailing defaults, which msgspec writes in an array even with `omit_defaults`."""
    fields = [message.__struct_config__.tag, *astuple(message)]
    for default in reversed(message.__struct_defaults__):
        if fields[-1] != default:
            break
        fields.pop()
    return fields


def _decode_frame(decoder: msgpack.Decoder[_Decoded], frame: bytes | Raw) -> _Decoded:
    try:
        return decoder.decode(frame)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"Invalid message: {str(error)[:_MAX_DETAIL_LENGTH]}.") from None


def _check_version(message: _Envelope | Hello | Request) -> Refusal | None:
    if message.version == PROTOCOL_VERSION:
        return None
    text = (
        f"This program uses protocol version {message.version} and the coordinator uses version {PROTOCOL_VERSION}. "
        "Install the same release of streambn on both."
    )
    return Refusal("version_mismatch", text, message.nonce)
