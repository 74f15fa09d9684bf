"""The options of network learning."""

from dataclasses import dataclass
from numbers import Integral

from streambn.errors import NetworkError, ParameterError
from streambn.networks.variable_settings import VariableSettings, validate_settings

DEFAULT_SAMPLE_SIZE = 100_000
DEFAULT_MAX_STATES = 32
DEFAULT_BINS = 8
# Longer tokens are truncated in the sample, and never become states.
MAX_STATE_LENGTH = 256


@dataclass(frozen=True)
class LearnOptions:
    """The parameters of `learn_network` other than its input and output. Invalid values raise `ParameterError`."""

    target: str | None = None
    structure: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    max_states: int = DEFAULT_MAX_STATES
    bins: int = DEFAULT_BINS
    timezone: str | None = None
    sample_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, minimum in {"max_states": 1, "bins": 2, "sample_size": 1, "seed": 0}.items():
            value = getattr(self, name)
            is_valid = isinstance(value, Integral) and int(value) >= minimum
            if not is_valid and (name, value) != ("sample_size", None):
                raise ParameterError(f"`{name}=` must be an integer of at least {minimum}, not {value!r}.")
        try:
            validate_settings("time features", (), VariableSettings(extract="hour", timezone=self.timezone))
        except NetworkError as error:
            raise ParameterError(str(error)) from None
