"""Selection of the separator and the header from the first lines of CSV text, when no column name is expected."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from streambn.errors import SourceError, quote_text
from streambn.tables.csv.escapes import read_escaped_record
from streambn.tables.csv.header import SPACED_HEADER_PATTERN, Header, parse_name
from streambn.tables.csv.tokenizer import split_records
from streambn.tables.values import fold_name, get_value_key

logger = logging.getLogger(__name__)

# A tie goes to the earlier one: commas are common inside the fields of other files, but not the reverse.
_SEPARATORS = "\t;|,"
# The search ends after the larger number of lines, or after the smaller one in a wide table.
_MIN_HEAD_LINES, _MAX_HEAD_LINES, _HEAD_SIZE = 50, 300, 2**17
_ROW_AMBIGUITY = "looks like a row"
_JSON_START = re.compile(r'\s*(?:\[\{|\{"|\[\s*$)')
# A title that a spreadsheet padded with separators has a label and perhaps a value.
_MAX_TITLE_FIELDS = 2
_MAX_LATER_CANDIDATES = 10
# Concatenated files repeat their header. A line that repeats more often than this is a row.
_MAX_HEADER_SHARE = 0.05
# In fewer rows than this, a row's values may be unique by chance.
_MIN_CONTRAST_ROWS = 10


class _Record(NamedTuple):
    """A record that is not blank, on the lines from `start` to before `stop`. `cells` has its folded values."""

    start: int
    stop: int
    fields: list[str]
    cells: dict[int, str]


class HeaderInferrer:
    """A `HeaderFinder` that compares the first records with one another."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._lines: list[str] = []
        self._filled_count = self._size = 0

    def describe_absent_header(self) -> None:
        return None

    def add_line(self, text: str, line: int) -> Header | None:
        self._lines += [""] * (line - 1 - len(self._lines))
        self._lines.append(text)
        self._filled_count += bool(text.strip(_SEPARATORS + " "))
        self._size += len(text)
        max_count = _MIN_HEAD_LINES if self._size > _HEAD_SIZE else _MAX_HEAD_LINES
        return self.finish_search() if self._filled_count >= max_count else None

    def finish_search(self) -> Header | None:
        separator, records, rows = _find_table("\n".join(self._lines) + "\n")
        if not rows:
            return None
        header, ambiguity = _select_header(records, rows)
        above = records[: records.index(rows[0])][-1:]
        has_row_names = bool(above) and _has_row_names(above[0], rows, ambiguity == _ROW_AMBIGUITY)
        if has_row_names:
            header, ambiguity = above[0], None
        text = "\n".join(self._lines[header.start : header.stop])
        if "\0" in text:
            raise SourceError(f"{self._source} has NUL characters. For UTF-16 or UTF-32 text, pass `encoding=`.")
        if _JSON_START.match(text):
            advice = "JSON must have one object per line, and is read with `format=jsonl`."
            raise SourceError(f"{self._source} is not CSV. {advice}")
        if ambiguity or header is not records[0]:
            remark = f", but {ambiguity}" if ambiguity else ", and the lines above it as titles"
            message = "%s, line %d: %s is taken as the header%s."
            logger.warning(message, self._source, header.start + 1, quote_text(text), remark)
        titles = (self._lines[record.start] for record in records if record.start < header.start)
        result = Header(header.stop, separator, list(map(parse_name, header.fields)), tuple(titles))
        rows = [row for row in rows if row.start > header.start]
        if has_row_names or (rows and all(row.fields[len(header.fields) :] == [""] for row in rows)):
            result = result.add_column(0 if has_row_names else -1)
        # The last row may have totals.
        aligned_rows = (row for row in rows[:-1] or rows if len(row.fields) == len(result.names))
        return replace(result, sampled_cells=frozenset(cell for row in aligned_rows for cell in row.cells.items()))


def _list_records(text: str, separator: str) -> list[_Record]:
    records, start, lines = list[_Record](), 0, text.split("\n")
    for line_count, fields in split_records(text, separator):
        if records and len(fields) != len(records[0].fields) and "\\" in lines[start]:
            fields = read_escaped_record([lines[start]], separator, len(records[0].fields))[1] or fields
        names = {field: fold_name(parse_name(field)) for field in set(fields)}
        if cells := {index: names[field] for index, field in enumerate(fields) if names[field]}:
            records.append(_Record(start, start + line_count, fields, cells))
        start += line_count
    return records


