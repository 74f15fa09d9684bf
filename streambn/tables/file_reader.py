"""Reading of one file from a position, with the position table kept in step with the rows yielded."""

from collections.abc import Iterator

import msgspec

from streambn.tables.rows import Rows
from streambn.tables.sources.files import EventFile, FileSource, ReadStoppedError
from streambn.tables.text_reader import ReadContext, TextReader
from streambn.tables.tracking.positions import Cursor, Position, PositionTable


class FileReader:
    """Reads `file` after `start`. Without a `table`, nothing is hashed or recorded.

    The `skip_` methods advance the position over a part whose rows the caller has from another reader.
    """

    def __init__(
        self, context: ReadContext, file: EventFile, table: PositionTable | None = None, start: Position | None = None
    ) -> None:
        self.file = file
        self.position = start
        self.is_idle = False
        self.source = FileSource(file)
        self._context = context
        self._table = table
        self._cursor = Cursor(start.lineage if start else None) if table else None
        self.text_reader = TextReader(context, self.source, file.name, file.format, self._cursor, start)
        self._parquet_rows = self.read_row_groups(None) if file.format == "parquet" else None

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
        for rows in self.text_reader.read_chunk():
            self._record_cursor()
            yield rows
        self.is_idle = self.text_reader.is_idle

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
        position = self._get_parquet_position()
        row_count = position.row_count if position else 0
        with self.file.open_arrow_file() as file:
            for rows in self._context.read_parquet_rows(file, self.file.name, row_count, row_groups):
                if self.file.stop.is_set():
                    raise ReadStoppedError
                self.file.check_entity_tag()
                if position:
                    self.skip_rows(rows.row_count)
                yield rows

    def skip_rows(self, row_count: int) -> None:
        """Skip rows of a Parquet file."""
        if position := self._get_parquet_position():
            position = msgspec.structs.replace(position, row_count=position.row_count + row_count)
            self._record_position(position.copy_to(self.file.path))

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
        self._record_position(position.copy_to(self.file.path))
        self.mark_complete()

    def mark_complete(self) -> None:
        if self._table and self.position:
            self._table.mark_complete(self.file.path, self.file.entity_tag)

    def _get_parquet_position(self) -> Position | None:
        if self.position or not self._cursor:
            return self.position
        self._cursor.header_size = 0
        for data in iter(self.source.read_chunk, b""):
            self._cursor.add_bytes(data)
        return self._cursor.get_position(self.file.path)

    def _record_cursor(self) -> None:
        position = self._cursor and self._cursor.get_position(self.file.path)
        if position and position.byte_count > (self.position.byte_count if self.position else 0):
            self._record_position(position)

    def _record_position(self, position: Position) -> None:
        self.position = position
        if self._table:
            self._table.put_position(position)


def check_json_keys(context: ReadContext, file: EventFile) -> None:
    """Raise `SourceError` if a variable never appears in a JSON Lines file, before any of its rows is committed."""
    if file.format in (None, "jsonl") and not context.options.follow:
        reader = TextReader(context, FileSource(file), file.name, file.format)
        reader.warns_if_empty = False
        while not reader.has_all_variables and not reader.is_finished:
            for _ in reader.read_chunk():
                pass
