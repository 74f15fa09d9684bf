"""The order and the canonical text of values, which are the same at every site."""

from streambn.tables.values import ValueKey

# The square of any accepted number, summed over the rows, is finite.
MAX_MAGNITUDE = 1e140


def get_sort_key(key: ValueKey) -> tuple[bool, ValueKey]:
    """Order numbers numerically, and before text."""
    return isinstance(key, str), key


def format_value_key(key: ValueKey) -> str:
    """Return text that is equal for equal keys.

    >>> from decimal import Decimal
    >>> format_value_key(Decimal("10.0")), format_value_key(Decimal("1e1")), format_value_key(Decimal("-0"))
    ('10', '10', '0')
    """
    if isinstance(key, str):
        return key
    text = format(key, "f") if key else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text
