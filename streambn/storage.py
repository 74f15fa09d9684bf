"""A state directory: a locked, versioned, checksummed key-value store on SQLite."""

import contextlib
import fcntl
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from msgspec import DecodeError, Struct, json, msgpack

from streambn.answers import format_time
from streambn.errors import StorageError
from streambn.networks.network import IntArray

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
DATABASE_NAME = "state.sqlite"
# SQLite takes a corrupt frame of its write-ahead log for an interrupted write, and silently drops all commits from
# there on. This file repeats the database's commit count, so that such a loss is detected.
COMMIT_COUNT_NAME = f"{DATABASE_NAME}-commits"
# A backup is marked outside its database, which thus keeps its format version.
_BACKUP_MARK_NAME = "backup.json"

Kind: TypeAlias = Literal["site", "coordinator"]
# Section, key, and the value to store as msgpack. None deletes the entry.
Change: TypeAlias = tuple[str, str, object]

_APPLICATION_IDS: dict[Kind, int] = {"site": 0x53424E53, "coordinator": 0x53424E43}
_Value = TypeVar("_Value")


class _BackupMark(Struct):
    time: datetime
    commit_count: int


def pack_counts(counts: IntArray) -> bytes:
    """Return counts as little-endian integers of the narrowest sufficient width."""
    return counts.astype(np.min_scalar_type(int(counts.max())).newbyteorder("<")).tobytes()


def unpack_counts(data: bytes, cell_count: int) -> IntArray:
    return np.frombuffer(data, f"<u{len(data) // cell_count}").astype(np.int64)


def _compute_checksum(section: str, key: bytes, value: bytes) -> int:
    # SQLite checks its own structure, but not the content of a value.
    return zlib.crc32(value, zlib.crc32(section.encode() + key))


def _pack_commit_count(commit_count: int) -> bytes:
    data = commit_count.to_bytes(8)
    return data + zlib.crc32(data).to_bytes(4)


