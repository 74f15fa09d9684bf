"""The coordinator's protocol logic, without I/O.

Each handler takes an input and the time, and returns instructions. The caller performs them in order, before the
next input, and stops at the first failure. A commit therefore always precedes the reply that depends on it.

A message is validated completely before it changes anything, so a refused message leaves the state as it was.
"""

import math
import random
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from streambn.answers import MigrationResult, Traffic
from streambn.coordinator.access import SenderKeys, authorize_call, authorize_site
from streambn.coordinator.admission import find_site_version
from streambn.coordinator.exact_reads import ExactReads
from streambn.coordinator.history.reader import HistoryReader
from streambn.coordinator.history.settings import parse_history_settings
from streambn.coordinator.history.store import HistoryStore
from streambn.coordinator.instructions import CommitMigration, Instruction, SendFrame, encode_refusal
from streambn.coordinator.memory_directory import MemoryDirectory
from streambn.coordinator.migration.planning import review_migration
from streambn.coordinator.migration.records import convert_record
from streambn.coordinator.records import Epoch, SiteRecord, Tick
from streambn.coordinator.registry import Registry, encode_unknown_epoch
from streambn.coordinator.requests import RequestHandler
from streambn.coordinator.settings import Settings
from streambn.coordinator.ticks import TickScheduler
from streambn.coordinator.views import ViewBuilder
from streambn.counters.decay import TICKS_PER_HALF_LIFE, DecayingCounter, create_weight_vector
from streambn.counters.interfaces import Grant, Update
from streambn.errors import ProtocolError, StreambnError
from streambn.networks.serialization import compress_network
from streambn.protocol.codec import decode_upstream, encode_message, encode_response
from streambn.protocol.integer_codec import decode_indices, decode_sparse_values, encode_indices, encode_values
from streambn.protocol.reports import (
    IDENTIFIER_BITS,
    SNAPSHOT_SEQUENCE,
    Ack,
    Hello,
    Outcome,
    ReadReply,
    Refusal,
    Report,
    Welcome,
)
from streambn.protocol.requests import MigrateCall, Request
from streambn.protocol.weight_codec import encode_weights


class _ReceivedRequest(NamedTuple):
    route: bytes
    request: Request
    arrival_time: float


