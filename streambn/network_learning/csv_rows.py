"""Reading of CSV text whose header must be found without a network."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from streambn.errors import SourceError, quote_text
from streambn.limits import MAX_RECORD_BYTES
from streambn.network_learning.blocks import MAX_BLOCK_VALUES, CsvBlock, Layout
from streambn.network_learning.columns import ColumnIndex
from streambn.network_learning.csv_header import fold_field, select_header
from streambn.network_learning.csv_records import Record, RecordReader
from streambn.tables.csv.tokenizer import unquote_field
from streambn.tables.rows import RejectedRow
from streambn.tables.sources.text import BYTE_ORDER_MARK

logger = logging.getLogger(__name__)

# A tie goes to the earlier one: commas are common inside the fields of other files, but not the reverse.
_SEPARATORS = "\t;|,"
_HEAD_LINE_COUNT = 300


def read_csv(column_index: ColumnIndex, source: str, lines: Iterator[str]) -> Iterator[CsvBlock]:
    """Yield the rows below the header."""
    head = _read_head(lines)
    separator, header = _find_header(source, head)
    layout = column_index.register_names(tuple(map(unquote_field, header.fields)))
    column_index.add_source(source, layout)
    if separator == ";":
        column_index.mark_semicolon_columns(layout)
    unnamed_indices = {index for index, field in enumerate(header.fields) if not fold_field(field)}
    empty_indices = unnamed_indices
    for block in _BlockReader(source, chain(head, lines), separator, header, layout).iterate_blocks():
        empty_indices = {i for i in empty_indices if not any(map(fold_field, block.fields[i :: len(layout)]))}
        yield block
    for index in sorted(unnamed_indices - empty_indices):
        problem = f"it has no name in the header on line {header.line} of {quote_text(source)}"
        column_index.add_unreadable_column(f"(column {index + 1})", problem)


class _BlockReader:
    """Drops the titles, the header and their repeats, and rejects the rows with another number of fields."""

    def __init__(self, source: str, lines: Iterable[str], separator: str, header: Record, layout: Layout) -> None:
        self._source = source
        self._records = RecordReader(lines, separator)
        self._separator = separator
        self._header_line = header.line
        self._names = list(map(fold_field, header.fields))
        self._layout = layout
        self._titles = {record.text for record in self._records.iterate_records(header.line + 1)}

    def iterate_blocks(self) -> Iterator[CsvBlock]:
        while lines := self._records.peek_lines(max(1, MAX_BLOCK_VALUES // max(1, len(self._names)))):
            if fields := self._split_plain_lines(lines):
                self._records.skip_peeked_lines()
                yield CsvBlock(self._layout, fields)
            else:
                yield self._parse_records(self._records.iterate_records(self._records.line + len(lines)))

    def _split_plain_lines(self, lines: list[str]) -> list[str] | None:
        """Split all `lines` with one call, or return None if any may be more than a row without quotes."""
        separator, column_count = self._separator, len(self._names)
        # A text that ends with a line break has an empty last line.
        lines = lines if lines[-1] else lines[:-1]
        text = separator.join(lines)
        if '"' in text or BYTE_ORDER_MARK in text or not self._titles.isdisjoint(lines):
            return None
        if set(map(str.count, lines, repeat(separator))) != {column_count - 1}:
            return None
        fields = text.split(separator)
        first_fields = fields[::column_count]
        if doubtful_fields := {field for field in set(first_fields) if fold_field(field) in ("", self._names[0])}:
            for line, field in zip(lines, first_fields, strict=True):
                if field in doubtful_fields and self._is_blank_or_header(line.split(separator)):
                    return None
        return fields

    def _is_blank_or_header(self, fields: list[str]) -> bool:
        return not any(map(str.strip, fields)) or self._is_header(fields)

    def _is_header(self, fields: list[str]) -> bool:
        return all(fold_field(field) == name for field, name in zip(fields, self._names, strict=True))

    def _parse_records(self, records: Iterable[Record]) -> CsvBlock:
        block, column_count = CsvBlock(self._layout), len(self._names)
        for line, text, fields in records:
            if text in self._titles:
                continue
            if len(fields) != column_count:
                reason = (
                    f"The row has {len(fields)} fields, but the header on line {self._header_line} has {column_count}."
                )
                row = RejectedRow(self._source, line, text, reason if fields else "A quote is never closed.")
                block.rejections.append((block.row_count, row))
            elif fold_field(fields[0]) != self._names[0] or not self._is_header(fields):
                block.fields += fields
        return block


def _read_head(lines: Iterator[str]) -> list[str]:
    head, size, filled_count = [], 0, 0
    for text in lines:
        head.append(text)
        size += len(text) + 1
        filled_count += bool(text.strip(_SEPARATORS + " "))
        if filled_count == _HEAD_LINE_COUNT or size > MAX_RECORD_BYTES:
            break
    return head


def _find_header(source: str, head: list[str]) -> tuple[str, Record]:
    """Return the separator and the header. Log the header if it is doubtful or not the first record."""
    separator, rows = _find_table(head)
    if not rows:
        return separator, Record(len(head), "", [])
    records = _list_records(head, separator)
    header, doubt = select_header(records, rows)
    _check_header(source, header)
    if doubt or header != records[0]:
        remark = f", but {doubt}" if doubt else ", and the lines above it as titles"
        logger.warning(
            "%s, line %d: %s is taken as the header%s.", source, header.line, quote_text(header.text), remark
        )
    return separator, header


def _find_table(head: list[str]) -> tuple[str, list[Record]]:
    """Return the separator that gives the most records one field count, and the records with that count."""
    best_separator, best_rows = ",", list[Record]()
    for separator in _SEPARATORS:
        records = _list_records(head, separator)
        for field_count, _ in Counter(len(r.fields) for r in records if len(r.fields) > 1).most_common(1):
            rows = [record for record in records if len(record.fields) == field_count]
            is_majority = 2 * len(rows) > sum(record.line >= rows[0].line for record in records)
            if is_majority and len(rows) > len(best_rows) and (len(rows) > 1 or len(records) <= 2):
                best_separator, best_rows = separator, rows
    return best_separator, best_rows or [record for record in _list_records(head, ",") if record.fields]


def _check_header(source: str, header: Record) -> None:
    if "\0" in header.text:
        raise SourceError(f"{source} has NUL characters. For UTF-16 or UTF-32 text, pass `encoding=`.")
    if header.text.lstrip().startswith(("[{", '{"')) or header.text.strip() == "[":
        raise SourceError(f"{source} is not CSV. JSON must have one object per line, and is read with `format=jsonl`.")


def _list_records(lines: list[str], separator: str) -> list[Record]:
    return list(RecordReader(lines, separator).iterate_records(len(lines) + 1))
