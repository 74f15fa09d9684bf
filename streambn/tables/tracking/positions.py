"""The table of how much of each file has been counted. Its encoded entries are a stored format."""

import hashlib
import os
import time
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from xxhash import xxh3_64

from streambn.errors import StorageError
from streambn.tables.sources.names import parse_log_path
from streambn.tables.tracking.offsets import KAFKA_SCHEME

# With fewer bytes of records than this, two files are often equal by chance.
HEAD_RECORD_SIZE = 4096
# Parquet compresses thousands of rows to less than that, so about as many rows as text would have suffice.
_HEAD_ROW_COUNT = 256

_DIGEST_SIZE = 16
_MILESTONE_HASH_SIZE = 4
_LAST_SUFFIX = b"\xff" * 16

_quote_path = lru_cache(quote)


def create_lineage() -> bytes:
    return os.urandom(8)


class Position(msgspec.Struct, array_like=True, eq=False):
    """The counted start of a file, measured after decompression and in normalised text. Append new fields only.

    Attributes:
        path: The file's absolute path, or the object's URL.
        lineage: A random id, shared by the positions of files that were declared copies of one another.
        byte_count: The number of bytes counted. They end inside a line if the last line had no line break.
        checksum: The 64-bit XXH3 hash of those bytes.
        header_size: The number of bytes before the first record.
        head_digest: The start of the SHA-256 of the header and the first `HEAD_RECORD_SIZE` counted bytes after it.
        ends_in_event: A last line without a line break was counted as an event.
        row_count: The number of Parquet rows counted. For Parquet, the bytes are those of the whole file.
        is_retired: The file has left `path`.
        entity_tag: The ETag of the S3 object at `path`, once it has been counted to its end.
        inode: The file's inode number, or 0 if it is unknown.
        modification_time_ns: The file's modification time just before it was last read, or 0 if it is unknown.
        creation_time_ns: When this position was created.
        milestones: Short hashes of the prefixes whose sizes grow by 1/32 each. They outlive the file.
        is_distinct: A rotation has proved that the file is no copy.
        log_time_ns: The last known modification time of the log that the file was rotated from, or 0. With
            copytruncate, logrotate gives the compressed file the log's time, which precedes that of the plain copy.
    """

    path: bytes
    lineage: bytes = msgspec.field(default_factory=create_lineage)
    byte_count: int = 0
    checksum: int = 0
    header_size: int = 0
    head_digest: bytes = b""
    ends_in_event: bool = False
    row_count: int = 0
    is_retired: bool = False
    reserved: bytes = b""
    entity_tag: str = ""
    inode: int = 0
    modification_time_ns: int = 0
    creation_time_ns: int = 0
    milestones: bytes = b""
    is_distinct: bool = False
    log_time_ns: int = 0

    @property
    def file_path(self) -> str:
        return os.fsdecode(self.path)

    @property
    def head_size(self) -> int:
        return self.header_size + HEAD_RECORD_SIZE

    @property
    def is_small(self) -> bool:
        return self.byte_count < self.head_size and self.row_count < _HEAD_ROW_COUNT

    @property
    def is_provisional(self) -> bool:
        """Whether the file is judged again as it grows."""
        return self.is_small and not self.is_distinct

    @property
    def extent(self) -> tuple[int, int]:
        return self.byte_count, self.row_count

    def get_progress(self) -> dict[str, Any]:
        """Return the fields that describe the counted content, rather than the file."""
        names = "byte_count", "checksum", "header_size", "head_digest", "ends_in_event", "row_count", "milestones"
        return {name: getattr(self, name) for name in names}


def compute_digest(head: bytes) -> bytes:
    return hashlib.sha256(head).digest()[:_DIGEST_SIZE]


class Cursor:
    """Hashes the bytes of one file as they are consumed. Set `header_size` once the header has been consumed."""

    def __init__(self, header_size: int | None = None) -> None:
        self.byte_count = 0
        self.header_size = header_size
        self.ends_in_event = False
        self.milestones = b""
        self._milestone_size = HEAD_RECORD_SIZE
        self._hash = xxh3_64()
        self._head_hash = hashlib.sha256()

    def add_bytes(self, data: bytes) -> None:
        view = memoryview(data)
        head_end = None if self.header_size is None else max(0, self.header_size + HEAD_RECORD_SIZE - self.byte_count)
        self._head_hash.update(view[:head_end])
        while (size := self._milestone_size - self.byte_count) <= len(view):
            self._hash.update(view[:size])
            self.milestones += self._hash.digest()[:_MILESTONE_HASH_SIZE]
            view, self.byte_count = view[size:], self._milestone_size
            self._milestone_size += self._milestone_size // 32
        self._hash.update(view)
        self.byte_count += len(view)

    def compute_checksum(self, next_bytes: bytes = b"") -> int:
        """Return the checksum that adding `next_bytes` would give."""
        next_hash = self._hash.copy()
        next_hash.update(next_bytes)
        return next_hash.intdigest()

    def get_position(self) -> Position | None:
        """Return a position without a file, or None until there is a record."""
        if self.header_size is None or self.byte_count <= self.header_size:
            return None
        content = self.byte_count, self._hash.intdigest(), self.header_size, self._head_hash.digest()[:_DIGEST_SIZE]
        return Position(b"", b"", *content, self.ends_in_event, milestones=self.milestones)


