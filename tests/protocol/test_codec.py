import msgpack
import pytest
from msgspec.structs import replace

from streambn.errors import ProtocolError
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.protocol.reports import PROTOCOL_VERSION, Ack, Outcome, Refusal, Report
from streambn.protocol.requests import ProbabilityCall, Request


def test_frames_agree_with_an_independent_msgpack_library():
    report = Report(2**62, 3, Outcome.RUNNING, 1000, 0, [4, 0], [1, 2])
    assert msgpack.unpackb(encode_message(report)) == [2, 2**62, 3, 0, 1000, 0, [4, 0], [1, 2]]
    assert msgpack.unpackb(encode_message(replace(report, held_file_count=5)))[8:] == [5]
    assert decode_downstream(msgpack.packb([3, 7, 1, [0], [5]])) == Ack(7, 1, [0], [5])
    call = {"method": "probability", "event": {"a": "x"}, "given": {}}
    assert decode_upstream(msgpack.packb([5, 2, 9, call])) == Request(2, 9, ProbabilityCall({"a": "x"}, {}))


@pytest.mark.parametrize("fields", [[0, 99, 5, "any", "layout"], [5, 99, 5, {"method": "status"}]])
def test_version_mismatch_names_both_versions(fields):
    refusal = decode_upstream(msgpack.packb(fields))
    assert (refusal.code, refusal.reply_to) == ("version_mismatch", 5)
    assert "version 99" in refusal.message
    assert f"version {PROTOCOL_VERSION}" in refusal.message


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        b"\xc1",
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        msgpack.packb({"type": 0}),
        msgpack.packb([2, 1, 1, 0, 1, 0, [], []]) + b"\x00",
        msgpack.packb([2, 1, 1, 0, -1, 0, [], []]),
        msgpack.packb([2, 1, 1, 0, 2**48 + 1, 0, [], []]),
        msgpack.packb([2, 1, 1, 0, 1, 0, [1.5], [1]]),
        msgpack.packb([0, 2, 5, "../name", 1, 1, "host", None, None, False]),
        msgpack.packb([5, 2, 5, {"method": "model", "exact_timeout": float("nan")}]),
        msgpack.packb([5, 2, 5, {"method": "posterior", "variable": "ab", "given": {}}]).replace(b"ab", b"\xff\xfe"),
    ],
    ids=range(12),
)
def test_invalid_frame_is_refused(frame):
    refusal = decode_upstream(frame)
    assert isinstance(refusal, Refusal)
    assert refusal.code == "invalid_message"
    with pytest.raises(ProtocolError):
        decode_downstream(frame)
