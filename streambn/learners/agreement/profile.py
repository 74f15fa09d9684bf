"""The distinct values of a worker's column, from which it answers the requests of the schema agreement."""

from functools import cached_property

import numpy as np

from streambn.learners.protocol.messages import ColumnDescription, Grid
from streambn.learners.schema.raw_columns import NumberColumn, TableColumn
from streambn.learners.schema.statistics import compute_sum_terms, sketch_numbers, sketch_texts
from streambn.networks.network import FloatArray, IntArray
from streambn.tables.column_kinds import FORMATTED_NUMBER, MAX_CATEGORICAL_NUMBERS
from streambn.tables.values import ValueKey


class ColumnProfile:
    """`numbers` ascend and occur `counts` times each. `text_count` counts the cells that are text."""

    def __init__(self, name: str, column: TableColumn) -> None:
        self.name = name
        self.text_count = 0
        self._column = column
        self._text_keys: list[str] = []
        if isinstance(column, NumberColumn):
            numbers, counts = np.unique(column.get_numbers(), return_counts=True)
        else:
            token_numbers, is_text = column.parsed_tokens[0][:-1], column.parsed_tokens[1][:-1]
            order = np.argsort(token_numbers)
            numbers, counts = token_numbers[order], column.token_counts[order]
            self.text_count = int(column.token_counts[is_text].sum())
            self._text_keys = [str(column.keys[i]) for i in np.flatnonzero(is_text & (column.token_counts > 0))]
        is_present = ~np.isnan(numbers) & (counts > 0)
        self.numbers: FloatArray = numbers[is_present]
        self.counts: IntArray = counts[is_present]

    def describe_column(self) -> ColumnDescription:
        return ColumnDescription(
            self.name,
            int(self.counts.sum()),
            self.text_count,
            all(map(FORMATTED_NUMBER.fullmatch, self._text_keys)),
            sketch_numbers(self.numbers),
            sketch_texts(self._text_keys),
            [] if self.text_count else compute_sum_terms(self.numbers, self.counts),
        )

    def find_stray_text(self) -> str | None:
        """Return a cell with text, if the column mostly holds measurements."""
        if len(self.numbers) <= MAX_CATEGORICAL_NUMBERS or not 0 < self.text_count < self.counts.sum():
            return None
        column = self._column.factorize()
        return column.tokens[column.indices.item(column.find_text_rows()[0])]

    def list_values(self) -> list[str]:
        """Return one spelling of each value, in an order that says nothing about the rows."""
        column = self._column.factorize()
        spellings: dict[ValueKey, str] = {}
        for token, key, count in zip(column.tokens, column.keys, column.token_counts.tolist(), strict=True):
            if count and key is not None:
                spelling = token.strip().encode(errors="replace").decode()
                spellings[key] = min(spelling, spellings.get(key, spelling))
        return sorted(spellings.values())

    def sum_squared_deviations(self, mean: float) -> list[float]:
        return compute_sum_terms((self.numbers - mean) ** 2, self.counts)

    def count_cells(self, grid: Grid) -> tuple[IntArray, bool]:
        """Return the counts below `grid`, in each cell and above it, and whether a number is strictly inside a cell."""
        bounds = compute_bounds(grid)
        starts = self.numbers.searchsorted(bounds)
        cumulative_counts = self._cumulative_counts[np.concatenate([[0], starts, [-1]])]
        has_interior_numbers = (self.numbers.searchsorted(bounds[:-1], side="right") < starts[1:]).any()
        return cumulative_counts[1:] - cumulative_counts[:-1], bool(has_interior_numbers)

    @cached_property
    def _cumulative_counts(self) -> IntArray:
        return np.concatenate([[0], self.counts.cumsum()])


def compute_bounds(grid: Grid) -> FloatArray:
    """Return the bounds of the cells. Each equals the float that its decimal spelling gives.

    >>> compute_bounds(Grid("x", 2, 2, -1)).tolist()
    [0.2, 0.3, 0.4]
    """
    multiples = np.arange(grid.start, grid.start + grid.cell_count + 1, dtype=np.float64)
    return multiples * 10.0**grid.exponent if grid.exponent >= 0 else multiples / 10.0**-grid.exponent
