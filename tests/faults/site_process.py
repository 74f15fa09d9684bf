"""One run of a site: the production state machine and store, with the truth about what it has counted."""

import math
from dataclasses import dataclass

import numpy as np

from streambn.errors import ProtocolError
from streambn.events.batches import CountedBatch
from streambn.protocol.codec import decode_downstream, decode_upstream
from streambn.protocol.reports import SNAPSHOT_SEQUENCE, Ack, Hello, ReadReply, Refusal, Report
from streambn.sites import checkpoint as site_checkpoint
from streambn.sites.state_machine import CommitCheckpoint, ResetConnection, SiteStateMachine
from tests.faults.context import require
from tests.faults.disks import open_site_store, set_wall_clock
from tests.faults.process import Process
from tests.faults.streams import Stream

_POSITION_KEY = "file"
# The freshness that the default flush rule promises, in seconds.
_URGENT_DELAY, _IDLE_TIME, _STEADY_DELAY = 0.1, 2, 5
_TIME_TOLERANCE = 1e-9


@dataclass(eq=False)
class SentReport:
    """A report and the stream prefix that it describes."""

    message: Report
    process: "SiteProcess"
    stream: Stream
    creation_time: float
    is_accepted: bool = False
    is_acknowledged: bool = False

    @property
    def is_snapshot(self):
        return self.message.sequence == SNAPSHOT_SEQUENCE


