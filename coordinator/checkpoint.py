"""The coordinator's state directory."""

import logging
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
from msgspec import Struct

from streambn.answers import HistoryRecord
from streambn.coordinator.history.settings import HistorySettings, parse_history_settings
from streambn.coordinator.history.store import HistoryStore
from streambn.coordinator.history.vectors import convert_to_counts
from streambn.coordinator.instructions import Commit, CommitHistoryRecord, CommitMigration, CommitRecord, CommitRemoval
from streambn.coordinator.memory_directory import MemoryDirectory
from streambn.coordinator.migration.lineage import Lineage
from streambn.coordinator.migration.storage import create_mismatch_error, pack_lineage, read_lineage
from streambn.coordinator.records import SiteRecord, Tick
from streambn.count_files import save_counts
from streambn.counters.decay import TICKS_PER_HALF_LIFE
from streambn.counters.readings import Reading
from streambn.counters.shares import Share, TrackingError, WeightedCounts
from streambn.durations import format_duration
from streambn.errors import NetworkError, StorageError
from streambn.networks.network import Network
from streambn.protocol.reports import Claim
from streambn.storage import Change, StateDirectory, pack_counts, unpack_counts

logger = logging.getLogger(__name__)

_MAX_CLOCK_DRIFT = 1.0


class _StoredWeightedCounts(Struct):
    tick: int
    counts: bytes
    event_count: float
    squared_weight_total: float = math.inf


class _StoredRecord(Struct, omit_defaults=True):
    incarnation: int
    run_id: int
    host: str
    state_directory: str | None
    event_count: int
    rejected_count: int
    is_open: bool
    is_retired: bool
    seed: int
    counts: bytes
    levels: bytes
    has_failed: bool = False
    weighted: _StoredWeightedCounts | None = None
    held_file_count: int = 0
    claims: frozenset[Claim] = frozenset()
    network_version: int = 0
    unobserved_variables: list[str] = []
    inherited_error: tuple[bytes, ...] = ()
    # Format 1 had only claims of Kafka partitions.
    partitions: frozenset[str] = frozenset()
    imputed_totals: list[int] | None = None


def _pack_weighted_counts(weighted: WeightedCounts) -> _StoredWeightedCounts:
    counts = weighted.counts.astype("<f8").tobytes()
    return _StoredWeightedCounts(weighted.tick, counts, weighted.event_count, weighted.squared_weight_total)


def _unpack_weighted_counts(stored: _StoredWeightedCounts) -> WeightedCounts:
    counts = np.frombuffer(stored.counts, "<f8").astype(np.float64)
    return WeightedCounts(stored.tick, counts, stored.event_count, stored.squared_weight_total)


def _pack_record(record: SiteRecord) -> Change:
    stored = _StoredRecord(
        record.incarnation,
        record.run_id,
        record.host,
        record.state_directory,
        record.event_count,
        record.rejected_count,
        record.share.is_open,
        record.is_retired,
        record.share.seed,
        pack_counts(record.share.counts),
        record.share.levels.tobytes(),
        record.has_failed,
        _pack_weighted_counts(record.share.weighted) if record.share.weighted else None,
        record.held_file_count,
        record.claims,
        record.network_version,
        record.unobserved_variables,
        tuple(values.astype("<i8").tobytes() for values in record.share.inherited_error or ()),
        imputed_totals=None if record.imputed_totals is None else record.imputed_totals.tolist(),
    )
    return "records", record.name, stored


def _describe_half_life(half_life: float | None) -> str:
    return f"with `half_life={format_duration(half_life)}`" if half_life else "without `half_life=`"


