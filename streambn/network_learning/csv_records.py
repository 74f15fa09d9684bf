"""Grouping of CSV lines into records, of which one with a quoted line break spans several lines."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from streambn.limits import MAX_RECORD_BYTES
from streambn.tables.csv.tokenizer import is_fully_quoted, split_fields, unquote_field
from streambn.tables.sources.text import BYTE_ORDER_MARK

_MAX_RECORD_LINES = 10_000
_PEEK_STEP = 64
_MAX_PEEK_SIZE = 2**21


class Record(NamedTuple):
    """A record that is not blank. `fields` keep their quotes, and are empty if a quote is never closed."""

    line: int
    text: str
    fields: list[str]


class RecordReader:
    """`line` is the number of the next line, counted from 1."""

    def __init__(self, lines: Iterable[str], separator: str) -> None:
        self.line = 1
        self._lines = iter(lines)
        self._separator = separator
        self._lookahead: deque[str] = deque()

    def peek_lines(self, line_count: int) -> list[str]:
        """Return about `line_count` of the next lines, or fewer if they are long, without consuming them."""
        size = 0
        while len(self._lookahead) < line_count and size < _MAX_PEEK_SIZE:
            if not (lines := list(islice(self._lines, _PEEK_STEP))):
                break
            self._lookahead += lines
            size += sum(map(len, lines))
        return list(self._lookahead)

    def skip_peeked_lines(self) -> None:
        self.line += len(self._lookahead)
        self._lookahead.clear()

    def iterate_records(self, stop_line: int) -> Iterator[Record]:
        """Consume and yield the records that start before `stop_line`."""
        lookahead, separator = self._lookahead, self._separator
        while (
            self.line < stop_line
            and (text := lookahead.popleft() if lookahead else next(self._lines, None)) is not None
        ):
            text = text.removeprefix(BYTE_ORDER_MARK)
            fields, line_count = split_fields(text, separator), 1
            if fields is None:
                line_count = self._count_record_lines()
                text = "\n".join([text, *(lookahead.popleft() for _ in range(line_count - 1))])
                fields = split_fields(text, separator)
            self.line += line_count
            if fields is None or text[:1].isalnum() or any(unquote_field(field).strip() for field in fields):
                yield Record(self.line - line_count, text, fields or [])

    def _count_record_lines(self) -> int:
        """Return the length of a record whose first line ended inside quotes, or 1 if that quote is a stray one."""
        lookahead, separator, size = self._lookahead, self._separator, 0
        for index in range(_MAX_RECORD_LINES):
            if size > MAX_RECORD_BYTES:
                break
            if index == len(lookahead):
                if (text := next(self._lines, None)) is None:
                    break
                lookahead.append(text)
            reopened_text = f'"{lookahead[index]}'
            size += len(reopened_text)
            closed_fields = split_fields(reopened_text, separator)
            if not is_fully_quoted((closed_fields or split_fields(f'{reopened_text}"', separator) or [""])[0]):
                break
            if closed_fields:
                return index + 2
        return 1
