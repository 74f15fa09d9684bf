"""The lines of a chunk of CSV text, with the offsets of their fields."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streambn.tables.csv.tokenizer import locate_fields, split_fields, unquote_field
from streambn.tables.rows import Indices
from streambn.tables.sources.text import UNDECODABLE_BYTE

# So many bytes follow the text, so that a word can be read at any offset.
PADDING_SIZE = 8

_QUOTE, _BACKSLASH = b'"\\'


class Lines:
    """`is_plain` flags the lines that have `field_count` fields and no irregular quote. A parser clears more flags."""

    def __init__(self, chunk: bytes, separator: str, field_count: int) -> None:
        self.data = b"".join((b"\n", chunk, bytes(PADDING_SIZE)))
        self._delimiters, self._first_delimiters, irregular_lines = locate_fields(self.data, separator)
        self.line_breaks = self._delimiters[self._first_delimiters]
        self.is_plain = self._first_delimiters[1:] - self._first_delimiters[:-1] == field_count
        self.is_plain[irregular_lines] = False
        if _BACKSLASH in chunk or UNDECODABLE_BYTE in chunk:
            characters = np.frombuffer(self.data, np.uint8)
            is_escape = (characters[:-1] == _BACKSLASH) & (characters[1:] == _QUOTE)
            offsets = np.flatnonzero(is_escape | (characters[:-1] == UNDECODABLE_BYTE[0]))
            self.is_plain[self.line_breaks.searchsorted(offsets) - 1] = False
        self._separator = separator
        self._field_count = field_count

    def get_bytes(self, start: int, stop: int) -> bytes:
        return self.data[self.line_breaks.item(start) + 1 : self.line_breaks.item(stop)]

    def get_text(self, start: int, stop: int) -> str:
        return self.get_bytes(start, stop).decode(errors="replace")

    def require_empty_last_field(self) -> None:
        """Clear the flag of each line that does not end with a separator."""
        self.is_plain &= self._delimiters[self._first_delimiters[1:] - 1] + 1 == self.line_breaks[1:]

    def iterate_texts(self, start: int) -> Iterator[str]:
        return (self.get_text(index, index + 1) for index in range(start, len(self.is_plain)))

    def locate_cells(self, lines: Indices, columns: Indices) -> tuple[Indices, Indices]:
        """Return the offsets of the delimiters before and after each cell of some plain lines."""
        is_whole_chunk = len(lines) == len(self.is_plain) > 0 and len(columns) == self._field_count
        if is_whole_chunk and (columns[1:] > columns[:-1]).all():
            return self._delimiters[:-1].reshape(len(lines), -1), self._delimiters[1:].reshape(len(lines), -1)
        indices = self._first_delimiters[lines, np.newaxis] + columns
        return self._delimiters.take(indices), self._delimiters[1:].take(indices)

    def extract_columns(self, lines: Indices, columns: Indices, records: Mapping[int, list[str]]) -> list[Any]:
        """Return an Arrow dictionary array for each of the ascending `columns`. Its dictionary has unused text too.

        `records` has the values of each of `lines` that is not plain. An empty list gives nulls.
        """
        import pyarrow.compute

        from streambn.tables.arrays import create_number_array, create_string_array, split_string_buffer

        is_plain = np.ones(len(lines), np.bool_)
        is_plain[lines.searchsorted(list(records))] = False
        delimiters, stops = self.locate_cells(lines[is_plain], columns)
        starts = delimiters + 1
        if _QUOTE in self.data:
            characters = np.frombuffer(self.data, np.uint8)
            is_quoted = characters.take(starts) == _QUOTE
            has_suffix = (is_quoted & (characters.take(stops - 1) != _QUOTE)).any(axis=1)
            if has_suffix.any():
                more_records = {line: self._split_line(line) for line in lines[is_plain][has_suffix].tolist()}
                return self.extract_columns(lines, columns, {**records, **more_records})
            starts, stops = starts + is_quoted, stops - is_quoted
        # Every second string lies between two cells.
        offsets = np.empty(2 * starts.size + 1, np.int32)
        offsets[:-1:2], offsets[1::2], offsets[-1] = starts.ravel(), stops.ravel(), len(self.data)
        texts = split_string_buffer(self.data, offsets)
        if _QUOTE in self.data and b'""' in self.data:
            texts = pyarrow.compute.replace_substring(texts, '""', '"')
        # All columns share one array of indices, and no text is copied until it is used.
        rows = is_plain.cumsum() - 1
        if records:
            rows[~is_plain] = len(starts) + np.arange(len(records))
            cells = [fields[c] if fields else None for _, fields in sorted(records.items()) for c in columns.tolist()]
            texts = pyarrow.concat_arrays([texts, create_string_array([text for c in cells for text in (c, "")])])
        indices = create_number_array((2 * len(columns) * rows).astype(np.int32))
        dictionaries = (texts[2 * index :] for index in range(len(columns)))
        return [pyarrow.DictionaryArray.from_arrays(indices, dictionary, safe=False) for dictionary in dictionaries]

    def _split_line(self, line: int) -> list[str]:
        return list(map(unquote_field, split_fields(self.get_text(line, line + 1), self._separator) or []))
