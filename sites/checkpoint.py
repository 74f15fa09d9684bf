"""A site's state directory: its counts, source positions and rejected rows, committed together."""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from streambn.errors import SourceError, StorageError
from streambn.events.batches import CountedBatch
from streambn.networks.migration.source_rules import SourceRules
from streambn.networks.network import Network
from streambn.networks.serialization import deserialize_network, serialize_network
from streambn.protocol.reports import Claim
from streambn.sites.ages import SiteWeights
from streambn.sites.state_machine import Checkpoint
from streambn.storage import DATABASE_NAME, Change, StateDirectory, pack_counts, unpack_counts

_REJECTED_FILE_NAME = "rejected.jsonl"
_VECTOR_NAMES = "confirmed", "pending"


class _StoredWeights(Struct):
    system_time: float
    tick_interval: float
    clock_id: float
    position: float
    confirmed: bytes
    confirmed_position: float
    pending: bytes
    pending_position: float
    is_complete: bool
    is_synchronized: bool


class _StoredSite(Struct, omit_defaults=True):
    name: str
    incarnation: int
    event_count: int
    rejected_count: int
    rejected_file_size: int
    counts: bytes
    imputed_totals: list[int] | None = None
    weights: _StoredWeights | None = None
    version_id: str | None = None
    converted_event_count: int = 0


def _pack_weights(weights: SiteWeights) -> _StoredWeights:
    fields = {name: value for name, value in vars(weights).items() if name != "local_time"}
    vectors = {name: fields[name].astype("<f8").tobytes() for name in _VECTOR_NAMES}
    return _StoredWeights(time.time(), **fields | vectors)


def _unpack_weights(stored: _StoredWeights) -> SiteWeights:
    fields = structs.asdict(stored)
    downtime = time.time() - fields.pop("system_time")
    fields |= {name: np.frombuffer(fields[name], "<f8").astype(np.float64) for name in _VECTOR_NAMES}
    weights = SiteWeights(**fields)
    weights.add_downtime(downtime)
    return weights


def get_default_state_directory(name: str) -> Path:
    return Path(".streambn/sites", name)


def has_checkpoint(path: Path) -> bool:
    """Return whether a site has ever committed to this directory, without creating it."""
    if not (path.expanduser() / DATABASE_NAME).exists():
        return False
    with contextlib.closing(StateDirectory(path, "site", is_logged=False)) as directory:
        return bool(dict(directory.read_section("site", _StoredSite)))


