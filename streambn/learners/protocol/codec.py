"""Messages between the driver and its workers, and their conversion to bytes."""

import functools
import math
import zlib
from typing import Any, TypeVar

import numpy as np
from msgspec import DecodeError, Raw, Struct, msgpack
from numpy.typing import NDArray

from streambn.errors import ProtocolError
from streambn.limits import check_limit

MAX_PAYLOAD_BYTES = 2**30

_Decoded = TypeVar("_Decoded")
_DTYPES = tuple(map(np.dtype, ("?", "<u1", "<i1", "<u2", "<i2", "<u4", "<i4", "<i8", "<u8", "<f4", "<f8")))
_NARROW_RANGES = [(dtype, np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in _DTYPES[1:7]]
_PLAIN, _COMPRESSED = b"\0", b"\1"
_MIN_COMPRESSED_BYTES = 128


class Message(Struct, frozen=True, array_like=True, tag=True):
    """The base class of requests and replies. A field has any msgspec type, or is a NumPy array of any shape.

    Annotate an array as `NDArray[...]`, `IntArray` or `FloatArray`. It travels compressed in the narrowest exact type,
    and arrives writable with its original dtype and shape. The class name is sent as the message's tag.
    """

    def count_rows(self) -> int:
        """Return how many of a worker's rows this reply discloses, other than those of earlier replies."""
        return 0


def encode_value(value: object) -> Raw:
    return Raw(_encoder.encode(value))


def decode_value(data: bytes | Raw, value_type: type[_Decoded]) -> _Decoded:
    """Decode the result of `encode_value`, or raise `ProtocolError` if it is not a valid `value_type`."""
    try:
        value: _Decoded = _get_decoder(value_type).decode(data)  # type: ignore[arg-type]
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"Invalid message: {error}. Install the same release of streambn on all hosts.") from None
    return value


def encode_payload(value: object) -> bytes:
    """Return the bytes that are sent and metered for `value`."""
    data = _encoder.encode(value)
    check_limit(len(data), MAX_PAYLOAD_BYTES, "size of a request or reply in bytes")
    if len(data) >= _MIN_COMPRESSED_BYTES and len(compressed := zlib.compress(data, 1)) < len(data):
        return _COMPRESSED + compressed
    return _PLAIN + data


def decode_payload(payload: bytes, value_type: type[_Decoded]) -> _Decoded:
    data = payload[1:]
    if payload[:1] == _COMPRESSED:
        try:
            data = zlib.decompressobj().decompress(data, MAX_PAYLOAD_BYTES)
        except zlib.error as error:
            raise ProtocolError(f"Invalid message: {error}.") from None
    return decode_value(data, value_type)


def _select_wire_dtype(array: NDArray[Any]) -> np.dtype[Any]:
    if array.size and array.dtype.kind != "b":
        minimum, maximum = array.min().item(), array.max().item()
        for dtype, lower, upper in _NARROW_RANGES:
            if lower <= minimum and maximum <= upper:
                return dtype if array.dtype.kind != "f" or (array == np.rint(array)).all() else array.dtype
    return array.dtype


def _encode_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"A message cannot hold a {type(value).__name__}.")
    wire_dtype = _select_wire_dtype(value)
    data = np.packbits(value) if value.dtype.kind == "b" else value.astype(wire_dtype, copy=False)
    return _DTYPES.index(value.dtype), _DTYPES.index(wire_dtype), value.shape, data.tobytes()


def _decode_array(annotation: type, fields: Any) -> NDArray[Any]:
    dtype_index, wire_dtype_index, shape, data = fields
    if dtype_index not in range(len(_DTYPES)) or wire_dtype_index not in range(len(_DTYPES)):
        raise ValueError("An array has an unknown dtype")
    if _DTYPES[dtype_index].kind == "b":
        return np.unpackbits(np.frombuffer(data, np.uint8))[: math.prod(shape)].view(np.bool_).reshape(shape)
    return np.frombuffer(data, _DTYPES[wire_dtype_index]).astype(_DTYPES[dtype_index]).reshape(shape)


_encoder = msgpack.Encoder(enc_hook=_encode_array)


@functools.cache
def _get_decoder(value_type: Any) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(value_type, dec_hook=_decode_array)
