from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from

from streambn.errors import ProtocolError
from streambn.learners.protocol.codec import Message, decode_payload, encode_payload
from streambn.learners.transport.frames import PayloadLink, decode_frame


class ArrayMessage(Message, frozen=True):
    array: np.ndarray


@given(arrays(sampled_from(["?", "i1", "i4", "i8", "u8", "f4", "f8"]), array_shapes(min_side=0)))
def test_arrays_survive_the_codec(array):
    decoded = decode_payload(encode_payload(ArrayMessage(array.T)), ArrayMessage).array
    np.testing.assert_array_equal(decoded, array.T, strict=True)
    assert decoded.flags.writeable


def test_small_integers_take_one_byte():
    assert len(encode_payload(ArrayMessage(np.random.default_rng(0).integers(0, 256, 1000) * 1.0))) < 1050


def test_truncated_payload_is_a_protocol_error():
    payload = encode_payload(ArrayMessage(np.arange(300)))
    for length in range(0, len(payload) - 8, 7):
        with pytest.raises(ProtocolError):
            decode_payload(payload[:length], ArrayMessage)


def test_large_payload_never_fills_the_send_queue():
    chunks, credits, payload = deque(), deque(), bytes(range(256)) * 2**17
    sender, receiver = PayloadLink(chunks.append), PayloadLink(credits.append)
    sender.send_payload(payload)
    while (received := receiver.handle_frame(decode_frame(chunks.popleft()))) is None:
        sender.handle_frame(decode_frame(credits.popleft()))
        assert len(chunks) <= 16
    assert received == payload
