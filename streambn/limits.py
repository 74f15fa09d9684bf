"""Limits past which input is refused."""

from numbers import Real

from streambn.errors import LimitError, ParameterError

MAX_VARIABLES = 10_000
MAX_CELLS = 2**22
MAX_NETWORK_FILE_BYTES = 256 * 2**20
MAX_RECORD_BYTES = 16 * 2**20
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_FACTOR_ENTRIES = 2**26
MAX_SITE_CELLS = 2**28
MAX_SITE_EVENTS = 2**48
# MAX_SITES * MAX_SITE_EVENTS fits a signed 64-bit count.
MAX_SITES = 2**15 - 1
# In nats per event. With millions of events, far smaller differences are significant too.
DEFAULT_MIN_DIVERGENCE = 0.001
DEFAULT_ALERT_RATE = 0.001


def validate_min_divergence(value: float) -> float:
    if not isinstance(value, Real) or not value >= 0:
        raise ParameterError(f"`min_divergence=` must be a number of at least 0, not {value!r}.")
    return float(value)


def check_limit(value: int, limit: int, quantity: str) -> None:
    """Raise `LimitError` if `value` exceeds `limit`. `quantity` names what is measured."""
    if value > limit:
        shown_value = f"{value:,}" if value < 2**64 else f"about 2^{value.bit_length() - 1}"
        raise LimitError(f"The {quantity} is {shown_value}, above the limit of {limit:,}.")
