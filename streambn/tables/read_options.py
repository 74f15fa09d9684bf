"""Options shared by every command and class that reads events."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from streambn.errors import ParameterError

FORMATS = ("csv", "tsv", "jsonl", "parquet")
DUPLICATES = ("count", "skip")
INCOMPLETE = ("em", "skip")


class FormerNames(NamedTuple):
    """By variable: the columns that it was read from before a migration, and the current name of each renamed state."""

    columns: dict[str, list[str]]
    states: dict[str, dict[str, str]]


NO_FORMER_NAMES = FormerNames({}, {})


@dataclass(frozen=True)
class ReadOptions:
    """How sources are read.

    Attributes:
        format: One of `FORMATS`. By default the file name decides, else the first non-blank line.
        encoding: The text encoding, by its Python name.
        unobserved: The variables that a source may lack.
        follow: Keep reading as files grow, are rotated or appear in a directory.
        rotated: A file that does not continue the bytes counted earlier holds new events.
        duplicates: For a file that repeats a counted one, "count" all of it or "skip" the shared bytes. By default it
            is held.
        incomplete: For a family with a missing value, add its expected counts ("em") or "skip" it.
        optional_variables: Further variables that a source may lack, because a migration added their columns.
        former_names: The names that a source may still use after a migration.
    """

    format: str | None = None
    encoding: str = "utf-8"
    unobserved: tuple[str, ...] = ()
    follow: bool = False
    rotated: bool = False
    duplicates: str | None = None
    incomplete: str = "em"
    optional_variables: tuple[str, ...] = ()
    former_names: FormerNames = field(default=NO_FORMER_NAMES, hash=False)

    def __post_init__(self) -> None:
        if self.duplicates not in (None, *DUPLICATES):
            raise ParameterError(f"`duplicates=` must be 'count' or 'skip', not {self.duplicates!r}.")
        if self.incomplete not in INCOMPLETE:
            raise ParameterError(f"`incomplete=` must be 'em' or 'skip', not {self.incomplete!r}.")


def collect_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return several names, or one name given as a string, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)
