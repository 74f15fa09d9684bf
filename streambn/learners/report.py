"""The report of a training run."""

from typing import Any

from msgspec import Struct


class TrainingReport(Struct, frozen=True):
    """The cost of a run, beside that of shipping the data: `row_count` rows, stored in `data_bytes` bytes.

    `skipped_row_count` counts rows that are invalid or have no label, `left_out` gives the reason for each column that
    is not used, and `details` has the learner's own figures.
    """

    algorithm: str
    worker_count: int
    round_count: int
    bytes_up: int
    bytes_down: int
    rows_sent: int
    row_count: int
    data_bytes: int
    skipped_row_count: int
    left_out: dict[str, str]
    details: dict[str, Any]
