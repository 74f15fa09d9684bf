"""Classification of tokens as missing, numbers or text. `StateMatcher` decides, so that reading events agrees."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TypeAlias

from streambn.networks.network import MISSING_CODE
from streambn.networks.states import StateMatcher, fold_name
from streambn.networks.variable_settings import VariableSettings

# Longer tokens are truncated in the sample, and never become states.
MAX_STATE_LENGTH = 256

# What the tokens that match one state have in common: a number, or else the folded text.
Value: TypeAlias = Decimal | str

_ALL_NUMBERS = "[-inf,inf]"
_NUMBER_CODE = 0
_classify_token = StateMatcher("token", [_ALL_NUMBERS, "text"], VariableSettings(other="text")).match_token


def format_token(value: object) -> str:
    """Return text that matches the same state as `value`, with a bounded length."""
    if isinstance(value, str):
        text = value if len(value) <= MAX_STATE_LENGTH else value.strip()[: MAX_STATE_LENGTH + 1]
        return text if text.isascii() else text.encode(errors="replace").decode()
    if isinstance(value, int | float):
        return str(value).lower()
    return "" if value is None or _classify_token(value) == MISSING_CODE else format_token(str(value))


def parse_token(token: str) -> Value | None:
    """Return the value of `token`, or None if it is missing.

    >>> [parse_token(token) for token in ("Yes ", "1.0", "N/A")]
    ['yes', Decimal('1.0'), None]
    """
    # A column of measurements has a distinct token in nearly every row, so plain decimals bypass the matcher.
    if token.isascii() and token.removeprefix("-").replace(".", "", 1).isdigit():
        return Decimal(token)
    code = _classify_token(token)
    if code == MISSING_CODE:
        return None
    folded_token = fold_name(token)
    return Decimal(folded_token) if code == _NUMBER_CODE and folded_token != _ALL_NUMBERS else folded_token


@dataclass
class ColumnValues:
    """The distinct tokens of one column: how many sampled rows have each, and the value of each that is not missing."""

    token_counts: Counter[str]
    values: dict[str, Value]

    @cached_property
    def value_counts(self) -> Counter[Value]:
        counts: Counter[Value] = Counter()
        for token, value in self.values.items():
            counts[value] = counts.get(value, 0) + self.token_counts[token]
        return counts

    @cached_property
    def number_counts(self) -> dict[Decimal, int]:
        return {value: count for value, count in self.value_counts.items() if isinstance(value, Decimal)}

    @cached_property
    def present_count(self) -> int:
        """The number of rows with a value."""
        return self.value_counts.total()

    @property
    def has_gaps(self) -> bool:
        return len(self.values) < len(self.token_counts)


def count_values(tokens: list[str], has_gaps: bool = False) -> ColumnValues:
    """Group one column's tokens by value. `has_gaps` says that the sources have gaps, even if `tokens` has none."""
    token_counts = Counter(tokens)
    if has_gaps:
        token_counts.setdefault("", 0)
    values = {token: value for token in token_counts if (value := parse_token(token)) is not None}
    # Among words such as "mild" and "severe", "none" is a category. A state of that name overrides the missing token.
    if values and all(isinstance(value, str) and not value[0].isdigit() for value in values.values()):
        values |= {token: "none" for token in token_counts if token not in values and fold_name(token) == "none"}
    return ColumnValues(token_counts, values)
