"""Backslash escapes, as Spark, R, MySQL, Hive and PostgreSQL write them instead of doubled quotes."""

import re
from collections.abc import Iterable
from functools import cache

_MAX_RECORD_LINES = 100
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r"}


def unescape_text(text: str) -> str:
    r"""Return the text that a field of a PostgreSQL or MySQL text export stands for.

    >>> unescape_text(r"a\\b\tc")
    'a\\b\tc'
    """
    return re.sub(r"\\([\\tnr])", lambda match: _CONTROL_CHARACTERS.get(match[1], match[1]), text)


@cache
def _compile_patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    separator = re.escape(separator)
    quoted_text, plain_text = r'(?>[^"\\]|\\.)*+', rf'(?!")(?>[^{separator}\\\n]|\\.)*+'
    field = rf'(?:"({quoted_text})"|({plain_text}))[{separator}\n]'
    record = rf'(?>{field})*+(?P<open>"{quoted_text}|{plain_text})'
    return re.compile(field, re.DOTALL), re.compile(record, re.DOTALL), re.compile(rf'\\([\\"\n{separator}])')


def read_escaped_record(texts: Iterable[str], separator: str, field_count: int) -> tuple[int | None, list[str]]:
    r"""Return the line count of the record that starts `texts`, and its fields in standard quotes.

    There are no fields unless the record has an escape and `field_count` fields. The count is None if it needs more
    lines.

    >>> read_escaped_record([r'"a \"b\", c",d\,e'], ",", 2)
    (1, ['"a ""b"", c"', '"d,e"'])
    """
    field_pattern, record_pattern, escape_pattern = _compile_patterns(separator)
    record = ""
    for line_count, text in enumerate(texts, 1):
        record += text + "\n"
        match, fields = record_pattern.fullmatch(record), field_pattern.finditer(record)
        if match is None or line_count > _MAX_RECORD_LINES:
            return 1, []
        if not match["open"]:
            values = [escape_pattern.sub(r"\1", field[1] or field[2] or "").replace('"', '""') for field in fields]
            is_valid = len(values) == field_count and escape_pattern.search(record)
            return (line_count, [f'"{value}"' for value in values]) if is_valid else (1, [])
    return None, []