class PositionTable:
    """Positions by path, log, inode and content. Records its changes for the caller to store.

    A position is one object for as long as it belongs to one file, and changes only through `update_position`. Its key
    is its URL-quoted path. A retired position is kept under another key, since its file may appear again.
    """

    def __init__(self, entries: Mapping[str, bytes]) -> None:
        # The files that are not counted until they diverge or an option declares what they are.
        self.held_paths: set[str] = set()
        self._positions: dict[str, Position] = {}
        self._keys: dict[Position, str] = {}
        self._groups: dict[str | int | bytes, dict[Position, None]] = defaultdict(dict)
        self._sorted_content_keys: list[bytes] = []
        self._head_sizes: set[int] = set()
        self._furthest_copies: dict[bytes, Position] = {}
        self._changed_keys: set[str] = set()
        former_paths = []
        for key, value in entries.items():
            if not key.startswith(KAFKA_SCHEME):
                try:
                    position = msgspec.msgpack.decode(value, type=Position)
                except msgspec.DecodeError as error:
                    raise StorageError(f"The stored position of {key} is corrupt: {error}.") from None
                is_current = key == quote(position.path)
                # Format 1 left a rotated file's position at its former path, to say that the next file there is new.
                former_paths += [position.file_path] * (is_current and position.is_retired)
                position.is_retired, position.reserved = not is_current, b""
                self._insert_position(position, key)
        self._changed_keys.clear()
        for path in former_paths:
            self.create_position(path, is_distinct=True, modification_time_ns=time.time_ns())

    def __iter__(self) -> Iterator[Position]:
        return iter(self._keys)

    def __contains__(self, position: Position) -> bool:
        return position in self._keys

    def get_position(self, path: str) -> Position | None:
        return self._positions.get(_quote_path(os.fsencode(path)))

    def find_by_log(self, log_path: str) -> list[Position]:
        """Return the positions at `log_path` and at its rotated and compressed names."""
        return list(self._groups.get(log_path, ()))

    def find_by_inode(self, inode: int) -> list[Position]:
        return list(self._groups.get(inode, ()))

    @property
    def max_head_size(self) -> int:
        return max(self._head_sizes, default=0)

    def find_by_content(self, head: bytes, compute_milestones: Callable[[], bytes]) -> list[Position]:
        """Return the positions that agree with a file in their head, and in the milestones that both have."""
        keys, sorted_keys = [], self._sorted_content_keys
        for digest in {compute_digest(head[:size]) for size in self._head_sizes}:
            index = bisect_left(sorted_keys, digest)
            if index < len(sorted_keys) and sorted_keys[index].startswith(digest):
                key = digest + compute_milestones()
                keys += [key[:size] for size in range(len(digest), len(key), _MILESTONE_HASH_SIZE)]
                keys += sorted_keys[bisect_left(sorted_keys, key) : bisect_left(sorted_keys, key + _LAST_SUFFIX)]
        return [position for key in keys for position in self._groups.get(key, ())]

    def find_further_copy(self, position: Position) -> Position | None:
        """Return the position of a declared copy that has been counted past `position`."""
        copy = self._furthest_copies[position.lineage]
        return copy if copy.extent > position.extent and copy.lineage == position.lineage else None

    def create_position(self, path: str, **fields: Any) -> Position:
        """Add a position that covers nothing, and retire the earlier one at `path`."""
        position = Position(os.fsencode(path), creation_time_ns=time.time_ns(), **fields)
        self._insert_position(position)
        return position

    def update_position(self, position: Position, **fields: Any) -> None:
        """Set `fields`. A position that takes a path retires the earlier one there."""
        if any(getattr(position, name) != value for name, value in fields.items()):
            self._remove_position(position)
            for name, value in fields.items():
                setattr(position, name, value)
            if position.byte_count or position.inode or not position.is_retired:
                self._insert_position(position)

    def mark_rotated(self, position: Position) -> None:
        """Record that the position's file has left its path, so that the next content there is new."""
        self.update_position(position, is_retired=True)
        if not parse_log_path(position.file_path).is_numbered:
            self.create_position(
                position.file_path, is_distinct=True, modification_time_ns=position.modification_time_ns
            )

    def drain_changes(self) -> dict[str, bytes]:
        """Return the entries changed since the last call, with an empty value for a deleted one."""
        keys, self._changed_keys = self._changed_keys, set()
        return {key: msgspec.msgpack.encode(self._positions[key]) if key in self._positions else b"" for key in keys}

    def _insert_position(self, position: Position, key: str = "") -> None:
        key = key or f"{position.lineage.hex()}:" * position.is_retired + _quote_path(position.path)
        if previous := self._positions.get(key):
            self._remove_position(previous)
            if previous.byte_count and not previous.is_retired:
                previous.is_retired = True
                self._insert_position(previous)
        self._positions[key], self._keys[position] = position, key
        self._changed_keys.add(key)
        for group in _list_groups(position):
            if isinstance(group, bytes) and group not in self._groups:
                insort(self._sorted_content_keys, group)
            self._groups[group][position] = None
        if not position.is_small:
            self._head_sizes.add(position.head_size)
        if position.extent >= self._furthest_copies.get(position.lineage, position).extent:
            self._furthest_copies[position.lineage] = position

    def _remove_position(self, position: Position) -> None:
        if key := self._keys.pop(position, None):
            del self._positions[key]
            self._changed_keys.add(key)
            for group in _list_groups(position):
                del self._groups[group][position]
                if not self._groups[group]:
                    del self._groups[group]
                    if isinstance(group, bytes):
                        del self._sorted_content_keys[bisect_left(self._sorted_content_keys, group)]


def _list_groups(position: Position) -> list[str | int | bytes]:
    groups: list[str | int | bytes] = [position.inode] if position.inode else []
    groups += [] if position.is_retired else [parse_log_path(position.file_path).log_path]
    return groups if position.is_small else [*groups, position.head_digest + position.milestones]
