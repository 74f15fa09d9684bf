"""Following of files as they grow, are rotated and appear in directories.

An open file's inode cannot be reused, so it proves a rename. Any other change is judged exactly as after a restart.
"""

import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streambn.errors import SourceError
from streambn.tables.file_reader import FileReader
from streambn.tables.rows import Rows
from streambn.tables.sources.files import (
    EventFile,
    FileVersion,
    IncompleteFileError,
    RewrittenFileError,
    get_file_version,
    open_event_file,
    resolve_path,
)
from streambn.tables.sources.listing import Sources, list_file_versions, list_log_files, list_names
from streambn.tables.sources.names import is_backup_path, parse_log_path
from streambn.tables.tracking.positions import Position
from streambn.tables.tracking.tracker import FileTracker, MovedFileError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.02

_MAX_OPEN_FILES = 128
# Of listing the sources, and of judging one file.
_MAX_TIME_SHARE = 0.1
# Lets a program finish copying, compressing or writing a file that is not a growing log.
_SETTLE_SECONDS = 0.5
_DELETED_FILE_IDLE_SECONDS = 5.0

_Inode = tuple[int, int]


@dataclass(eq=False)
class _FollowedFile:
    file: EventFile
    inode: _Inode
    original_path: str
    position: Position | None = None
    reader: FileReader | None = None
    decision_time: float = 0.0
    # The file was deleted, or renamed to something that is no source.
    is_detached: bool = False
    # The version that has been read to its end.
    read_version: FileVersion | None = None

    @property
    def is_appendable(self) -> bool:
        return not self.file.compression and self.file.format != "parquet"

    @property
    def is_moved(self) -> bool:
        return not self.is_detached and not self.is_at(self.file.path)

    @property
    def is_deleted(self) -> bool:
        return not os.fstat(self.file.descriptor).st_nlink

    def is_at(self, path: str) -> bool:
        return (version := get_file_version(path)) is not None and version.inode == self.inode