def _find_table(text: str) -> tuple[str, list[_Record], list[_Record]]:
    """Return the separator that gives the most records one field count, its records, and those with that count."""
    tables, is_spaced = [], SPACED_HEADER_PATTERN.fullmatch(text.lstrip().partition("\n")[0])
    for separator in " " if is_spaced else filter(text.__contains__, _SEPARATORS):
        records = _list_records(text, separator)
        for field_count, _ in Counter(len(r.fields) for r in records if len(r.fields) > 1).most_common(1):
            rows = [record for record in records if len(record.fields) == field_count]
            is_majority = 2 * len(rows) > sum(record.start >= rows[0].start for record in records)
            if is_majority and (len(rows) > 1 or len(records) <= 2):
                tables.append((separator, records, rows))
    if not tables:
        records = _list_records(text, ",")
        return ",", records, records
    return max(tables, key=lambda table: len(table[2]))


def _select_header(records: list[_Record], rows: list[_Record]) -> tuple[_Record, str | None]:
    """Return the header, and why it is ambiguous if it is. `rows` are the `records` with the table's field count."""
    used_columns = {index for row in rows for index in row.cells}
    # A record above the rows may differ from them only in the number of trailing separators.
    candidates = [r for r in records if r.start < rows[0].start and r.cells.keys() == used_columns] + rows
    copy_counts = Counter(tuple(record.cells.items()) for record in candidates)
    cell_counts = Counter(cell for cells in copy_counts for cell in cells)

    def count_recurring_cells(record: _Record) -> int:
        return sum(cell_counts[cell] > 1 for cell in record.cells.items())

    def is_row(record: _Record) -> bool:
        return 2 * count_recurring_cells(record) > len(record.cells)

    def is_rare(record: _Record) -> bool:
        return copy_counts[tuple(record.cells.items())] <= max(1, _MAX_HEADER_SHARE * len(rows))

    def is_like_header(record: _Record) -> bool:
        is_textual = all(_is_text(value) and not value[0].isdigit() for value in record.cells.values())
        return is_textual and is_rare(record) and not count_recurring_cells(record)

    leading = list(takewhile(lambda record: not is_row(record), candidates))
    start = next((i for i, record in enumerate(leading) if not _is_padded_title(record, used_columns)), 0)
    later = filter(is_like_header, takewhile(is_rare, leading[start + 1 :][:_MAX_LATER_CANDIDATES]))
    # The index column of pandas has no name.
    choices = [r for r in (candidates[start], *later) if used_columns - {0} <= r.cells.keys()] or [candidates[start]]
    # A blank row follows a title, unless the text is double-spaced.
    title_starts = {record.start for record, below in pairwise(records) if below.start > record.stop}
    title_starts = title_starts if len(title_starts) < len(records) - 2 else set()
    header = next((choice for choice in choices if choice.start not in title_starts), choices[-1])
    if is_row(header) or 2 * sum(map(_is_text, header.cells.values())) < len(header.cells):
        return header, _ROW_AMBIGUITY
    below = [record for record in candidates if record.start > header.start]
    if len(below) >= _MIN_CONTRAST_ROWS and is_like_header(below[0]) and not any(map(is_like_header, below[1:])):
        return header, f"line {below[0].start + 1} also looks like one"
    return header, None


def _has_row_names(above: _Record, rows: list[_Record], is_like_row: bool) -> bool:
    """Return whether the record `above` the `rows` names all their columns but a first one with distinct values."""
    if not len(above.cells) == len(above.fields) == len(rows[0].fields) - 1 or not any(r.fields[-1] for r in rows):
        return False
    return (is_like_row or rows[0].cells.get(0) == "1") and len({row.fields[0] for row in rows}) == len(rows)


def _is_text(value: str) -> bool:
    return isinstance(get_value_key(value), str)


def _is_padded_title(record: _Record, used_columns: set[int]) -> bool:
    is_short = len(record.cells) <= _MAX_TITLE_FIELDS and max(used_columns) not in record.cells
    return is_short or 2 * len(record.cells) < len(used_columns)
