"""Escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import re

# Leading apostrophes are included so that `unescape_formula` is an exact inverse.
_FORMULA_PATTERN = re.compile(r"'*+\s*+(?:[=@]|[+-](?![0-9]*+[.,]?[0-9]*+(?<=[0-9])(?:[eE][+-]?[0-9]++)?\s*+\Z))")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that starts like a formula and is not a number.

    >>> [escape_formula(text) for text in ("=1+1", "-1.5e3", "-1+1", "a=b")]
    ["'=1+1", '-1.5e3', "'-1+1", 'a=b']
    """
    return "'" + text if _FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    """Return the text that `escape_formula` was given."""
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text
