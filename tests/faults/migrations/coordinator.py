"""A coordinator that migrates. The guarantees checked here:

- A restart on any version's file serves the last committed version, with all records converted.
- Each record describes a committed prefix of its site's events, under the current network. A cell without variance is
  exact, and any other is within what its variance allows.
- Each history record holds the exact counts of a prefix, under the current network.
- Every request gets one reply, also if a migration interrupts it. A repeated request migrates once.
"""

import itertools

import numpy as np

from streambn.answers import MigrationResult
from streambn.coordinator.instructions import (
    CommitHistoryRecord,
    CommitMigration,
    CommitRecord,
    CommitTick,
    ComputeResponse,
    SendFrame,
)
from streambn.coordinator.settings import Settings
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.counters.coordinator_counter import select_share_error
from streambn.networks.serialization import compress_network
from streambn.protocol.codec import decode_downstream, decode_result, encode_message
from streambn.protocol.reports import PROTOCOL_VERSION, Refusal, Welcome
from streambn.protocol.requests import MigrateCall, Request
from tests.faults.context import require
from tests.faults.disks import open_coordinator_store, set_wall_clock
from tests.faults.process import Process

_CLIENT_ROUTE = b"client"
_MIGRATION_CRASH_RATE = 0.1


class CoordinatorProcess(Process):
    write_types = (CommitRecord, CommitTick, CommitHistoryRecord, CommitMigration)

    def __init__(self, cluster):
        context = cluster.context
        super().__init__(context, "coordinator", "coordinator", cluster.rates.coordinator_crash, cluster.handle_exit)
        self._cluster, self._truth = cluster, cluster.truth
        self._nonces, self._pending_replies, self._next_definition = itertools.count(), {}, None
        network = context.rng.choice(self._truth.networks)
        context.statistics["coordinator: started on an earlier version"] += network != self._truth.networks[-1]
        self._store = store = open_coordinator_store(cluster.disk, network, cluster.half_life)
        require(store.lineage.networks == self._truth.networks, "The restart has other versions than were committed.")
        with set_wall_clock(context.now):
            tick = store.resume_ticks(context.now)
        settings = Settings(network, "uniform", 1.0, 0.05, half_life=cluster.half_life)
        self.machine = CoordinatorStateMachine(
            settings.follow_lineage(store.lineage, store.file_version),
            self.rng,
            store.read_records(),
            store.read_removed_incarnations(),
            tick,
            store.history,
            lambda: context.now,
            context.now,
        )
        self.check_state()
        self.schedule_timer()

    def handle_timer(self):
        self.perform_instructions(self.machine.handle_timer(self.context.now))

    def receive_frame(self, route, frame):
        self.perform_instructions(self.machine.handle_frame(route, frame, self.context.now))
        if self.is_running and self.context.draw_fault(self._cluster.rates.lazy_write):
            self._check_records()
            if record := self.machine.registry.pop_changed_record():
                self.perform_instructions([CommitRecord(record)])

    def send_call(self, call, timeout=0):
        """Return a list that gets the reply."""
        nonce = next(self._nonces)
        replies = self._pending_replies[nonce] = []
        frame = encode_message(Request(PROTOCOL_VERSION, nonce, call))
        self.perform_instructions(self.machine.handle_frame(_CLIENT_ROUTE, frame, self.context.now))
        self.context.call_later(timeout + 1e-6, self._check_reply_sent, nonce)
        return replies

    def migrate_network(self, definition):
        self._next_definition, version = definition, self._truth.version
        self.context.statistics["migration: during an exact read"] += bool(self._pending_replies)
        call = MigrateCall(compress_network(definition.create_network()), None, definition.renames, version, True)
        for _ in range(self.rng.choice([1, 2])):
            if self.is_running and (replies := self.send_call(call)):
                result = decode_result(replies[0], MigrationResult)
                require(result.version == self._truth.version == version + result.is_applied, "Unexpected %s.", result)
        if self.is_running:
            self.check_state()

    def perform_instructions(self, instructions):
        if any(isinstance(one, CommitMigration) for one in instructions) and self.context.draw_fault(
            _MIGRATION_CRASH_RATE
        ):
            is_committed = self.context.draw_boolean(0.5)
            while is_committed and self._next_definition is not self._truth.definitions[-1]:
                self.perform_instruction(instructions.pop(0))
            self.stop(f"crash {'after' if is_committed else 'before'} the commit of a migration")
        else:
            super().perform_instructions(instructions)

    def perform_instruction(self, instruction):
        if isinstance(instruction, CommitHistoryRecord):
            self._store.write_history_record(instruction).result()
            self._pending_replies.pop(instruction.nonce)
        elif not isinstance(instruction, SendFrame | ComputeResponse):
            with set_wall_clock(self.context.now):
                self._store.write_commit(instruction, self.context.now).result()
            if isinstance(instruction, CommitMigration):
                self.context.count_event("migration: committed", self._next_definition.renames)
                self._truth.add_version(self._next_definition)
        else:
            frame = instruction.compute_frame() if isinstance(instruction, ComputeResponse) else instruction.frame
            reply = decode_downstream(frame)
            if isinstance(reply, Welcome):
                self._cluster.welcome_times.setdefault(reply.epoch, self.context.now)
            if instruction.route != _CLIENT_ROUTE:
                self._cluster.network.send_down(instruction.route, frame)
            elif isinstance(reply, Refusal):
                require(reply.code == "site_timeout", "Unexpected %s.", reply)
                self._pending_replies.pop(reply.reply_to)
            else:
                self._pending_replies.pop(reply.nonce).append(reply)

    def check_state(self):
        self._check_records()
        history = self._store.history
        for record, host in itertools.product(history.records, self._cluster.hosts.values()):
            with history.hold_version(history.version):
                vector = history.read_vector(record.time, [host.name])
            expected = self._truth.count_batches(host.find_prefix(vector[0]), self._truth.version)
            require((vector[1 : 1 + len(expected)] == expected).all(), "%s is wrong for %s.", record, host.name)
            self.context.statistics["history: converted"] += record.network != history.network.fingerprint

    def _check_records(self):
        registry = self.machine.registry
        require(registry.network == self._truth.networks[-1], "The coordinator has the wrong network.")
        total_variances = np.zeros(registry.network.cell_count, int)
        for name, record in registry.records.items():
            batches = self._cluster.hosts[name].find_prefix(record.event_count)
            excesses = self._truth.count_batches(batches, self._truth.version) - record.share.counts
            corrections, variances = np.zeros((2, len(excesses)), int)
            cells, (corrections[cells], variances[cells]) = select_share_error(record.share)
            # A bucket of width w hides up to w - 1 events, and adds w**2 - 1 to `variances`.
            is_valid = (excesses >= 0) & (3 * abs(2 * excesses - corrections) <= variances)
            require(is_valid.all(), "The record of %s lacks %s with the variances %s.", name, excesses, variances)
            self.context.statistics["record: inherited an error"] += record.share.inherited_error is not None
            total_variances += variances
        require(
            (registry.counter.variances == total_variances).all(), "The counter has other variances than the records."
        )

    def _check_reply_sent(self, nonce):
        require(not self.is_running or nonce not in self._pending_replies, "A request has no reply at its deadline.")
