"""Reading of one file from a position, with the position table kept in step with the rows yielded."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streambn.tables.rows import Rows
from streambn.tables.sources.files import EventFile, FileSource
from streambn.tables.sources.interruption import ReadStoppedError
from streambn.tables.text_reader import ReadContext, TextReader
from streambn.tables.tracking.positions import Cursor, Position, PositionTable


class FileReader:
    """Reads `file` after `position`, and advances that in `table`. Without them, nothing is hashed or recorded.

    The `skip_` methods advance the position over a part whose rows the caller has from another reader.
    """

    def __init__(
        self,
        context: ReadContext,
        file: EventFile,
        table: PositionTable | None = None,
        position: Position | None = None,
    ) -> None:
        self.file = file
        self.position = position
        self.is_idle = False
        self.source = FileSource(file)
        self._context = context
        self._table = table
        self._cursor = Cursor() if position else None
        self.text_reader = TextReader(context, self.source, file.name, file.format, self._cursor, self.get_start())
        self._parquet_rows = self.read_row_groups(None) if file.format == "parquet" else None

    def get_start(self) -> Position | None:
        """Return a copy of the position, unless it covers nothing."""
        return msgspec.structs.replace(self.position) if self.position and self.position.byte_count else None

    @property
    def has_uncounted_line(self) -> bool:
        return self.text_reader.has_uncounted_line

    def read_chunk(self, follow: bool) -> Iterator[Rows]:
        """Yield the next rows, and set `is_idle` at the end of the file. Unless `follow`, that end is final."""
        if self._parquet_rows:
            rows = next(self._parquet_rows, None)
            self.is_idle = rows is None
            yield from [rows] if rows else []
            return
        self.source.is_finished = not follow
        # A later time could be that of a truncation, which would hide the copy that precedes it.
        time_ns = self.file.get_version().modification_time_ns
        for rows in self.text_reader.read_chunk():
            self._record_cursor(modification_time_ns=time_ns)
            yield rows
        self.is_idle = self.text_reader.is_idle
        self._update_position(modification_time_ns=time_ns)

    def read_to_end(self, follow: bool = False) -> Iterator[Rows]:
        self.is_idle = False
        while not self.is_idle:
            yield from self.read_chunk(follow)
        if not follow:
            self.mark_complete()

    def read_to_offset(self, offset: int) -> Iterator[Rows]:
        """Yield the rows that the bytes of an uncompressed text file up to `offset` complete."""
        raw = self.source.raw
        raw.end_offset, self.is_idle = offset, False
        while raw.offset < offset and not self.is_idle:
            yield from self.read_chunk(follow=True)
        raw.end_offset = None

    def read_row_groups(self, row_groups: range | None) -> Iterator[Rows]:
        """Yield the uncounted rows of these Parquet row groups, or of all."""
        row_count = self.position.row_count if self.position else 0
        with self.file.open_arrow_file() as file:
            for rows in self._context.read_parquet_rows(file, self.file.name, row_count, row_groups):
                if self.file.stop.is_set():
                    raise ReadStoppedError
                self.skip_rows(rows.row_count)
                yield rows

    def skip_rows(self, row_count: int) -> None:
        """Skip rows of a Parquet file."""
        if self.position and self._cursor:
            if not self.position.byte_count:
                self._cursor.header_size = 0
                for data in iter(self.source.read_chunk, b""):
                    self._cursor.add_bytes(data)
                self._record_cursor()
            self._update_position(row_count=self.position.row_count + row_count)

    def skip_to_offset(self, offset: int, line_count: int, checksum: int) -> bool:
        """Skip whole records up to `offset`. Return false, and record nothing, if their text has another checksum."""
        raw = self.source.raw
        raw.end_offset = offset
        if self.text_reader.skip_records(lambda: raw.offset < offset, line_count) != checksum:
            return False
        raw.end_offset = None
        self._record_cursor()
        return True

    def skip_to_end(self, position: Position) -> None:
        """Skip the rest of a text file, after which another reader had `position`."""
        self._update_position(**position.get_progress())
        self.mark_complete()

    def mark_complete(self) -> None:
        self._update_position(entity_tag=self.file.entity_tag)

    def _record_cursor(self, **fields: Any) -> None:
        content = self._cursor and self._cursor.get_position()
        if content and self.position and content.byte_count > self.position.byte_count:
            self._update_position(**content.get_progress(), **fields)

    def _update_position(self, **fields: Any) -> None:
        if self._table and self.position:
            self._table.update_position(self.position, **fields)


def check_json_keys(context: ReadContext, file: EventFile) -> None:
    """Raise `SourceError` if a variable never appears in a JSON Lines file, before any of its rows is committed."""
    if file.format in (None, "jsonl") and not context.options.follow:
        reader = TextReader(context, FileSource(file), file.name, file.format)
        reader.warns_if_empty = False
        while not reader.has_all_variables and not reader.is_finished:
            for _ in reader.read_chunk():
                pass
