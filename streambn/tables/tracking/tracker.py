"""Applies the identity rule to the files of one run: gathers what it needs, and records what it decides."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from streambn.errors import SourceError
from streambn.tables.file_reader import FileReader, check_json_keys
from streambn.tables.sources.files import (
    EventFile,
    FileSource,
    FileVersion,
    get_file_version,
    open_event_file,
    resolve_path,
)
from streambn.tables.sources.listing import list_log_files
from streambn.tables.sources.names import LogName, parse_log_path, split_name
from streambn.tables.sources.s3 import is_object_url
from streambn.tables.sources.s3_client import ObjectStoreError
from streambn.tables.sources.text import TextSource
from streambn.tables.text_reader import ReadContext
from streambn.tables.tracking.compaction import CompactionDetector
from streambn.tables.tracking.file_state import FileState
from streambn.tables.tracking.holds import HoldList
from streambn.tables.tracking.identity import Action, Decision, decide_start
from streambn.tables.tracking.positions import Position, PositionTable, create_lineage
from streambn.tables.tracking.rotation import assign_positions

logger = logging.getLogger(__name__)


class MovedFileError(SourceError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was renamed or deleted while it was being examined. Run the command again.")


class FileTracker:
    """Creates the readers of files whose positions are in `table`. `options` override those of `context`."""

    def __init__(self, context: ReadContext, table: PositionTable, stop: threading.Event, **options: Any) -> None:
        self.table = table
        self.options = replace(context.options, **options)
        self.stop = stop
        # The positions of the files that a follower keeps open.
        self.list_open_positions: Callable[[], set[Position]] = set
        # The rotated files that belong to a source, without being one.
        self.rotated_paths: set[str] = set()
        self.holds = HoldList(table)
        self._context = context
        self._files: dict[str, FileState] = {}
        self._names: dict[str, str] = {}
        self._source_paths: set[str] = set()
        # The targets of the sources that are symbolic links, by log path.
        self._link_targets: dict[str, LogName] = {}
        self._compactions = CompactionDetector(table, self.options.duplicates, stop)

    def locate_files(self, versions: Mapping[str, FileVersion], source_names: Sequence[str]) -> dict[str, FileVersion]:
        """Move the positions to the listed files, and to the rotated files of `source_names`. Return what to read.

        Each file is named once. Counted files come first, so that a copy is compared with all of its original.
        """
        names_by_inode = {}
        for name, version in versions.items():
            path = resolve_path(name)
            if version.inode not in names_by_inode or self.table.get_position(path):
                names_by_inode[version.inode] = path, name
        self._names = dict(names_by_inode.values())
        self._source_paths = set(map(resolve_path, source_names))
        targets = (parse_log_path(resolve_path(name)) for name in filter(os.path.islink, source_names))
        self._link_targets = {name.log_path: name for name in targets if name.rotation and not name.is_numbered}
        self._files, self.rotated_paths = {}, set()
        files = {path: self._create_state(path, versions[name]) for path, name in self._names.items()}
        rotated_paths = [path for path, file in files.items() if file.name.rotation and not is_object_url(path)]
        self._move_positions(
            files, [*self._source_paths, *rotated_paths, *(p.file_path for p in self.list_open_positions())]
        )
        self._compactions.find_vanished_files(self._files)
        paths = [*sorted(self.rotated_paths.difference(self._names)), *self._names]
        paths.sort(key=lambda path: self.table.get_position(path) is None)
        located = {self._names.get(path, path): self._files[path].version for path in paths if path in self._files}
        self.holds.retain_paths(self._files)
        return located

    def create_reader(self, file: EventFile) -> FileReader | None:
        """Return None if the file is held, or has nothing to read."""
        version, position = file.get_version(), self.table.get_position(file.path)
        identity = {"inode": version.inode[1], "modification_time_ns": version.modification_time_ns}
        if position and position.entity_tag == file.entity_tag != "":
            self.holds.record_decision(file, version, Decision(Action.RESUME))
            self.table.update_position(position, **identity)
            return None
        state = FileState(file.path, version, partial(self._iterate_chunks, file), file.format == "parquet")
        if state.is_parquet:
            state.compacted_position = self._compactions.find_replaced_position(file.path)
        decision = self._decide_start(state)
        self.holds.record_decision(file, version, decision)
        if decision.action in (Action.HOLD, Action.WAIT):
            return None
        position = self.table.get_position(file.path)
        is_replaced = position and not state.continues_position(position)
        if is_replaced:
            logger.info("%s was truncated or replaced, so it is read from its start.", file.name)
        if is_replaced or position is None:
            position = self.table.create_position(file.path)
        if decision.action is Action.SKIP and (other := decision.other):
            logger.info("Skipping the part of %s that was counted in %s.", file.name, other.file_path)
            self.table.update_position(position, lineage=other.lineage, **_get_progress(state, other))
        elif self.table.find_further_copy(position):
            self.table.update_position(position, lineage=create_lineage())
        self.table.update_position(position, **identity)
        if not position.byte_count:
            check_json_keys(self._context, file)
        elif not (self.options.follow or state.is_parquet or state.is_longer_than(position.byte_count)):
            self.table.update_position(position, entity_tag=file.entity_tag)
            return None
        reader = self.resume_file(file, position)
        if position.is_provisional:
            reader.source.raw.end_offset = version.size  # What is written later may show that the file is a copy.
        return reader

    def resume_file(self, file: EventFile, position: Position) -> FileReader:
        return FileReader(self._context, file, self.table, position)

    def _decide_start(self, file: FileState) -> Decision:
        """Judge the file, after applying any rotation that has happened since the last listing."""
        listed_file, position = self._files.get(file.path), self.table.get_position(file.path)
        # Without counted bytes, only a rotated file can show that the log has been truncated.
        is_empty_log = position and not position.byte_count and file.path in self._source_paths
        if listed_file and listed_file.inode == file.inode and not is_empty_log:
            decision = decide_start(file, self.table, self.options, self._find_file)
            other_file = decision.other and self._files.get(decision.other.file_path)
            if not other_file or other_file.version == get_file_version(other_file.path):
                return decision
        self._move_positions({file.path: file}, [file.path])
        if (listed_file := self._files.get(file.path)) is None or listed_file.inode != file.inode:
            raise MovedFileError(file.path)
        return decide_start(file, self.table, self.options, self._find_file)

    def _move_positions(self, files: dict[str, FileState], paths: list[str]) -> None:
        """Assign positions to `files` and to all files of the logs of `paths`."""
        log_paths = {parse_log_path(path).log_path for path in paths}
        log_paths = {path for path in log_paths if self.table.find_by_log(path)}
        while True:
            versions = list_log_files(log_paths)
            files = {p: f for p, f in files.items() if f.name.log_path not in log_paths or is_object_url(p)}
            files |= {path: self._create_state(path, version) for path, version in versions.items()}
            try:
                moves, new_paths = assign_positions(
                    files, self.table, self.list_open_positions(), self.options.rotated, self._find_file
                )
                progress = {position: _get_progress(file, position) for position, file in moves.items()}
                break
            except MovedFileError:
                files = {path: file for path in files if (file := self._find_file(path))}
        self._files = {p: f for p, f in self._files.items() if f.name.log_path not in log_paths} | files
        for position, file in moves.items():
            logger.info("%s was moved to %s.", position.file_path, file.path)
            self.table.update_position(position, is_retired=True, inode=file.inode, **progress[position])
        for position, file in moves.items():
            is_rotation = file.name.rotation and position.file_path == file.name.log_path
            self.table.update_position(
                position,
                path=os.fsencode(file.path),
                is_retired=False,
                entity_tag="",
                modification_time_ns=file.version.modification_time_ns,
                is_distinct=position.is_distinct or bool(file.name.rotation),
                log_time_ns=position.modification_time_ns if is_rotation else position.log_time_ns,
            )
        for path, time_ns in new_paths.items():
            position = self.table.create_position(path, is_distinct=True, modification_time_ns=time_ns)
            if (new_file := files.get(path)) and new_file.name.rotation:
                identity = {"inode": new_file.inode, "modification_time_ns": new_file.version.modification_time_ns}
                self.table.update_position(position, log_time_ns=time_ns, **identity)
        self.rotated_paths.update(path for path in versions if self._is_rotated_source(files[path]))

    def _is_rotated_source(self, file: FileState) -> bool:
        """Return whether the file has been a source, or may be a copy of one. Older rotations are not read."""
        if target := self._link_targets.get(file.name.log_path):
            counted_names = (parse_log_path(p.file_path) for p in self.table.find_by_log(target.log_path))
            return file.name.order <= target.order and any(name.order <= file.name.order for name in counted_names)
        if file.name.log_path not in self._source_paths:
            return False
        options = replace(self.options, duplicates="count")
        with suppress(MovedFileError):
            return bool(
                self.table.get_position(file.path) or decide_start(file, self.table, options, self._find_file).other
            )
        return False

    def _find_file(self, path: str) -> FileState | None:
        version = get_file_version(path)
        return self._create_state(path, version) if version else None

    def _create_state(self, path: str, version: FileVersion) -> FileState:
        name = self._names.get(path, path)

        def iterate_chunks() -> Iterator[bytes]:
            with _suppress_content_errors(), open_event_file(name, self.options.format, self.stop, path) as file:
                if file.get_version().inode == version.inode:
                    return (yield from self._iterate_chunks(file))
            if (current_version := get_file_version(path)) is None or current_version.inode != version.inode:
                raise MovedFileError(name)

        is_parquet = (self.options.format or split_name(name.rpartition("/")[2]).format) == "parquet"
        return FileState(path, version, iterate_chunks, is_parquet)

    def _iterate_chunks(self, file: EventFile) -> Iterator[bytes]:
        source = FileSource(file)
        with _suppress_content_errors():
            content = source if file.format == "parquet" else TextSource(source, self.options.encoding)
            yield from iter(content.read_chunk, b"")


def _get_progress(file: FileState, position: Position) -> dict[str, Any]:
    """Return the progress of `position`, cut to the file if that is a prefix of the counted bytes."""
    if file.continues_position(position):
        return position.get_progress()
    return (file.hash_prefix(position.byte_count, position.header_size).get_position() or Position(b"")).get_progress()


@contextmanager
def _suppress_content_errors() -> Iterator[None]:
    """Suppress `SourceError`, unless it is a failed request: to take that for other content would recount a copy."""
    try:
        yield
    except ObjectStoreError:
        raise
    except SourceError:
        pass
