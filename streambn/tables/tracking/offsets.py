"""The table of how far each Kafka partition has been counted. Its encoded entries are a stored format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct, msgpack

KAFKA_SCHEME = "kafka://"

# Blocks until the partitions belong to the caller, or raises `StreambnError`.
ClaimPartitions: TypeAlias = Callable[[Sequence[str]], None]


def format_partition_key(cluster_id: str, topic: str, partition: int) -> str:
    """Return a partition's identity, which does not depend on the address by which its brokers are reached."""
    return f"{KAFKA_SCHEME}{cluster_id}/{topic}/{partition}"


def select_partition_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys of a position table that belong to partitions rather than to files."""
    return [key for key in keys if key.startswith(KAFKA_SCHEME)]


class PartitionPosition(Struct, frozen=True, array_like=True):
    """The next offset to count, and the evidence that the partition still holds the log that was counted.

    Format 1 stored only `next_offset`. `topic_id` is None if the brokers report none.
    """

    next_offset: int
    topic_id: str | None = None
    # These describe the last counted message. Transaction markers may lie between it and `next_offset`.
    message_offset: int | None = None
    leader_epoch: int = -1
    # The latest timestamp of any counted message.
    max_timestamp: int = -1


class OffsetTable:
    """The position of each partition. Records its changes for the caller to store with the counts."""

    def __init__(self, entries: Mapping[str, bytes], claim_partitions: ClaimPartitions | None = None) -> None:
        self._positions = {key: _decode_position(entries[key]) for key in select_partition_keys(entries)}
        self._claim_partitions = claim_partitions
        self._open_keys: set[str] = set()
        self._changed_keys: set[str] = set()

    def has_topic(self, topic: str) -> bool:
        """Return whether a topic of this name has been read before."""
        return any(key.rsplit("/", 2)[1] == topic for key in self._positions)

    def open_partitions(self, keys: Iterable[str]) -> list[str]:
        """Claim and return the partitions that have not been opened in this run."""
        opened_keys = [key for key in keys if key not in self._open_keys]
        if self._claim_partitions and (new_keys := [key for key in opened_keys if key not in self._positions]):
            self._claim_partitions(new_keys)
        self._open_keys.update(opened_keys)
        return opened_keys

    def get_position(self, key: str) -> PartitionPosition | None:
        return self._positions.get(key)

    def put_position(self, key: str, position: PartitionPosition) -> None:
        if self._positions.get(key) != position:
            self._positions[key] = position
            self._changed_keys.add(key)

    def drain_changes(self) -> dict[str, bytes]:
        keys, self._changed_keys = self._changed_keys, set()
        return {key: msgpack.encode(self._positions[key]) for key in keys}


def _decode_position(entry: bytes) -> PartitionPosition:
    position: int | PartitionPosition = msgpack.decode(entry, type=int | PartitionPosition)
    return PartitionPosition(position) if isinstance(position, int) else position