class CoordinatorStore:
    """Stores records through one thread, in the order of the calls, so that no write overtakes a later one.

    Without a `path`, they are kept in memory. `network` may be any version of the stored `lineage`, and `file_version`
    says which.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        network: Network,
        half_life: float | None = None,
        history_settings: HistorySettings | None = None,
    ) -> None:
        self._half_life = half_life
        # The wall clock minus the monotonic clock, when a tick was last written.
        self._clock_offset = 0.0
        # The seconds by which the wall clock has gone back and not yet forward again.
        self._clock_lag = 0.0
        self._directory = MemoryDirectory() if path is None else StateDirectory(path, "coordinator")
        self.restored_time = self._directory.backup_time
        self.count_directory = self._directory.path / "migrations" if isinstance(self._directory.path, Path) else None
        try:
            self.lineage, self.file_version = self._open_lineage(network)
            history_settings = history_settings or parse_history_settings()
            self.history = HistoryStore(
                self._directory, self.lineage.networks[-1], history_settings, self.lineage.migrations
            )
        except StorageError:
            self._directory.close()
            raise
        self._writer = ThreadPoolExecutor(1, "streambn-store")

    def read_records(self) -> Iterator[SiteRecord]:
        for name, stored in self._directory.read_section("records", _StoredRecord):
            counts, levels = (
                unpack_counts(stored.counts, self.history.network.cell_count),
                np.frombuffer(stored.levels, np.uint8),
            )
            weighted = _unpack_weighted_counts(stored.weighted) if stored.weighted else None
            errors = [np.frombuffer(data, "<i8").astype(np.int64) for data in stored.inherited_error]
            yield SiteRecord(
                name,
                stored.incarnation,
                stored.run_id,
                stored.host,
                stored.state_directory,
                stored.event_count,
                stored.rejected_count,
                Share(
                    counts,
                    levels.copy(),
                    stored.seed,
                    stored.is_open,
                    weighted,
                    TrackingError(*errors) if errors else None,
                ),
                stored.is_retired,
                stored.claims.union(map(Claim, stored.partitions)),
                stored.has_failed,
                stored.held_file_count,
                stored.network_version,
                stored.unobserved_variables,
                imputed_totals=np.array(stored.imputed_totals) if stored.imputed_totals else None,
            )

    def read_removed_incarnations(self) -> list[int]:
        return [int(incarnation) for incarnation, _ in self._directory.read_section("removed", str)]

    def resume_ticks(self, now: float) -> Tick:
        """Add the ticks missed since the stored one, by the wall clock, and commit and return the current tick.

        Start times are stored on the wall clock. Everywhere else they are on the monotonic clock, which reads `now`.
        """
        tick = Tick(0, now, time.time())
        if not self._half_life:
            return tick
        if stored := dict(self._directory.read_section("ticks", Tick)).get("current"):
            interval, age = self._half_life / TICKS_PER_HALF_LIFE, time.time() - stored.start_time
            self._clock_lag = dict(self._directory.read_section("clock", float)).get("lag", 0.0)
            if age < 0:
                logger.warning("The system clock is %.1f s behind the stored tick. No missed tick is applied.", -age)
                age, self._clock_lag = 0, self._clock_lag - age
            elif age >= self._clock_lag / 2:
                # The clock has been corrected since, at least for the most part, and that step is not downtime.
                age, self._clock_lag = max(age - self._clock_lag, 0), max(self._clock_lag - age, 0.0)
            if tick_count := int(age / interval):
                logger.info("Applied %s missed ticks of %g s.", f"{tick_count:,}", interval)
            tick = Tick(stored.number, now - age, stored.clock_id or tick.clock_id).add_ticks(tick_count, interval)
        self._clock_offset = time.time() - now
        self.write_tick(tick, now).result()
        return tick

    def write_commit(self, commit: Commit, now: float) -> Future[float] | Future[None]:
        if isinstance(commit, CommitRecord) and commit.is_snapshot:
            return self._write_snapshot(commit)
        if isinstance(commit, CommitRecord):
            return self.write_record(commit.record)
        if isinstance(commit, CommitRemoval):
            return self.write_removal(commit.record)
        if isinstance(commit, CommitMigration):
            return self._writer.submit(self._commit_migration, commit)
        return self.write_tick(commit.tick, now)

    def write_history_record(self, commit: CommitHistoryRecord) -> Future[HistoryRecord]:
        return self._writer.submit(commit.add_record)

    def write_tick(self, tick: Tick, now: float) -> Future[float]:
        previous_offset, self._clock_offset = self._clock_offset, time.time() - now
        self._clock_lag = max(0.0, self._clock_lag + previous_offset - self._clock_offset)
        stored = Tick(tick.number, tick.start_time + self._clock_offset, tick.clock_id)
        return self._writer.submit(
            self._commit_changes, [("ticks", "current", stored), ("clock", "lag", self._clock_lag)]
        )

    def has_clock_stepped(self, now: float) -> bool:
        """Return whether the stored tick must be written again, or a restart would take a step for downtime."""
        return abs(time.time() - now - self._clock_offset) > _MAX_CLOCK_DRIFT

    def write_record(self, record: SiteRecord) -> Future[float]:
        """Start storing the record as it is now. The result is the duration of the write in seconds."""
        return self._writer.submit(self._commit_changes, [_pack_record(record)])

    def write_removal(self, record: SiteRecord) -> Future[None]:
        changes: list[Change] = [("records", record.name, None), ("removed", str(record.incarnation), record.name)]
        return self._writer.submit(self.history.commit_site_changes, changes, record.name, None)

    def close(self) -> None:
        self._writer.shutdown()
        self._directory.close()

    def _write_snapshot(self, commit: CommitRecord) -> Future[None]:
        record = commit.record
        snapshot = (
            None
            if commit.is_replacement
            else Reading(record.share.counts.copy(), record.event_count, imputed_totals=record.imputed_totals)
        )
        return self._writer.submit(self.history.commit_site_changes, [_pack_record(record)], record.name, snapshot)

    def _commit_migration(self, commit: CommitMigration) -> None:
        if commit.count_path:
            readings = {
                record.name: Reading(record.share.counts, record.event_count, imputed_totals=record.imputed_totals)
                for record in commit.old_records
            }
            counts = convert_to_counts(
                self.history.network, self.history.sum_known_counts(readings), commit.old_pseudo_counts
            )
            try:
                commit.count_path.parent.mkdir(exist_ok=True)
                save_counts(counts, commit.count_path)
            except (OSError, NetworkError) as error:
                raise StorageError(
                    f"The network was not migrated, because its counts cannot be kept. {error}"
                ) from None
        changes = chain(pack_lineage(commit.lineage), map(_pack_record, commit.records))
        self.history.commit_migration(changes, commit.lineage.migrations)
        logger.info("Migrated to version %s of the network.", commit.lineage.version)

    def _commit_changes(self, changes: list[Change]) -> float:
        start_time = time.monotonic()
        self._directory.commit_changes(changes)
        return time.monotonic() - start_time

    def _open_lineage(self, network: Network) -> tuple[Lineage, int]:
        fingerprint = dict(self._directory.read_section("network", str)).get("fingerprint")
        lineage = read_lineage(self._directory)
        if lineage is None and fingerprint in (None, network.fingerprint):
            if fingerprint:
                self._check_half_life()
            lineage = Lineage(network)
            self._directory.commit_changes([*pack_lineage(lineage), ("decay", "half_life", self._half_life)])
        if lineage is None or (version := lineage.find_version(network.fingerprint)) is None:
            raise create_mismatch_error(self._directory.path, lineage, network)
        self._check_half_life()
        if version < lineage.version:
            message = "The given network is version %s. The coordinator serves version %s, which it was migrated to."
            logger.warning(message, version, lineage.version)
        return lineage, version

    def _check_half_life(self) -> None:
        half_life = dict(self._directory.read_section("decay", float)).get("half_life")
        if half_life != self._half_life:
            raise StorageError(
                f"The state directory {self._directory.path} was created {_describe_half_life(half_life)}, so it "
                f"cannot be used {_describe_half_life(self._half_life)}. Start {_describe_half_life(half_life)}, or "
                "choose a new `state_dir=`: open sites then restore their counts, closed ones do when they are run "
                "again, and all those events start at age 0."
            )
