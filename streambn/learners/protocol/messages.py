"""The envelopes of all requests and replies, and the messages of the schema agreement."""

import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from streambn.learners.protocol.codec import Message
from streambn.learners.schema.definition import Schema
from streambn.networks.network import IntArray


class Start(Struct, frozen=True, array_like=True):
    """Ends the agreement: the worker encodes its fragment, and passes all later requests to the learner's handler."""

    schema: Schema
    column_indices: tuple[int, ...]


class Call(Struct, frozen=True, array_like=True):
    start: Start | None
    body: Raw


class Reply(Struct, frozen=True, array_like=True):
    """`rows_sent` is the number of rows that the worker has disclosed so far."""

    body: Raw
    rows_sent: int
    error: str | None = None
    is_schema_error: bool = False


class Job(Struct, frozen=True, array_like=True):
    """`options` holds the learner's encoded `LearnerOptions`."""

    algorithm: str
    options: Raw
    target: str
    id_column: str | None
    exclude: tuple[str, ...]


class AlignRows(Message, frozen=True):
    """Asks a worker of a vertical split to sort its rows by id."""

    job: Job


class Alignment(Message, frozen=True):
    """`label_digest` is None if the worker has no target column."""

    row_count: int
    id_digest: bytes
    label_digest: bytes | None


class FetchLabels(Message, frozen=True):
    pass


class Labels(Message, frozen=True):
    """Row i has the label `tokens[indices[i]]`, or none if the index is -1."""

    tokens: list[str]
    indices: NDArray[np.int32]

    def count_rows(self) -> int:
        return len(self.indices)


class DescribeTable(Message, frozen=True):
    """`labels` is for a worker of a vertical split that has no target column."""

    job: Job
    labels: Labels | None = None


class ColumnDescription(Struct, frozen=True, array_like=True):
    """Counts of cells, sketches of their distinct values, and terms that add up to the exact sum of the numbers.

    `has_formatted_numbers` says that all texts are numbers with a unit, digit grouping or a decimal comma.
    """

    name: str
    number_count: int
    text_count: int
    has_formatted_numbers: bool
    number_sketch: bytes
    text_sketch: bytes
    sum_terms: list[float]


class TableDescription(Message, frozen=True):
    """`row_count` counts the labelled rows. `file_digests` identify the files, if the table has any."""

    row_count: int
    skipped_row_count: int
    data_bytes: int
    file_digests: list[bytes]
    has_optional_columns: bool
    has_string_labels: bool
    excluded_names: list[str]
    problems: dict[str, str]
    target: ColumnDescription
    columns: list[ColumnDescription]


class SummarizeColumns(Message, frozen=True):
    """Asks for the values of the `categorical` columns, and the squared deviations of the others from their `means`.

    `identifier_names` lists the categorical columns whose values each belong to a few rows of all the tables.
    """

    categorical: list[str]
    means: dict[str, float]
    identifier_names: list[str]


class ColumnSummaries(Message, frozen=True):
    """The lists follow the order of the request."""

    values: list[list[str]]
    squared_deviation_terms: list[list[float]]


class Grid(Struct, frozen=True, array_like=True):
    """The `cell_count` cells of width 10^`exponent` in a column, of which the first starts at `start` widths."""

    name: str
    start: int
    cell_count: int
    exponent: int


class CountCells(Message, frozen=True):
    grids: list[Grid]


class CellCounts(Message, frozen=True):
    """For each grid: the count below it, in each cell and above it, and whether a number is strictly inside a cell."""

    counts: IntArray
    has_interior_numbers: NDArray[np.bool_]


AGREEMENT_REQUESTS = AlignRows | FetchLabels | DescribeTable | SummarizeColumns | CountCells
