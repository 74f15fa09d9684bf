"""The site's protocol logic, without I/O.

Each handler takes an input and the time, and returns instructions. The caller performs them in order, before the
next input, and stops at the first failure. A commit therefore always precedes the report that depends on it.

    greeting --welcome--> reporting --ack of the final report--> closed
        ^------unknown_epoch----'

One message is outstanding at a time and is repeated until it is answered. Counting continues meanwhile, so an outage
merges updates instead of queueing them.
"""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from streambn.counters.interfaces import Grant, SiteTracker, Update
from streambn.counters.site_counter import SiteCounter
from streambn.errors import ProtocolError, StreambnError
from streambn.limits import check_limit
from streambn.networks.migration.conversion import Migration, deserialize_migrations
from streambn.networks.migration.source_rules import SourceRules
from streambn.networks.network import IntArray, Network
from streambn.networks.serialization import decompress_network
from streambn.protocol.codec import decode_downstream, encode_message
from streambn.protocol.integer_codec import decode_indices, decode_values, encode_indices, encode_sparse_values
from streambn.protocol.read_bases import ReadBase
from streambn.protocol.reports import (
    HEARTBEAT_INTERVAL,
    IDENTIFIER_BITS,
    MAX_CLAIMS,
    PARTITION_CONFLICT,
    PROTOCOL_VERSION,
    SNAPSHOT_SEQUENCE,
    SOURCE_CONFLICT,
    STALE_TIMEOUT,
    UNKNOWN_EPOCH,
    Ack,
    Claim,
    Column,
    Hello,
    Outcome,
    Read,
    ReadReply,
    Refusal,
    Report,
    Welcome,
)
from streambn.protocol.requests import create_error
from streambn.protocol.weight_codec import decode_weights, encode_weights
from streambn.sites.ages import CountTimes, SiteWeights, create_weights
from streambn.sites.flush_schedule import FlushSchedule
from streambn.sites.migration import convert_weight_vector
from streambn.sites.retransmission import Retransmission

COMMIT_INTERVAL = 1.0
# An imputed total is reported once it lags by this share of itself, or of the other events if they are fewer.
_MAX_IMPUTED_LAG = 1 / 64


@dataclass
class Checkpoint:
    """What a site must remember across a restart."""

    incarnation: int
    network: Network
    counts: IntArray
    event_count: int = 0
    rejected_count: int = 0
    # The last event total of each run, oldest first. A restored or copied directory lacks the later entries.
    run_totals: dict[int, int] = field(default_factory=dict)
    # The part of each variable's counts that is imputed, if any.
    imputed_totals: IntArray | None = None
    # Only if the last welcome had a half-life.
    weights: SiteWeights | None = None
    # Identifies the migrations that led to `network`, if any.
    version_id: str | None = None
    source_rules: SourceRules = field(default_factory=SourceRules)
    # The events that were counted for earlier versions of the network.
    converted_event_count: int = 0


@dataclass(frozen=True)
class SendFrame:
    frame: bytes


@dataclass(frozen=True)
class CommitCheckpoint:
    checkpoint: Checkpoint


@dataclass(frozen=True)
class ResetConnection:
    pass


Instruction: TypeAlias = SendFrame | CommitCheckpoint | ResetConnection


@dataclass
class _Epoch:
    id: int
    counter: SiteTracker
    sequence: int = 0
    # These describe the latest report.
    cells: IntArray = field(default_factory=lambda: Update().cells)
    has_count_time: bool = False
    is_final: bool = False
    creation_time: float = math.inf
    imputed_totals: IntArray | int = 0
    read_base: ReadBase | None = None


def _encode_unobserved_variables(checkpoint: Checkpoint) -> Column | None:
    network, names = checkpoint.network, checkpoint.source_rules.optional_variables
    if not names or checkpoint.event_count == checkpoint.converted_event_count:
        return None
    variables = np.sort([network.variable_indices[name] for name in names])
    variables = variables[np.add.reduceat(checkpoint.counts, network.cell_offsets[:-1])[variables] == 0]
    return encode_indices(variables) if variables.size else None


