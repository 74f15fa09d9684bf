"""The options of network learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from streambn.errors import NetworkError, ParameterError, format_names, format_suggestion, quote_text
from streambn.networks.network import Network
from streambn.networks.structure.names import CLASSIFIER_STRUCTURES, SCORES, SEARCHED_STRUCTURES, STRUCTURES
from streambn.networks.variable_settings import VariableSettings, validate_settings

DEFAULT_SAMPLE_SIZE = 100_000
DEFAULT_MAX_STATES = 32
DEFAULT_BINS = 8
DEFAULT_MAX_CELLS, DEFAULT_CELLS_PER_VARIABLE = 200_000, 500
# Longer tokens are truncated in the sample, and never become states.
MAX_STATE_LENGTH = 256

_MINIMUMS = {"max_states": 1, "bins": 2, "seed": 0, "sample_size": 1, "max_parents": 0, "max_cells": 1}
_VARIABLE_OPTIONS = ("include", "exclude", "categorical", "max_states", "bins", "timezone")


@dataclass(frozen=True)
class LearnOptions:
    """The parameters of `learn_network` other than its input and output. Invalid values raise `ParameterError`."""

    target: str | None = None
    structure: str | None = None
    score: str | None = None
    max_parents: int | None = None
    max_cells: int | None = None
    require_arc: Sequence[tuple[str, str]] = ()
    forbid_arc: Sequence[tuple[str, str]] = ()
    start: Network | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    max_states: int = DEFAULT_MAX_STATES
    bins: int = DEFAULT_BINS
    timezone: str | None = None
    sample_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if self._is_set(name) and not (isinstance(value, Integral) and int(value) >= minimum):
                raise ParameterError(f"`{name}=` must be an integer of at least {minimum}, not {value!r}.")
        for name, choices in {"structure": STRUCTURES, "score": SCORES}.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ParameterError(
                    f"There is no {name} {quote_text(str(value))}.{format_suggestion(str(value), choices)} "
                    f"The {name}s are {format_names(choices)}."
                )
        if self.structure in CLASSIFIER_STRUCTURES and self.target is None:
            raise ParameterError(f"The structure {self.structure!r} needs a class column: `target=`.")
        if self.score and self.structure not in (None, *SEARCHED_STRUCTURES):
            raise ParameterError(f"`score=` applies only to the structures {format_names(SEARCHED_STRUCTURES)}.")
        if self.start is not None and (name := next(filter(self._is_set, _VARIABLE_OPTIONS), "")):
            raise ParameterError(f"`start=` gives the variables and their states, so `{name}=` cannot be used with it.")
        try:
            validate_settings("time features", (), VariableSettings(extract="hour", timezone=self.timezone))
        except NetworkError as error:
            raise ParameterError(str(error)) from None

    def list_structures(self) -> tuple[str, ...]:
        """Return the structures to choose from."""
        if self.structure or self.target is None:
            return (self.structure or "hill-climb",)
        return SEARCHED_STRUCTURES if self.score else STRUCTURES

    def _is_set(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(LearnOptions, name))
