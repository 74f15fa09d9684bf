"""What every reader yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
    """Consecutive rows of one source. A subclass holds the values of the valid ones, whose line numbers are `lines`.

    `kept_columns` has lists or Arrow arrays with a value for every valid or rejected row, in line order. It is empty if
    the rows could not be split into values.
    """

    lines: NDArray[np.int64]
    rejected_rows: list[RejectedRow]
    kept_columns: dict[str, Any] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return len(self.lines) + len(self.rejected_rows)