class StateDirectory:
    """An open state directory. Any thread may use it, but `read_section` excludes no other."""

    def __init__(self, path: str | os.PathLike[str], kind: Kind | None, *, is_logged: bool = True) -> None:
        """With `kind=None`, open an existing directory of either kind."""
        self.path = Path(path).expanduser().absolute()
        self._kind = kind
        self._lock = threading.Lock()
        self._is_outdated = False
        with contextlib.ExitStack() as self._resources, self.translate_errors("open"):
            self._lock_directory()
            is_new = not (self.path / DATABASE_NAME).exists()
            if is_new and kind:
                self._create_database(kind)
            self._connection = sqlite3.connect(self.path / DATABASE_NAME, check_same_thread=False)
            self._resources.callback(self._connection.close)
            self._check_database()
            # This also lets a backup read beside the commits. The directory's lock excludes other writers.
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA synchronous = FULL")
            # On macOS, a plain fsync leaves the data in the drive's cache.
            self._connection.execute("PRAGMA fullfsync = ON")
            self._commit_count = dict(self.read_section("storage", int)).get("commit_count", 0)
            self._check_commit_count()
            self._backup_mark = self._read_backup_mark()
            self._resources = self._resources.pop_all()
        if is_logged:
            logger.info("State directory: %s (%s).", self.path, "new" if is_new else "existing")
            if self.backup_time:
                logger.warning("The state directory was restored to the backup of %s.", format_time(self.backup_time))

    @property
    def backup_time(self) -> datetime | None:
        """The time of the backup that this directory began as, if any."""
        return self._backup_mark.time if self._backup_mark else None

    def read_section(self, section: str, value_type: type[_Value]) -> Iterator[tuple[str, _Value]]:
        """Yield the keys and values of a section, in the order of their first writes."""
        with self.translate_errors("read"):
            query = "SELECT key, value FROM entries WHERE section = ? ORDER BY rowid"
            for key, value in self._connection.execute(query, (section,)):
                yield key.decode(errors="surrogatepass"), msgpack.decode(value, type=value_type)

    def read_value(self, section: str, key: str, value_type: type[_Value]) -> _Value:
        """Return the value of an entry that exists."""
        with self._lock, self.translate_errors("read"):
            query = "SELECT value FROM entries WHERE section = ? AND key = ?"
            [[value]] = self._connection.execute(query, (section, key.encode(errors="surrogatepass")))
            return msgpack.decode(value, type=value_type)

    def read_sizes(self, section: str) -> dict[str, int]:
        """Return the size in bytes of each value in a section."""
        with self._lock, self.translate_errors("read"):
            rows = self._connection.execute("SELECT key, length(value) FROM entries WHERE section = ?", (section,))
            return {key.decode(errors="surrogatepass"): size for key, size in rows}

    def commit_changes(self, changes: Iterable[Change]) -> None:
        """Apply all changes durably, or none of them."""
        with self._lock, self.translate_errors("write to"):
            if self._is_outdated:
                # An earlier release must refuse the directory instead of misreading the new entries.
                self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self._is_outdated = False
            self._write_changes(chain(changes, [("storage", "commit_count", self._commit_count + 1)]))
            self._commit_count += 1
            # This follows the commit and needs no fsync, because a count that lags is never taken for corruption.
            os.pwrite(self._count_descriptor, _pack_commit_count(self._commit_count), 0)

    def mark_backup(self, time: datetime) -> datetime:
        """Mark this directory as a backup, and return its time. A copy of an unchanged backup keeps its time."""
        if self._backup_mark is None or self._backup_mark.commit_count != self._commit_count:
            self._backup_mark = _BackupMark(time, self._commit_count)
            (self.path / _BACKUP_MARK_NAME).write_bytes(json.encode(self._backup_mark))
        return self._backup_mark.time

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    def _read_backup_mark(self) -> _BackupMark | None:
        path = self.path / _BACKUP_MARK_NAME
        with self.translate_errors("read"):
            return json.decode(path.read_bytes(), type=_BackupMark) if path.exists() else None

    def _write_changes(self, changes: Iterable[Change]) -> None:
        with self._connection:
            for section, key, value in changes:
                key_bytes = key.encode(errors="surrogatepass")
                if value is None:
                    self._connection.execute("DELETE FROM entries WHERE section = ? AND key = ?", (section, key_bytes))
                    continue
                value_bytes = msgpack.encode(value)
                self._connection.execute(
                    "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (section, key) "
                    "DO UPDATE SET checksum = excluded.checksum, value = excluded.value",
                    (section, key_bytes, _compute_checksum(section, key_bytes, value_bytes), value_bytes),
                )

    @contextlib.contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Convert failures of the file system and of SQLite to `StorageError`."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise StorageError(
                f"Cannot {action} the state directory {self.path}: {reason}. Nothing that was committed is lost. "
                "Check the free space and the permissions, and start again."
            ) from None
        except (sqlite3.DatabaseError, DecodeError, UnicodeDecodeError) as error:
            raise self._create_corruption_error(str(error)) from None

    def _lock_directory(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_RDONLY)
        self._resources.callback(os.close, self._descriptor)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(
                f"The state directory {self.path} is locked by a running process. "
                "Stop that process, or choose another `state_dir=`."
            ) from None
        self._resources.callback(self._unlock_directory, os.getpid())

    def _unlock_directory(self, owner_process_id: int) -> None:
        """Unlock explicitly, because a forked child keeps the descriptor open."""
        if os.getpid() == owner_process_id:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _create_database(self, kind: Kind) -> None:
        """Create the database under a temporary name, so that an incomplete one always means corruption."""
        for name in (f"{DATABASE_NAME}-wal", COMMIT_COUNT_NAME):
            if (self.path / name).exists():
                raise self._create_corruption_error(f"{DATABASE_NAME} is missing, but {name} exists")
        temporary_path = self.path / f"{DATABASE_NAME}.new"
        temporary_path.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(temporary_path)) as connection:
            connection.executescript(f"""
                PRAGMA journal_mode = MEMORY;
                PRAGMA fullfsync = ON;
                BEGIN;
                PRAGMA application_id = {_APPLICATION_IDS[kind]};
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE entries (section TEXT, key BLOB, checksum INTEGER, value BLOB, UNIQUE (section, key));
                COMMIT;
            """)
        temporary_path.rename(self.path / DATABASE_NAME)
        os.fsync(self._descriptor)

    def _check_database(self) -> None:
        [application_id] = self._connection.execute("PRAGMA application_id").fetchone()
        if application_id not in _APPLICATION_IDS.values():
            raise self._create_corruption_error(f"{DATABASE_NAME} is not a streambn database")
        self._kind = self._kind or ("site" if application_id == _APPLICATION_IDS["site"] else "coordinator")
        if application_id != _APPLICATION_IDS[self._kind]:
            raise StorageError(
                f"{self.path} is not the state directory of a {self._kind}. Choose another `state_dir=`."
            )
        [version] = self._connection.execute("PRAGMA user_version").fetchone()
        self._is_outdated = version < FORMAT_VERSION
        if version > FORMAT_VERSION:
            raise StorageError(
                f"The state directory {self.path} has format version {version}, and this release reads version "
                f"{FORMAT_VERSION}. Upgrade streambn."
            )
        try:
            [result] = self._connection.execute("PRAGMA integrity_check(1)").fetchone()
            if result != "ok":
                raise self._create_corruption_error("SQLite's integrity check failed")
            for section, key, checksum, value in self._connection.execute("SELECT * FROM entries"):
                if checksum != _compute_checksum(section, key, value):
                    raise self._create_corruption_error(f"an entry of section {section!r} has a wrong checksum")
        except (sqlite3.OperationalError, AttributeError, TypeError, ValueError):
            raise self._create_corruption_error("its table cannot be read") from None

    def _check_commit_count(self) -> None:
        """Open the commit count's file. It may be absent, empty or torn after a power failure, and is then ignored."""
        self._count_descriptor = os.open(self.path / COMMIT_COUNT_NAME, os.O_RDWR | os.O_CREAT, 0o666)
        self._resources.callback(os.close, self._count_descriptor)
        data = os.read(self._count_descriptor, len(_pack_commit_count(0)))
        expected_count = int.from_bytes(data[:8])
        if data == _pack_commit_count(expected_count) and self._commit_count < expected_count:
            raise self._create_corruption_error(
                f"it has only {self._commit_count:,} of its {expected_count:,} commits, so the write-ahead log "
                f"{DATABASE_NAME}-wal was damaged or deleted"
            )

    def _create_corruption_error(self, reason: str) -> StorageError:
        remedy = (
            "run the site on all its sources with `replace=True`"
            if self._kind == "site"
            else "start again: open sites restore their counts, and closed ones do when they are run again"
        )
        return StorageError(
            f"The state directory {self.path} is corrupt: {reason}. Restore a backup, or move it aside and {remedy}."
        )