class SiteProcess(Process):
    write_types = CommitCheckpoint

    def __init__(self, cluster, host, replace):
        super().__init__(cluster.context, "site", host.label, cluster.rates.site_crash, host.handle_exit)
        self.host = host
        self.start_time = self.context.now
        self.may_replace = replace
        self.is_closing = False
        self.hello = self.last_report = None
        self.stream = self.committed_stream = host.committed_stream
        self.accepted_stream = None
        self._cluster = cluster
        # Each prefix of `stream` by its event count, and the time by which the next batch must be flushed.
        self._prefixes = {self.stream.event_count: self.stream}
        self._flush_deadlines = {}
        self._add_time = -math.inf
        self._pending_flushes = []
        self._refused_identifiers = set()
        with self._set_wall_clock():
            self._store = open_site_store(host.disk, host.name)
        if checkpoint := self._store.checkpoint:
            stored = tuple(checkpoint.counts.tolist()), checkpoint.event_count
            require(stored == (self.stream.counts, self.stream.event_count), "%s restarts with %s.", self, stored)
        self._positions = self._store.read_positions()
        self.machine = SiteStateMachine(
            host.name, checkpoint, self.rng, replace=replace, flush_interval=host.flush_interval
        )

    @property
    def accepts_events(self):
        return self.is_running and not self.is_closing and self.machine.checkpoint is not None

    def get_flushed_stream(self):
        """Return the stream if all of it must have been flushed without a further report, and otherwise None."""
        is_idle = self.is_running and self.last_report and self.last_report.is_acknowledged
        is_due = self.context.now > self._add_time + (self.host.flush_interval or _IDLE_TIME) + _TIME_TOLERANCE
        return self.stream if is_idle and is_due else None

    def check_freshness(self):
        """Under the default rule every flush is a report, and only an unacknowledged one may delay the next."""
        if self.is_running and self.last_report and self.last_report.is_acknowledged and not self._is_refused():
            self._check_omitted_events(self.last_report.stream.event_count)
            is_complete = self.get_flushed_stream() in (None, self.last_report.stream)
            require(is_complete, "%s has not reported the end of a burst.", self)

    def add_batch(self, batch, positions=None):
        now = self.context.now
        has_new_cell = any(new and not old for new, old in zip(batch.counts, self.stream.counts, strict=True))
        is_urgent = has_new_cell or now >= self._add_time + _IDLE_TIME
        delay = self.host.flush_interval or (_URGENT_DELAY if is_urgent else _STEADY_DELAY)
        self._flush_deadlines[self.stream.event_count], self._add_time = now + delay, now
        if self.host.flush_interval is None:
            self.context.statistics[
                f"workload: {'urgent' if is_urgent else 'routine'} batch under the default rule"
            ] += 1
            for check_delay in {delay, _IDLE_TIME}:
                self.context.call_later(check_delay + 2 * _TIME_TOLERANCE, self.check_freshness)
        self.stream = self.stream.append_batch(batch, now)
        self._prefixes[self.stream.event_count] = self.stream
        self.context.log_event(self, "counts up to", self.stream.counts)
        counts = np.array(batch.counts)
        self._positions |= positions or {}
        self._store.stage_batch(CountedBatch(counts, batch.event_count, positions=positions or {}))
        self.machine.add_counts(counts, batch.event_count, self.context.now)
        self.handle_timer()

    def read_file(self):
        """Count the rest of the host's file, from the position that the store held at the start."""
        while self.accepts_events and self.host.file is not None:
            position = int(self._positions.get(_POSITION_KEY, b"0"))
            require(position == len(self.stream.batches), "%s resumes its file at batch %d.", self, position)
            if position == len(self.host.file):
                break
            self.add_batch(self.host.file[position], {_POSITION_KEY: b"%d" % (position + 1)})

    def request_flush(self):
        self._pending_flushes.append((self.machine.request_flush(), self.stream))
        self.handle_timer()

    def request_close(self, timeout):
        self.is_closing = True
        self.context.log_event(self, "is closing")
        self.context.call_later(timeout, self.stop, "close timeout")
        self.perform_instructions(self.machine.request_close(self.context.now))

    def handle_timer(self):
        self.perform_instructions(self.machine.handle_timer(self.context.now))

    def handle_connection(self):
        if self.is_running:
            self._cluster.network.assign_route(self.host.link)
            self.perform_instructions(self.machine.handle_connection(self.context.now))

    def receive_frame(self, frame):
        message, report = decode_downstream(frame), self.last_report
        self.context.log_event(self, "receives", message)
        if isinstance(message, Ack) and report and self._is_reply(message, report.message):
            report.is_acknowledged, self.may_replace = True, False
        elif isinstance(message, Refusal):
            self._refused_identifiers.add(message.reply_to)
        try:
            instructions = self.machine.handle_frame(frame, self.context.now)
        except ProtocolError as error:
            self._cluster.check_refusal(self.host.name, error.code)
            self.perform_instructions(self.machine.request_commit(self.context.now))
            self.stop(error.code)
            return
        while self._pending_flushes and self._pending_flushes[0][0] <= self.machine.acknowledged_flush:
            self._check_delivery("flush", self._pending_flushes.pop(0)[1])
        self.perform_instructions(instructions)
        if self.machine.is_closed:
            self._check_delivery("close", self.stream)
            self.stop("closed")

    def perform_instruction(self, instruction):
        if isinstance(instruction, CommitCheckpoint):
            with self._set_wall_clock():
                self._store.commit_checkpoint(instruction.checkpoint)
            self.committed_stream = self.host.committed_stream = self.stream
        elif isinstance(instruction, ResetConnection):
            self.context.count_event("outcome: connection reset after silence", self)
            self._cluster.network.assign_route(self.host.link)
        else:
            self._record_frame(instruction.frame)
            self._cluster.network.send_up(self.host.link, instruction.frame, self._cluster.receive_frame)

    def _set_wall_clock(self):
        return set_wall_clock(self.context.now + self.host.wall_offset, site_checkpoint)

    def _is_reply(self, ack, report):
        """Return whether `ack` answers `report`, and arrives before the site learns that the epoch has ended."""
        is_match = (ack.epoch, ack.sequence) == (report.epoch, report.sequence)
        return is_match and ack.epoch not in self._refused_identifiers

    def _record_frame(self, frame):
        message = decode_upstream(frame)
        if isinstance(message, Hello):
            require(not self.last_report or self._is_refused(), "%s abandons an epoch that was not refused.", self)
            self.hello, self.last_report = message, None
        elif isinstance(message, ReadReply):
            require(self.committed_stream == self.stream, "%s replies to a read before a commit.", self)
            self._cluster.sent_replies[frame] = self, self.stream
        elif not self.last_report or self.last_report.message != message:
            stream = self._prefixes.get(message.event_count)
            require(stream, "%s reports %d events, which is no prefix of its stream.", self, message.event_count)
            self._check_omitted_events(message.event_count)
            self.last_report = SentReport(message, self, stream, self.context.now)
            if self.last_report.is_snapshot:
                self._cluster.clock.record_welcome_delay(message.epoch)
            self._cluster.sent_reports.setdefault(frame, self.last_report)

    def _is_refused(self):
        return self.last_report.message.epoch in self._refused_identifiers

    def _check_omitted_events(self, event_count):
        deadlines = [deadline for start, deadline in self._flush_deadlines.items() if start >= event_count]
        delay = self.context.now - min(deadlines, default=math.inf)
        require(delay <= _TIME_TOLERANCE, "%s omits events that were due %g s ago.", self, delay)

    def _check_delivery(self, operation, stream):
        self.context.count_event(f"outcome: {operation} acknowledged", self)
        require(self.committed_stream.starts_with(stream), "The %s of %s returns before a commit.", operation, self)
        is_accepted = self.accepted_stream and self.accepted_stream.starts_with(stream)
        require(is_accepted, "The %s of %s returns before the coordinator has its events.", operation, self)
