"""The options that all algorithms share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from streambn.errors import ParameterError
from streambn.tables.read_options import collect_names

if TYPE_CHECKING:
    from streambn.learners.learner import Learner

DEFAULT_BINS = 16
MAX_BINS = 256
DEFAULT_TIMEOUT = 15.0
DEFAULT_START_TIMEOUT = 120.0


@dataclass
class TableOptions:
    """How the tables' columns are used. Invalid values raise `ParameterError`."""

    target: str
    id_column: str | None = None
    categorical: Sequence[str] = ()
    exclude: Sequence[str] = ()
    bins: int = DEFAULT_BINS

    def __post_init__(self) -> None:
        self.categorical, self.exclude = collect_names(self.categorical), collect_names(self.exclude)
        if not all(isinstance(n, str) for n in (self.target, self.id_column or "", *self.categorical, *self.exclude)):
            raise ParameterError("`target`, `id_column`, `categorical` and `exclude` must be names of columns.")
        if not isinstance(self.bins, Integral) or not 2 <= self.bins <= MAX_BINS:
            raise ParameterError(f"`bins=` must be an integer from 2 to {MAX_BINS}, not {self.bins!r}.")
        if self.id_column is not None and self.id_column.strip().casefold() == self.target.strip().casefold():
            raise ParameterError("`id_column=` and `target=` must name different columns.")

    def check_learner(self, learner: "Learner[Any]") -> None:
        if self.id_column is not None and not learner.supports_vertical_split:
            raise ParameterError(
                f"{learner.model_type.algorithm} needs whole rows at each worker, so it does not accept `id_column=`."
            )
