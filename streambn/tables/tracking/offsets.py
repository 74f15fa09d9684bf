"""The table of how far each Kafka partition has been counted. Its encoded entries are a stored format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from msgspec import msgpack

KAFKA_SCHEME = "kafka://"

# Blocks until the partitions belong to the caller, or raises `StreambnError`.
ClaimPartitions: TypeAlias = Callable[[Sequence[str]], None]


def format_partition_key(cluster_id: str, topic: str, partition: int) -> str:
    """Return a partition's identity, which does not depend on the address by which its brokers are reached."""
    return f"{KAFKA_SCHEME}{cluster_id}/{topic}/{partition}"


def select_partition_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys of a position table that belong to partitions rather than to files."""
    return [key for key in keys if key.startswith(KAFKA_SCHEME)]


class OffsetTable:
    """The next offset of each partition. Records its changes for the caller to store with the counts."""

    def __init__(self, entries: Mapping[str, bytes], claim_partitions: ClaimPartitions | None = None) -> None:
        self._offsets = {key: msgpack.decode(entries[key], type=int) for key in select_partition_keys(entries)}
        self._claim_partitions = claim_partitions
        self._open_keys: set[str] = set()
        self._changed_keys: set[str] = set()

    def has_topic(self, topic: str) -> bool:
        """Return whether a topic of this name has been read before."""
        return any(key.rsplit("/", 2)[1] == topic for key in self._offsets)

    def open_partitions(self, keys: Iterable[str]) -> dict[str, int | None]:
        """Claim the partitions that no other source of this run reads, and return their offsets, or None if new."""
        offsets = {key: self._offsets.get(key) for key in keys if key not in self._open_keys}
        if self._claim_partitions and (new_keys := [key for key, offset in offsets.items() if offset is None]):
            self._claim_partitions(new_keys)
        self._open_keys.update(offsets)
        return offsets

    def put_offset(self, key: str, offset: int) -> None:
        if self._offsets.get(key) != offset:
            self._offsets[key] = offset
            self._changed_keys.add(key)

    def drain_changes(self) -> dict[str, bytes]:
        keys, self._changed_keys = self._changed_keys, set()
        return {key: msgpack.encode(self._offsets[key]) for key in keys}