class FileFollower:
    """Takes turns between files. `is_idle` says that the last `read_round` left nothing to read at once."""

    def __init__(self, sources: Sources, tracker: FileTracker) -> None:
        self.is_idle = False
        self._sources = sources
        self._tracker = tracker
        self._table = tracker.table
        self._files: dict[_Inode, _FollowedFile] = {}
        self._listed_inodes: dict[str, _Inode] = {}
        self._log_paths = {parse_log_path(resolve_path(name)).log_path for name in sources.files}
        self._log_directory_versions = dict.fromkeys(str(Path(path).parent) for path in self._log_paths)
        self._log_versions: dict[str, FileVersion] = {}
        self._located_names: list[str] = []
        self._located_rotated_paths: set[str] = set()
        self._closed_versions: dict[str, FileVersion] = {}
        self._unopened_names: list[str] = []
        # The files that have been read up to a last line without a line break.
        self._unterminated_paths: dict[_Inode, str] = {}
        self._scan_time = 0.0
        tracker.list_open_positions = lambda: set(filter(None, map(self._get_own_position, self._files.values())))

    def read_round(self) -> Iterator[Rows]:
        """Yield up to one chunk from each file."""
        self.is_idle = True
        if time.monotonic() >= self._scan_time:
            self._scan_sources()
        self._open_files()
        for followed in list(self._files.values()):
            if followed.inode in self._files:
                yield from self._read_file(followed)

    def close(self) -> None:
        for inode in self._unterminated_paths.keys() & self._listed_inodes.values():
            logger.warning(
                "The last line of %s has no line break and was not counted. "
                "If it is complete, add the line break or run without `follow=True`.",
                self._unterminated_paths[inode],
            )
        while self._files:
            self._files.popitem()[1].file.close()

    def _scan_sources(self) -> None:
        start_time, tracker = time.monotonic(), self._tracker
        versions = list_file_versions(self._sources, tracker.options.format)
        rotated_versions = {path: version for path in tracker.rotated_paths if (version := get_file_version(path))}
        inodes = {name: version.inode for name, version in (self._list_logs() | rotated_versions | versions).items()}
        self._scan_time = start_time + max(POLL_SECONDS, (time.monotonic() - start_time) / _MAX_TIME_SHARE)
        moved_files = [followed for followed in self._files.values() if followed.is_moved]
        if moved_files or inodes != self._listed_inodes or tracker.rotated_paths != self._located_rotated_paths:
            versions = tracker.locate_files(versions, self._sources.files)
            self._listed_inodes, self._located_names = inodes, list(versions)
            self._located_rotated_paths = set(tracker.rotated_paths)
            for followed in moved_files:
                self._apply_move(followed)
        versions = rotated_versions | versions
        changed_paths = set(tracker.holds.review_holds())
        for followed in self._files.values():
            if followed.file.path in changed_paths:
                followed.read_version = None
        self._closed_versions = {
            name: version
            for name, version in self._closed_versions.items()
            if versions.get(name) == version and not (changed_paths and resolve_path(name) in changed_paths)
        }
        self._unopened_names = [
            name
            for name in reversed(self._located_names)
            if name in versions and name not in self._closed_versions and versions[name].inode not in self._files
        ]

    def _list_logs(self) -> dict[str, FileVersion]:
        """Return all files of the named logs. A copytruncate between two reads may show only as a new rotated file."""
        versions = {directory: get_file_version(directory) for directory in self._log_directory_versions}
        if versions != self._log_directory_versions:
            self._log_directory_versions, self._log_versions = versions, list_log_files(self._log_paths)
        return self._log_versions

    def _get_own_position(self, followed: _FollowedFile) -> Position | None:
        """A position passes to another file that continues it, such as a compressed copy."""
        position = followed.position
        return position if position and position in self._table and position.inode == followed.inode[1] else None

    def _apply_move(self, followed: _FollowedFile) -> None:
        position, path = self._get_own_position(followed), followed.file.path
        if position is None:
            followed.read_version = None
            self._close_file(followed)
            return
        if not position.is_retired and position.file_path != path:
            followed.file.path = followed.file.name = position.file_path
            return
        followed.is_detached = True
        if not position.is_retired and not followed.is_deleted:
            directory = Path(path).parent
            sibling_paths = (str(directory / name) for name in list_names(directory))
            if not any(is_backup_path(sibling, path) and followed.is_at(sibling) for sibling in sibling_paths):
                self._table.mark_rotated(position)

    def _open_files(self) -> None:
        while self._unopened_names and (len(self._files) < _MAX_OPEN_FILES or self._close_idle_file()):
            name = self._unopened_names.pop()
            try:
                file = open_event_file(name, self._tracker.options.format, self._tracker.stop)
            except SourceError:
                if get_file_version(name):
                    raise
                continue
            if (inode := file.get_version().inode) in self._files:
                file.close()
            else:
                self._files[inode] = _FollowedFile(file, inode, file.path)

    def _close_idle_file(self) -> bool:
        idle_files = [(f.read_version.change_time_ns, inode) for inode, f in self._files.items() if f.read_version]
        for _, inode in sorted(idle_files):
            followed = self._files[inode]
            if followed.file.get_version() == followed.read_version:
                self._close_file(followed)
                return True
        return False

    def _close_file(self, followed: _FollowedFile) -> None:
        del self._files[followed.inode]
        if followed.read_version:
            self._closed_versions[followed.file.name] = followed.read_version
        followed.file.close()

    def _read_file(self, followed: _FollowedFile) -> Iterator[Rows]:
        version = followed.file.get_version()
        if version == followed.read_version:
            if followed.is_detached and followed.is_deleted and _get_idle_seconds(version) > _DELETED_FILE_IDLE_SECONDS:
                yield from self._finish_file(followed)
        elif followed.is_moved:
            self._scan_time, self.is_idle = 0, False  # The position's path must be corrected first.
        elif followed.is_detached or not self._needs_decision(followed):
            yield from self._read_chunk(followed, followed.is_appendable)
        elif time.monotonic() >= followed.decision_time and self._is_settled(followed, version):
            yield from self._start_reading(followed, version)

    def _needs_decision(self, followed: _FollowedFile) -> bool:
        position = self._get_readable_position(followed)
        if not (position and followed.reader):
            return True
        return followed.reader.is_idle and (position.is_provisional or not position.byte_count)

    def _get_readable_position(self, followed: _FollowedFile) -> Position | None:
        position = self._get_own_position(followed)
        return None if position is None or self._table.find_further_copy(position) else position

    def _is_settled(self, followed: _FollowedFile, version: FileVersion) -> bool:
        path = followed.file.path
        may_be_copy = not followed.is_appendable or self._table.get_position(parse_log_path(path).log_path)
        return bool(
            self._table.get_position(path) or not may_be_copy or abs(_get_idle_seconds(version)) >= _SETTLE_SECONDS
        )

    def _start_reading(self, followed: _FollowedFile, version: FileVersion) -> Iterator[Rows]:
        files = list(self._files.values())
        predecessors = [f for f in files[: files.index(followed)] if f.original_path == followed.file.path]
        for predecessor in predecessors:
            while predecessor.inode in self._files and predecessor.read_version != predecessor.file.get_version():
                yield from self._read_chunk(predecessor, follow=True)
        start_time = time.monotonic()
        try:
            followed.reader = self._tracker.create_reader(followed.file)
        except MovedFileError:
            return
        followed.decision_time = start_time + (time.monotonic() - start_time) / _MAX_TIME_SHARE
        followed.position = followed.reader.position if followed.reader else followed.position
        for predecessor in predecessors if version.size else ():
            yield from self._finish_file(predecessor)
        # Until the writer uses the new file, it may still append to the old one.
        if followed.reader and version.size:
            yield from self._read_chunk(followed, followed.is_appendable)
        else:
            followed.reader, followed.read_version = None, version

    def _finish_file(self, followed: _FollowedFile) -> Iterator[Rows]:
        """Read a file that gets no more lines, including a last line without a line break, and close it."""
        while followed.inode in self._files:
            yield from self._read_chunk(followed, follow=False)

    def _read_chunk(self, followed: _FollowedFile, follow: bool) -> Iterator[Rows]:
        """Unless `follow`, close the file at its end."""
        version, followed.read_version = followed.file.get_version(), None
        self._unterminated_paths.pop(followed.inode, None)
        if (position := self._get_readable_position(followed)) is None:
            self._close_file(followed)  # If it is still a source, it is opened again.
            return
        reader = followed.reader = followed.reader or self._tracker.resume_file(followed.file, position)
        if reader.is_idle or follow != followed.is_appendable:
            reader.source.raw.end_offset = None
        try:
            yield from reader.read_chunk(follow)
        except RewrittenFileError:
            followed.reader, followed.position, self.is_idle = None, None, False
            return
        except IncompleteFileError as error:
            logger.warning("%s It will be read again if it changes.", error)
            reader.is_idle = True
        end_offset = reader.source.raw.end_offset
        if not reader.is_idle or (end_offset is not None and end_offset < version.size):
            # A final end that was only the limit cannot be continued.
            followed.reader, self.is_idle = reader if follow or not reader.is_idle else None, False
            return
        followed.read_version = version
        if not follow:
            self._close_file(followed)
        elif reader.has_uncounted_line:
            self._unterminated_paths[followed.inode] = followed.file.path


def _get_idle_seconds(version: FileVersion) -> float:
    return time.time() - version.change_time_ns / 1e9
