"""Compact encoding of the integer columns of reports and acknowledgements.

A short column is a msgpack array, whose integers already have variable length. A longer one is bytes, in the shorter of
two forms: exponential-Golomb codes; or a byte with the highest bit set that gives the number of bytes per value,
followed by a raw DEFLATE stream of the byte planes (every value's lowest byte, then every value's second byte, and so
on). Increasing indices are sent as the gaps between them.
"""

import zlib

import numpy as np

from streambn.errors import ProtocolError
from streambn.limits import MAX_SITE_EVENTS
from streambn.networks.network import IntArray
from streambn.protocol.golomb import MAX_HEADER, pack_values, unpack_values
from streambn.protocol.reports import MAX_LIST_COLUMN_LENGTH, Column

_RAW_DEFLATE = -15
_MAX_PLANE_COUNT = 7
_DEFLATE_FLAG = MAX_HEADER + 1
# DEFLATE's code tables pay off in a longer column, and it is faster there.
_MAX_PACKED_LENGTH = 2048
_MAX_PACKED_BYTES = 16 * _MAX_PACKED_LENGTH


def encode_values(values: IntArray) -> Column:
    """Encode non-negative integers.

    >>> len(encode_values(np.ones(10_000, np.int64))) < 100
    True
    """
    if len(values) <= MAX_LIST_COLUMN_LENGTH:
        short_column: list[int] = values.tolist()
        return short_column
    plane_count = max(1, (int(values.max()).bit_length() + 7) // 8)
    planes = values.astype("<i8").view(np.uint8).reshape(-1, 8).T[:plane_count]
    # The values have no repeated sequences other than runs, so the search for longer matches is skipped.
    compressor = zlib.compressobj(wbits=_RAW_DEFLATE, strategy=zlib.Z_RLE)
    column = bytes([_DEFLATE_FLAG + plane_count]) + compressor.compress(planes.tobytes()) + compressor.flush()
    return min(column, pack_values(values), key=len) if len(values) <= _MAX_PACKED_LENGTH else column


def decode_values(column: Column, max_length: int) -> IntArray:
    """Decode at most `max_length` integers between 0 and `MAX_SITE_EVENTS`, or raise `ProtocolError`."""
    values = np.array(column, np.int64) if isinstance(column, list) else _decode_bytes(column, max_length)
    if len(values) > max_length:
        raise ProtocolError(f"Invalid message: a column has more than {max_length} values.")
    return values


def encode_sparse_values(values: IntArray) -> Column:
    """Encode non-negative integers whose number the receiver knows, without the zeros at their end.

    >>> encode_sparse_values(np.array([0, 3, 0, 0]))
    [0, 3]
    """
    (positions,) = values.nonzero()
    return encode_values(values[: positions[-1] + 1]) if positions.size else []


def decode_sparse_values(column: Column, length: int) -> IntArray:
    """Decode exactly `length` integers, or raise `ProtocolError`."""
    values = np.zeros(length, np.int64)
    if column != []:
        leading_values = decode_values(column, length)
        values[: len(leading_values)] = leading_values
    return values


def encode_indices(indices: IntArray) -> Column:
    """Encode strictly increasing indices.

    >>> encode_indices(np.array([2, 3, 7]))
    [2, 0, 3]
    """
    gaps = indices.copy()
    gaps[1:] -= indices[:-1] + 1
    return encode_values(gaps)


def decode_indices(column: Column, index_limit: int) -> IntArray:
    """Decode strictly increasing indices below `index_limit`, or raise `ProtocolError`."""
    gaps = decode_values(column, index_limit)
    # Capping the gaps keeps their sum from overflowing.
    indices: IntArray = (np.minimum(gaps, index_limit) + 1).cumsum() - 1
    if indices.size and indices[-1] >= index_limit:
        raise ProtocolError(f"Invalid message: an index is not below {index_limit}.")
    return indices


def _decode_bytes(column: bytes, max_length: int) -> IntArray:
    if column and column[0] >= _DEFLATE_FLAG:
        values = _decompress_values(column, max_length)
    elif not 1 < len(column) <= _MAX_PACKED_BYTES:
        raise ProtocolError(f"Invalid message: a packed column has {len(column)} bytes.")
    else:
        try:
            values = unpack_values(column)
        except ValueError as error:
            raise ProtocolError(f"Invalid message: a column cannot be unpacked, because {error}.") from None
    if values.max(initial=0) > MAX_SITE_EVENTS:
        raise ProtocolError(f"Invalid message: a column has a value above {MAX_SITE_EVENTS}.")
    return values


def _decompress_values(column: bytes, max_length: int) -> IntArray:
    plane_count = column[0] - _DEFLATE_FLAG
    if not 1 <= plane_count <= _MAX_PLANE_COUNT:
        raise ProtocolError(f"Invalid message: a column has {plane_count} bytes per value.")
    decompressor = zlib.decompressobj(_RAW_DEFLATE)
    try:
        planes = decompressor.decompress(column[1:], plane_count * max_length + 1)
    except zlib.error as error:
        raise ProtocolError(f"Invalid message: a column cannot be decompressed ({error}).") from None
    if not decompressor.eof or decompressor.unused_data or len(planes) % plane_count:
        raise ProtocolError(f"Invalid message: a column is truncated or has more than {max_length} values.")
    value_bytes = np.zeros((len(planes) // plane_count, 8), np.uint8)
    value_bytes[:, :plane_count] = np.frombuffer(planes, np.uint8).reshape(plane_count, -1).T
    return value_bytes.view("<i8").ravel()
