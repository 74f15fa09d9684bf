"""What the coordinator's state machine asks its caller to do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from streambn.answers import HistoryRecord
from streambn.coordinator.migration.lineage import Lineage
from streambn.coordinator.records import SiteRecord, Tick
from streambn.errors import StreambnError
from streambn.networks.network import FloatArray
from streambn.protocol.codec import encode_message
from streambn.protocol.requests import create_refusal


@dataclass(frozen=True)
class SendFrame:
    route: bytes
    frame: bytes


@dataclass(frozen=True)
class CommitRecord:
    """With `is_snapshot`, the counts are exact, and the site's history is dropped unless they extend it."""

    record: SiteRecord
    is_snapshot: bool = False
    # The record replaces that of another incarnation, whose history is dropped.
    is_replacement: bool = False


@dataclass(frozen=True)
class CommitRemoval:
    """Delete the record and its history, and remember that its incarnation was removed."""

    record: SiteRecord


@dataclass(frozen=True)
class CommitTick:
    tick: Tick


@dataclass(frozen=True)
class CommitMigration:
    """Write the old records' counts to `count_path` if that is given, and then commit the rest in one transaction."""

    lineage: Lineage
    records: list[SiteRecord]
    old_records: list[SiteRecord]
    old_pseudo_counts: FloatArray
    count_path: Path | None


@dataclass(frozen=True)
class CommitHistoryRecord:
    """Call `add_record` in its turn among the commits, and then respond to `route` if there is one.

    It is slow, and no later instruction needs to wait for it except another commit.
    """

    add_record: Callable[[], HistoryRecord]
    route: bytes | None
    nonce: int


@dataclass(frozen=True)
class ComputeResponse:
    """Call `compute_frame`, which may be slow and reads immutable data only, and send its result."""

    route: bytes
    nonce: int
    compute_frame: Callable[[], bytes]


Commit: TypeAlias = CommitRecord | CommitRemoval | CommitTick | CommitMigration
Instruction: TypeAlias = SendFrame | Commit | CommitHistoryRecord | ComputeResponse


def encode_refusal(error: StreambnError, reply_to: int | None) -> bytes:
    return encode_message(create_refusal(error, reply_to))
