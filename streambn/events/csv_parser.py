"""Conversion of CSV lines to state codes.

NumPy splits all the lines of a chunk and looks their fields up in a `TokenTable`. Only the lines that are not plain
valid rows are then examined one by one, so the result does not depend on where chunks are cut.
"""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from streambn.errors import EventError, SourceError
from streambn.events.batches import EncodedRows
from streambn.events.column_names import NameIndex, describe_absent_kept_column
from streambn.events.csv_header import Header
from streambn.events.encoder import INVALID_CODE, EventEncoder
from streambn.events.non_event_lines import HeadingDetector
from streambn.events.token_table import WORD_SIZE, TokenTable
from streambn.limits import MAX_RECORD_BYTES
from streambn.networks.network import MISSING_CODE, Codes, IntArray
from streambn.tables.csv.tokenizer import is_fully_quoted, locate_fields, split_fields, unquote_field
from streambn.tables.parsers import ParsedChunk
from streambn.tables.rows import RejectedRow

_MAX_RECORD_LINES = 10_000
_MAX_ABSORBED_ROWS = 100
_UNCLOSED_QUOTE_REASON = 'A quote (") opens a field, but no quote closes it before the next row.'
_AMBIGUOUS_QUOTE_REASON = (
    'A quote (") opens a field that spans {} lines, but each of them is also a valid row. None of them is counted.'
)


class _Lines:
    """The lines of a chunk, decoded on demand."""

    def __init__(self, data: bytes, line_breaks: IntArray) -> None:
        self._data = data
        self._line_breaks = line_breaks

    def get_text(self, start: int, stop: int) -> str:
        return self._data[self._line_breaks.item(start) + 1 : self._line_breaks.item(stop)].decode()

    def iterate_texts(self, start: int) -> Iterator[str]:
        return (self.get_text(index, index + 1) for index in range(start, len(self._line_breaks) - 1))


