"""Numbers in semicolon-separated text, whose locale has a decimal comma and may group digits with periods."""

import re
from typing import Any

_DECIMAL_COMMA = re.compile(r"^\s*([+-]?[0-9]+),([0-9]+(?:[eE][+-]?[0-9]+)?)\s*$")
_GROUPED_INTEGER = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_UNGROUPED_NUMBER = re.compile(r"[+-]?[0-9]{0,3}(?:,[0-9]+)?|[^0-9]*")
_CONFLICTING_NUMBER = re.compile("[0-9]{3}|[0-9],")


def replace_decimal_comma(text: str) -> str:
    return _DECIMAL_COMMA.sub(r"\1.\2", text)


def replace_decimal_commas(texts: Any) -> Any:
    """Like `replace_decimal_comma`, for an Arrow array."""
    import pyarrow.compute

    has_commas = pyarrow.compute.any(pyarrow.compute.match_substring(texts, ",")).as_py()
    return pyarrow.compute.replace_substring_regex(texts, _DECIMAL_COMMA.pattern, r"\1.\2") if has_commas else texts


def find_grouped_integer(texts: Any) -> tuple[str, bool] | None:
    """Return a cell such as 1.234, if every period in an Arrow array may separate thousands.

    Also return whether that is likely, because the array has a number such as 987 or 0,5 too.
    """
    import pyarrow.compute

    if not pyarrow.compute.any(pyarrow.compute.match_substring(texts, ".")).as_py():
        return None
    numbers_by_form: tuple[list[str], list[str]] = [], []
    for text in map(str.strip, texts.drop_null().to_pylist()):
        is_grouped = _GROUPED_INTEGER.fullmatch(text) is not None
        if not is_grouped and not _UNGROUPED_NUMBER.fullmatch(text):
            return None
        numbers_by_form[is_grouped].append(text)
    others, grouped = numbers_by_form
    return (grouped[0], any(map(_CONFLICTING_NUMBER.search, others))) if grouped else None
