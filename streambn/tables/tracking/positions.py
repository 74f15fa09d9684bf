"""The table of how much of each file has been counted. Its encoded entries are a stored format."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import msgspec
from xxhash import xxh3_64

from streambn.errors import StorageError
from streambn.tables.sources.names import split_name
from streambn.tables.sources.s3 import create_path
from streambn.tables.tracking.line_samples import extend_sample
from streambn.tables.tracking.offsets import KAFKA_SCHEME

# With fewer bytes of records than this, two files can be equal by chance.
HEAD_RECORD_SIZE = 4096

_DIGEST_SIZE = 16
# Any run of counted lines is evidence of an edit, so a file that is read in bulk is sampled only at intervals.
_BULK_CHUNK_SIZE = 2**16
_BULK_SAMPLE_INTERVAL = 2**21


class Position(msgspec.Struct, frozen=True, array_like=True):
    """The counted start of a file, measured after decompression and in normalised text. Append new fields only.

    The head (header and first records) is hashed with SHA-256, and finds the candidates for a file. XXH3, which is
    many times faster, then verifies all the counted bytes.

    Attributes:
        path: The file's absolute path, or the object's URL.
        lineage: A random id, shared by the positions of files that are known to continue one another.
        byte_count: The number of bytes counted. They end inside a line if the last line had no line break.
        checksum: The 64-bit XXH3 hash of those bytes.
        header_size: The number of bytes before the first record.
        head_digest: The start of the SHA-256 of the first `head_size` bytes.
        ends_in_event: A last line without a line break was counted as an event.
        row_count: The number of Parquet rows counted. For Parquet, the bytes are those of the whole file.
        is_rotated: These bytes have moved to another path, so a file at `path` is a new one.
        line_sample: Hashes of the first and last counted lines, which reveal an edited version. Empty if unknown.
        entity_tag: The ETag of the S3 object at `path`, once it has been counted to its end.
    """

    path: bytes
    lineage: bytes
    byte_count: int
    checksum: int
    header_size: int
    head_digest: bytes
    ends_in_event: bool = False
    row_count: int = 0
    is_rotated: bool = False
    line_sample: bytes = b""
    entity_tag: str = ""

    @property
    def file_path(self) -> Path:
        return create_path(os.fsdecode(self.path))

    @property
    def full_head_size(self) -> int:
        return self.header_size + HEAD_RECORD_SIZE

    @property
    def head_size(self) -> int:
        return min(self.byte_count, self.full_head_size)

    @property
    def is_small(self) -> bool:
        return self.byte_count < self.full_head_size

    def matches_head(self, head: bytes) -> bool:
        """Return whether a file that starts with `head` has this position's head."""
        return len(head) >= self.head_size and _compute_digest(head[: self.head_size]) == self.head_digest

    def copy_to(self, path: Path) -> "Position":
        return msgspec.structs.replace(self, path=os.fsencode(path), is_rotated=False, entity_tag="")


def _compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_SIZE]


class Cursor:
    """Hashes the bytes of one file as they are consumed. Set `header_size` once the header has been consumed."""

    def __init__(self, lineage: bytes | None) -> None:
        self.lineage = lineage or os.urandom(8)
        self.byte_count = 0
        self._hash = xxh3_64()
        self.header_size: int | None = None
        self.ends_in_event = False
        self._head_hash = hashlib.sha256()
        self._line_sample = b""
        self._next_sample_size = 0

    def add_bytes(self, data: bytes) -> None:
        head_end = None if self.header_size is None else max(0, self.header_size + HEAD_RECORD_SIZE - self.byte_count)
        self._head_hash.update(data[:head_end])
        self._hash.update(data)
        self.byte_count += len(data)
        if self.header_size is not None and (len(data) < _BULK_CHUNK_SIZE or self.byte_count >= self._next_sample_size):
            self._line_sample = extend_sample(self._line_sample, data)
            if len(data) >= _BULK_CHUNK_SIZE:
                self._next_sample_size = self.byte_count + _BULK_SAMPLE_INTERVAL

    def compute_checksum(self, next_bytes: bytes) -> int:
        """Return the checksum that adding `next_bytes` would give."""
        next_hash = self._hash.copy()
        next_hash.update(next_bytes)
        return next_hash.intdigest()

    def get_position(self, path: Path) -> Position | None:
        """Return None until there is a record."""
        if self.header_size is None or self.byte_count <= self.header_size:
            return None
        digest = self._head_hash.digest()[:_DIGEST_SIZE]
        return Position(
            os.fsencode(path),
            self.lineage,
            self.byte_count,
            self._hash.intdigest(),
            self.header_size,
            digest,
            self.ends_in_event,
            line_sample=self._line_sample,
        )


