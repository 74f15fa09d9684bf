"""Which file each position belongs to after renames, rotations and compression. Nothing here changes the table.

A position belongs to one file, and a file to one position. So the unchanged files are matched first, and then each
log's remaining positions from the oldest, which keeps days with equal rows apart.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from streambn.tables.sources.names import is_backup_path, parse_log_path
from streambn.tables.tracking.file_state import FileState
from streambn.tables.tracking.positions import Position, PositionTable

_SECOND_NS = 10**9


class Assignment(NamedTuple):
    """`new_paths` are proven to hold no counted records. Each has a time that its file cannot predate."""

    moves: dict[Position, FileState]
    new_paths: dict[str, int]


def assign_positions(
    files: Mapping[str, FileState],
    positions: PositionTable,
    open_positions: Collection[Position],
    is_rotated: bool,
    find_file: Callable[[str], FileState | None],
) -> Assignment:
    """Match `files`, by path, to positions.

    The files of `open_positions` are open, so their inodes cannot have been reused. `is_rotated` declares that a log
    whose counted bytes are nowhere to be found has been rotated.
    """
    matcher = _Matcher(files, positions)
    logs = defaultdict(list)
    for file in files.values():
        logs[file.name.log_path].append(file)
        for position in positions.find_by_inode(file.inode):
            is_in_place = position.file_path == file.path and not position.is_retired
            is_unchanged = position.modification_time_ns == file.version.modification_time_ns
            if is_in_place and is_unchanged:
                matcher.add_match(position, file)
            elif not is_in_place and (is_unchanged or position in open_positions):
                matcher.match_first(position, [] if is_backup_path(file.path, position.file_path) else [file])
    new_paths: dict[str, int] = {}
    for log_path, members in logs.items():
        if (len(members) > 1 or members[0].path != log_path) and positions.find_by_log(log_path):
            members.sort(key=lambda file: file.name.order)
            matcher.match_log(log_path, members)
            new_paths |= matcher.find_missed_rotations(log_path, members, is_rotated)
    # A position of format 1 has no inode. It follows its file to another directory by name.
    uncounted_files = defaultdict(list)
    for path, file in files.items():
        if path not in matcher.owners and positions.get_position(path) is None:
            uncounted_files[path.rpartition("/")[2]].append(file)
    for position in positions if uncounted_files else ():
        if position.byte_count and not position.inode and not position.is_retired:
            same_name_files = uncounted_files.get(position.file_path.rpartition("/")[2])
            if same_name_files and find_file(position.file_path) is None:
                matcher.match_first(position, same_name_files)
    moves = {p: file for p, file in matcher.files_by_position.items() if p.is_retired or p.file_path != file.path}
    for position, file in moves.items():
        name = parse_log_path(position.file_path)
        is_rotation = position in open_positions or (file.name.log_path == name.log_path and file.name.rotation)
        if is_rotation and not position.is_retired and name.log_path == position.file_path not in matcher.owners:
            new_paths[position.file_path] = position.modification_time_ns
    return Assignment(moves, new_paths)


class _Matcher:
    def __init__(self, files: Mapping[str, FileState], positions: PositionTable) -> None:
        self.files_by_position: dict[Position, FileState] = {}
        self.owners: dict[str, Position] = {}
        self._files = files
        self._positions = positions

    def add_match(self, position: Position, file: FileState) -> None:
        self.files_by_position[position], self.owners[file.path] = file, position

    def match_first(self, position: Position, files: Iterable[FileState]) -> None:
        """Give an unmatched position the first free file that continues it. A declared copy of it counts as free."""
        if position in self.files_by_position:
            return
        for file in files:
            owner = self.owners.get(file.path)
            is_free = owner is None or (owner.lineage == position.lineage and not self._is_in_place(position))
            if is_free and file.continues_position(position):
                if owner:
                    del self.files_by_position[owner]
                self.add_match(position, file)
                return

    def match_log(self, log_path: str, members: list[FileState]) -> None:
        """Match the remaining positions of one log, whose files `members` lists from the oldest."""
        unmatched = [p for p in self._positions.find_by_log(log_path) if p not in self.files_by_position]
        unmatched.sort(key=lambda position: parse_log_path(position.file_path).order)
        members_by_rotation = defaultdict(list)
        for file in members:
            members_by_rotation[file.name.rotation].append(file)
        has_log = log_path in self._files or self._positions.get_position(log_path) is not None

        def list_targets(position: Position) -> Iterator[FileState]:
            """Yield the files that rotation can have made from the position's file, the oldest first."""
            name, own_file = parse_log_path(position.file_path), self._files.get(position.file_path)
            # A position of format 1 has no time that would tell its successor from an older file with equal rows.
            if own_file and not position.modification_time_ns:
                yield own_file
            if position.byte_count or name.rotation:
                is_renamed = not name.rotation or (name.is_numbered and has_log)
                for file in members if is_renamed else ():
                    is_older = file.name.order[:2] < name.order[:2] and file.name.is_numbered >= name.is_numbered
                    if is_older and _is_modified_since(file, position) and not self._is_backup(file, position):
                        yield file
            yield from [own_file] if own_file else []
            if position.byte_count or name.rotation:
                yield from members_by_rotation[name.rotation]

        for position in unmatched:
            time_ns = position.modification_time_ns
            self.match_first(position, (f for f in list_targets(position) if f.version.modification_time_ns == time_ns))
        # Any file continues a position that covers nothing, so those come last.
        unmatched.sort(key=lambda position: not position.byte_count)
        for position in (position for position in unmatched if position.byte_count):
            # Compression gives a file another inode, and a log keeps its own when it is copied and truncated.
            compression = parse_log_path(position.file_path).compression
            renamed = (
                f for f in list_targets(position) if (f.inode, f.name.compression) == (position.inode, compression)
            )
            self.match_first(position, (file for file in renamed if file.path != log_path))
        for position in unmatched:
            self.match_first(position, list_targets(position))
        if (own := self._positions.get_position(log_path)) and own.inode and own not in self.files_by_position:
            # Copytruncate leaves a copy without the last rows if they were written, and counted, after the copying.
            for file in members:
                is_free = file.path not in self.owners and file.version.modification_time_ns > own.creation_time_ns
                if file.name.rotation and is_free and file.may_be_prefix_of(own):
                    self.add_match(own, file)
                    return

    def find_missed_rotations(self, log_path: str, members: list[FileState], is_rotated: bool) -> dict[str, int]:
        """Return the rotated files that have been at `log_path` since its position was last recorded."""
        position = self._positions.get_position(log_path)
        if position is None:
            return {}
        target, log = self.files_by_position.get(position), self._files.get(log_path)
        if position.byte_count and not (target is not log if target else is_rotated and log):
            return {}
        matched = [file for file in members if file.path in self.owners and file.name.rotation]
        rotations = {file.name.rotation for file in matched}
        missed = {}
        for file in members:
            if file.name.rotation and file.name.rotation not in rotations and _is_modified_since(file, position):
                # The time decides, since some programs number upwards. Within one clock tick, the name does.
                is_later = file.version.modification_time_ns > position.modification_time_ns
                is_newer = not matched or file.name.order > matched[-1].name.order or is_later
                if is_newer and (position.byte_count or not self._is_backup(file, position)):
                    rotations.add(file.name.rotation)
                    missed[file.path] = position.modification_time_ns
        # The former position may have an open file, which would count these records too.
        is_log_new = missed and not position.byte_count and not (log and log.inode == position.inode)
        return missed | ({log_path: position.modification_time_ns} if is_log_new else {})

    def _is_in_place(self, position: Position) -> bool:
        file = None if position.is_retired else self._files.get(position.file_path)
        return file is not None and file.continues_position(position)

    def _is_backup(self, copy: FileState, position: Position) -> bool:
        """Return whether the position's own file can have been copied to `copy` and never truncated."""
        file = self._files.get(position.file_path)
        if file is None or file.inode != position.inode or not file.continues_position(position):
            return False
        order = file.compare_content(copy)
        return order == 1 or (order == 0 and file.version.modification_time_ns <= copy.version.modification_time_ns)


def _is_modified_since(file: FileState, position: Position) -> bool:
    """A compressor may keep only the whole seconds of the original's time."""
    time_ns = file.version.modification_time_ns
    return time_ns + (0 if time_ns % _SECOND_NS else _SECOND_NS - 1) >= (
        position.log_time_ns or position.modification_time_ns
    )
