"""Selection of the header among the first records of CSV text, without a network that names the columns."""

from collections import Counter
from itertools import pairwise, takewhile
from typing import NamedTuple

from streambn.network_learning.csv_records import Record
from streambn.network_learning.tokens import parse_token
from streambn.networks.states import fold_name
from streambn.tables.csv.tokenizer import unquote_field

# A title that a spreadsheet padded with separators has a label and perhaps a value.
_MAX_TITLE_FIELDS = 2
_MAX_LATER_CANDIDATES = 10
# Concatenated files repeat their header. A line that repeats more often than this is a row.
_MAX_HEADER_SHARE = 0.05
# In fewer rows than this, a row's values may be unique by chance.
_MIN_CONTRAST_ROWS = 10


class _Candidate(NamedTuple):
    """`columns` have a value. `recurring_count` of those values occur in the same column of a different record."""

    record: Record
    columns: set[int]
    recurring_count: int
    is_frequent: bool
    is_like_header: bool

    @property
    def is_row(self) -> bool:
        return 2 * self.recurring_count > len(self.columns)


def select_header(records: list[Record], rows: list[Record]) -> tuple[Record, str | None]:
    """Return the header, and the reason to doubt it if any. `rows` are the `records` with the table's field count."""
    candidates = _list_candidates(records, rows)
    used_columns = set[int]().union(*(candidate.columns for candidate in candidates))
    leading = list(takewhile(lambda candidate: not candidate.is_row, candidates))
    start = next((i for i, candidate in enumerate(leading) if not _is_padded_title(candidate, used_columns)), 0)
    later = takewhile(lambda candidate: not candidate.is_frequent, leading[start + 1 :][:_MAX_LATER_CANDIDATES])
    choices = [candidates[start], *(candidate for candidate in later if candidate.is_like_header)]
    # The index column of pandas has no name.
    choices = [choice for choice in choices if used_columns - {0} <= choice.columns] or choices[:1]
    title_lines = _find_lines_above_blank_rows(records)
    header = next((choice for choice in choices if choice.record.line not in title_lines), choices[-1])
    return header.record, _describe_doubt(header, candidates)


def fold_field(field: str) -> str:
    """Return the text of `field` in the form in which names are compared."""
    return fold_name(unquote_field(field) if '"' in field else field)


def _list_cells(record: Record) -> frozenset[tuple[int, str]]:
    return frozenset((index, value) for index, value in enumerate(map(fold_field, record.fields)) if value)


def _list_candidates(records: list[Record], rows: list[Record]) -> list[_Candidate]:
    """Describe `rows`, and the records above them that differ only in the number of trailing separators."""
    cells_by_line = {record.line: _list_cells(record) for record in records}
    used_columns = {index for row in rows for index, _ in cells_by_line[row.line]}
    earlier_records = [
        record
        for record in records
        if record.line < rows[0].line and {index for index, _ in cells_by_line[record.line]} == used_columns
    ]
    copy_counts = Counter(cells_by_line[record.line] for record in earlier_records + rows)
    cell_counts = Counter(cell for cells in copy_counts for cell in cells)
    candidates = []
    for record in earlier_records + rows:
        cells = cells_by_line[record.line]
        recurring_count = sum(cell_counts[cell] > 1 for cell in cells)
        is_frequent = copy_counts[cells] > max(1, _MAX_HEADER_SHARE * len(rows))
        is_like_header = not recurring_count and not is_frequent and all(_is_word(value) for _, value in cells)
        columns = {index for index, _ in cells}
        candidates.append(_Candidate(record, columns, recurring_count, is_frequent, is_like_header))
    return candidates


def _is_word(value: str) -> bool:
    return not value[0].isdigit() and isinstance(parse_token(value), str)


def _is_padded_title(candidate: _Candidate, used_columns: set[int]) -> bool:
    columns = candidate.columns
    is_short = len(columns) <= _MAX_TITLE_FIELDS and max(used_columns, default=0) not in columns
    return is_short or 2 * len(columns) < len(used_columns)


def _find_lines_above_blank_rows(records: list[Record]) -> set[int]:
    """Return the first line of each record that a blank row follows, or none if the text is double-spaced."""
    pairs = list(pairwise(records))
    lines = {record.line for record, below in pairs if below.line > record.line + record.text.count("\n") + 1}
    return lines if len(lines) < len(pairs) - 1 else set()


def _describe_doubt(header: _Candidate, candidates: list[_Candidate]) -> str | None:
    names = [name for _, name in _list_cells(header.record)]
    if header.is_row or 2 * sum(not isinstance(parse_token(name), str) for name in names) > len(names):
        return "looks like a row"
    below = candidates[candidates.index(header) + 1 :]
    if len(below) >= _MIN_CONTRAST_ROWS and [row for row in below if row.is_like_header] == below[:1]:
        return f"line {below[0].record.line} also looks like one"
    return None
