"""Tracking of small files through log rotation.

A small file's content is too short to identify it under an arbitrary name. Its position moves only to a rotated or
compressed name of the same log, only once its own path no longer holds the counted bytes, and to one file at most.
If its path no longer exists, it also moves to a file of the same name in another directory.
"""

import logging
from collections.abc import Collection
from pathlib import Path

from streambn.tables.sources.files import EventFile, FileVersion, get_file_version
from streambn.tables.sources.listing import DirectoryCache
from streambn.tables.sources.names import may_be_rotation, split_name
from streambn.tables.tracking.fingerprints import ContentReader
from streambn.tables.tracking.positions import Position, PositionTable, get_base_path

logger = logging.getLogger(__name__)


class SmallFileLocator:
    """Moves the positions of small files to the names that rotation gave them."""

    def __init__(self, table: PositionTable, content: ContentReader, directories: DirectoryCache) -> None:
        self._table = table
        self._content = content
        self._directories = directories
        self._examined_versions: dict[Path, FileVersion | None] = {}

    def relocate_for_file(self, file: EventFile) -> None:
        """Relocate the positions of the file's log, unless neither it nor the log has changed since the last time."""
        base_path = get_base_path(file.path)
        if any(self._examined_versions.get(path) != get_file_version(path) for path in (file.path, base_path)):
            self.relocate_positions(base_path)

    def relocate_positions(self, base_path: Path, excluded_paths: Collection[Path] = ()) -> None:
        """Relocate the small positions of one log. The files at `excluded_paths` are accounted for otherwise."""
        positions = self._table.find_small_positions(base_path)
        if not positions:
            return
        heads = self._read_heads(base_path)
        heads = {path: head for path, head in heads.items() if path not in excluded_paths}
        claims = {p.file_path: p for p in positions if self._is_held_by(p, heads.get(p.file_path, b""))}
        displaced_positions = [position for position in positions if position.file_path not in claims]
        if not displaced_positions:
            return
        heads = {path: heads[path] for path in sorted(heads) if self._is_unidentified(path, heads[path], base_path)}
        while displaced_positions:
            displaced_positions.sort(key=lambda position: position.byte_count)
            position = displaced_positions.pop()
            if target := _select_target(position, heads, claims):
                displaced_positions += [claims[target]] if target in claims else []
                claims[target] = position
        self._apply_moves({target: position for target, position in claims.items() if position.file_path != target})

    def relocate_from_other_directory(self, path: Path, head: bytes) -> None:
        """Give `path`, which has no position, the longest one that matches `head` and has left another directory."""
        if self._table.find_by_head(head):
            return
        for position in reversed(self._table.find_by_head(head, is_small=True)):
            old_path = position.file_path
            if old_path.name == path.name and not position.is_rotated and get_file_version(old_path) is None:
                self.relocate_positions(get_base_path(old_path))  # It may have been rotated instead.
                if self._table.get_position(old_path) == position:
                    logger.info("%s was moved to %s.", old_path, path)
                    self._table.retire_position(old_path)
                    self._table.put_position(position.copy_to(path))
                    return

    def _read_heads(self, base_path: Path) -> dict[Path, bytes]:
        """Read the start of each of the log's files, again if one of them is renamed meanwhile."""
        versions = self._list_versions(base_path)
        while True:
            self._examined_versions.pop(base_path, None)
            self._examined_versions |= versions
            heads = {path: self._content.read_head(path, self._table.max_head_size) for path in versions}
            inodes = {path: version.inode for path, version in versions.items()}
            versions = self._list_versions(base_path)
            if inodes == {path: version.inode for path, version in versions.items()}:
                return heads

    def _list_versions(self, base_path: Path) -> dict[Path, FileVersion]:
        return {
            path: version
            for path in (base_path, *self._directories.find_related_files(base_path))
            if may_be_rotation(path.name, base_path.name, self._content.options.format)
            and (version := get_file_version(path))
        }

    def _is_held_by(self, position: Position, head: bytes) -> bool:
        """A file that is known by its whole head as another one starts with the same few records only by chance."""
        lineages = {other.lineage for other in self._table.find_by_head(head)}
        return position.matches_head(head) and (not lineages or position.lineage in lineages)

    def _is_unidentified(self, path: Path, head: bytes, base_path: Path) -> bool:
        if self._table.find_by_head(head):
            return False
        position = self._table.get_position(path)
        return get_base_path(path) == base_path or position is None or not position.matches_head(head)

    def _apply_moves(self, positions_by_target: dict[Path, Position]) -> None:
        options = self._content.options
        # A look-up in S3 can fail, which must not happen between the updates.
        for position, path_exists in [(p, p.file_path.exists()) for p in positions_by_target.values()]:
            if not path_exists:
                self._table.retire_position(position.file_path)
            elif options.follow or options.rotated:
                self._table.mark_rotated(position)
        for target, position in positions_by_target.items():
            logger.info("%s was rotated to %s.", position.file_path, target)
            self._table.put_position(position.copy_to(target))


def _select_target(position: Position, heads: dict[Path, bytes], claims: dict[Path, Position]) -> Path | None:
    """Return a file that starts with the counted bytes. A claim by a shorter position yields, but only if it must."""
    size = position.byte_count
    targets = [
        path
        for path, head in heads.items()
        if len(head) >= size
        and (path not in claims or claims[path].byte_count < size)
        and position.matches_head(head)
        and _can_rotate(position.file_path, path)
    ]
    return min(targets, key=claims.__contains__, default=None)


def _can_rotate(path: Path, target: Path) -> bool:
    name, target_name = split_name(path.name), split_name(target.name)
    if target_name.base != name.base:
        # A deleted day.csv is no evidence about day-2.csv, but a replaced one is.
        return path.exists()
    return bool(target_name.rotation) or not name.rotation
