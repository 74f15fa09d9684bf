"""Conversion of CSV lines to state codes. The fields of all plain lines are looked up in a `TokenTable` at once."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from streambn.errors import EventError, NameMatchError, SourceError
from streambn.events.batches import EncodedRows
from streambn.events.column_names import NameIndex, describe_absent_kept_column
from streambn.events.csv_header import count_recognised_values
from streambn.events.encoder import INVALID_CODE, EventEncoder
from streambn.events.token_table import TokenTable
from streambn.networks.network import MISSING_CODE, Codes, IntArray
from streambn.networks.states import StateMatcher
from streambn.tables.csv.header import Header
from streambn.tables.csv.lines import Lines
from streambn.tables.csv.parser import CsvParser
from streambn.tables.csv.tokenizer import split_fields, unquote_field
from streambn.tables.rows import Flags
from streambn.tables.sources.partition_keys import parse_partition
from streambn.tables.sources.text import BYTE_ORDER_MARK
from streambn.tables.values import fold_name


class CsvEventParser(CsvParser[EncodedRows]):
    def __init__(self, encoder: EventEncoder, token_table: TokenTable, source: str, header: Header) -> None:
        partition = parse_partition(source, header.names)
        self._columns = columns = encoder.column_matcher.match_columns(header.names)
        try:
            kept_columns = {name: _find_kept_column(name, [*header.names, *partition]) for name in encoder.kept_names}
        except EventError as error:
            raise SourceError(f"{source}, line {header.line}: {error}") from None
        super().__init__(source, header, columns.values(), kept_columns)
        self._encoder = encoder
        self._token_table = token_table
        self._default_codes = np.full(encoder.network.variable_count, MISSING_CODE, encoder.dtype)
        self._partition_error = None
        try:
            for variable, index in encoder.column_matcher.match_columns(list(partition)).items() if partition else ():
                if variable not in columns:
                    matcher = encoder.name_matcher.state_matchers[variable]
                    self._default_codes[variable] = matcher.match_token([*partition.values()][index])
        except NameMatchError as error:
            self._partition_error = str(error)
        self._variables, self._column_indices = np.array([list(columns), list(columns.values())], dtype=np.int64)
        self._first_name = self.folded_names[next(iter(columns.values()), 0)]
        self._matchers = [(encoder.name_matcher.state_matchers[v], column) for v, column in columns.items()]
        # The settings `other` and `missing` can make blank rows, titles and headers valid rows.
        title_rows = ([unquote_field(f) for f in split_fields(t, header.separator) or []] for t in header.titles)
        headings = [header.names, *(fields for fields in title_rows if len(fields) == len(header.names))]
        has_fallback = any(matcher.settings.other or matcher.settings.missing for matcher, _ in self._matchers)
        self._heading_flags = [
            _flag_heading_codes(matcher, {fields[column] for fields in headings})
            for matcher, column in (self._matchers if has_fallback else ())
        ]

    def convert_lines(self, lines: Lines, first_line: int) -> EncodedRows:
        # Without a column to read, no code shows that a line is blank or a header.
        lines.is_plain &= bool(self._columns) and not self._partition_error
        plain_lines = lines.is_plain.nonzero()[0]
        delimiters, stops = lines.locate_cells(plain_lines, self._column_indices)
        codes = self._token_table.encode_fields(lines.data, self._variables, delimiters, stops - delimiters)
        if codes.min(initial=0) < 0:
            is_invalid_or_empty = (codes.min(axis=1) == INVALID_CODE) | (codes.max(axis=1) == MISSING_CODE)
            lines.is_plain[plain_lines[is_invalid_or_empty]] = False
        for line in plain_lines[self._find_heading_candidates(codes)].tolist() if self._heading_flags else ():
            if self._may_be_heading(lines.get_text(line, line + 1)):
                lines.is_plain[line] = False
        shape = len(lines.is_plain), self._encoder.network.variable_count
        if codes.shape != shape:
            plain_codes, codes = codes, np.tile(self._default_codes, (shape[0], 1))
            is_complete = len(self._variables) == shape[1]
            codes[plain_lines if is_complete else np.ix_(plain_lines, self._variables)] = plain_codes
        return EncodedRows(np.arange(first_line, first_line + len(codes)), [], codes=codes)

    def convert_record(self, rows: EncodedRows, index: int, fields: list[str]) -> str | None:
        codes = []
        for variable, column in self._columns.items():
            result = self._token_table.match_key(variable, (fields[column] + self.header.separator).encode())
            if isinstance(result, str):
                return result
            codes.append(result)
        rows.codes[index, self._variables] = codes
        return self._partition_error

    def select_rows(self, rows: EncodedRows, is_valid: Flags) -> None:
        rows.codes, rows.lines = rows.codes[is_valid], rows.lines[is_valid]

    def count_known_values(self, values: list[str]) -> int:
        return count_recognised_values(self._encoder, self._columns, values)

    def is_certain_row(self, fields: list[str]) -> bool:
        """Return whether a valid record needs neither `other` nor `missing`."""
        return bool(self._matchers) and all(
            matcher.is_recognised(token := unquote_field(fields[column])) or matcher.match_token(token) == MISSING_CODE
            for matcher, column in (self._matchers if self._heading_flags else ())
        )

    def _find_heading_candidates(self, codes: Codes) -> IntArray:
        """Return the rows in which every code is one that the settings could have given to a heading or blank row."""
        rows = np.arange(len(codes))
        for column, flags in enumerate(self._heading_flags):
            rows = rows[flags.take(codes[rows, column])]
            if not len(rows):
                break
        return rows

    def _may_be_heading(self, text: str) -> bool:
        """Return false if a quick test shows that the line is not blank, a title or a header."""
        is_blank = not text.lstrip(self.header.separator + '"')[:1].strip()
        return (
            is_blank or self._first_name in fold_name(text) or text.removeprefix(BYTE_ORDER_MARK) in self.header.titles
        )


def _find_kept_column(name: str, names: list[str]) -> int:
    if (column := NameIndex(names).find_column(name, "--keep")) is None:
        raise EventError(describe_absent_kept_column(name, names))
    return column


def _flag_heading_codes(matcher: StateMatcher, tokens: Collection[str]) -> Flags:
    """Return a flag for each state code, followed by those for the negative codes."""
    flags = np.zeros(len(matcher.states) + 2, dtype=np.bool_)
    other_code = matcher.exact_codes.get(matcher.settings.other or "", MISSING_CODE)
    flags[[MISSING_CODE, matcher.missing_code, other_code]] = True
    for token in tokens:
        with suppress(NameMatchError):
            flags[matcher.match_token(token)] = True
    return flags