def _read_fields(data: bytes, starts: IntArray, stops: IntArray) -> list[str]:
    fields = [data[start:stop].decode() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    return [unquote_field(field) if '"' in field else field for field in fields]


class CsvParser:
    """Parses the lines below one header."""

    def __init__(
        self, encoder: EventEncoder, token_table: TokenTable, source: str, header: Header, titles: Collection[str]
    ) -> None:
        self._encoder = encoder
        self._token_table = token_table
        self._source = source
        self._header = header
        self._headings = HeadingDetector(encoder, header, titles)
        self._kept_columns = {name: self._find_kept_column(name) for name in encoder.kept_names}
        self._variables = np.array(list(header.columns), dtype=np.intp)
        self._columns = np.array(list(header.columns.values()), dtype=np.intp)
        self._has_only_ordered_columns = list(header.columns.values()) == list(range(len(header.names)))

    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        data = b"".join((b"\n", chunk, bytes(WORD_SIZE)))
        delimiters, first_delimiters, irregular_lines = locate_fields(data, self._header.separator)
        line_breaks = delimiters[first_delimiters]
        line_count = len(line_breaks) - 1
        is_event = np.diff(first_delimiters) == len(self._header.names)
        # Without a column to read, no code shows that a line is blank or a header.
        is_event[irregular_lines if len(self._columns) else slice(None)] = False
        regular_lines = np.flatnonzero(is_event)
        if self._has_only_ordered_columns and len(regular_lines) == line_count:
            preceding_delimiters = delimiters[:-1].reshape(line_count, -1)
            sizes = delimiters[1:].reshape(line_count, -1) - preceding_delimiters
        else:
            indices = first_delimiters[regular_lines, np.newaxis] + self._columns
            preceding_delimiters = delimiters.take(indices)
            sizes = delimiters[1:].take(indices) - preceding_delimiters
        codes = self._token_table.encode_fields(data, self._variables, preceding_delimiters, sizes)
        is_event[regular_lines[self._find_invalid_or_empty_rows(codes)]] = False
        lines = _Lines(data, line_breaks)
        for line in regular_lines[self._headings.find_candidate_rows(codes)].tolist():
            if self._headings.may_be_heading(lines.get_text(line, line + 1)):
                is_event[line] = False
        codes = self._add_unobserved_variables(codes)
        if len(regular_lines) < line_count:
            regular_codes, codes = codes, np.empty((line_count, codes.shape[1]), dtype=codes.dtype)
            codes[regular_lines] = regular_codes

        rows = EncodedRows(np.arange(first_line, first_line + line_count), [], codes=codes)
        for name, column in self._kept_columns.items():
            indices = first_delimiters[regular_lines] + column
            values = rows.kept_columns[name] = np.full(line_count, None)
            values[regular_lines] = _read_fields(data, delimiters[indices] + 1, delimiters[indices + 1])
        if not is_event.all():
            line_count = self._parse_other_lines(lines, rows, is_event, is_final)
            is_event[line_count:] = False
            rows.codes, rows.lines = codes[is_event], rows.lines[is_event]
            is_row = is_event
            is_row[[row.line - first_line for row in rows.rejected_rows]] = True
            rows.kept_columns = {name: values[is_row] for name, values in rows.kept_columns.items()}
        return ParsedChunk(rows, line_breaks.item(line_count), line_count)

    def _find_kept_column(self, name: str) -> int:
        try:
            column = NameIndex(self._header.names).find_column(name, "--keep")
            if column is None:
                raise EventError(describe_absent_kept_column(name, self._header.names))
        except EventError as error:
            raise SourceError(f"{self._source}, line {self._header.line}: {error}") from None
        return column

    def _add_unobserved_variables(self, codes: Codes) -> Codes:
        variable_count = self._encoder.network.variable_count
        if len(self._variables) == variable_count:
            return codes
        all_codes = np.full((len(codes), variable_count), MISSING_CODE, dtype=codes.dtype)
        all_codes[:, self._variables] = codes
        return all_codes

    def _find_invalid_or_empty_rows(self, codes: Codes) -> IntArray:
        """Return the rows that are invalid, or that have no value and so may be blank."""
        if codes.min(initial=0) >= 0:
            return np.empty(0, dtype=np.int64)
        return np.flatnonzero((codes.min(axis=1) == INVALID_CODE) | (codes.max(axis=1) == MISSING_CODE))

    def _parse_other_lines(self, lines: _Lines, rows: EncodedRows, is_event: NDArray[np.bool_], is_final: bool) -> int:
        """Settle the lines where `is_event` is false, updating it and `rows`. Return the number of lines consumed."""
        stop = 0
        for start in np.flatnonzero(~is_event).tolist():
            if start < stop:
                continue
            stop = start + 1
            text = lines.get_text(start, stop)
            fields = split_fields(text, self._header.separator)
            is_ambiguous = False
            if fields is None:
                line_count, is_ambiguous = self._measure_record(lines.iterate_texts(start))
                if line_count is None and not is_final:
                    return start
                stop = start + (line_count or 1)
                is_event[start:stop] = False
                text = lines.get_text(start, stop)
                fields = split_fields(text, self._header.separator)
            if fields is not None and not any(unquote_field(field).strip() for field in fields):
                continue
            result = _AMBIGUOUS_QUOTE_REASON.format(stop - start) if is_ambiguous else self._encode_record(fields)
            line = rows.lines.item(start)
            if isinstance(result, str) or not self._headings.names_only_states(fields or []):
                if self._headings.is_repeated_heading(text, fields or []):
                    continue
                if self._headings.is_other_header(text, line):
                    if start > 0:
                        return start  # The caller receives the earlier rows before the error.
                    raise SourceError(
                        f"{self._source}, line {line}: This header has other columns than the one on line "
                        f"{self._header.line}. Put the rows under each header in a file of their own."
                    )
            for name, column in self._kept_columns.items():
                is_aligned = len(fields or []) == len(self._header.names)
                rows.kept_columns[name][start] = unquote_field(fields[column]) if fields and is_aligned else None
            if isinstance(result, str):
                rows.rejected_rows.append(RejectedRow(self._source, line, text, result))
            else:
                rows.codes[start] = self._add_unobserved_variables(np.array([result]))
                is_event[start] = True
        return len(is_event)

    def _encode_record(self, fields: list[str] | None) -> list[int] | str:
        """Return the codes of the header's variables, or the reason why the record is invalid."""
        if fields is None:
            return _UNCLOSED_QUOTE_REASON
        if len(fields) != len(self._header.names):
            return f"The row's field count is {len(fields)}, but the header's is {len(self._header.names)}."
        codes = []
        for variable, column in self._header.columns.items():
            result = self._token_table.match_key(variable, (fields[column] + self._header.separator).encode())
            if isinstance(result, str):
                return result
            codes.append(result)
        return codes

    def _measure_record(self, texts: Iterator[str]) -> tuple[int | None, bool]:
        """Return the line count of a record whose first line ends inside quotes, and whether each line is a valid row.

        The count is None if more lines are needed. It is 1 if the quote is a stray one: the record would be malformed,
        or would exceed a limit.
        """
        separator, expected_field_count = self._header.separator, len(self._header.names)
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
            is_row = (has_padded_fields or not is_padded) and self._header.is_event(
                self._encoder, text.replace('"', "").split(separator)
            )
            row_count += is_row
            is_ambiguous &= is_row or not text.strip()
            if index and (not is_fully_quoted(fields[0]) or row_count > _MAX_ABSORBED_ROWS):
                return 1, False
            if closed_fields:
                return (index + 1, is_ambiguous) if field_count == expected_field_count else (1, False)
        return None, False
