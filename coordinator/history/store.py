"""History records in a state directory.

A record has an entry in the section `history`, under its time in milliseconds. Counts are rows of the section
`history_counts`, under TIME/SITE, and the sum over all sites has the empty name. A row is written only if the counts
have changed, so a site's counts in a record are its latest row at or before that record. A row keeps the
network that it was written for, and is converted when it is read.
"""

import contextlib
import logging
import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from msgspec import msgpack, structs

from streambn.answers import History, HistoryRecord, format_time
from streambn.coordinator.history import thinning, vectors
from streambn.coordinator.history.settings import HistorySettings
from streambn.counters.readings import Reading
from streambn.errors import ProtocolError, QueryError, format_names
from streambn.networks.migration.conversion import Migration
from streambn.networks.network import IntArray, Network
from streambn.networks.serialization import compress_network

logger = logging.getLogger(__name__)

_TOTAL_NAME = ""
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
# SQLite's page, an upper bound on a row's key and header, and one on its entry in the index.
_PAGE_SIZE = 4096
_ROW_OVERHEAD = _INDEX_OVERHEAD = 128

_Value = TypeVar("_Value")
_Changes: TypeAlias = list[tuple[str, str, object]]


class Directory(Protocol):
    """What `streambn.storage` provides."""

    def read_section(self, section: str, value_type: type[_Value]) -> Iterator[tuple[str, _Value]]: ...
    def read_value(self, section: str, key: str, value_type: type[_Value]) -> _Value: ...
    def read_sizes(self, section: str) -> dict[str, int]: ...
    def commit_changes(self, changes: Iterable[tuple[str, str, object]]) -> None: ...


class _Row(NamedTuple):
    time: int
    size: int


def convert_to_datetime(milliseconds: int) -> datetime:
    return _UNIX_EPOCH + milliseconds * _MILLISECOND


def convert_to_milliseconds(time: datetime) -> int:
    return (time - _UNIX_EPOCH) // _MILLISECOND


def _estimate_disk_size(value_size: int) -> int:
    row_size = value_size + _ROW_OVERHEAD
    page_share = _PAGE_SIZE // (_PAGE_SIZE // row_size) if row_size <= _PAGE_SIZE else row_size + _PAGE_SIZE
    return page_share + _INDEX_OVERHEAD