class SiteStore:
    """`checkpoint` is what was committed before this run, and None for a new site."""

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self._name = name
        self._directory = StateDirectory(path, "site")
        self.path = self._directory.path
        self.rejected_path = self.path / _REJECTED_FILE_NAME
        self.checkpoint: Checkpoint | None = None
        self._changed_positions: dict[str, bytes] = {}
        self._changed_claims: frozenset[Claim] | None = None
        self._changed_window: bytes | None = None
        self._rejected_file_size = 0
        self._has_unsynced_rows = False
        try:
            self._read_checkpoint()
            self._discard_uncommitted_rows()
        except StorageError:
            self.close()
            raise
        self._stored_network: Network | None = self.checkpoint.network if self.checkpoint else None

    def read_positions(self) -> dict[str, bytes]:
        return dict(self._directory.read_section("positions", bytes))

    def read_window(self) -> bytes:
        """Return the recent events that the site's local model is fitted to."""
        return dict(self._directory.read_section("window", bytes)).get("", b"")

    def read_claims(self) -> frozenset[Claim]:
        return dict(self._directory.read_section("claims", frozenset[Claim])).get("", frozenset())

    def stage_claims(self, claims: frozenset[Claim]) -> None:
        """Replace the stored claims at the next commit."""
        self._changed_claims = claims

    def check_sources(self, sources: Iterable[str]) -> None:
        """Refuse a source that would feed the rejected rows back in. Directories are read without hidden entries."""
        rejected_path = self.rejected_path.resolve()
        for source in sources:
            if rejected_path.is_relative_to(source_path := Path(source).resolve()) and not any(
                part.startswith(".") for part in rejected_path.relative_to(source_path).parts
            ):
                raise SourceError(
                    f"The source {source} includes the site's own {_REJECTED_FILE_NAME}. Move `state_dir=` out of it."
                )

    def stage_batch(self, batch: CountedBatch) -> None:
        """Record a batch's positions, window and rejected rows, which become durable with the next commit."""
        if batch.rejected_rows:
            lines = "".join(json.dumps(asdict(row)) + "\n" for row in batch.rejected_rows)
            with self._directory.translate_errors("write to"), self.rejected_path.open("ab") as file:
                file.write(lines.encode())
                self._rejected_file_size = file.tell()
            self._has_unsynced_rows = True
        self._changed_positions |= batch.positions
        self._changed_window = batch.window or self._changed_window

    def commit_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._has_unsynced_rows:
            with self._directory.translate_errors("write to"), self.rejected_path.open("ab") as file:
                os.fsync(file.fileno())
        stored = _StoredSite(
            self._name,
            checkpoint.incarnation,
            checkpoint.event_count,
            checkpoint.rejected_count,
            self._rejected_file_size,
            pack_counts(checkpoint.counts),
            None if checkpoint.imputed_totals is None else checkpoint.imputed_totals.tolist(),
            _pack_weights(checkpoint.weights) if checkpoint.weights else None,
            version_id=checkpoint.version_id,
            converted_event_count=checkpoint.converted_event_count,
        )
        run_id = next(reversed(checkpoint.run_totals))
        changes: list[Change] = [("site", "", stored), ("runs", str(run_id), checkpoint.run_totals[run_id])]
        changes += [("positions", key, position or None) for key, position in self._changed_positions.items()]
        if self._changed_claims is not None:
            changes.append(("claims", "", self._changed_claims))
        if self._changed_window:
            changes.append(("window", "", self._changed_window))
        # A migration may lead to an equal network, so identity is compared.
        if checkpoint.network is not self._stored_network:
            changes += [
                ("network", "", serialize_network(checkpoint.network)),
                ("source_rules", "", checkpoint.source_rules),
            ]
            if self._stored_network is not None:
                changes.append(("window", "", None))  # It holds the state codes of the previous network.
        self._directory.commit_changes(changes)
        self._changed_positions, self._stored_network, self._has_unsynced_rows = {}, checkpoint.network, False
        self._changed_claims = self._changed_window = None

    def close(self) -> None:
        self._directory.close()

    def _read_checkpoint(self) -> None:
        stored = dict(self._directory.read_section("site", _StoredSite)).get("")
        if stored is None:
            return
        if stored.name != self._name:
            raise StorageError(
                f"The state directory {self.path} belongs to site {stored.name!r}, not {self._name!r}. "
                f"Pass `name={stored.name}`, or choose another `state_dir=` for different events."
            )
        network = deserialize_network(dict(self._directory.read_section("network", bytes))[""])
        self.checkpoint = Checkpoint(
            stored.incarnation,
            network,
            unpack_counts(stored.counts, network.cell_count),
            stored.event_count,
            stored.rejected_count,
            {int(run_id): total for run_id, total in self._directory.read_section("runs", int)},
            np.array(stored.imputed_totals) if stored.imputed_totals else None,
            _unpack_weights(stored.weights) if stored.weights else None,
            version_id=stored.version_id,
            source_rules=dict(self._directory.read_section("source_rules", SourceRules)).get("", SourceRules()),
            converted_event_count=stored.converted_event_count,
        )
        self._rejected_file_size = stored.rejected_file_size

    def _discard_uncommitted_rows(self) -> None:
        """Rows after the last commit will be read and rejected again. The user may also have shortened the file."""
        committed_size, self._rejected_file_size = self._rejected_file_size, 0
        with self._directory.translate_errors("write to"), contextlib.suppress(FileNotFoundError):
            self._rejected_file_size = min(committed_size, self.rejected_path.stat().st_size)
            os.truncate(self.rejected_path, self._rejected_file_size)
