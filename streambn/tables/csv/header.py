"""A CSV source's header, and the interface of the search for it."""

import re
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from streambn.tables.csv.formulas import unescape_formula
from streambn.tables.csv.tokenizer import unquote_field
from streambn.tables.sources.text import BYTE_ORDER_MARK

# R's `write.table` separates with spaces by default, and quotes every name.
SPACED_HEADER_PATTERN = re.compile(r'"[^"]*"(?: "[^"]*")+')


@dataclass(frozen=True)
class Header:
    """A record read as column names, which ends on `line`. `titles` are the lines above it.

    `extra_column` is 0 if the rows start with a row name, as in R, and -1 if they end with a separator. `names` then
    has an empty name for it. If the header was inferred, `sampled_cells` has the column and the folded value of each
    cell in the first rows.
    """

    line: int
    separator: str
    names: list[str]
    titles: tuple[str, ...] = ()
    sampled_cells: frozenset[tuple[int, str]] = frozenset()
    extra_column: int | None = None

    def add_column(self, index: Literal[0, -1]) -> "Header":
        return replace(self, names=[*self.names, ""] if index else ["", *self.names], extra_column=index)


class HeaderFinder(Protocol):
    def add_line(self, text: str, line: int) -> Header | None:
        """Take a source's next line. Return the header once it is known, or raise `SourceError` if there is none."""

    def finish_search(self) -> Header | None:
        """Like `add_line`, when no further line is available. None means that every line was blank."""

    def describe_absent_header(self) -> str | None:
        """Explain why none of the lines so far can be the header, if that is known."""


def parse_name(field: str) -> str:
    """Return the column name in a header's field."""
    return unescape_formula(unquote_field(field.removeprefix(BYTE_ORDER_MARK)))
