"""One run of a site: the production state machine and store, with the truth about what it has counted."""

from dataclasses import dataclass

import numpy as np

from streambn.errors import ProtocolError
from streambn.events.batches import CountedBatch
from streambn.protocol.codec import decode_downstream, decode_upstream
from streambn.protocol.reports import SNAPSHOT_SEQUENCE, Ack, Hello, Refusal, Report
from streambn.sites.state_machine import CommitCheckpoint, ResetConnection, SiteStateMachine
from tests.faults.context import require
from tests.faults.disks import open_site_store
from tests.faults.process import Process
from tests.faults.streams import Stream

_POSITION_KEY = "file"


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
        # Each prefix of `stream` by its event count, and the time at which the next batch was added to it.
        self._prefixes = {self.stream.event_count: self.stream}
        self._extension_times = {}
        self._pending_flushes = []
        self._refused_identifiers = set()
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
        last_add_time = max(self._extension_times.values(), default=self.start_time)
        is_idle = self.is_running and self.last_report and self.last_report.is_acknowledged
        return self.stream if is_idle and self.context.now > last_add_time + self.host.flush_interval else None

    def add_batch(self, batch, positions=None):
        self._extension_times[self.stream.event_count] = self.context.now
        self.stream = self.stream.append_batch(batch)
        self._prefixes[self.stream.event_count] = self.stream
        self.context.log_event(self, "counts up to", self.stream.counts)
        counts = np.array(batch.counts)
        self._positions |= positions or {}
        self._store.stage_batch(CountedBatch(counts, batch.event_count, positions=positions or {}))
        self.machine.add_counts(counts, batch.event_count)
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
            self._store.commit_checkpoint(instruction.checkpoint)
            self.committed_stream = self.host.committed_stream = self.stream
        elif isinstance(instruction, ResetConnection):
            self.context.count_event("outcome: connection reset after silence", self)
            self._cluster.network.assign_route(self.host.link)
        else:
            self._record_frame(instruction.frame)
            self._cluster.network.send_up(self.host.link, instruction.frame, self._cluster.receive_frame)

    def _is_reply(self, ack, report):
        """Return whether `ack` answers `report`, and arrives before the site learns that the epoch has ended."""
        is_match = (ack.epoch, ack.sequence) == (report.epoch, report.sequence)
        return is_match and ack.epoch not in self._refused_identifiers

    def _record_frame(self, frame):
        message = decode_upstream(frame)
        if isinstance(message, Hello):
            is_unprompted = self.last_report and self.last_report.message.epoch not in self._refused_identifiers
            require(not is_unprompted, "%s abandons an epoch that was not refused.", self)
            self.hello, self.last_report = message, None
        elif not self.last_report or self.last_report.message != message:
            stream = self._prefixes.get(message.event_count)
            require(stream, "%s reports %d events, which is no prefix of its stream.", self, message.event_count)
            omitted_age = self.context.now - self._extension_times.get(message.event_count, self.context.now)
            require(omitted_age <= self.host.flush_interval, "%s omits events that are %g s old.", self, omitted_age)
            self.last_report = SentReport(message, self, stream, self.context.now)
            self._cluster.sent_reports.setdefault(frame, self.last_report)

    def _check_delivery(self, operation, stream):
        self.context.count_event(f"outcome: {operation} acknowledged", self)
        require(self.committed_stream.starts_with(stream), "The %s of %s returns before a commit.", operation, self)
        is_accepted = self.accepted_stream and self.accepted_stream.starts_with(stream)
        require(is_accepted, "The %s of %s returns before the coordinator has its events.", operation, self)
