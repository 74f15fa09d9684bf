"""The frames on a connection between a driver and a worker. A run does not survive the loss of a connection."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct, msgpack

from streambn.errors import ProtocolError
from streambn.learners.protocol.codec import MAX_PAYLOAD_BYTES, decode_value

PROTOCOL_VERSION = 2
# Both ends send a heartbeat at this interval. They measure idle time by counting their own intervals, so that a
# suspended host does not time out its peers when it resumes.
HEARTBEAT_SECONDS = 0.25
MAX_NAME_LENGTH = 4096

# Heartbeats queue behind chunks, so even a slow link must deliver one within the timeout.
_CHUNK_BYTES = 2**18
# A socket drops the frames that exceed its send queue, so only this many chunks are unconfirmed at any time.
_WINDOW_CHUNK_COUNT = 16


class _Frame(Struct, frozen=True, array_like=True, tag=True):
    pass


class Join(_Frame, frozen=True):
    """A worker's first frame. It keeps these fields in every version."""

    version: int
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class Heartbeat(_Frame, frozen=True):
    """From the driver, the first one accepts the worker."""


class Chunk(_Frame, frozen=True):
    offset: int
    is_last: bool
    data: bytes


class Credit(_Frame, frozen=True):
    """Confirms a chunk that is not the last, and so permits one more."""


class Stop(_Frame, frozen=True):
    """Ends the connection. A worker confirms the driver's with its own. `error` is None if the model is complete."""

    error: str | None


Frame: TypeAlias = Join | Heartbeat | Chunk | Credit | Stop


def encode_frame(frame: Frame) -> bytes:
    return msgpack.encode(frame)


def decode_frame(data: bytes) -> Frame:
    frame: Frame = decode_value(data, Frame)  # type: ignore[arg-type]
    return frame


class PayloadLink:
    """Sends and receives payloads in chunks, since a payload may exceed the size limit of one message."""

    def __init__(self, send_frame: Callable[[bytes], None]) -> None:
        self._send_frame = send_frame
        self._unsent_frames: Iterator[bytes] = iter(())
        self._received_data = bytearray()

    def send_payload(self, payload: bytes) -> None:
        self._unsent_frames = (
            encode_frame(Chunk(offset, offset + _CHUNK_BYTES >= len(payload), payload[offset : offset + _CHUNK_BYTES]))
            for offset in range(0, len(payload), _CHUNK_BYTES)
        )
        self._send_chunks(_WINDOW_CHUNK_COUNT)

    def handle_frame(self, frame: Frame) -> bytes | None:
        """Return the payload that `frame` completes, if any."""
        if isinstance(frame, Credit):
            self._send_chunks(1)
        if not isinstance(frame, Chunk):
            return None
        if frame.offset != len(self._received_data) or frame.offset > MAX_PAYLOAD_BYTES:
            raise ProtocolError(f"A chunk starts at byte {frame.offset:,}, after {len(self._received_data):,} bytes.")
        self._received_data += frame.data
        if not frame.is_last:
            self._send_frame(encode_frame(Credit()))
            return None
        payload, self._received_data = bytes(self._received_data), bytearray()
        return payload

    def _send_chunks(self, chunk_count: int) -> None:
        for frame in islice(self._unsent_frames, chunk_count):
            self._send_frame(frame)
