"""What must hold for any frame, in a state with an open site, a closed site, a pending epoch and a pending read."""

import contextlib
import functools

import numpy as np
from msgspec.structs import replace

from streambn.errors import StreambnError
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.protocol.integer_codec import encode_indices
from streambn.protocol.reports import PROTOCOL_VERSION, ReadReply, Refusal
from streambn.protocol.requests import (
    MarginalsCall,
    ModelCall,
    MostProbableCall,
    PosteriorCall,
    ProbabilityCall,
    RemoveCall,
    Request,
    RetireCall,
    StatusCall,
)
from tests.scripted import Script

ROUTE = b"fuzzer"


def create_script():
    script = Script()
    closed_site = script.open_site("closed").flush_events(5, 5)
    closed_site.request_close()
    closed_site.exchange_frames()
    pending_site = script.start_site("pending")
    script.deliver_frames(script.send_frame(pending_site.route, pending_site.outbox[0]))
    open_site = script.open_site("open").acquire_levels()
    open_site.machine.request_flush()
    open_site.add_events(5000, 1)
    script.start_site("greeting")
    script.machine.reads.request_counts(None, 5, lambda result, now: [], 0)
    return script


@functools.cache
def list_valid_frames():
    """Return a frame of every kind and direction that is valid in the state of `create_script`."""
    calls = [StatusCall(), ModelCall(1.0), RetireCall("open"), RemoveCall("closed")]
    calls += [ProbabilityCall({"coin": "heads"}, {"coin": "heads"}), PosteriorCall("coin", {}, 2.0)]
    calls += [MarginalsCall(None, {"coin": {"heads": 0.5}}), MostProbableCall(["coin"], {}, None, {"coin": "heads"})]
    frames = [encode_message(Request(PROTOCOL_VERSION, 1, call)) for call in calls]
    frames += [frame for site in create_script().sites.values() for frame in site.outbox]
    replies = [reply for frame in frames for _, reply in create_script().send_frame(ROUTE, frame)]
    compressed_column = encode_indices(np.arange(100))
    report = replace(decode_upstream(frames[-2]), cells=compressed_column, excesses=compressed_column)
    reply = ReadReply(report.epoch, 1, [0], report.event_count, [15_001, 10_002])
    return [*frames, *replies, encode_message(report), encode_message(reply)]


def describe_state(machine):
    registry = machine.registry
    return (
        machine.views.get_status(0),
        registry.counter.compute_estimates().tolist(),
        [(epoch.id, epoch.sequence, epoch.route) for epoch in registry.epochs_by_id.values()],
        [(record.incarnation, record.share.levels.tolist()) for record in registry.records.values()],
        machine.get_deadline(),
    )


class FrameChecker:
    """Keeps its state from one frame to the next for as long as no frame changes it."""

    def __init__(self):
        self._reset_state()

    def check_frame(self, frame):
        script = self._script
        replies = [decode_downstream(reply) for _, reply in script.send_frame(ROUTE, frame)]
        state = describe_state(script.machine)
        if len(replies) == 1 and isinstance(replies[0], Refusal) and replies[0].code != "unknown_epoch":
            assert state == self._state, "A refused message changed the state."
            assert len(replies[0].message) < 4096
        for record in script.machine.registry.records.values():
            assert record.share.counts.min() >= 0
            assert record.share.counts.sum() <= record.event_count
        assert abs(script.machine.views.get_view(0).cpds.sum() - 1) < 1e-9

        is_site_changed = False
        for site in script.sites.values():
            counts = site.machine.checkpoint and site.machine.checkpoint.counts.tolist()
            instructions = True
            with contextlib.suppress(StreambnError):
                instructions = site.receive_frame(frame)
            is_site_changed |= bool(instructions)
            assert counts is None or site.machine.checkpoint.counts.tolist() == counts
        if is_site_changed or state != self._state:
            self._reset_state()

    def _reset_state(self):
        self._script = create_script()
        self._state = describe_state(self._script.machine)
