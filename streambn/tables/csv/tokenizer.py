"""The grammar of CSV fields, for one line and for a whole chunk.

A field is quoted if its first character other than a space is a double quote. Any other quote is ordinary text.
"""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

from streambn.tables.rows import Flags, Indices

_QUOTED_TEXT = r' *+"(?>[^"]++|"")*+"'
_QUOTED_TEXT_PATTERN = re.compile(_QUOTED_TEXT)
_QUOTE, _LINE_BREAK = b'"\n'


@cache
def _compile_patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    separator = re.escape(separator)
    field = rf'(?:{_QUOTED_TEXT}|(?! *+"))[^{separator}]*+'
    return re.compile(f"({field}){separator}"), re.compile(f"(?>{field}{separator})*+")


def split_fields(text: str, separator: str) -> list[str] | None:
    """Return the fields with their quotes, or None if the last one has no closing quote.

    >>> split_fields('a,"b,c",5" disk', ","), split_fields('a,"b', ",")
    (['a', '"b,c"', '5" disk'], None)
    """
    if '"' not in text:
        return text.split(separator)
    field_pattern, record_pattern = _compile_patterns(separator)
    text += separator
    return field_pattern.findall(text) if record_pattern.fullmatch(text) else None


def split_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line count and the fields of each record of whole lines. A line with a stray quote has no fields."""
    field = rf'(?:{_QUOTED_TEXT} *+|(?! *+")[^{re.escape(separator)}\n]*+)'
    for record in re.findall(rf"(?>{field}{re.escape(separator)})*+{field}\n|.*\n", text):
        yield record.count("\n"), split_fields(record[:-1], separator) or []


def unquote_field(field: str) -> str:
    """Return the text that a field from `split_fields` stands for."""
    match = _QUOTED_TEXT_PATTERN.match(field)
    return match[0].lstrip(" ")[1:-1].replace('""', '"') + field[match.end() :] if match else field


def is_fully_quoted(field: str) -> bool:
    """Return whether only spaces follow the field's closing quote."""
    return _QUOTED_TEXT_PATTERN.fullmatch(field.rstrip(" ")) is not None


def is_well_formed(fields: list[str], field_count: int) -> bool:
    return len(fields) == field_count and all(is_fully_quoted(f) for f in fields if f.lstrip(" ").startswith('"'))


def locate_fields(data: bytes, separator: str) -> tuple[Indices, Indices, Indices]:
    """Split every line of `data`, which starts with a line break, as `split_fields` would.

    Return the offsets of the delimiters (line breaks, and separators outside quotes), the indices of the line breaks
    among them, and the indices of the lines whose quotes are unbalanced or inside a field, which are split wrongly.
    """
    characters = np.frombuffer(data, dtype=np.uint8)
    is_line_break = characters == _LINE_BREAK
    is_delimiter = characters == ord(separator)
    is_delimiter |= is_line_break
    irregular_lines = np.empty(0, dtype=np.int64)
    if _QUOTE in data:
        is_quoted, irregular_lines = _find_quoted_text(characters == _QUOTE, is_line_break, is_delimiter)
        is_delimiter &= ~is_quoted
    delimiters = is_delimiter.nonzero()[0]
    # If all lines have one field count, the line breaks need no search.
    line_break_count = int(np.count_nonzero(is_line_break))
    indices = np.arange(line_break_count) * max(1, (len(delimiters) - 1) // max(1, line_break_count - 1))
    if not is_line_break.take(delimiters.take(indices)).all():
        indices = np.flatnonzero(is_line_break.take(delimiters))
    return delimiters, indices, irregular_lines


def _find_quoted_text(is_quote: Flags, is_line_break: Flags, is_delimiter: Flags) -> tuple[Flags, Indices]:
    """Flag the bytes after an odd number of quotes in their line, and list the lines where that is not quoted text."""
    line_breaks = np.flatnonzero(is_line_break)
    is_quoted = _accumulate_parity(is_quote)
    unbalanced_lines = np.flatnonzero(np.diff(is_quoted[line_breaks]))
    if len(unbalanced_lines):
        is_toggle = is_quote.copy()
        is_toggle[line_breaks[unbalanced_lines + 1]] = True
        is_quoted = _accumulate_parity(is_toggle)
    misplaced_quotes = np.flatnonzero((is_quote & is_quoted)[1:] & ~(is_delimiter | is_quote)[:-1]) + 1
    irregular_lines = np.concatenate([unbalanced_lines, np.searchsorted(line_breaks, misplaced_quotes) - 1])
    return is_quoted, irregular_lines


def _accumulate_parity(flags: Flags) -> Flags:
    """Equivalent to `np.logical_xor.accumulate`, but handles 64 flags per operation."""
    packed_flags = np.packbits(flags, bitorder="little")
    words = np.zeros(len(packed_flags) // 8 + 1, dtype="<u8")
    words.view(np.uint8)[: len(packed_flags)] = packed_flags
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> np.uint64(63))
    return np.unpackbits(words.view(np.uint8), count=len(flags), bitorder="little").view(np.bool_)