class CoordinatorStateMachine:
    """One run of a coordinator. `records` and `removed_incarnations` are what earlier runs committed.

    With a half-life, `tick` is the current tick. The default is tick 0, which starts at time 0. `history` is kept
    in memory by default, and is read and written only by the functions in instructions. `count_directory` gets the
    last count file of each version of the network.
    """

    def __init__(
        self,
        settings: Settings,
        rng: random.Random,
        records: Iterable[SiteRecord] = (),
        removed_incarnations: Iterable[int] = (),
        tick: Tick | None = None,
        history: HistoryStore | None = None,
        get_wall_time: Callable[[], float] = time.time,
        start_time: float = 0.0,
        count_directory: Path | None = None,
        restored_time: datetime | None = None,
    ) -> None:
        self.traffic = Traffic()
        self._rng = rng
        self._tick_interval = settings.half_life and settings.half_life / TICKS_PER_HALF_LIFE
        self._removed_incarnations = set(removed_incarnations)
        self._history_store = history or HistoryStore(MemoryDirectory(), settings.network, parse_history_settings(None))
        self._get_wall_time = get_wall_time
        self._start_time = start_time
        self._count_directory = count_directory
        self._restored_time = restored_time
        # The requests that a migration interrupted. They are repeated once it is committed.
        self._interrupted_requests: list[_ReceivedRequest] = []
        self._start_version(settings, records, tick or Tick())

    def _start_version(self, settings: Settings, records: Iterable[SiteRecord], tick: Tick) -> None:
        """Create everything that depends on the network."""
        self.settings = settings
        counter = settings.create_counter(tick.number)
        self.registry = Registry(
            settings.network, counter, records, self._removed_incarnations, settings.lineage.version
        )
        self.ticks: TickScheduler | None = None
        if settings.half_life and isinstance(counter, DecayingCounter):
            self.ticks = TickScheduler(self.registry, counter, settings.half_life, tick)
        self.views = ViewBuilder(settings, self.registry, self.traffic, self._restored_time)
        self.reads = ExactReads(self.registry, self._send_reply)
        self.history = HistoryReader(
            self._history_store,
            self.registry,
            self.reads,
            settings.pseudo_counts,
            self._get_wall_time,
            self._start_time,
        )
        self._requests = RequestHandler(
            settings, self.registry, self.views, self.reads, self.history, compress_network(settings.network)
        )
        # By the number of their exact read, which may have ended.
        self._reading_requests: dict[int, _ReceivedRequest] = {}

    def get_deadline(self) -> float:
        """Return the time by which `handle_timer` must be called."""
        deadline = -math.inf if self._interrupted_requests else self.reads.get_deadline()
        return min(deadline, self.ticks.get_deadline()) if self.ticks else deadline

    def handle_timer(self, now: float) -> list[Instruction]:
        instructions = self.ticks.handle_timer(now) if self.ticks else []
        requests, self._interrupted_requests = self._interrupted_requests, []
        for received in requests:
            try:
                instructions += self._handle_request(received)
            except StreambnError as error:
                instructions.append(SendFrame(received.route, encode_refusal(error, received.request.nonce)))
        return instructions + self.reads.handle_timer(now)

    def handle_frame(self, route: bytes, frame: bytes, now: float, keys: SenderKeys = None) -> list[Instruction]:
        """Handle a frame from any peer. Replies go to `route`."""
        if self.ticks and now >= self.ticks.next_tick_time:
            # The timer is late, and the frame belongs to the new tick.
            return self.ticks.handle_timer(now) + self.handle_frame(route, frame, now, keys)
        message = decode_upstream(frame)
        if isinstance(message, Refusal):
            return [SendFrame(route, encode_message(message))]
        try:
            if isinstance(message, Request):
                authorize_call(keys, message.call)
                return self._handle_request(_ReceivedRequest(route, message, now))
            if isinstance(message, Hello):
                name: str | None = message.name
                authorize_site(keys, name)
                instructions = self._handle_hello(route, message, now)
            else:
                epoch = self.registry.epochs_by_id.get(message.epoch)
                name = epoch.hello.name if epoch else None
                authorize_site(keys, name)
                if isinstance(message, Report):
                    instructions = self._handle_report(route, message, epoch, now)
                else:
                    instructions = self._handle_read_reply(route, message, epoch, now) if epoch else []
        except StreambnError as error:
            reply_to = message.epoch if isinstance(message, Report | ReadReply) else message.nonce
            return [SendFrame(route, encode_refusal(error, reply_to))]
        if name is not None:
            self.registry.site_traffic[name].bytes_up += len(frame)
        self.traffic.bytes_up += len(frame)
        self.traffic.frame_count += 1
        return instructions

    def _handle_request(self, received: _ReceivedRequest) -> list[Instruction]:
        route, request, _ = received
        if isinstance(request.call, MigrateCall):
            return self._handle_migration(route, request.nonce, request.call)
        number = self.reads.number
        instructions = self._requests.handle_request(*received)
        if self.reads.number > number:
            self._reading_requests[self.reads.number] = received
            self._reading_requests = self._select_pending_requests()
        return instructions

    def _select_pending_requests(self) -> dict[int, _ReceivedRequest]:
        return {
            number: self._reading_requests[number]
            for number in self.reads.list_pending_numbers()
            if number in self._reading_requests
        }

    def _handle_migration(self, route: bytes, nonce: int, call: MigrateCall) -> list[Instruction]:
        """Convert every record and end every epoch. Each site learns of the migration from its next welcome."""
        plan, settings, is_repeated = review_migration(call, self.settings, self.registry, self._get_wall_time())
        instructions: list[Instruction] = []
        is_applied, count_path = bool(settings or is_repeated), None
        version = (settings or self.settings).lineage.version
        if is_applied and self._count_directory:
            count_path = self._count_directory / f"version-{version - 1}.parquet"
        if settings:
            old_records = list(self.registry.records.values())
            records = [convert_record(settings.lineage.migrations[-1], record) for record in old_records]
            instructions.append(
                CommitMigration(settings.lineage, records, old_records, self.settings.pseudo_counts, count_path)
            )
            instructions += self.registry.end_epochs(list(self.registry.epochs_by_name))
            self._interrupted_requests += self._select_pending_requests().values()
            site_traffic = self.registry.site_traffic
            self._start_version(settings, records, self.ticks.tick if self.ticks else Tick())
            self.registry.site_traffic = site_traffic
        result = MigrationResult(
            plan.changes,
            plan.discards_counts,
            plan.prior_events,
            version,
            is_applied,
            str(count_path) if count_path else None,
        )
        return [*instructions, SendFrame(route, encode_response(nonce, result))]

    def _send_reply(self, route: bytes, frame: bytes, name: str | None = None) -> list[Instruction]:
        if name is not None:
            self.registry.site_traffic[name].bytes_down += len(frame)
        self.traffic.bytes_down += len(frame)
        self.traffic.frame_count += 1
        return [SendFrame(route, frame)]

    def _handle_hello(self, route: bytes, hello: Hello, now: float) -> list[Instruction]:
        lineage = self.settings.lineage
        site_version = find_site_version(hello, lineage)
        self.registry.check_hello(hello)
        epoch = self.registry.epochs_by_name.get(hello.name)
        if epoch and epoch.has_precedence(hello, now):
            return []
        if epoch is None or epoch.hello != hello:
            epoch_id, seed = self._rng.getrandbits(IDENTIFIER_BITS), self._rng.getrandbits(IDENTIFIER_BITS)
            position = self.ticks.get_position(now) if self.ticks else 0.0
            epoch = Epoch(epoch_id, seed, hello, route, now, self.reads.number, position)
            self.registry.start_epoch(epoch)
        elif epoch.sequence >= SNAPSHOT_SEQUENCE:
            return []  # A delayed duplicate: the snapshot shows that the welcome arrived.
        record = self.registry.records.get(hello.name)
        if record and record.incarnation != hello.incarnation:
            record = None
        welcome = Welcome(
            nonce=hello.nonce,
            epoch=epoch.id,
            seed=epoch.seed,
            recorded_run_id=record.run_id if record else None,
            recorded_event_count=record.event_count if record else 0,
            network=None if hello.fingerprint else lineage.root_bytes,
            migrations=lineage.migration_bytes[site_version:],
            version_id=lineage.version_ids[-1] if lineage.version else None,
            tick_interval=self._tick_interval,
            clock_id=self.ticks.tick.clock_id if self.ticks else 0.0,
            position=epoch.position,
        )
        return self._send_reply(route, encode_message(welcome), hello.name)

    def _end_late_epoch(self, route: bytes, epoch: Epoch) -> list[Instruction]:
        """Refuse late events. The site then sends them in a snapshot, with their weights."""
        self.registry.end_epochs([epoch.hello.name])
        return self._send_reply(route, encode_unknown_epoch(epoch.id), epoch.hello.name)

    def _handle_read_reply(self, route: bytes, reply: ReadReply, epoch: Epoch, now: float) -> list[Instruction]:
        record = self.registry.records.get(epoch.hello.name)
        has_new_events = record is not None and reply.event_count > record.event_count
        if self.ticks and has_new_events and self.ticks.is_late(epoch, reply.count_time, now):
            return self._end_late_epoch(route, epoch)
        return self.reads.handle_reply(epoch, reply, now)

    def _handle_report(self, route: bytes, report: Report, epoch: Epoch | None, now: float) -> list[Instruction]:
        if epoch is None:
            return self._send_reply(route, encode_unknown_epoch(report.epoch))
        if report.sequence == epoch.sequence and epoch.ack_frame:
            return self._send_reply(route, epoch.ack_frame, epoch.hello.name)
        if report.sequence != epoch.sequence + 1 or epoch.is_closed:
            return []
        if self.ticks and self.ticks.is_late(epoch, report.count_time, now):
            return self._end_late_epoch(route, epoch)
        if report.weights is not None and not self.ticks:
            raise ProtocolError("Invalid report: it has `weights`, and the coordinator has no half-life.")

        cells = decode_indices(report.cells, self.registry.network.cell_count)
        name, is_snapshot = epoch.hello.name, report.sequence == SNAPSHOT_SEQUENCE
        network, unobserved_variables = self.registry.network, []
        if report.unobserved_variables is not None:
            unobserved_variables = decode_indices(report.unobserved_variables, network.variable_count).tolist()
        update = Update(cells, decode_sparse_values(report.excesses, len(cells)))
        instructions: list[Instruction] = []
        if is_snapshot:
            instructions += self.registry.apply_snapshot(epoch, report, update, now)
            increments = self.registry.records[name].share.counts[cells]
        else:
            increments = self.registry.apply_update(name, report, update, now)
        self.registry.records[name].unobserved_variables = [network.variables[index] for index in unobserved_variables]
        self.registry.record_report_delay(epoch, now)

        indices, levels = Grant()
        if report.is_final:
            instructions += self.registry.close_site(name, has_failed=report.outcome == Outcome.FAILED)
        elif cells.size:
            indices, levels = self.registry.counter.grant_levels(self.registry.records[name].share, cells, increments)
        epoch.sequence, epoch.route, epoch.is_closed = report.sequence, route, report.is_final
        weights = None
        if self.ticks and is_snapshot and report.count_time is None and report.weights is None:
            weights = encode_weights(create_weight_vector(self.registry.records[name].share), cells)
        ack = Ack(epoch.id, epoch.sequence, encode_indices(indices), encode_values(levels), weights)
        epoch.ack_frame = encode_message(ack)
        self.traffic.updates_up += len(cells)
        self.traffic.updates_down += len(indices)
        instructions += self._send_reply(route, epoch.ack_frame, name)
        if report.is_final:
            return instructions + self.reads.release_site(name, now)
        return instructions + self.reads.handle_snapshot(epoch, now) if is_snapshot else instructions