@lru_cache
def _get_key(path: bytes) -> str:
    return quote(path)


def get_base_path(path: Path) -> Path:
    """Return the path that a file had before it was rotated and compressed."""
    return path.with_name(split_name(path.name).base)


class PositionTable:
    """Positions by path, with indices by content. Records its changes for the caller to store.

    The key of a path's current position is the URL-quoted path. When other content takes the path, a position that is
    not small is kept under a key made from its content, since its file may appear again under any name.
    """

    def __init__(self, entries: Mapping[str, bytes]) -> None:
        self._positions: dict[str, Position] = {}
        self._by_head: dict[bytes, dict[str, Position]] = defaultdict(dict)
        self._small_by_base_path: dict[Path, dict[str, Position]] = defaultdict(dict)
        self._head_sizes: dict[bool, set[int]] = {False: set(), True: set()}
        self._lineage_sizes: dict[bytes, int] = {}
        self._changed_keys: set[str] = set()
        self.max_head_size = 0
        for key, value in entries.items():
            if key.startswith(KAFKA_SCHEME):
                continue
            try:
                self._set_entry(key, msgspec.msgpack.decode(value, type=Position))
            except msgspec.DecodeError as error:
                raise StorageError(f"The stored position of {key} is corrupt: {error}.") from None
        self._changed_keys.clear()

    def get_position(self, path: Path) -> Position | None:
        return self._positions.get(_get_key(os.fsencode(path)))

    def put_position(self, position: Position) -> None:
        """Make `position` the current one of its path."""
        key = _get_key(position.path)
        previous_position = self._positions.get(key)
        if previous_position != position:
            if previous_position and previous_position.lineage != position.lineage:
                self.retire_position(position.file_path)
            self._set_entry(key, position)

    def mark_rotated(self, position: Position) -> None:
        self.put_position(msgspec.structs.replace(position, is_rotated=True))

    def mark_complete(self, path: Path, entity_tag: str) -> None:
        """Record that the position of `path` covers all of the object version `entity_tag`, if that is not empty."""
        if entity_tag and (position := self.get_position(path)):
            self.put_position(msgspec.structs.replace(position, entity_tag=entity_tag))

    def retire_position(self, path: Path) -> None:
        """Record that `path` no longer holds its counted bytes."""
        position = self.get_position(path)
        if position is None:
            return
        self._set_entry(_get_key(position.path), None)
        if not position.is_small and not any(
            other.lineage == position.lineage and other.byte_count >= position.byte_count
            for other in self._by_head.get(position.head_digest, {}).values()
        ):
            self._set_entry(f"{position.lineage.hex()}:{position.byte_count}", position)

    def find_by_head(self, head: bytes, is_small: bool = False) -> list[Position]:
        """Return the positions of the given kind whose head is the start of `head`."""
        positions: list[Position] = []
        head_hash, hashed_size = hashlib.sha256(), 0
        for size in sorted(size for size in self._head_sizes[is_small] if size <= len(head)):
            head_hash.update(head[hashed_size:size])
            hashed_size = size
            positions += self._by_head.get(head_hash.digest()[:_DIGEST_SIZE], {}).values()
        return [position for position in positions if position.is_small == is_small]

    def find_small_positions(self, base_path: Path) -> list[Position]:
        """Return the small positions of `base_path` and of its rotated and compressed names."""
        return [
            position for position in self._small_by_base_path.get(base_path, {}).values() if not position.is_rotated
        ]

    def is_overtaken(self, position: Position) -> bool:
        """Return whether another file has been counted past `position`."""
        return self._lineage_sizes.get(position.lineage, 0) > position.byte_count

    def drain_changes(self) -> dict[str, bytes]:
        """Return the entries changed since the last call, with an empty value for a deleted one."""
        keys, self._changed_keys = self._changed_keys, set()
        return {key: msgspec.msgpack.encode(self._positions[key]) if key in self._positions else b"" for key in keys}

    def _set_entry(self, key: str, position: Position | None) -> None:
        self._changed_keys.add(key)
        if previous_position := self._positions.pop(key, None):
            del self._by_head[previous_position.head_digest][key]
            if not self._by_head[previous_position.head_digest]:
                del self._by_head[previous_position.head_digest]
            if previous_position.is_small:
                del self._small_by_base_path[get_base_path(previous_position.file_path)][key]
        if position:
            self._positions[key] = self._by_head[position.head_digest][key] = position
            if position.is_small:
                self._small_by_base_path[get_base_path(position.file_path)][key] = position
            self._head_sizes[position.is_small].add(position.head_size)
            self.max_head_size = max(self.max_head_size, position.full_head_size)
            lineage_size = self._lineage_sizes.get(position.lineage, 0)
            self._lineage_sizes[position.lineage] = max(lineage_size, position.byte_count)
