"""Options shared by every command and class that reads events."""

from collections.abc import Iterable
from dataclasses import dataclass

FORMATS = ("csv", "tsv", "jsonl", "parquet")


@dataclass(frozen=True)
class ReadOptions:
    """How sources are read.

    Attributes:
        format: One of `FORMATS`. By default the file name decides, else the first non-blank line.
        encoding: The text encoding, by its Python name.
        unobserved: The variables that a source may lack.
        follow: Keep reading as files grow, are rotated or appear in a directory.
        rotated: A file that does not continue the bytes counted earlier holds new events.
    """

    format: str | None = None
    encoding: str = "utf-8"
    unobserved: tuple[str, ...] = ()
    follow: bool = False
    rotated: bool = False


def collect_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return several names, or one name given as a string, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)
