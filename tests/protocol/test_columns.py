import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambn.errors import ProtocolError
from streambn.limits import MAX_SITE_EVENTS
from streambn.protocol.integer_codec import decode_indices, decode_values, encode_indices, encode_values


def compress_planes(plane_count, planes):
    return bytes([0x80 + plane_count]) + zlib.compress(planes, wbits=-15)


def pack_bit_by_bit(values, order):
    digits = [f"{value + 2**order:b}" for value in values]
    prefixes = "".join("0" * (len(text) - order - 1) + "1" for text in digits)
    bits = prefixes + "".join(text[1:][::-1] for text in digits)
    padding = "0" * (-len(bits) % 8)
    return bytes([8 * order + len(padding)]) + int(bits + padding, 2).to_bytes(len(bits + padding) // 8)


@given(st.lists(st.integers(0, MAX_SITE_EVENTS), min_size=1, max_size=40), st.integers(0, 15))
def test_packed_column_has_the_documented_layout(values, order):
    assert decode_values(pack_bit_by_bit(values, order), 40).tolist() == values


def test_column_takes_the_shorter_form():
    small_values = np.random.default_rng(0).integers(3, size=40)
    assert encode_values(small_values) == pack_bit_by_bit(small_values.tolist(), 0)
    assert len(encode_values(np.zeros(2000, np.int64))) < 30


@given(st.lists(st.integers(0, MAX_SITE_EVENTS), max_size=20), st.integers(1, 30))
def test_values_round_trip(values, repetition_count):
    values = values * repetition_count
    assert decode_values(encode_values(np.array(values, np.int64)), len(values)).tolist() == values


@given(st.sets(st.integers(0, 2**22 - 1), max_size=20), st.integers(0, 200))
def test_indices_round_trip(indices, run_length):
    indices = sorted(indices | set(range(run_length)))
    assert decode_indices(encode_indices(np.array(indices, np.int64)), 2**22).tolist() == indices


def test_long_column_has_the_documented_layout():
    assert decode_values(compress_planes(2, bytes([1, 2, 3, 0, 1, 0])), 3).tolist() == [1, 258, 3]


@pytest.mark.parametrize(
    "column",
    [
        b"",
        b"\x01",
        b"\x81not deflate",
        b"\x00\x00",
        b"\x07" + bytes(2**20),
        pack_bit_by_bit([5, 0, 70], 1)[:-1],
        pack_bit_by_bit([0] * 11, 0),
        pack_bit_by_bit([MAX_SITE_EVENTS + 1], 0),
        pack_bit_by_bit([2**64], 3),
        compress_planes(0, b""),
        compress_planes(8, bytes(8)),
        compress_planes(2, bytes(3)),
        compress_planes(1, bytes(11)),
        compress_planes(1, bytes(10**7)),
        compress_planes(1, bytes(5))[:-1],
        compress_planes(1, bytes(5)) + b"x",
        compress_planes(7, b"\xff" * 7),
        [0] * 11,
    ],
    ids=range(18),
)
def test_invalid_column_is_refused(column):
    with pytest.raises(ProtocolError):
        decode_values(column, 10)


@pytest.mark.parametrize("gaps", [[2**17], [2**17 - 1, 0], [MAX_SITE_EVENTS] * 2**16])
def test_index_out_of_range_is_refused(gaps):
    with pytest.raises(ProtocolError, match="index"):
        decode_indices(encode_values(np.array(gaps)), 2**17)
