"""The decision where to start in a file, so that no record is counted twice and none is skipped.

A file resumes at the longest stored position whose bytes it starts with. A file that has the head of a counted file
but not all of its counted bytes may be an earlier copy, an edited copy or other events, and is never counted silently.
"""

import logging
import os
import threading
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import msgspec

from streambn.errors import SourceError, format_names
from streambn.tables.file_reader import FileReader, check_json_keys
from streambn.tables.rows import Rows
from streambn.tables.sources.files import EventFile, IncompleteFileError, suppress_content_errors
from streambn.tables.sources.listing import DirectoryCache
from streambn.tables.sources.names import may_be_rotation
from streambn.tables.text_reader import ReadContext
from streambn.tables.tracking.fingerprints import Checksums, ContentReader
from streambn.tables.tracking.line_samples import SampleMatcher
from streambn.tables.tracking.positions import HEAD_RECORD_SIZE, Position, PositionTable, get_base_path
from streambn.tables.tracking.rotation import SmallFileLocator

logger = logging.getLogger(__name__)

_MAX_COMPARED_ORIGINALS = 4
_RECOUNT_ADVICE = "run the site on all its sources with an empty `state_dir=` and `replace=True`"


class UnverifiedCopyError(SourceError):
    """A file may be an earlier copy of a counted file. That can be settled if it grows, or if the original is found."""