class SiteStateMachine:
    """One run of a site. `checkpoint` is None for a new site until the coordinator has sent the network."""

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint | None,
        rng: random.Random,
        *,
        host: str = "",
        state_directory: str | None = None,
        replace: bool = False,
        claims: Iterable[Claim] = (),
        flush_interval: float | None = None,
    ) -> None:
        self.name = name
        self.checkpoint = checkpoint
        self.is_closed = self.is_welcomed = False
        # The migrations of this run, oldest first.
        self.migrations: list[Migration] = []
        self.held_file_count = 0
        # Flush n is complete, committed and acknowledged, once `acknowledged_flush` reaches n.
        self.acknowledged_flush = 0
        # Why the latest `request_claims` was refused.
        self.claim_error: StreambnError | None = None
        self.claims = self._owned_claims = frozenset(claims)
        self._rng = rng
        self._host = host
        self._state_directory = state_directory
        self.is_replacing = replace
        self._schedule = FlushSchedule(flush_interval)
        self._count_times = CountTimes()
        self._run_id = rng.getrandbits(IDENTIFIER_BITS)
        self._incarnation = checkpoint.incarnation if checkpoint and not replace else rng.getrandbits(IDENTIFIER_BITS)
        self._nonce: int | None = None
        self._epoch: _Epoch | None = None
        # The epochs since the last acknowledgement.
        self._unacknowledged_epoch_count = 0
        self._retransmission = Retransmission(rng)
        self._outcome = Outcome.RUNNING
        self._requested_flush = self._sent_flush = 0
        self._flushed_event_count = self._flushed_rejected_count = 0
        self._report_time = self._commit_time = -math.inf
        # The run id must be stored before the coordinator records it, even if no event arrives.
        self._needs_commit = checkpoint is not None

    @property
    def _is_closing(self) -> bool:
        return self._outcome is not Outcome.RUNNING

    def add_counts(
        self,
        counts: IntArray,
        event_count: int,
        now: float,
        rejected_count: int = 0,
        imputed_totals: IntArray | None = None,
        *,
        is_outdated: bool = False,
    ) -> None:
        """Add a batch of events, which was converted from an earlier network if `is_outdated`.

        Call `handle_timer` afterwards.
        """
        assert self.checkpoint is not None
        assert not self._is_closing
        if event_count or rejected_count:
            self._schedule.record_rows(now, has_new_cell=bool(counts[self.checkpoint.counts == 0].any()))
        if event_count and (weights := self._advance_weights(now)):
            weights.add_counts(counts, event_count)
            self._count_times.record_events(now)
        self.checkpoint.counts += counts
        self.checkpoint.event_count += event_count
        self.checkpoint.converted_event_count += is_outdated * event_count
        self.checkpoint.rejected_count += rejected_count
        if imputed_totals is not None:
            previous_totals = self.checkpoint.imputed_totals
            self.checkpoint.imputed_totals = imputed_totals + (0 if previous_totals is None else previous_totals)
        self._needs_commit = True

    def request_flush(self) -> int:
        """Require a report, even an empty one, and return the flush's number. Call `handle_timer` afterwards."""
        self._requested_flush = self._sent_flush + 1
        return self._requested_flush

    def request_claims(self, claims: frozenset[Claim]) -> None:
        """Start an epoch with these claims. Once the next flush completes, check `claim_error`."""
        check_limit(len(claims), MAX_CLAIMS, "number of partitions and sources at one site")
        self.claims, self.claim_error = claims, None
        self._end_epoch()

    def keep_claims(self) -> None:
        """Note that the claimed sources are read, even without an answer. A later refusal then stops the site."""
        self._owned_claims, self._needs_commit = self.claims, True

    def request_close(self, now: float, *, has_failed: bool = False) -> list[Instruction]:
        """Commit, and require a final report with exact counts."""
        self._outcome = Outcome.FAILED if has_failed else Outcome.CLOSED
        return self.request_commit(now) + self.handle_timer(now)

    def request_commit(self, now: float) -> list[Instruction]:
        """Commit whatever has changed."""
        if not self._needs_commit or self.checkpoint is None:
            return []
        self._needs_commit, self._commit_time = False, now
        self._advance_weights(now)
        self.checkpoint.run_totals[self._run_id] = self.checkpoint.event_count
        return [CommitCheckpoint(self.checkpoint)]

    def get_deadline(self) -> float:
        """Return the time by which `handle_timer` must be called."""
        if self.is_closed:
            return math.inf
        commit_time = self._commit_time + COMMIT_INTERVAL if self._needs_commit else math.inf
        if self._retransmission.frame is not None:
            return min(commit_time, self._retransmission.deadline)
        return min(commit_time, self._get_flush_deadline(), self._report_time + HEARTBEAT_INTERVAL)

    def handle_timer(self, now: float) -> list[Instruction]:
        """Do whatever is due. The first call sends the hello."""
        if self.is_closed:
            return []
        instructions: list[Instruction] = []
        if self._retransmission.frame is not None:
            if now >= self._retransmission.deadline:
                needs_reset = self._retransmission.record_attempt(now)
                instructions = [ResetConnection()] * needs_reset + [SendFrame(self._retransmission.frame)]
        elif self._epoch is None:
            instructions = self._send_hello(now)
        else:
            instructions = self._send_report(self._epoch, now)
        if now >= self._commit_time + COMMIT_INTERVAL:
            instructions += self.request_commit(now)
        return instructions

    def handle_connection(self, now: float) -> list[Instruction]:
        """A connection was established. The coordinator may have lost the last message, or restarted."""
        if self._retransmission.frame is not None:
            return [SendFrame(self._retransmission.frame)]
        self._report_time = -math.inf
        return self.handle_timer(now)

    def handle_frame(self, frame: bytes, now: float) -> list[Instruction]:
        """Handle a frame from the coordinator. Raise `StreambnError` if the site must stop."""
        try:
            message = decode_downstream(frame)
            if isinstance(message, Ack):
                self._handle_ack(message, now)
            elif isinstance(message, Read):
                return self._handle_read(message, now)
        except ProtocolError:
            return []  # Retransmission recovers from a malformed reply as from a lost one.
        if isinstance(message, Welcome):
            self._handle_welcome(message, now)
        elif isinstance(message, Refusal):
            self._handle_refusal(message)
        return self.request_commit(now) if self.is_closed else self.handle_timer(now)

    def _advance_weights(self, now: float) -> SiteWeights | None:
        weights = self.checkpoint.weights if self.checkpoint else None
        if weights:
            weights.advance_clock(now)
        return weights

    def _send_hello(self, now: float) -> list[Instruction]:
        self._advance_weights(now)
        self._count_times.hello_time = now
        self._nonce = self._rng.getrandbits(IDENTIFIER_BITS)
        hello = Hello(
            version=PROTOCOL_VERSION,
            nonce=self._nonce,
            name=self.name,
            incarnation=self._incarnation,
            run_id=self._run_id,
            host=self._host,
            state_directory=self._state_directory,
            fingerprint=self.checkpoint.network.fingerprint if self.checkpoint else None,
            replace=self.is_replacing,
            claims=self.claims,
            version_id=self.checkpoint.version_id if self.checkpoint else None,
        )
        frame = self._retransmission.start(encode_message(hello), now)
        if self._unacknowledged_epoch_count <= 1:
            return [SendFrame(frame)]
        # Another process may use this name. Without a pause, each hello could end the other's epoch forever.
        self._retransmission.postpone_frame(now, self._unacknowledged_epoch_count)
        self._count_times.hello_time = self._retransmission.deadline
        return []

    def _handle_welcome(self, welcome: Welcome, now: float) -> None:
        if welcome.nonce != self._nonce:
            return
        if not self._count_times.accept_welcome(welcome, now):
            self._end_epoch()
            return
        if self.checkpoint is None:
            network = decompress_network(welcome.network or b"")
            self.checkpoint = Checkpoint(self._incarnation, network, np.zeros(network.cell_count, np.int64))
            self._needs_commit = True
        self._check_run_history(self.checkpoint, welcome)
        self._apply_migrations(self.checkpoint, welcome)
        self.is_welcomed = True
        # A replacement that is refused or never received leaves the directory with its earlier incarnation.
        self._needs_commit |= self.checkpoint.incarnation != self._incarnation
        self.checkpoint.incarnation = self._incarnation
        self._nonce = None
        self._synchronize_weights(self.checkpoint, welcome, now)
        self._schedule.steady_interval = min(HEARTBEAT_INTERVAL, welcome.tick_interval or math.inf)
        self._epoch = _Epoch(welcome.epoch, SiteCounter(self.checkpoint.network.cell_count, welcome.seed))
        self._unacknowledged_epoch_count += 1
        self._retransmission.stop()

    def _synchronize_weights(self, checkpoint: Checkpoint, welcome: Welcome, now: float) -> None:
        weights = checkpoint.weights
        self._needs_commit |= bool(weights or welcome.tick_interval)
        if not (weights and weights.is_complete and weights.tick_interval == welcome.tick_interval):
            checkpoint.weights = create_weights(welcome, len(checkpoint.counts), is_complete=not checkpoint.event_count)
        if weights := self._advance_weights(now):
            weights.synchronize_clock(welcome.clock_id, welcome.position)

    def _apply_migrations(self, checkpoint: Checkpoint, welcome: Welcome) -> None:
        """The snapshot that follows commits the new network together with the converted counts."""
        for migration in deserialize_migrations(checkpoint.network, welcome.migrations):
            checkpoint.network, checkpoint.counts = migration.new, migration.convert_cells(checkpoint.counts)
            if checkpoint.imputed_totals is not None:
                checkpoint.imputed_totals = migration.convert_imputed_totals(
                    checkpoint.imputed_totals, checkpoint.counts
                )
            if weights := checkpoint.weights:
                weights.confirmed = convert_weight_vector(migration, weights.confirmed)
                weights.pending = convert_weight_vector(migration, weights.pending)
            checkpoint.source_rules = checkpoint.source_rules.add_migration(migration)
            checkpoint.converted_event_count = checkpoint.event_count
            self.migrations.append(migration)
        self._needs_commit |= checkpoint.version_id != welcome.version_id
        checkpoint.version_id = welcome.version_id

    def _check_run_history(self, checkpoint: Checkpoint, welcome: Welcome) -> None:
        if welcome.recorded_run_id is None:
            return
        if checkpoint.run_totals.get(welcome.recorded_run_id, -1) < welcome.recorded_event_count:
            raise ProtocolError(
                f"Site {self.name!r} has diverged: the coordinator holds {welcome.recorded_event_count:,} events "
                "from a run that this state directory lacks, so the directory is a restored backup or a copy. Use "
                "the current directory with `state_dir=`, or pass `replace=True` to overwrite the coordinator's counts "
                f"with this directory's ({checkpoint.event_count:,} events).",
                "diverged",
            )

    def _handle_refusal(self, refusal: Refusal) -> None:
        if refusal.reply_to is None or refusal.reply_to != (self._epoch.id if self._epoch else self._nonce):
            return
        if refusal.code in (PARTITION_CONFLICT, SOURCE_CONFLICT) and self.claims != self._owned_claims:
            # Nothing was read from the new sources, so the site can go on without them and close normally.
            self.claims, self.claim_error = self._owned_claims, create_error(refusal)
        elif refusal.code != UNKNOWN_EPOCH:
            raise create_error(refusal)
        self._end_epoch()

    def _end_epoch(self) -> None:
        self._epoch = self._nonce = None
        self._retransmission.stop()

    def _get_flush_deadline(self) -> float:
        if self._epoch is None or self._epoch.sequence == 0 or self._is_closing:
            return -math.inf
        if self._requested_flush > self._sent_flush:
            return -math.inf
        return self._schedule.get_deadline()

    def _send_report(self, epoch: _Epoch, now: float) -> list[Instruction]:
        assert self.checkpoint is not None
        update, count_time, weight_bytes = Update(), None, None
        is_required = now >= self._report_time + HEARTBEAT_INTERVAL
        if is_flush := now >= self._get_flush_deadline():
            update = epoch.counter.collect_update(self.checkpoint.counts, is_exact=self._is_closing)
            is_required = (
                is_required
                # The default rule flushes so seldom that each flush can bring the event total up to date.
                or self._schedule.interval is None
                or epoch.sequence == 0
                or self._is_closing
                or self._requested_flush > self._sent_flush
                or self.checkpoint.rejected_count != self._flushed_rejected_count
            )
            self._schedule.record_flush(now)
            count_time = self._count_times.record_flush()
            self._sent_flush = self._requested_flush
            self._flushed_event_count = self.checkpoint.event_count
            self._flushed_rejected_count = self.checkpoint.rejected_count
        if not update.cells.size and not is_required:
            return []
        epoch.sequence += 1
        if epoch.sequence == SNAPSHOT_SEQUENCE and (weights := self.checkpoint.weights):
            count_time = self._count_times.record_snapshot(self._run_id) if weights.is_complete else None
            if count_time is None and weights.is_complete:
                weight_bytes = encode_weights(weights.confirmed, update.cells)
        epoch.has_count_time = count_time is not None
        # After a long interval the coordinator must assume that a report is old, so a heartbeat follows at once.
        self._report_time = now if now < epoch.creation_time + STALE_TIMEOUT else -math.inf
        epoch.cells, epoch.is_final, epoch.creation_time = update.cells, self._is_closing, now
        report = Report(
            epoch.id,
            epoch.sequence,
            self._outcome,
            self._flushed_event_count,
            self._flushed_rejected_count,
            encode_indices(update.cells),
            encode_sparse_values(update.excesses),
            self.held_file_count,
            count_time,
            weight_bytes,
            imputed_increments=self._collect_imputed_increments(epoch) if is_flush else None,
            unobserved_variables=_encode_unobserved_variables(self.checkpoint),
        )
        return [*self.request_commit(now), SendFrame(self._retransmission.start(encode_message(report), now))]

    def _collect_imputed_increments(self, epoch: _Epoch) -> Column | None:
        """Return the increments that are due. Those of a snapshot and of a final report are exact."""
        assert self.checkpoint is not None
        if (totals := self.checkpoint.imputed_totals) is None:
            return None
        increments = totals - epoch.imputed_totals
        if not self._is_closing:
            increments *= increments > _MAX_IMPUTED_LAG * np.minimum(totals, self.checkpoint.event_count - totals)
        epoch.imputed_totals = epoch.imputed_totals + increments
        return encode_sparse_values(increments) or None

    def _handle_read(self, read: Read, now: float) -> list[Instruction]:
        """Reply with exact counts. This is no flush, and a lost reply is recovered by the coordinator's next `Read`."""
        if self._epoch is None or read.epoch != self._epoch.id:
            return []
        assert self.checkpoint is not None
        network = self.checkpoint.network
        cells = network.select_cells(decode_indices(read.variables, network.variable_count).tolist())
        counts, event_count, base = self.checkpoint.counts[cells], self.checkpoint.event_count, self._epoch.read_base
        column, serial = None, 0
        if len(cells) == network.cell_count:
            serial = base.serial + 1 if base else 1
            self._epoch.read_base = ReadBase.create(serial, event_count, counts)
            if base and base.serial == read.base_serial:
                column = base.encode_counts(counts, event_count)
        column, base_serial = (encode_sparse_values(counts), 0) if column is None else (column, read.base_serial)
        count_time = self._count_times.get_read_time()
        imputed = None if (totals := self.checkpoint.imputed_totals) is None else encode_sparse_values(totals)
        reply = ReadReply(
            read.epoch, read.number, read.variables, event_count, column, serial, base_serial, count_time, imputed
        )
        return [*self.request_commit(now), SendFrame(encode_message(reply))]

    def _handle_ack(self, ack: Ack, now: float) -> None:
        epoch = self._epoch
        if (
            epoch is None
            or self._retransmission.frame is None
            or (ack.epoch, ack.sequence) != (epoch.id, epoch.sequence)
        ):
            return
        if ack.indices or ack.levels:
            indices = decode_indices(ack.indices, len(epoch.cells))
            epoch.counter.apply_grant(Grant(indices, decode_values(ack.levels, len(indices))))
        if weights := self._advance_weights(now):
            if not weights.is_complete:
                weights.confirmed = decode_weights(ack.weights or b"", epoch.cells, len(weights.confirmed) - 2)
                weights.is_complete = self._needs_commit = True
            elif epoch.has_count_time:
                weights.confirm_pending()  # The coordinator has found the two clocks in agreement.
            self._count_times.record_ack(self._flushed_event_count if epoch.sequence == SNAPSHOT_SEQUENCE else None)
        self._retransmission.stop()
        # The record now belongs to this incarnation. Replacing again could overwrite a later replacement.
        self.is_replacing = False
        self._owned_claims = self.claims
        self._unacknowledged_epoch_count = 0
        self.acknowledged_flush = self._sent_flush
        self.is_closed = epoch.is_final
