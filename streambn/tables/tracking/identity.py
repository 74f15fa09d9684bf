"""Where to start in a file, so that no record is counted twice and none is skipped.

`decide_start` is the table in docs/events.md, once `rotation` has moved each position to its file's present path. It
changes nothing, and depends only on its arguments.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.names import list_compression_variants
from streambn.tables.tracking.file_state import FileState
from streambn.tables.tracking.positions import Position, PositionTable


class Action(Enum):
    START = auto()
    RESUME = auto()
    # Count only what lies beyond the shared bytes.
    SKIP = auto()
    HOLD = auto()
    # A known file has been emptied, so there is nothing to judge yet.
    WAIT = auto()


class Decision(NamedTuple):
    """`other` is the position that the file has replaced, or that it repeats for `shared_size` bytes."""

    action: Action
    other: Position | None = None
    shared_size: int = 0


def decide_start(
    file: FileState, positions: PositionTable, options: ReadOptions, find_file: Callable[[str], FileState | None]
) -> Decision:
    """Judge `file`. `find_file` returns the file that is at a path now."""
    own = positions.get_position(file.path)
    decision = Decision(Action.RESUME if own else Action.START)
    if own and not file.continues_position(own):
        if len(file.read_head(own.header_size + 1)) <= own.header_size:
            return Decision(Action.WAIT, own)
        if not options.rotated:
            return Decision(Action.HOLD, own)
        decision, own = Decision(Action.START, own), None
    if own and (copy := positions.find_further_copy(own)):
        shared_size = _measure_overlap(file, copy, find_file, is_declared=True)
        if shared_size and (shared_size, copy.row_count) >= own.extent:
            return Decision(Action.SKIP, copy, shared_size)
    if own and not own.is_provisional:
        return decision

    candidates = [] if own and own.byte_count else _find_related_positions(file, positions)
    if options.duplicates != "count":
        candidates += positions.find_by_content(
            file.read_head(positions.max_head_size), lambda: file.whole_content.milestones
        )
    candidates = sorted((p for p in candidates if p.file_path != file.path), key=lambda p: p.extent, reverse=True)
    file.compute_checksums([p.byte_count + extra for p in candidates for extra in (0, 1)])
    for other in candidates:
        if shared_size := _measure_overlap(file, other, find_file):
            action = {"count": decision.action, "skip": Action.SKIP, None: Action.HOLD}[options.duplicates]
            return Decision(action, other, shared_size)
    if file.compacted_position and options.duplicates is None:
        return Decision(Action.HOLD, file.compacted_position, file.version.size)
    return decision


def _find_related_positions(file: FileState, positions: PositionTable) -> list[Position]:
    """Return the positions that the file may repeat even with a few bytes, because of its inode or its name."""
    related = [*positions.find_by_inode(file.inode), *map(positions.get_position, list_compression_variants(file.path))]
    log_position = positions.get_position(file.name.log_path)
    # A rotation name that appears while the log goes on is a backup, a repetitive day, or copytruncate half done.
    if log_position and log_position.creation_time_ns < file.version.change_time_ns:
        related.append(log_position)
    return [position for position in related if position and position.byte_count]


def _measure_overlap(
    file: FileState, other: Position, find_file: Callable[[str], FileState | None], is_declared: bool = False
) -> int:
    """Return the number of counted bytes that `file` shares as a prefix or an extension of `other`, or else 0."""
    is_extension = file.continues_position(other)
    if file.is_parquet or (is_extension and is_declared):
        return other.byte_count * is_extension
    size = other.byte_count if is_extension else file.whole_content.byte_count
    if not is_extension and not other.header_size < size < other.byte_count:
        return 0
    if not other.is_retired and (original := find_file(other.file_path)):
        is_related = file.compare_content(original) is not None
        if original.continues_position(other):
            return size * is_related
    return size * (is_extension or file.may_be_prefix_of(other))