class HistoryStore:
    """Only the thread that writes the sites' records may call `add_record` and the `commit_` methods.

    Attributes:
        records: The committed records in order of time. The list is replaced, never changed.
        version: This grows whenever a site's records are dropped or the network changes, as the counts then do.
    """

    def __init__(
        self, directory: Directory, network: Network, settings: HistorySettings, migrations: Sequence[Migration] = ()
    ) -> None:
        self.network = network
        self._migrations = migrations
        self.settings = settings
        self.version = 0
        self._directory = directory
        self._lock = threading.Lock()
        self._records = {int(key): record for key, record in directory.read_section("history", HistoryRecord)}
        self.records = list(self._records.values())
        self._thinned_count = dict(directory.read_section("history_totals", int)).get("thinned_count", 0)
        self._size = sum(map(_estimate_disk_size, directory.read_sizes("history").values()))
        self._rows: dict[str, list[_Row]] = defaultdict(list)
        for key, size in directory.read_sizes("history_counts").items():
            time, _, name = key.partition("/")
            self._rows[name].append(_Row(int(time), _estimate_disk_size(size)))
        for rows in self._rows.values():
            rows.sort()
            self._size += sum(row.size for row in rows)

    def describe_history(self) -> History:
        return History(self.records, self.settings.interval, self._size, self.settings.max_size, self._thinned_count)

    def find_record(self, parameter: str, milliseconds: float) -> HistoryRecord:
        """Return the latest record at or before the time that `parameter` gave."""
        if not (records := self.records):
            raise QueryError("A time needs a history record, and there is none. Run `streambn history record`.")
        if index := bisect_right(records, milliseconds, key=lambda record: convert_to_milliseconds(record.time)):
            return records[index - 1]
        raise QueryError(f"`{parameter}=` is before the first history record, {format_time(records[0].time)}.")

    def list_sites(self) -> list[str]:
        with self._lock:
            return sorted(name for name, rows in self._rows.items() if rows and name != _TOTAL_NAME)

    @contextlib.contextmanager
    def hold_version(self, version: int) -> Iterator[None]:
        """Keep the history unchanged during the block, or raise an error if it is no longer at `version`."""
        with self._lock:
            if version != self.version:
                raise ProtocolError(
                    "A site was removed or replaced, or the network migrated, during the request. Try again.", "busy"
                )
            yield

    def read_vector(self, record_time: datetime, names: list[str] | None) -> IntArray:
        """Sum the counts of these sites, or of all. Call this inside `hold_version`."""
        if (time := convert_to_milliseconds(record_time)) not in self._records:
            raise ProtocolError("The history was thinned during the request. Try again.", "busy")
        rows = (self._read_row(name, time) for name in ([_TOTAL_NAME] if names is None else names))
        return sum(rows, vectors.create_zero_vector(self.network))

    def sum_readings(self, readings: Mapping[str, Reading], unanswered_sites: set[str]) -> IntArray:
        """Sum what a new record would hold for these sites. Call this inside `hold_version`."""
        total = vectors.create_zero_vector(self.network)
        for name, reading in readings.items():
            if name in unanswered_sites:
                total += self._select_latest(reading, self._read_row(name))
            else:
                total += vectors.convert_reading(self.network, reading)
        return total

    def add_record(self, time: int, readings: Mapping[str, Reading], unanswered_sites: set[str]) -> HistoryRecord:
        """Commit a record of all sites together with the thinning of older ones. It is later than any of those."""
        with self._lock:
            changes: _Changes = []
            if not self.records or self.records[-1].network != self.network.fingerprint:
                changes.append(("history_networks", self.network.fingerprint, compress_network(self.network)))
            time = max(time, next(reversed(self._records), 0) + 1)
            total = vectors.create_zero_vector(self.network)
            for name, reading in readings.items():
                previous = self._read_row(name)
                total += (vector := self._select_latest(reading, previous))
                if not np.array_equal(vector, previous):
                    changes.append(self._append_row(name, time, vector))
            changes.append(self._append_row(_TOTAL_NAME, time, total))
            fingerprint = self.network.fingerprint
            record = HistoryRecord(convert_to_datetime(time), int(total[0]), sorted(unanswered_sites), fingerprint)
            changes.append(self._set_record(time, record))
            self._commit_changes(changes + self._thin_records())
        if record.unanswered_sites:
            names = format_names(record.unanswered_sites)
            logger.warning("The history record %s has earlier counts of the sites %s.", format_time(record.time), names)
        return record

    def commit_site_changes(self, changes: _Changes, name: str, snapshot: Reading | None) -> None:
        """Commit `changes`, and with them drop the site's records unless `snapshot` extends its latest counts."""
        with self._lock:
            vector = None if snapshot is None else vectors.convert_reading(self.network, snapshot)
            if not self._rows.get(name) or (
                vector is not None and vectors.is_extension(self.network, vector, self._read_row(name))
            ):
                self._directory.commit_changes(changes)
                return
            self._commit_changes(changes + self._drop_site(name))
        logger.info("The earlier counts of site %r were dropped from the history.", name)

    def sum_known_counts(self, readings: Mapping[str, Reading]) -> IntArray:
        """Sum the sites' reported counts, each raised to the site's latest record."""
        with self._lock:
            rows = (
                np.maximum(vectors.convert_reading(self.network, one), self._read_row(name))
                for name, one in readings.items()
            )
            return sum(rows, vectors.create_zero_vector(self.network))

    def commit_migration(self, changes: Iterable[tuple[str, str, object]], migrations: Sequence[Migration]) -> None:
        """Commit `changes`, and from then on serve every record for the network that `migrations` end with."""
        with self._lock:
            self._directory.commit_changes(changes)
            self.network, self._migrations = migrations[-1].new, migrations
            self.version += 1

    def _select_latest(self, reading: Reading, previous: IntArray) -> IntArray:
        """Return a site's latest exact counts. Its reported ones may be inexact, or older than `previous`."""
        vector = vectors.convert_reading(self.network, reading)
        return (
            vector if reading.corrections is None and vectors.is_extension(self.network, vector, previous) else previous
        )

    def _read_row(self, name: str, time: float = np.inf) -> IntArray:
        rows = self._rows.get(name, [])
        if not (index := bisect_right(rows, time, key=attrgetter("time"))):
            return vectors.create_zero_vector(self.network)
        return vectors.unpack_vector(
            self._directory.read_value("history_counts", f"{rows[index - 1].time}/{name}", bytes), self._migrations
        )

    def _append_row(self, name: str, time: int, vector: IntArray) -> tuple[str, str, object]:
        data = vectors.pack_vector(vector, len(self._migrations))
        self._rows[name].append(row := _Row(time, _estimate_disk_size(len(msgpack.encode(data)))))
        self._size += row.size
        return "history_counts", f"{time}/{name}", data

    def _delete_rows(self, name: str, indices: slice) -> _Changes:
        rows = self._rows[name][indices]
        del self._rows[name][indices]
        self._size -= sum(row.size for row in rows)
        return [("history_counts", f"{row.time}/{name}", None) for row in rows]

    def _set_record(self, time: int, record: HistoryRecord | None) -> tuple[str, str, object]:
        if previous := self._records.get(time):
            self._size -= _estimate_disk_size(len(msgpack.encode(previous)))
        if record is None:
            del self._records[time]
        else:
            self._records[time] = record
            self._size += _estimate_disk_size(len(msgpack.encode(record)))
        return "history", str(time), record

    def _commit_changes(self, changes: _Changes) -> None:
        self._directory.commit_changes(changes)
        self.records = list(self._records.values())

    def _drop_site(self, name: str) -> _Changes:
        self.version += 1
        totals = {time: self._read_row(_TOTAL_NAME, time) - self._read_row(name, time) for time in self._records}
        changes = self._delete_rows(name, slice(None)) + self._delete_rows(_TOTAL_NAME, slice(None))
        for time, total in totals.items():
            names = [other for other in self._records[time].unanswered_sites if other != name]
            record = structs.replace(self._records[time], event_count=int(total[0]), unanswered_sites=names)
            changes += [self._append_row(_TOTAL_NAME, time, total), self._set_record(time, record)]
        return changes

    def _thin_records(self) -> _Changes:
        times, changes = list(self._records), _Changes()
        for time in thinning.list_expired_times(times):
            changes += self._delete_record(times, time)
        record_count = len(times)
        while self._size > self.settings.max_size and len(times) > 1:
            changes += self._delete_record(times, thinning.select_surplus_time(times))
        if len(times) < record_count:
            self._thinned_count += record_count - len(times)
            changes.append(("history_totals", "thinned_count", self._thinned_count))
            message = "The history was thinned from %s records to %s, to stay under `history_size=%s`."
            logger.warning(message, record_count, len(times), self.settings.max_size)
        if self._size > self.settings.max_size:
            logger.warning("The latest history record alone exceeds `history_size=`, with %s bytes.", f"{self._size:,}")
        return changes

    def _delete_record(self, times: list[int], time: int) -> _Changes:
        """Delete a record other than the last from `times` too, with the rows that neither of its neighbours reads."""
        index = bisect_left(times, time)
        del times[index]
        bounds = times[index - 1] if index else -1, times[index]
        changes = [self._set_record(time, None)]
        for name, rows in self._rows.items():
            start, stop = (bisect_right(rows, bound, key=attrgetter("time")) for bound in bounds)
            changes += self._delete_rows(name, slice(start, max(start, stop - 1)))
        return changes
