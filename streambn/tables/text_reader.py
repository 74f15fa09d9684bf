"""Cutting of a text source into chunks of whole records."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias

from xxhash import xxh3_64

from streambn.errors import SourceError
from streambn.limits import MAX_RECORD_BYTES
from streambn.tables.csv.header import Header, HeaderFinder
from streambn.tables.csv.parser import CsvParser
from streambn.tables.json_lines import JsonParser
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow, Rows
from streambn.tables.sources.files import RewrittenFileError
from streambn.tables.sources.text import UNDECODABLE_BYTE, ByteSource, TextSource
from streambn.tables.tracking.positions import Cursor, Position

logger = logging.getLogger(__name__)

ChunkParser: TypeAlias = CsvParser[Any] | JsonParser

_SHOWN_RECORD_SIZE = 1024
_SIGNATURE_SIZE = 4
_ARFF_PATTERN = re.compile(rb"(?>%.*+\s*+)*+@relation\s", re.IGNORECASE)


class ReadContext(ABC):
    """What the readers of one run share: the options, and the conversion of records to one subclass of `Rows`."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        # The files of a run that does not follow them.
        self.file_names: Sequence[str] = ()
        # This grows when the conversion changes. A reader must then create its parser again before the next rows.
        self.version = 0

    @abstractmethod
    def create_header_finder(self, source: str, text_format: str | None) -> HeaderFinder: ...

    @abstractmethod
    def create_csv_parser(self, source: str, header: Header) -> CsvParser[Any]: ...

    @abstractmethod
    def create_json_parser(self, source: str) -> JsonParser: ...

    @abstractmethod
    def create_rejected_rows(self, row: RejectedRow) -> Rows: ...

    @abstractmethod
    def read_parquet_rows(
        self, file: Any, source: str, skipped_row_count: int = 0, row_groups: range | None = None
    ) -> Iterator[Rows]:
        """Yield the rows of `row_groups`, or of all, that are not among the first `skipped_row_count` of the file."""