class Resumer:
    """Creates the readers of files whose positions are tracked. Without a `table`, no position is stored."""

    def __init__(self, context: ReadContext, table: PositionTable | None, stop: threading.Event) -> None:
        self.table = table or PositionTable({})
        self._has_stored_positions = table is not None
        self.content = ContentReader(context.options, stop)
        self.directories = DirectoryCache()
        self.locator = SmallFileLocator(self.table, self.content, self.directories)
        # The files found to hold what a source held before it was rotated.
        self.rotated_paths: set[Path] = set()
        self._context = context
        self._options = context.options

    def create_reader(self, file: EventFile) -> Generator[Rows, None, FileReader | None]:
        """Return None if there is nothing to read. First yield the unread rows of a file that `file` has replaced."""
        own_position = self.table.get_position(file.path)
        if own_position and not own_position.is_rotated and own_position.entity_tag == file.entity_tag != "":
            return None
        head = self.content.read_head(file, self.table.max_head_size)
        if get_base_path(file.path) != file.path or (own_position and not own_position.matches_head(head)):
            self.locator.relocate_for_file(file)
            own_position = self.table.get_position(file.path)
        if own_position is None:
            self.locator.relocate_from_other_directory(file.path, head)
            own_position = self.table.get_position(file.path)
        start, rivals, checksums = self._find_start(file, head, own_position)

        is_replaced = own_position is not None and (own_position.is_rotated or not checksums.matches(own_position))
        is_log_replaced = is_replaced and get_base_path(file.path) == file.path
        is_rotation_proven = False
        if own_position and is_log_replaced and (self._options.follow or self._options.rotated):
            is_rotation_proven = (yield from self._read_rotated_files(file, own_position)) or own_position.is_rotated
            start, rivals, checksums = self._find_start(file, head, None)
        if rivals and not (is_rotation_proven and start is None):
            if self._settle_rivalry(file, rivals, checksums, is_log_replaced):
                return None
            start = start and msgspec.structs.replace(start, lineage=os.urandom(len(start.lineage)))
        if own_position and is_replaced:
            if not is_rotation_proven and self._may_be_rewritten(own_position, head):
                return None
            if start is None:
                self._accept_replacement(file, head, own_position, is_rotation_proven)
            self.table.retire_position(file.path)

        if start is None:
            check_json_keys(self._context, file)
            self._warn_of_equal_file(file, head)
            return FileReader(self._context, file, self.table)
        origin = "" if start.file_path == file.path else f" as {start.file_path}"
        is_counted = checksums.size == start.byte_count
        # A directory of history may have thousands of unchanged files.
        log = logger.debug if is_counted and not origin else logger.info
        log("Resuming %s after the %s bytes already counted%s.", file.name, f"{start.byte_count:,}", origin)
        self.table.put_position(start.copy_to(file.path))
        if is_counted and not self._options.follow and file.format != "parquet":
            self.table.mark_complete(file.path, file.entity_tag)
            return None
        return FileReader(self._context, file, self.table, start)

    def warn_of_unread_rotations(self, path: Path) -> None:
        """Name the rotated files of a source that were never counted, and that no source covers."""
        names = [
            other.name
            for other in self.directories.find_related_files(path)
            if other != path and get_base_path(other) == path and not self.is_known(other)
        ]
        if names:
            logger.warning(
                "%s has rotated files that are not sources and were not counted: %s.", path, format_names(names)
            )

    def may_be_partial_edit(self, file: EventFile) -> bool:
        """Return whether the file could be the start of an edited version of what was counted at its path."""
        position = self.table.get_position(file.path)
        if position is None or self._options.rotated:
            return False
        head = self.content.read_head(file, position.full_head_size)
        if position.matches_head(head) or not position.header_size < len(head) < position.full_head_size:
            return False
        matcher = SampleMatcher(position.line_sample)
        return matcher.may_start_with(head[position.header_size :]) and matcher.is_distinctive

    def _may_be_rewritten(self, position: Position, head: bytes) -> bool:
        """Return whether a followed file has at most a header, and `position` can identify the records to come."""
        has_no_records = len(head) <= position.header_size and b"\n" not in head[:-1]
        is_undeclared = self._options.follow and not self._options.rotated
        return has_no_records and is_undeclared and SampleMatcher(position.line_sample).is_distinctive

    def _warn_of_equal_file(self, file: EventFile, head: bytes) -> None:
        positions = self.table.find_by_head(head, is_small=True)
        if positions and positions[-1].byte_count == len(head):
            logger.warning(
                "%s equals %s, which was already counted, but is too small to be identified as a copy. "
                "It is counted as a new file. If it is a copy, remove it from the sources%s.",
                file.name,
                positions[-1].file_path,
                f" and {_RECOUNT_ADVICE}" if self._has_stored_positions else "",
            )

    def is_known(self, path: Path) -> bool:
        """Return whether the file has the head of a counted one."""
        head = self.content.read_head(path, self.table.max_head_size)
        position = self.table.get_position(path)
        return bool(self.table.find_by_head(head) or (position and position.matches_head(head)))

    def _find_start(
        self, file: EventFile, head: bytes, own_position: Position | None
    ) -> tuple[Position | None, list[Position], Checksums]:
        """Return the longest matching position, and the longer ones that may cover more of the file than it does."""
        candidates = self.table.find_by_head(head)
        if own_position and own_position.is_small and not own_position.is_rotated and own_position.matches_head(head):
            candidates.append(own_position)
        candidates = candidates or self._find_outgrown_positions(file, head)
        if not candidates:
            return None, [], Checksums({}, 0)
        checksums = self.content.compute_checksums(file, [position.byte_count for position in candidates])
        is_parquet = file.format == "parquet"
        start = max(
            (p for p in candidates if checksums.matches(p) and (not is_parquet or p.byte_count == checksums.size)),
            key=lambda position: (position.byte_count, position.row_count, position is own_position),
            default=None,
        )
        if is_parquet or (start and start.byte_count == checksums.size):
            return start, [], checksums
        if start:
            # Two lineages with one head are known to differ. A small position has not been compared with the others.
            related_positions = [p for p in candidates if start.is_small or p.lineage == start.lineage]
            candidates = [p for p in related_positions if p.byte_count > start.byte_count]
        return start, candidates, checksums

    def _find_outgrown_positions(self, file: EventFile, head: bytes) -> list[Position]:
        """Return the small positions of files that have since grown to a whole head, and share it with `file`."""
        if file.format == "parquet" or len(head) < HEAD_RECORD_SIZE:
            return []
        positions = self.table.find_by_head(head, is_small=True)[-_MAX_COMPARED_ORIGINALS:]
        return [p for p in positions if len(head) >= p.full_head_size and self._has_grown_to(p, head, file.path)]

    def _has_grown_to(self, position: Position, head: bytes, excluded_path: Path) -> bool:
        paths = [position.file_path]
        if position.is_rotated or not self.content.starts_with(position.file_path, position):
            paths = self.directories.find_related_files(position.file_path)
        size = position.full_head_size
        return any(path != excluded_path and self.content.read_head(path, size) == head[:size] for path in paths)

    def _read_rotated_files(self, file: EventFile, position: Position) -> Generator[Rows, None, bool]:
        """Yield the rest of the files beside `file` that continue `position`, and return whether one is a rotation.

        `position` stays in the table meanwhile, so that the search is repeated after a crash.
        """
        is_found = False
        examined_paths: list[Path] = []
        # Rotation may rename or compress a file between the listing and the reading.
        while (paths := self.directories.find_related_files(file.path)) != examined_paths:
            examined_paths = paths
            for path in paths:
                if path != file.path and self.content.starts_with(path, position) and self.is_known(path):
                    is_found |= may_be_rotation(path.name, file.path.name, self._options.format)
                    # Its writer may not have finished the last line while the new file is empty.
                    yield from self._read_rotated_file(path, self._options.follow and not file.get_version().size)
        return is_found

    def _read_rotated_file(self, path: Path, follow: bool) -> Generator[Rows, None, None]:
        self.rotated_paths.add(path)
        try:
            with self.content.open_file(path) as file, suppress(UnverifiedCopyError):
                if reader := (yield from self.create_reader(file)):
                    yield from reader.read_to_end(follow)
        except SourceError as error:
            # The follower returns to an incomplete file through `rotated_paths`.
            if path.exists() and not (self._options.follow and isinstance(error, IncompleteFileError)):
                raise

    def _settle_rivalry(self, file: EventFile, rivals: list[Position], checksums: Checksums, is_replaced: bool) -> bool:
        """Return true if the file is an earlier copy, and false if its further records are new. Raise if unknown."""
        longer_rivals = sorted((p for p in rivals if p.byte_count > checksums.size), key=lambda p: -p.byte_count)
        size, checksum = checksums.size, checksums.by_size[checksums.size]
        different_lineages = set()
        for rival in longer_rivals[:_MAX_COMPARED_ORIGINALS]:
            with suppress_content_errors():
                original = self.content.compute_checksums(rival.file_path, [size, rival.byte_count])
                if original.matches(rival) and original.by_size[size] == checksum:
                    logger.info("Skipping %s, an earlier copy of %s.", file.name, rival.file_path)
                    copy = msgspec.structs.replace(rival, byte_count=size, checksum=checksum, ends_in_event=False)
                    self.table.put_position(copy.copy_to(file.path))
                    return True
                if original.matches(rival):
                    different_lineages.add(rival.lineage)
        unverified_rivals = [p for p in longer_rivals[:_MAX_COMPARED_ORIGINALS] if p.lineage not in different_lineages]
        if unverified_rivals and not (is_replaced and self._options.rotated):
            rival = unverified_rivals[0]
            advice = "pass `rotated=True`" if is_replaced else "count it under another site name"
            raise UnverifiedCopyError(
                f"{file.name} starts like {rival.file_path}, but has only {size:,} of the {rival.byte_count:,} bytes "
                f"counted there. If it is an earlier copy, remove it from the sources. "
                f"If it holds other events, {advice}."
            )
        problem = f"{file.name} starts with records that were counted from {rivals[0].file_path}, and then differs."
        if not self._has_stored_positions and not self._options.follow:
            logger.warning("%s It is counted as new. If it is an edited copy, remove one of the two files.", problem)
            return False
        if not self._options.rotated:
            advice = f"If it is a corrected version, {_RECOUNT_ADVICE}. If it holds new events, pass `rotated=True`."
            raise SourceError(f"{problem} {self._select_advice(advice)}")
        logger.warning("%s It is counted as new because of `rotated=True`.", problem)
        return False

    def _accept_replacement(self, file: EventFile, head: bytes, position: Position, is_rotation_proven: bool) -> None:
        """Raise `SourceError` unless the content that has replaced `position` may be counted as a new file."""
        options = self._options
        problem = f"{file.name} no longer starts with the {position.byte_count:,} bytes that were counted from it"
        advice = self._select_advice(
            f"If it is a new file, pass `rotated=True`. If it is a corrected version, {_RECOUNT_ADVICE}."
        )
        is_unedited = position.is_small and position.matches_head(head)
        if not options.rotated and not is_unedited and self.content.is_edited_version(file, position):
            raise SourceError(f"{problem}, but still has many of those records, so it seems to be edited. {advice}")
        if is_rotation_proven or position.is_rotated:
            return
        if not options.follow and not options.rotated:
            raise SourceError(f"{problem}. {advice}")
        if not self._has_stored_positions:
            logger.warning("%s was truncated or replaced, so it is read from its start.", file.name)
            return
        logger.warning(
            "%s. It is counted as a new file. If the old file had more records, pass it as a source. "
            "If the file was edited instead, its records are now counted twice: %s.",
            problem,
            _RECOUNT_ADVICE,
        )

    def _select_advice(self, site_advice: str) -> str:
        return site_advice if self._has_stored_positions else "Run the command again to read it from its start."
