"""The rule that decides whether two cells hold the same value. It is the same at every site and at prediction."""

from decimal import Decimal
from typing import TypeAlias

from streambn.network_learning.tokens import parse_token
from streambn.networks.states import fold_name

ValueKey: TypeAlias = Decimal | str

# A category in a categorical column, and a missing cell in a numeric one.
NONE_KEY = "none"
# The square of any accepted number, summed over the rows, is finite.
MAX_MAGNITUDE = 1e140


def get_value_key(token: str) -> ValueKey | None:
    """Return what all spellings of a value have in common, or None for a missing cell.

    >>> get_value_key(" Red") == get_value_key("red"), get_value_key("1.0") == get_value_key("1"), get_value_key("?")
    (True, True, None)
    """
    key = parse_token(token)
    if key is None:
        return NONE_KEY if fold_name(token) == NONE_KEY else None
    return key


def get_sort_key(key: ValueKey) -> tuple[bool, ValueKey]:
    """Order numbers numerically, and before text."""
    return isinstance(key, str), key


def format_value_key(key: ValueKey) -> str:
    """Return text that is equal for equal keys.

    >>> format_value_key(Decimal("10.0")), format_value_key(Decimal("1e1")), format_value_key(Decimal("-0"))
    ('10', '10', '0')
    """
    if isinstance(key, str):
        return key
    text = format(key, "f") if key else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text
