"""A raw table: named columns that no schema has interpreted yet."""

from dataclasses import dataclass, field, replace
from typing import Any

from streambn.errors import format_names, format_suggestion, quote_text
from streambn.learners.errors import AbsentColumnError, SchemaError
from streambn.learners.schema.raw_columns import TableColumn
from streambn.tables.column_registry import REPEATED_NAME_PROBLEM
from streambn.tables.values import fold_name


@dataclass(frozen=True)
class Table:
    """`source` is the file's name, and `file_digests` identify its files; both are empty for a table in memory.

    `file_bytes` is 0 for a pipe too. `problems` says why each unusable column is so.
    `has_optional_columns` marks a table of objects, in which an absent key is a missing cell.
    """

    columns: dict[str, TableColumn]
    row_count: int
    source: str = ""
    file_bytes: int = 0
    file_digests: frozenset[bytes] = frozenset()
    invalid_row_count: int = 0
    has_optional_columns: bool = False
    problems: dict[str, str] = field(default_factory=dict)

    def find_name(self, name: str) -> str | None:
        """Return the table's own spelling of the column `name`, or None if there is no such column."""
        if name in self.columns and name not in self.problems:
            return name
        names = [own for own in (*self.problems, *self.columns) if fold_name(own) == fold_name(name)]
        if names and (names[0] in self.problems or len(names) > 1):
            problem = self.problems.get(names[0], REPEATED_NAME_PROBLEM)
            raise SchemaError(f"The column {quote_text(name)} cannot be used: {problem}.")
        return names[0] if names else None

    def require_name(self, name: str) -> str:
        """Return the result of `find_name`, or raise `AbsentColumnError` if there is no such column."""
        if (own_name := self.find_name(name)) is None:
            advice = format_suggestion(name, self.columns) or f" Its columns are {format_names(self.columns)}."
            raise AbsentColumnError(f"{self.source or 'The table'} has no column {quote_text(name)}.{advice}", name)
        return own_name

    def require_column(self, name: str) -> TableColumn:
        return self.columns[self.require_name(name)]

    def measure_data(self) -> int:
        """Return the size of the file, or if there is none, that of the columns."""
        return self.file_bytes or sum(column.measure_data() for column in self.columns.values())

    def select_rows(self, rows: Any, row_count: int) -> "Table":
        """Return the `row_count` rows that `rows` selects, as it would in a NumPy array."""
        columns = {name: column.select_rows(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_count=row_count)
