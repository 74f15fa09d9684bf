"""One run of the coordinator: the production state machine and store, observed by the ledger and a client."""

import copy
import itertools

from streambn.coordinator.instructions import (
    CommitHistoryRecord,
    CommitRecord,
    CommitRemoval,
    CommitTick,
    ComputeResponse,
    SendFrame,
)
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.protocol.reports import (
    PROTOCOL_VERSION,
    SNAPSHOT_SEQUENCE,
    STALE_TIMEOUT,
    Ack,
    Hello,
    ReadReply,
    Refusal,
    Welcome,
)
from streambn.protocol.requests import RecordCall, RemoveCall, Request
from tests.faults.answers import AnswerChecker, Query
from tests.faults.buckets import find_sites_over_budget
from tests.faults.context import require
from tests.faults.disks import open_coordinator_store, set_wall_clock
from tests.faults.history import HistoryChecker
from tests.faults.process import Process
from tests.faults.streams import NETWORK

_CLIENT_ROUTE = b"client"


class CoordinatorProcess(Process):
    """Requests bypass the fake network, because a delayed request is the same as one sent later."""

    write_types = (CommitRecord, CommitRemoval, CommitTick, CommitHistoryRecord)

    def __init__(self, cluster):
        crash_rate = cluster.rates.coordinator_crash
        super().__init__(cluster.context, "coordinator", "coordinator", crash_rate, cluster.handle_coordinator_exit)
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._settings = cluster.settings
        self._clock = cluster.clock
        self._store = store = open_coordinator_store(cluster.coordinator_disk, NETWORK, self._clock.half_life)
        with set_wall_clock(self._clock.wall_time):
            tick = store.resume_ticks(self.context.now)
        self._clock.resume_ticks()
        self.machine = CoordinatorStateMachine(
            self._settings,
            self.rng,
            store.read_records(),
            store.read_removed_incarnations(),
            tick,
            store.history,
            lambda: self._clock.wall_time % 86_400,
            self.context.now,
        )
        self.records = self.machine.registry.records
        self._ledger.check_restart(self.records)
        self._checker = AnswerChecker(self.context, self._ledger, self._settings, self.records)
        self._history_checker = HistoryChecker(
            self.context, self._ledger, cluster.coordinator_disk, store.history, cluster.copied_names
        )
        self._nonces = itertools.count()
        self._pending_queries = {}
        self._acknowledged_sequences = set()
        self._last_welcomes = {}
        self._refused_identifiers = set()
        self.schedule_timer()

    def handle_timer(self):
        was_bounded = self._has_bound()
        instructions = self.machine.handle_timer(self.context.now)
        require(self._has_bound() or not was_bounded, "A tick withdrew the bound.")
        self.perform_instructions(instructions)

    def receive_frame(self, route, frame):
        message = decode_upstream(frame)
        self.context.log_event(self, "receives", message)
        if isinstance(message, ReadReply):
            self._receive_read_reply(route, frame, message)
            return
        report = self._cluster.sent_reports.get(frame)
        record = self.records.get(report.process.host.name) if report and self._clock.half_life else None
        previous_share = record and copy.deepcopy(record.share)
        instructions = self.machine.handle_frame(route, frame, self.context.now)
        replies = [decode_downstream(item.frame) for item in instructions if isinstance(item, SendFrame)]
        query_rate = self._cluster.rates.query
        if isinstance(message, Hello):
            name = message.name
            self._check_welcome(message, replies)
        else:
            name = report.process.host.name
            self._observe_acknowledgement(report, replies, previous_share)
            if self.context.now > report.creation_time + STALE_TIMEOUT:
                self.context.statistics["report: older than the stale timeout"] += 1
                query_rate = 1
        self._finish_step(name, instructions)
        if self.is_running and self.context.draw_fault(self._cluster.rates.lazy_write):
            self.write_changed_record()
        if self.is_running and self.context.draw_boolean(query_rate):
            self.send_query()

    def request_history_record(self, timeout):
        self.send_query(timeout, RecordCall(timeout))

    def send_query(self, exact_timeout=None, call=None):
        rng, hosts = self.context.rng, self._cluster.hosts
        query = Query(
            (rng.randrange(2), rng.choice([0, 1, None])),
            exact_timeout,
            self.context.now,
            {host.process: host.process.stream for host in hosts if host.process},
            [name for name, entry in self._ledger.get_entries().items() if entry.state == "open"],
        )
        nonce = next(self._nonces)
        self._pending_queries[nonce] = query
        if exact_timeout:
            self.context.log_event("exact query with timeout", exact_timeout)
        self.perform_instructions(self._handle_call(nonce, call or query.create_call()))
        self.context.call_at(query.deadline + 1e-6, self._check_reply_sent, nonce)
        return query

    def send_admin_call(self, call):
        """Retire or remove a site that has a record."""
        self.context.count_event(f"admin: {call.__struct_config__.tag}", call.name)
        instructions = self._handle_call(next(self._nonces), call)
        (self._ledger.remove_site if isinstance(call, RemoveCall) else self._ledger.retire_site)(call.name)
        self._finish_step(call.name, instructions)

    def write_changed_record(self):
        """Return whether there was a record to write."""
        if record := self.machine.registry.pop_changed_record():
            self.context.count_event("outcome: lazy record write", record.name)
            self.perform_instructions([CommitRecord(record)])
        return record is not None

    def shut_down(self):
        while self.is_running and self.write_changed_record():
            pass
        if self.is_running:
            self._ledger.check_shutdown(self._store)
            self.stop("shutdown")

    def perform_instruction(self, instruction):
        if isinstance(instruction, CommitTick):
            with set_wall_clock(self._clock.wall_time):
                self._store.write_commit(instruction, self.context.now).result()
            self._clock.record_commit()
            return
        self._clock.check_commit()
        if isinstance(instruction, CommitHistoryRecord):
            query = self._pending_queries.pop(instruction.nonce)
            self._history_checker.check_new_record(
                self._store.write_history_record(instruction).result(),
                lambda name, entry: [prefix.stream for prefix in self._checker.list_prefixes(query, name, entry)],
            )
        elif isinstance(instruction, self.write_types):
            self._store.write_commit(instruction, self.context.now).result()
            self._history_checker.observe_commit(instruction)
        else:
            self._ledger.check_commits(self._store)
            frame = instruction.compute_frame() if isinstance(instruction, ComputeResponse) else instruction.frame
            self._send_frame(instruction.route, frame)

    def _receive_read_reply(self, route, frame, reply):
        process, stream = self._cluster.sent_replies[frame]
        name = process.host.name
        self.context.statistics["read: reply received"] += 1
        if reply.epoch in self.machine.registry.epochs_by_id:
            self._checker.observe_reading(name, stream, self.records[name].share)
        state = self._describe_counters()
        instructions = self.machine.handle_frame(route, frame, self.context.now)
        require(self._describe_counters() == state, "A reply to a read changed a record or an epoch.")
        self._finish_step(name, instructions)

    def _describe_counters(self):
        shares = [(record.share.counts.tolist(), record.share.levels.tolist()) for record in self.records.values()]
        # A late timer runs before the frame, and a tick ends epochs.
        return shares, self._clock.half_life or list(self.machine.registry.epochs_by_id)

    def _has_bound(self):
        return self.machine.views.get_view(self.context.now).epsilon is not None

    def _send_frame(self, route, frame):
        reply = decode_downstream(frame)
        if isinstance(reply, Refusal):
            self._refused_identifiers.add(reply.reply_to)
        if route != _CLIENT_ROUTE:
            self._cluster.network.send_down(route, frame)
        elif query := self._pending_queries.pop(reply.reply_to if isinstance(reply, Refusal) else reply.nonce, None):
            self._checker.check_reply(query, reply)

    def _handle_call(self, nonce, call):
        frame = encode_message(Request(PROTOCOL_VERSION, nonce, call))
        return self.machine.handle_frame(_CLIENT_ROUTE, frame, self.context.now)

    def _finish_step(self, name, instructions):
        self._ledger.check_record(name, self.records.get(name))
        if self._ledger.get_entry(name).state != "open":
            for query in self._pending_queries.values():
                query.open_names = [open_name for open_name in query.open_names if open_name != name]
        self.perform_instructions(instructions)

    def _check_welcome(self, hello, replies):
        """A repeated hello must not end its own epoch, and a replaced site must not end that of its replacement."""
        if not replies or not isinstance(welcome := replies[0], Welcome):
            return
        name, now = hello.name, self.context.now
        self._clock.record_welcome(welcome.epoch)
        previous, previous_hello, previous_time = self._last_welcomes.get(name, (welcome, hello, now))
        if previous.epoch not in self._refused_identifiers:
            require(previous.nonce != welcome.nonce or previous == welcome, "A hello of %s got two welcomes.", name)
            is_pending = (
                previous_hello.replace and (previous.epoch, SNAPSHOT_SEQUENCE) not in self._acknowledged_sequences
            )
            if is_pending and not hello.replace and hello.incarnation != previous_hello.incarnation:
                require(now >= previous_time + STALE_TIMEOUT, "%s displaced its replacement.", name)
        self._last_welcomes[name] = welcome, hello, previous_time if previous == welcome else now

    def _observe_acknowledgement(self, report, replies, previous_share):
        """A report counts as accepted when the state machine first acknowledges its epoch and sequence number."""
        ack = next((reply for reply in replies if isinstance(reply, Ack)), None)
        if ack is None or (ack.epoch, ack.sequence) in self._acknowledged_sequences:
            kind = "acknowledged again" if ack else "refused" if replies else "dropped"
            self.context.statistics[f"report: {kind}"] += 1
            return
        self._acknowledged_sequences.add((ack.epoch, ack.sequence))
        self._ledger.accept_report(report, previous_share)
        if report.is_snapshot:
            self._checker.observe_snapshot(report.process.host.name)
        self.context.statistics["report: snapshot accepted" if report.is_snapshot else "report: update accepted"] += 1
        if ack.levels:
            self.context.statistics["report: levels granted"] += 1
        name = report.process.host.name
        if report.message.cells and self.records[name].share.levels.any():
            names = find_sites_over_budget(self.records, self._ledger, self._settings)
            require(name not in names, "The epoch of %s continues with a level in a cell that is over budget.", name)

    def _check_reply_sent(self, nonce):
        require(not self.is_running or nonce not in self._pending_queries, "A query has no reply at its deadline.")
