"""The division of CSV lines into valid rows, invalid rows, and lines that are no rows.

NumPy splits all the lines of a chunk. Only those that are not plain valid rows are then examined one by one, so the
result does not depend on where chunks are cut.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np

from streambn.errors import SourceError, quote_text
from streambn.limits import MAX_RECORD_BYTES
from streambn.tables.csv.escapes import read_escaped_record
from streambn.tables.csv.header import Header, parse_name
from streambn.tables.csv.lines import Lines
from streambn.tables.csv.tokenizer import is_fully_quoted, is_well_formed, split_fields, unquote_field
from streambn.tables.csv.totals import find_totals_row
from streambn.tables.rows import Flags, ParsedChunk, RejectedRow, Rows
from streambn.tables.sources.partition_keys import parse_partition
from streambn.tables.sources.text import BYTE_ORDER_MARK, UNDECODABLE_BYTE, UNDECODABLE_REASON
from streambn.tables.values import fold_name

logger = logging.getLogger(__name__)

_Rows = TypeVar("_Rows", bound=Rows)

_MAX_RECORD_LINES = 10_000
_MAX_ABSORBED_ROWS = 100
_UNCLOSED_QUOTE_REASON = 'A quote (") opens a field, but no quote closes it before the next row.'
_AMBIGUOUS_QUOTE_REASON = (
    'A quote (") opens a field that spans {} lines, but each of them is also a valid row. None of them is counted.'
)


class CsvParser(ABC, Generic[_Rows]):
    """Parses the lines below one header. A subclass converts `read_columns`, and `kept_columns` are copied as text.

    The source's partition keys follow the header's columns in the indices of `kept_columns`.
    """

    def __init__(
        self, source: str, header: Header, read_columns: Iterable[int], kept_columns: Mapping[str, int]
    ) -> None:
        self.source = source
        self.header = header
        self.folded_names = list(map(fold_name, header.names))
        self._read_names = {self.folded_names[column] for column in read_columns}
        constants = dict(enumerate(parse_partition(source, header.names).values(), len(header.names)))
        self._kept_columns = {name: column for name, column in kept_columns.items() if column not in constants}
        self._kept_constants = {name: constants[column] for name, column in kept_columns.items() if column in constants}
        self._heading = self.folded_names[header.extra_column == 0 : header.extra_column or None]
        # The separator before an unnamed last column is optional.
        self._min_field_count = len(header.names) - (not self.folded_names[-1])
        self._previous_chunk = b""

    @abstractmethod
    def convert_lines(self, lines: Lines, first_line: int) -> _Rows:
        """Return a row for each line. Clear `lines.is_plain` where one may be invalid, blank, a title or a header."""

    @abstractmethod
    def count_known_values(self, values: list[str]) -> int:
        """Return how many of a record's `values` are known to occur in their columns, or 0 if it is invalid."""

    def convert_record(self, rows: _Rows, index: int, fields: list[str]) -> str | None:
        """Set a row from a record with the header's field count, or return why it is invalid."""
        return None

    def select_rows(self, rows: _Rows, is_valid: Flags) -> None:
        rows.lines = rows.lines[is_valid]

    def is_certain_row(self, fields: list[str]) -> bool:
        """Return whether a valid record is a row even if it equals a title or a header."""
        return False

    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        """Parse whole UTF-8 lines. Unless `is_final`, stop before a record that may continue in the next chunk."""
        totals_size = self._measure_totals(chunk)
        if totals_size == len(chunk) and is_final:
            text = quote_text(chunk.partition(b"\n")[0].decode())
            logger.warning("%s, line %d: The last row, %s, has totals and is skipped.", self.source, first_line, text)
            return ParsedChunk(self._parse_lines(b"", first_line, True).rows, len(chunk), chunk.count(b"\n"))
        # Such a row waits for the end of the source, or for another row.
        parsed = self._parse_lines(chunk[: len(chunk) - totals_size], first_line, is_final)
        self._previous_chunk = chunk[: parsed.byte_count] or self._previous_chunk
        return parsed

    def _measure_totals(self, chunk: bytes) -> int:
        """Return the size of a final row of totals and of the blank rows below it, or 0."""
        start, labels = find_totals_row(chunk, self._previous_chunk, self.header.separator) or (0, [])
        is_value = len(labels) == len(self.header.names) and self.count_known_values(labels)
        return len(chunk) - start if labels and not is_value else 0

    def _parse_lines(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        lines = Lines(chunk, self.header.separator, len(self.header.names))
        if self.header.extra_column == -1:
            lines.require_empty_last_field()
        rows = self.convert_lines(lines, first_line)
        is_row, line_count, records = lines.is_plain, len(lines.is_plain), dict[int, list[str]]()
        if not is_row.all():
            line_count = self._parse_other_lines(lines, rows, records, is_final)
            is_row[line_count:] = False
            self.select_rows(rows, is_row)
            is_row[list(records)] = True
        if columns := sorted(set(self._kept_columns.values())):
            arrays = lines.extract_columns(np.flatnonzero(is_row), np.array(columns), records)
            arrays_by_column = dict(zip(columns, arrays, strict=True))
            rows.kept_columns |= {name: arrays_by_column[column] for name, column in self._kept_columns.items()}
        if self._kept_constants:
            from streambn.tables.arrays import repeat_string

            rows.kept_columns |= {
                name: repeat_string(text, rows.row_count).dictionary_encode()
                for name, text in self._kept_constants.items()
            }
        return ParsedChunk(rows, lines.line_breaks.item(line_count), line_count)

    def _parse_other_lines(self, lines: Lines, rows: _Rows, records: dict[int, list[str]], is_final: bool) -> int:
        """Examine the lines that are not plain, and flag the valid rows among them. Return the consumed line count."""
        field_count, stop = len(self.header.names), 0
        for start in np.flatnonzero(~lines.is_plain).tolist():
            if start < stop:
                continue
            line_count, fields, is_ambiguous = self._read_record(lines, start)
            if line_count is None and not is_final:
                return start
            stop, line = start + (line_count or 1), rows.lines.item(start)
            lines.is_plain[start:stop] = False
            text = lines.get_text(start, stop)
            if fields and self._min_field_count <= len(fields) < field_count:
                fields.append("")
            values = [unquote_field(field) if '"' in field else field for field in fields or []]
            if values and not any(map(str.strip, values)):
                continue
            if UNDECODABLE_BYTE in lines.get_bytes(start, stop):
                reason = UNDECODABLE_REASON
            elif fields is None or is_ambiguous:
                reason = _AMBIGUOUS_QUOTE_REASON.format(stop - start) if is_ambiguous else _UNCLOSED_QUOTE_REASON
            elif len(fields) != field_count:
                reason = f"The row's field count is {len(fields)}, but the header's is {field_count}."
            elif self.header.extra_column == -1 and values[-1].strip():
                reason = "The row has a value after the header's last column."
            else:
                reason = self.convert_record(rows, start, fields) or ""
            if reason or not self.is_certain_row(fields or []):
                names = [fold_name(parse_name(field)) for field in fields or []]
                if (
                    names in (self.folded_names, self._heading)
                    or text.removeprefix(BYTE_ORDER_MARK) in self.header.titles
                ):
                    continue
                if self._is_other_header(names):
                    if start > 0:
                        return start  # The caller receives the earlier rows before the error.
                    raise SourceError(
                        f"{self.source}, line {line}: This header has other columns than the one on line "
                        f"{self.header.line}. Put the rows under each header in a file of their own."
                    )
            records[start] = values if len(values) == field_count else []
            lines.is_plain[start] = not reason
            if reason:
                rows.rejected_rows.append(RejectedRow(self.source, line, text, reason))
        return len(lines.is_plain)

    def _read_record(self, lines: Lines, start: int) -> tuple[int | None, list[str] | None, bool]:
        """Return the result of `_measure_record`, with the fields. Backslashes escape only in a malformed record."""
        separator, field_count = self.header.separator, len(self.header.names)
        text = lines.get_text(start, start + 1)
        fields = split_fields(text, separator)
        if fields is not None and ("\\" not in text or is_well_formed(fields, field_count)):
            return 1, fields, False
        escaped_count, escaped_fields = read_escaped_record(lines.iterate_texts(start), separator, field_count)
        if fields is None and not (escaped_count == 1 and escaped_fields):
            line_count, is_ambiguous = self._measure_record(lines.iterate_texts(start))
            if line_count and line_count > 1:
                return line_count, split_fields(lines.get_text(start, start + line_count), separator), is_ambiguous
            if line_count is None and not escaped_fields:
                return None, None, False
        return escaped_count, escaped_fields or fields, False

    def _is_other_header(self, names: list[str]) -> bool:
        # One name alone could be a value.
        if len(self._read_names) <= 1:
            return sorted(names) == sorted(self.folded_names)
        return self._read_names.issubset(names)

    def _measure_record(self, texts: Iterator[str]) -> tuple[int | None, bool]:
        """Return the line count of a record whose first line ends inside quotes, and whether each line is a valid row.

        The count is None if more lines are needed. It is 1 if the quote is a stray one: the record would be malformed,
        or would exceed a limit.
        """
        separator, expected_field_count = self.header.separator, len(self.header.names)
        field_count, byte_count, row_count, is_ambiguous, has_padded_fields = 1, -1, 0, True, False
        for index, text in enumerate(texts):
            reopened_text = '"' + text if index else text
            closed_fields = split_fields(reopened_text, separator)
            fields = closed_fields or split_fields(reopened_text + '"', separator) or []
            field_count += len(fields) - 1
            byte_count += len(text.encode()) + 1
            if field_count > expected_field_count or byte_count > MAX_RECORD_BYTES or index == _MAX_RECORD_LINES:
                return 1, False
            # A space after every separator marks a line as prose, unless the first line is written that way too.
            is_padded = 0 < text.count(separator) == text.count(separator + " ")
            has_padded_fields = has_padded_fields if index else is_padded
            values = text.replace('"', "").split(separator)
            is_row = (has_padded_fields or not is_padded) and len(values) == expected_field_count
            is_row = is_row and self.count_known_values(values) > 0
            row_count += is_row
            is_ambiguous &= is_row or not text.strip()
            if index and (not is_fully_quoted(fields[0]) or row_count > _MAX_ABSORBED_ROWS):
                return 1, False
            if closed_fields:
                return (index + 1, is_ambiguous) if field_count >= self._min_field_count else (1, False)
        return None, False
