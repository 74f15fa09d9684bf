"""The rules that decide whether two names or two cells are the same, and whether a cell is missing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import TypeAlias

import numpy as np

# What all spellings of a value have in common: a number, or else the folded text.
ValueKey: TypeAlias = Decimal | str

# A category among words such as "mild" and "severe", and a missing cell among numbers.
NONE_KEY = "none"
_MISSING_TOKENS = frozenset({"", "nan", "na", "<na>", "n/a", "null", NONE_KEY, "?", r"\n"})
# The texts of the Python objects that are nulls.
NULL_TEXTS = ("nan", "NaN", "NaT", "<NA>")
NUMBER = r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,4})?|inf(?:inity)?)"
NUMBER_PATTERN = re.compile(NUMBER)


def fold_name(name: str) -> str:
    """Return the form in which names are compared when case and surrounding spaces are ignored."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def format_token(token: object) -> str:
    """Return a token's text, which for a duration is the same in Python, NumPy and pandas.

    >>> format_token(np.timedelta64(90, "s"))
    '0:01:30'
    """
    if isinstance(token, np.timedelta64):
        token = token.astype("timedelta64[us]").item() if not np.isnat(token) else "NaT"
    return str(timedelta(token.days, token.seconds, token.microseconds) if isinstance(token, timedelta) else token)


def is_missing_token(token: str, folded_token: str) -> bool:
    r"""Only the capital letter makes \N a null: the exports that have it write a line break as \n."""
    return folded_token in _MISSING_TOKENS and r"\n" not in token


def get_value_key(token: str) -> ValueKey | None:
    """Return the key of a cell, or None if it is missing.

    >>> [get_value_key(token) for token in ("Yes ", "1.0", "N/A")]
    ['yes', Decimal('1.0'), None]
    """
    text = fold_name(token)
    if is_missing_token(token, text) and text != NONE_KEY:
        return None
    return Decimal(text) if NUMBER_PATTERN.fullmatch(text) else text


@dataclass
class ColumnValues:
    """The distinct tokens of one column: how many rows have each, and the key of each that is not missing."""

    token_counts: Counter[str]
    values: dict[str, ValueKey]

    @cached_property
    def value_counts(self) -> Counter[ValueKey]:
        counts: Counter[ValueKey] = Counter()
        for token, value in self.values.items():
            counts[value] = counts.get(value, 0) + self.token_counts[token]
        return counts

    @cached_property
    def numbers(self) -> list[Decimal]:
        """The distinct numbers, in order of appearance."""
        return [value for value in self.value_counts if isinstance(value, Decimal)]

    @property
    def has_gaps(self) -> bool:
        return len(self.values) < len(self.token_counts)


def count_values(tokens: Iterable[str]) -> ColumnValues:
    """Group one column's tokens, or a `Counter` of them, by key."""
    token_counts = Counter(tokens)
    keys = {token: key for token in token_counts if (key := get_value_key(token)) is not None}
    values = {token: key for token, key in keys.items() if key != NONE_KEY}
    has_only_words = values and all(isinstance(key, str) and not key[0].isdigit() for key in values.values())
    return ColumnValues(token_counts, keys if has_only_words else values)