class TextReader:
    """Reads CSV or JSON Lines.

    Whenever it yields, `cursor` has received exactly the bytes of the rows yielded so far. Rows up to `start` are
    skipped. `is_idle` says that the last `read_chunk` found no new bytes. With a `parser`, `source` starts below the
    header, and lines are numbered from there.
    """

    def __init__(
        self,
        context: ReadContext,
        source: ByteSource,
        name: str,
        text_format: str | None,
        cursor: Cursor | None = None,
        start: Position | None = None,
        parser: ChunkParser | None = None,
    ) -> None:
        self.is_idle = False
        self.warns_if_empty = True
        self._context = context
        self._context_version = context.version
        self._text = TextSource(source, context.options.encoding)
        self._name = name
        self._format = text_format
        self._cursor = cursor
        self._start = start
        self._checks_keys = start is None and parser is None
        self._header_finder = context.create_header_finder(name, text_format)
        self._searched_size = 0
        self.parser = parser
        self._byte_count = 0
        self.line_count = 0
        self._pending_lines = b""
        self._partial_line = bytearray()
        self._is_discarding_line = False
        self._has_warned = False

    @property
    def is_finished(self) -> bool:
        return self._text.is_finished

    @property
    def has_all_variables(self) -> bool:
        """Whether the header, or the JSON keys so far, cover the required variables."""
        return self.parser.has_required_keys if isinstance(self.parser, JsonParser) else self.parser is not None

    @property
    def has_uncounted_line(self) -> bool:
        """Whether a last line waits for its line break, and `start` does not cover it."""
        is_counted = self._start and self._byte_count + len(self._partial_line) <= self._start.byte_count
        return bool(self._partial_line.strip()) and not is_counted

    @property
    def is_past_start(self) -> bool:
        return self._start is None

    @property
    def is_between_records(self) -> bool:
        """Whether all the text so far is consumed, so that the meaning of further lines depends only on the header."""
        is_inside_record = self._pending_lines or self._partial_line or self._is_discarding_line
        return self.parser is not None and self.is_past_start and not is_inside_record

    def skip_records(self, has_more_text: Callable[[], bool], line_count: int) -> int:
        """Consume `line_count` lines that another reader has parsed, and return their checksum."""
        text_hash = xxh3_64()
        while has_more_text() and (text := self._text.read_chunk()):
            text_hash.update(text)
            self._consume_bytes(text, 0)
        self.line_count += line_count
        self._checks_keys = False
        return text_hash.intdigest()

    def read_chunk(self) -> Iterator[Rows]:
        """Read once from the source, without blocking, and yield the rows that this completes."""
        text = self._text.read_chunk()
        self.is_idle = not text
        if text:
            yield from self._add_text(text)
        elif self.is_finished:
            yield from self._finish_text()
        elif not self._has_warned and (problem := self._describe_absent_variables()):
            self._has_warned = True
            logger.warning("%s Later lines may resolve this.", problem)

    def abandon_source(self) -> Iterator[Rows]:
        """Yield the buffered rows of a source that cannot be read again."""
        yield from self._parse_lines(b"", is_final=self.parser is not None)
        if self._partial_line.strip():
            yield self._reject_line(self._partial_line, "Reading stopped before the end of this line.")

    def _finish_text(self) -> Iterator[Rows]:
        if self._partial_line:
            yield from self._parse_lines(bytes(self._partial_line) + b"\n", is_final=True, is_terminated=False)
        else:
            yield from self._parse_lines(b"", is_final=True)
        if problem := self._describe_absent_variables():
            if not self._context.options.follow:
                raise SourceError(problem)
        elif self.parser is None and self.warns_if_empty:
            logger.warning("%s is empty.", self._name)

    def _describe_absent_variables(self) -> str | None:
        if self.parser is None:
            return self._header_finder.describe_absent_header()
        if isinstance(self.parser, JsonParser) and self._checks_keys:
            reason = self.parser.describe_absent_keys()
            return reason and f"{self._name}: {reason}"
        return None

    def _add_text(self, text: bytes) -> Iterator[Rows]:
        if not (self.parser or self.line_count or self._pending_lines or self._partial_line):
            # A writer that keeps its offset leaves NUL bytes at the start of a file that was truncated.
            hole_size = len(text) - len(text.lstrip(b"\0"))
            self._consume_bytes(text[:hole_size], 0)
            text = text[hole_size:]
            # Another encoding or a binary format shows in the first bytes.
            if not self._byte_count and UNDECODABLE_BYTE in text[:_SIGNATURE_SIZE]:
                raise self._create_encoding_error(text)
        first_line_size = text.find(b"\n") if b"\n" in text else len(text)
        if self._is_discarding_line or len(self._partial_line) + first_line_size > MAX_RECORD_BYTES:
            yield from self._discard_long_line(text[: first_line_size + 1])
            text = text[first_line_size + 1 :]
        end = text.rfind(b"\n") + 1
        if end:
            lines = b"".join((self._partial_line, memoryview(text)[:end]))
            self._partial_line = bytearray(text[end:])
            yield from self._parse_lines(lines, is_final=False)
        else:
            self._partial_line += text

    def _discard_long_line(self, text: bytes) -> Iterator[Rows]:
        """Reject the line as soon as it is too long, since its end may never come."""
        yield from self._parse_lines(b"", is_final=True)
        reason = f"The line is longer than the limit of {MAX_RECORD_BYTES:,} bytes for one record."
        text = bytes(self._partial_line) + text
        if self.parser is None:
            if not self._starts_json_lines(text.decode(errors="replace")):
                raise SourceError(f"{self._name}, line {self.line_count + 1}: {reason}")
            self._set_parser(self._context.create_json_parser(self._name))
        rows = self._reject_line(text[:_SHOWN_RECORD_SIZE], reason)
        if self._is_discarding_line or (self._start and self._byte_count < self._start.byte_count):
            rows.rejected_rows.clear()
        self._partial_line.clear()
        self._is_discarding_line = not text.endswith(b"\n")
        if self._start and self._start.byte_count <= self._byte_count + len(text):
            self._start = None
        self._consume_bytes(text, text.count(b"\n"))
        yield rows

    def _parse_lines(self, lines: bytes, is_final: bool, is_terminated: bool = True) -> Iterator[Rows]:
        """Parse whole lines. Unless `is_terminated`, the last line break is not the source's own."""
        lines, self._pending_lines = self._pending_lines + lines, b""
        self._renew_parser()
        if self.parser is None:
            lines = self._read_header(lines, is_final, is_terminated)
        if self._start and lines:
            lines = yield from self._skip_counted_lines(lines, self._start, is_terminated)
        while self.parser and lines:
            self._renew_parser()
            # In a followed source, the parser rejects an undecodable line. Otherwise the read ends before it.
            offset = -1 if self._context.options.follow else lines.find(UNDECODABLE_BYTE)
            chunk = lines if offset < 0 else lines[: lines.rfind(b"\n", 0, offset) + 1]
            parsed = self.parser.parse_chunk(chunk, self.line_count + 1, is_final and offset < 0)
            if not parsed.byte_count:
                if offset >= 0:
                    raise self._create_encoding_error(lines)
                self._pending_lines = lines
                return
            consumed_lines, lines = lines[: parsed.byte_count], lines[parsed.byte_count :]
            ends_inside_line = not is_terminated and not lines
            self._consume_bytes(consumed_lines[:-1] if ends_inside_line else consumed_lines, parsed.line_count)
            if self._cursor:
                self._cursor.ends_in_event = ends_inside_line and self._is_last_record_event(parsed.rows)
            yield parsed.rows

    def _renew_parser(self) -> None:
        context = self._context
        if self._context_version == context.version:
            return
        self._context_version = context.version
        if isinstance(self.parser, CsvParser):
            self.parser = context.create_csv_parser(self._name, self.parser.header)
        elif self.parser:
            self.parser, self._checks_keys = context.create_json_parser(self._name), False
        else:
            self._header_finder, self._searched_size = context.create_header_finder(self._name, self._format), 0

    @staticmethod
    def _is_last_record_event(rows: Rows) -> bool:
        return len(rows.lines) > 0 and all(row.line < rows.lines[-1] for row in rows.rejected_rows)

    def _read_header(self, lines: bytes, is_final: bool, is_terminated: bool) -> bytes:
        """Return the lines below the header once it is known. Until then, they all stay pending."""
        finder, header = self._header_finder, None
        if not self._searched_size:
            blank_size = lines.rfind(b"\n", 0, len(lines) - len(lines.lstrip()) - (not is_terminated)) + 1
            self._consume_bytes(lines[:blank_size], lines.count(b"\n", 0, blank_size))
            lines = lines[blank_size:]
            if self._starts_json_lines(lines.partition(b"\n")[0].decode(errors="replace")):
                self._set_parser(self._context.create_json_parser(self._name))
                return lines
            if _ARFF_PATTERN.match(lines):
                raise SourceError(f"{self._name} is in Weka's ARFF format, which is not supported. Convert it to CSV.")
        line = self.line_count + lines.count(b"\n", 0, self._searched_size)
        while header is None and self._searched_size < len(lines):
            start, self._searched_size = self._searched_size, lines.index(b"\n", self._searched_size) + 1
            text = lines[start : self._searched_size - 1]
            if UNDECODABLE_BYTE in text and not (self._context.options.follow or self._start):
                raise self._create_encoding_error(lines)
            header = finder.add_line(text.decode(errors="replace"), line := line + 1)
        if header is None and (is_final or len(lines) > MAX_RECORD_BYTES):
            header = finder.finish_search()
        if header is None:
            self._pending_lines = lines
            return b""
        line_count = header.line - self.line_count
        remaining_lines = lines.split(b"\n", line_count)[-1]
        self._consume_bytes(lines[: -(len(remaining_lines) or not is_terminated) or None], line_count)
        self._set_parser(self._context.create_csv_parser(self._name, header))
        return remaining_lines

    def _starts_json_lines(self, line: str) -> bool:
        if self._format is None:
            return line.lstrip().startswith("{")
        return self._format == "jsonl" and bool(line.strip())

    def _set_parser(self, parser: ChunkParser) -> None:
        self.parser = parser
        if self._cursor:
            self._cursor.header_size = self._byte_count

    def _skip_counted_lines(self, lines: bytes, start: Position, is_terminated: bool) -> Generator[Rows, None, bytes]:
        """Consume the lines that `start` covers, and return the others."""
        counted_size = start.byte_count - self._byte_count
        if counted_size > len(lines):
            self._consume_bytes(lines, lines.count(b"\n"))
            return b""
        if self._cursor and self._cursor.compute_checksum(lines[:counted_size]) != start.checksum:
            raise RewrittenFileError(f"{self._name} was overwritten while it was being read.")
        self._start = None
        line_start = lines.rfind(b"\n", 0, counted_size) + 1
        self._consume_bytes(lines[:line_start], lines.count(b"\n", 0, line_start))
        if line_start == counted_size:
            return lines[line_start:]
        # The last line was read before it had a line break. If it was invalid then and is longer now, it is read again.
        line_end = lines.index(b"\n", counted_size)
        if line_end > counted_size and not start.ends_in_event:
            return lines[line_start:]
        rows = self._reject_line(
            lines[line_start:line_end],
            f"The line was counted when it had only {counted_size - line_start} bytes and no line break, so the "
            "rest of it is ignored. Use `follow=True` for a file that is being written.",
        )
        if line_end == counted_size:
            rows.rejected_rows.clear()
        has_line_break = is_terminated or line_end + 1 < len(lines)
        self._consume_bytes(lines[line_start : line_end + has_line_break], 1)
        if self._cursor:
            self._cursor.ends_in_event = start.ends_in_event and not has_line_break
        yield rows
        return lines[line_end + 1 :]

    def _create_encoding_error(self, lines: bytes) -> SourceError:
        line = self.line_count + lines.count(b"\n", 0, lines.index(UNDECODABLE_BYTE)) + 1
        return SourceError(
            f"{self._name}, line {line}: The text is not valid {self._context.options.encoding}. Pass its encoding "
            "with `encoding=`, such as cp1252, latin-1 or utf-16. Compressed data and Parquet need a file extension."
        )

    def _consume_bytes(self, data: bytes, line_count: int) -> None:
        self._byte_count += len(data)
        self.line_count += line_count
        if self._cursor:
            self._cursor.add_bytes(data)

    def _reject_line(self, record: bytes | bytearray, reason: str) -> Rows:
        rejected_row = RejectedRow(self._name, self.line_count + 1, record.decode(errors="replace"), reason)
        return self._context.create_rejected_rows(rejected_row)
