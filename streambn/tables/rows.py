"""What every parser yields."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int64]


@dataclass(slots=True)
class RejectedRow:
    """An invalid row. `line` is its first physical line, or its row number in a Parquet file, counted from 1."""

    source: str
    line: int
    record: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}: {self.reason}"


@dataclass
class Rows:
    """Consecutive rows of one source. `lines` has the line numbers of the valid ones.

    `kept_columns` has lists or Arrow arrays with a value for every valid or rejected row, in line order. It is empty if
    the rows could not be split into values.
    """

    lines: Indices
    rejected_rows: list[RejectedRow]
    kept_columns: dict[str, Any] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return len(self.lines) + len(self.rejected_rows)

    def find_valid_rows(self) -> Indices:
        """Return the index of each valid row among all rows."""
        indices = np.arange(len(self.lines))
        rejected_lines = [row.line for row in self.rejected_rows]
        return indices + np.searchsorted(rejected_lines, self.lines) if rejected_lines else indices


class ParsedChunk(NamedTuple):
    """The rows in the first `byte_count` bytes of a chunk, which are `line_count` lines."""

    rows: Rows
    byte_count: int
    line_count: int
