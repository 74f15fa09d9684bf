"""The columns and classes on which all workers agree. A schema depends only on the union of their rows."""

from itertools import pairwise
from typing import Literal, TypeAlias

from msgspec import Struct

from streambn.errors import quote_text
from streambn.tables.values import fold_name, get_value_key

ClassType: TypeAlias = Literal["text", "integer", "float", "boolean"]


class CategoricalColumn(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="categorical"):
    """A state code is an index into `values`. Cells match values through `get_value_key`."""

    name: str
    values: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_distinct_values(self.values, f"The values of {quote_text(self.name)}")

    @property
    def state_count(self) -> int:
        return len(self.values)


class NumericColumn(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="numeric"):
    """A state code is the number of `edges` at or below a number. `edges` is empty unless the learner uses bins.

    The statistics cover the `present_count` cells that are not missing. `standard_deviation` divides by that count,
    and may be 0. There is no minimum or maximum, because each is the value of one row.
    """

    name: str
    edges: tuple[float, ...]
    present_count: int
    mean: float
    standard_deviation: float

    def __post_init__(self) -> None:
        if not all(lower < upper for lower, upper in pairwise(self.edges)) or self.standard_deviation < 0:
            raise ValueError(f"The edges of {quote_text(self.name)} must ascend, and its deviation be at least 0")

    @property
    def state_count(self) -> int:
        return len(self.edges) + 1


Column: TypeAlias = CategoricalColumn | NumericColumn


class Schema(Struct, frozen=True, forbid_unknown_fields=True):
    """`columns` excludes the target and is sorted by name, whatever the order in the files.

    A label is an index into `classes`. `class_type` is the Python type in which a model returns them.
    """

    target: str
    classes: tuple[str, ...]
    columns: tuple[Column, ...]
    class_type: ClassType = "text"

    def __post_init__(self) -> None:
        _check_distinct_values(self.classes, "The classes")
        if not self.columns or len({fold_name(column.name) for column in self.columns}) < len(self.columns):
            raise ValueError("There must be at least one column, and no two with the same name")

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def state_counts(self) -> list[int]:
        return [column.state_count for column in self.columns]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, ignoring case and surrounding spaces."""
        return next((i for i, column in enumerate(self.columns) if fold_name(column.name) == fold_name(name)), None)


def _check_distinct_values(values: tuple[str, ...], subject: str) -> None:
    # A model from version 0.1.0 may have one of the nulls that were added later as a value.
    keys = {value if fold_name(value) in (r"\n", "<na>") else get_value_key(value) for value in values}
    if not values or len(keys - {None}) < len(values):
        raise ValueError(f"{subject} must be distinct and not missing, and there must be at least one")
