"""Following of files as they grow, are rotated and appear in directories.

Inodes are used only while a file is open, when they cannot be reused. Any other change makes the follower match the
file's content again, exactly as after a restart.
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
)
from streambn.tables.sources.listing import Sources, list_event_files
from streambn.tables.sources.names import may_be_rotation
from streambn.tables.tracking.positions import Position, get_base_path
from streambn.tables.tracking.resumption import Resumer, UnverifiedCopyError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.02

_MAX_OPEN_FILES = 128
_MAX_SCAN_TIME_SHARE = 0.1
# Lets a program finish copying, compressing or writing a file that is not a growing log.
_SETTLE_SECONDS = 0.5
_DELETED_FILE_IDLE_SECONDS = 5.0


@dataclass(eq=False)
class _FollowedFile:
    file: EventFile
    original_path: Path
    start_time: float
    reader: FileReader | None = None
    is_detached: bool = False
    # The version that has been read to its end.
    read_version: FileVersion | None = None

    @property
    def is_appendable(self) -> bool:
        return not self.file.compression and self.file.format != "parquet"


class FileFollower:
    """Takes turns between files. `is_idle` says that the last `read_round` left nothing to read at once."""

    def __init__(self, sources: Sources, resumer: Resumer) -> None:
        self.is_idle = False
        self._sources = sources
        self._resumer = resumer
        self._table = resumer.table
        self._given_format = resumer.content.options.format
        self._files: dict[tuple[int, int], _FollowedFile] = {}
        self._closed_versions: dict[tuple[int, int], tuple[str, FileVersion]] = {}
        self._unopened_names: list[str] = []
        # The files that have been read up to a last line without a line break.
        self._unterminated_paths: dict[tuple[int, int], Path] = {}
        self._next_scan_time = 0.0

    def read_round(self) -> Iterator[Rows]:
        """Yield up to one chunk from each file."""
        self.is_idle = True
        if time.monotonic() >= self._next_scan_time:
            yield from self._scan_sources()
        self._open_files()
        for inode, followed in list(self._files.items()):
            if inode in self._files:
                yield from self._read_file(followed)

    def close(self) -> None:
        for inode, path in self._unterminated_paths.items():
            if inode in self._files or inode in self._closed_versions:
                logger.warning(
                    "The last line of %s has no line break and was not counted. "
                    "If it is complete, add the line break or run without `follow=True`.",
                    self._files[inode].file.path if inode in self._files else path,
                )
        while self._files:
            self._files.popitem()[1].file.close()

    def _scan_sources(self) -> Iterator[Rows]:
        start_time = time.monotonic()
        rotated_paths = self._resumer.rotated_paths
        rotated_paths -= {path for path in rotated_paths if not path.exists()}
        names = [
            *self._sources.files,
            *list_event_files(self._sources.directories, self._given_format),
            *map(str, rotated_paths),
        ]
        versions = {name: version for name in names if (version := get_file_version(name))}
        names_by_inode = {version.inode: name for name, version in reversed(versions.items())}
        self._closed_versions = {
            inode: item for inode, item in self._closed_versions.items() if inode in names_by_inode
        }
        changed_names = [
            name
            for name, version in versions.items()
            if names_by_inode[version.inode] == name
            and version.inode not in self._files
            and self._closed_versions.get(version.inode) != (name, version)
        ]
        self._next_scan_time = start_time + max(POLL_SECONDS, (time.monotonic() - start_time) / _MAX_SCAN_TIME_SHARE)
        self._unopened_names = changed_names[::-1]
        yield from self._apply_renames(names_by_inode)

    def _apply_renames(self, names_by_inode: dict[tuple[int, int], str]) -> Iterator[Rows]:
        moved_files = {inode: followed for inode, followed in self._files.items() if _is_moved(followed.file)}
        targets = {inode: self._find_new_path(inode, names_by_inode.get(inode)) for inode in moved_files}
        for inode, followed in moved_files.items():
            if targets[inode] is None and (followed.file.path in targets.values() or _is_abandoned(followed.file)):
                yield from self._finish_file(followed)
        renames = [(moved_files[inode], target) for inode, target in targets.items() if target]
        positions = [(followed, position) for followed, _ in renames if (position := self._get_own_position(followed))]
        for followed, position in positions:
            current_position = self._table.get_position(followed.file.path)
            if current_position and current_position.lineage == position.lineage:
                self._table.mark_rotated(current_position)
        for followed, target in renames:
            logger.info("%s was renamed to %s.", followed.file.path, target)
            followed.file.path = target
            self._resumer.rotated_paths.add(target)
        # Other small files may have been renamed too, from paths whose positions are about to be replaced.
        for base_path in {get_base_path(target) for _, target in renames}:
            self._resumer.locator.relocate_positions(base_path, {followed.file.path for followed, _ in positions})
        for followed, position in positions:
            self._table.put_position(position.copy_to(followed.file.path))

    def _get_own_position(self, followed: _FollowedFile) -> Position | None:
        if followed.reader and followed.reader.position:
            return followed.reader.position
        position = self._table.get_position(followed.file.path)
        is_own = position and not position.is_rotated and self._resumer.content.starts_with(followed.file, position)
        return position if is_own else None

    def _find_new_path(self, inode: tuple[int, int], listed_name: str | None) -> Path | None:
        """Return None if the file was deleted, or was renamed to something other than an event file beside it."""
        followed = self._files[inode]
        path = followed.file.path
        candidates = [Path(listed_name).resolve()] if listed_name else []
        if not followed.is_detached and os.fstat(followed.file.descriptor).st_nlink:
            candidates += [
                path.with_name(name)
                for name in self._resumer.directories.list_names(path.parent)
                if may_be_rotation(name, path.name, self._given_format)
            ]
        versions = ((candidate, get_file_version(candidate)) for candidate in candidates)
        new_path = next((candidate for candidate, version in versions if version and version.inode == inode), None)
        followed.is_detached = new_path is None
        return new_path

    def _open_files(self) -> None:
        while self._unopened_names and (len(self._files) < _MAX_OPEN_FILES or self._close_idle_file()):
            name = self._unopened_names.pop()
            try:
                file = EventFile(Path(name).resolve(), name, self._given_format, self._resumer.content.stop)
            except SourceError:
                if get_file_version(name):
                    raise
                continue
            version = file.get_version()
            if version.inode in self._files:
                file.close()
                continue
            followed = self._files[version.inode] = _FollowedFile(file, file.path, time.monotonic())
            if not followed.is_appendable or get_base_path(file.path) != file.path:
                followed.start_time += min(_SETTLE_SECONDS, _SETTLE_SECONDS - _get_idle_seconds(version))

    def _close_idle_file(self) -> bool:
        idle_files = [(f.read_version.change_time_ns, inode) for inode, f in self._files.items() if f.read_version]
        for _, inode in sorted(idle_files):
            followed = self._files[inode]
            if followed.file.get_version() == followed.read_version:
                self._close_file(followed)
                return True
        return False

    def _close_file(self, followed: _FollowedFile) -> None:
        inode = followed.file.get_version().inode
        del self._files[inode]
        if followed.read_version:
            name = followed.file.name if followed.file.path == followed.original_path else str(followed.file.path)
            self._closed_versions[inode] = name, followed.read_version
        followed.file.close()

    def _read_file(self, followed: _FollowedFile) -> Iterator[Rows]:
        version = followed.file.get_version()
        if version == followed.read_version or time.monotonic() < followed.start_time:
            return
        if _is_moved(followed.file) and not followed.is_detached:
            self._next_scan_time = 0  # The position's path must be corrected first.
            self.is_idle = False
            return
        if followed.reader is None:
            predecessors = self._find_predecessors(followed)
            if predecessors and not version.size:
                return  # Until the writer uses the new file, it may still append to the old one.
            for predecessor in predecessors:
                yield from self._finish_file(predecessor)
            if 0 <= _get_idle_seconds(version) < _SETTLE_SECONDS and self._resumer.may_be_partial_edit(followed.file):
                return
        yield from self._read_chunk(followed, version, follow=followed.is_appendable)

    def _find_predecessors(self, followed: _FollowedFile) -> list[_FollowedFile]:
        """Return the files that were opened earlier at the same path."""
        files = list(self._files.values())
        return [
            other
            for other in files[: files.index(followed)]
            if followed.original_path in (other.original_path, other.file.path)
        ]

    def _finish_file(self, followed: _FollowedFile) -> Iterator[Rows]:
        """Read a file that gets no more lines, including a last line without a line break, and close it."""
        followed.read_version = None
        while followed.read_version is None:
            yield from self._read_chunk(followed, followed.file.get_version(), follow=False)
        self._close_file(followed)

    def _read_chunk(self, followed: _FollowedFile, version: FileVersion, follow: bool) -> Iterator[Rows]:
        reader = followed.reader
        followed.read_version = None
        self._unterminated_paths.pop(version.inode, None)
        if followed.is_detached and self._is_superseded(followed):
            followed.read_version = version
            return
        if reader and reader.position and self._table.is_overtaken(reader.position):
            # A copy of this file has been read further.
            followed.reader, followed.start_time = None, time.monotonic() + _SETTLE_SECONDS
            return
        try:
            if reader is None:
                reader = followed.reader = yield from self._resumer.create_reader(followed.file)
                if followed.file.name in self._sources.files and not self._sources.directories and version.size:
                    self._resumer.warn_of_unread_rotations(followed.file.path)
            if reader:
                yield from reader.read_chunk(follow)
        except RewrittenFileError:
            followed.reader, self.is_idle = None, False
            return
        except (IncompleteFileError, UnverifiedCopyError) as error:
            logger.warning("%s It will be read again if it changes.", error)
            reader = None
        if reader and not reader.is_idle:
            self.is_idle = False
            return
        followed.read_version = version
        if reader and follow and reader.has_uncounted_line:
            self._unterminated_paths[version.inode] = followed.file.path
        # A file without records may yet turn out to be a copy.
        if not (reader and reader.position and follow):
            followed.reader = None

    def _is_superseded(self, followed: _FollowedFile) -> bool:
        """Return whether a detached file has left its position to a copy, such as a compressed one."""
        path, position = followed.file.path, followed.reader.position if followed.reader else None
        if position is None:
            return get_base_path(path) != path
        return self._table.is_overtaken(position) or self._table.get_position(path) != position.copy_to(path)


def _get_idle_seconds(version: FileVersion) -> float:
    return time.time() - version.change_time_ns / 1e9


def _is_moved(file: EventFile) -> bool:
    version = get_file_version(file.path)
    return version is None or version.inode != file.get_version().inode


def _is_abandoned(file: EventFile) -> bool:
    is_deleted = not os.fstat(file.descriptor).st_nlink
    return is_deleted and _get_idle_seconds(file.get_version()) > _DELETED_FILE_IDLE_SECONDS
