"""Both state machines with every frame delivered by hand, for tests of exact message orders."""

import copy
import random

import numpy as np
from msgspec import msgpack

from streambn import Network
from streambn.coordinator import instructions
from streambn.coordinator.records import Tick
from streambn.coordinator.settings import Settings
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.protocol.codec import decode_downstream, encode_message, encode_response
from streambn.protocol.reports import PROTOCOL_VERSION, Refusal
from streambn.protocol.requests import ProbabilityCall, Request
from streambn.sites import state_machine

NETWORK = Network({"coin": ["heads", "tails"]})
CLIENT_ROUTE = b"client"


class ScriptedSite:
    """`outbox` holds the frames that the site has sent, and `stored` its last commit."""

    def __init__(self, script, name, checkpoint=None, **options):
        self.script = script
        self.route = b"route-%d" % len(script.sites)
        script.sites[self.route] = self
        self.stored = copy.deepcopy(checkpoint)
        self.outbox = []
        self.machine = state_machine.SiteStateMachine(name, copy.deepcopy(checkpoint), script.rng, **options)
        self.run_timer()

    def perform(self, site_instructions):
        for instruction in site_instructions:
            if isinstance(instruction, state_machine.SendFrame):
                self.outbox.append(instruction.frame)
            elif isinstance(instruction, state_machine.CommitCheckpoint):
                self.stored = copy.deepcopy(instruction.checkpoint)
        return site_instructions

    def run_timer(self):
        return self.perform(self.machine.handle_timer(self.script.now))

    def add_events(self, heads, tails=0):
        self.machine.add_counts(np.array([heads, tails]), heads + tails, self.script.now)
        return self.run_timer()

    def request_close(self):
        return self.perform(self.machine.request_close(self.script.now))

    def receive_frame(self, frame):
        return self.perform(self.machine.handle_frame(frame, self.script.now))

    def exchange_frame(self):
        """Deliver the oldest frame in the outbox, and the replies to it."""
        self.script.deliver_frames(self.script.send_frame(self.route, self.outbox.pop(0)))
        return self

    def exchange_frames(self):
        """Deliver frames both ways until the site has nothing to send."""
        while self.outbox:
            self.exchange_frame()
        return self

    def flush_events(self, heads, tails=0):
        self.machine.request_flush()
        self.add_events(heads, tails)
        return self.exchange_frames()

    def acquire_levels(self):
        """Report a large count and then a small increment, which is answered with a grant."""
        self.flush_events(10_000, 10_000).flush_events(1, 1)
        assert self.script.machine.registry.records[self.machine.name].share.levels.all()
        return self


class Script:
    """`stored` holds the coordinator's committed records, and `replies` what it has sent to the client."""

    def __init__(self, half_life=None):
        self.half_life = half_life
        self.stored_tick = Tick()
        self.now = 0.0
        self.rng = random.Random(0)
        self.sites = {}
        self.stored, self.removed, self.replies = {}, set(), []
        self.restart_coordinator()

    def restart_coordinator(self, network=NETWORK, **settings):
        records = copy.deepcopy(list(self.stored.values()))
        for record in records:
            record.report_time = None
        settings = Settings(network, half_life=self.half_life, **settings)
        self.machine = CoordinatorStateMachine(settings, self.rng, records, self.removed, self.stored_tick)

    def store_changed_records(self):
        while record := self.machine.registry.pop_changed_record():
            self.stored[record.name] = copy.deepcopy(record)

    def run_next_timer(self):
        """Advance the clock to the coordinator's deadline."""
        self.now = max(self.now, self.machine.get_deadline())
        self.deliver_frames(self.perform(self.machine.handle_timer(self.now)))

    def advance_clock(self, duration):
        """Run the coordinator's timers for `duration` seconds. Sites react only to the frames that they receive."""
        end_time = self.now + duration
        while self.machine.get_deadline() <= end_time:
            self.run_next_timer()
        self.now = end_time

    def start_site(self, name, checkpoint=None, **options):
        return ScriptedSite(self, name, checkpoint, **options)

    def open_site(self, name, checkpoint=None, **options):
        return self.start_site(name, checkpoint, **options).exchange_frames()

    def perform(self, coordinator_instructions):
        """Perform the commits, and return the (route, frame) pairs to send."""
        frames = []
        for instruction in coordinator_instructions:
            if isinstance(instruction, instructions.SendFrame):
                frames.append((instruction.route, instruction.frame))
            elif isinstance(instruction, instructions.ComputeResponse):
                frames.append((instruction.route, instruction.compute_frame()))
            elif isinstance(instruction, instructions.CommitHistoryRecord):
                frames.append((instruction.route, encode_response(instruction.nonce, instruction.add_record())))
            elif isinstance(instruction, instructions.CommitTick):
                self.stored_tick = instruction.tick
            else:
                assert not frames, "A commit must precede every reply."
                record = instruction.record
                self.stored[record.name] = copy.deepcopy(record)
                if isinstance(instruction, instructions.CommitRemoval):
                    del self.stored[record.name]
                    self.removed.add(record.incarnation)
        return frames

    def send_frame(self, route, frame):
        return self.perform(self.machine.handle_frame(route, frame, self.now))

    def deliver_frames(self, frames):
        for route, frame in frames:
            if route != CLIENT_ROUTE:
                self.sites[route].receive_frame(frame)
                continue
            reply = decode_downstream(frame)
            self.replies.append(reply if isinstance(reply, Refusal) else msgpack.decode(reply.result))

    def send_call(self, call):
        """Send a request, and return its result if it is answered at once."""
        reply_count = len(self.replies)
        self.deliver_frames(self.send_frame(CLIENT_ROUTE, encode_message(Request(PROTOCOL_VERSION, 1, call))))
        return self.replies[-1] if len(self.replies) > reply_count else None

    def query_heads(self, exact_timeout=None):
        return self.send_call(ProbabilityCall({"coin": "heads"}, {}, exact_timeout))

    def get_counts(self):
        return {name: record.share.counts.tolist() for name, record in self.machine.registry.records.items()}
