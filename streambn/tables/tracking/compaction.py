"""Recognition of Parquet files that may hold the rows of counted files which have vanished."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate

from streambn.tables.sources.files import IncompleteFileError, get_file_version, open_event_file
from streambn.tables.tracking.file_state import FileState
from streambn.tables.tracking.positions import Position, PositionTable


class CompactionDetector:
    """Compares a directory's uncounted Parquet files with the counted ones that have vanished from it or below it."""

    def __init__(self, table: PositionTable, duplicates: str | None, stop: threading.Event) -> None:
        self._table = table
        self._duplicates = duplicates
        self._stop = stop
        self._new_files: dict[str, list[FileState]] = {}
        self._vanished_positions: dict[str, list[Position]] = {}
        self._replaced_positions: dict[str, Position] = {}

    def find_vanished_files(self, files: Mapping[str, FileState]) -> None:
        self._new_files, self._vanished_positions, self._replaced_positions = defaultdict(list), defaultdict(list), {}
        for path, file in files.items():
            if file.is_parquet and not ((position := self._table.get_position(path)) and position.byte_count):
                self._new_files[path.rpartition("/")[0]].append(file)
        for position in self._table if self._new_files else ():
            if position.row_count and not position.is_retired and (directory := position.file_path) not in files:
                while directory and directory not in self._new_files:
                    directory = directory.rpartition("/")[0]
                if directory and get_file_version(position.file_path) is None:
                    self._vanished_positions[directory].append(position)

    def find_replaced_position(self, path: str) -> Position | None:
        """Return a vanished position if the file must be held. Apply `duplicates` to its whole directory at once."""
        directory = path.rpartition("/")[0]
        if vanished_positions := self._vanished_positions.get(directory):
            files, row_counts = {file.path: file for file in self._new_files[directory]}, {}
            for new_path in sorted(files):
                with suppress(IncompleteFileError):
                    row_counts[new_path] = self._read_row_count(new_path)
            paths = find_compacted_paths(row_counts, vanished_positions) if row_counts else []
            contents = {p: files[p].whole_content.get_position() for p in paths if self._duplicates == "skip"}
            for new_path, content in contents.items():
                if content:
                    self._table.create_position(
                        new_path, **content.get_progress() | {"row_count": row_counts[new_path]}
                    )
            if paths and self._duplicates is None:
                self._replaced_positions |= dict.fromkeys(paths, vanished_positions[0])
            elif paths or len(row_counts) == len(files):
                for position in vanished_positions:
                    self._table.update_position(position, is_retired=True)
            if paths or len(row_counts) == len(files):
                del self._vanished_positions[directory]
        return self._replaced_positions.get(path)

    def _read_row_count(self, path: str) -> int:
        from streambn.tables.parquet import ParquetReader

        with open_event_file(path, "parquet", self._stop) as file, file.open_arrow_file() as arrow_file:
            return int(ParquetReader(arrow_file, path).metadata.num_rows)


def find_compacted_paths(row_counts: Mapping[str, int], vanished_positions: Sequence[Position]) -> list[str]:
    """Return the paths of the new files that have as many rows as the vanished ones.

    One job names its output alike, so it is a run of `row_counts`. The oldest vanished files may have expired instead.

    >>> vanished = [Position(b"a", row_count=4), Position(b"b", row_count=3)]
    >>> find_compacted_paths({"c": 9, "d": 5, "e": 2, "f": 1}, vanished)
    ['d', 'e']
    """
    paths = list(row_counts)
    newest_first = sorted(vanished_positions, key=lambda p: (p.modification_time_ns, p.path), reverse=True)
    vanished_totals = list(accumulate(position.row_count for position in newest_first))
    indices = {total: index for index, total in enumerate(accumulate(row_counts.values(), initial=0))}
    if sum(row_counts.values()) in vanished_totals:
        return paths
    for total, start in indices.items():
        if stop := indices.get(total + vanished_totals[-1]):
            return paths[start:stop]
    return []
