"""The alignment of a vertical split: every worker sorts its rows by id, and all must have the same ids."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from streambn.errors import quote_text
from streambn.learners.errors import SchemaError
from streambn.learners.protocol.messages import Alignment, AlignRows, FetchLabels, Job, Labels
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.raw_columns import TableColumn
from streambn.learners.schema.raw_table import Table
from streambn.learners.schema.values import format_value_key


def sort_rows(table: Table, job: Job, shows_values: bool) -> tuple[Table, Alignment]:
    """Run the worker's side. An error message names an id only if `shows_values`."""
    assert job.id_column is not None
    ids = _list_keys(table.require_column(job.id_column)) if table.columns else []
    if missing_count := ids.count(""):
        raise SchemaError(
            f"The id column {quote_text(job.id_column)} is empty in {missing_count:,} of {len(ids):,} rows, first in "
            f"row {ids.index('') + 1:,}."
        )
    order = sorted(range(len(ids)), key=ids.__getitem__)
    if len(set(ids)) < len(ids):
        first, second = next((a, b) for a, b in pairwise(order) if ids[a] == ids[b])
        example = f" {quote_text(ids[first])}" if shows_values else ""
        raise SchemaError(
            f"Rows {first + 1:,} and {second + 1:,} have the same id{example} in the column "
            f"{quote_text(job.id_column)}. Each id must occur once in each table."
        )
    table = table.select_rows(np.array(order, np.intp), len(ids))
    target = table.find_name(job.target)
    label_digest = None if target is None else _compute_digest(_list_keys(table.columns[target]))
    return table, Alignment(len(ids), _compute_digest(ids[row] for row in order), label_digest)


def align_workers(rounds: Rounds, job: Job) -> dict[int, Labels]:
    """Run the driver's side, and return the labels for each worker that has no target column."""
    alignments = rounds.broadcast_request(AlignRows(job), Alignment)
    # An empty table holds no column of any row.
    if any(alignment.row_count for alignment in alignments):
        rounds.worker_names = [name for name, a in zip(rounds.worker_names, alignments, strict=True) if a.row_count]
        alignments = [alignment for alignment in alignments if alignment.row_count]
    names = list(map(quote_text, rounds.worker_names))
    for name, alignment in zip(names, alignments, strict=True):
        if alignment.id_digest != alignments[0].id_digest:
            raise SchemaError(
                f"The workers {names[0]} ({alignments[0].row_count:,} rows) and {name} ({alignment.row_count:,} rows) "
                f"have different ids in the column {quote_text(job.id_column or '')}. In a vertical split, every table "
                "needs one row for each id; leave the other cells of that row empty where they are unknown."
            )
    owners = [worker for worker, alignment in enumerate(alignments) if alignment.label_digest is not None]
    if not owners:
        raise SchemaError(f"No worker has the target column {quote_text(job.target)}.")
    for owner in owners:
        if alignments[owner].label_digest != alignments[owners[0]].label_digest:
            raise SchemaError(
                f"The workers {names[owners[0]]} and {names[owner]} give some id different values of the target "
                f"{quote_text(job.target)}."
            )
    if len(owners) == len(alignments):
        return {}
    labels = rounds.send_request(owners[0], FetchLabels(), Labels)
    return {worker: labels for worker in range(len(alignments)) if worker not in owners}


def _list_keys(column: TableColumn) -> list[str]:
    cells = column.factorize()
    keys = ["" if key is None else format_value_key(key) for key in (*cells.keys, None)]
    return [keys[index] for index in cells.indices.tolist()]


def _compute_digest(keys: Iterable[str]) -> bytes:
    return blake2b("\0".join(keys).encode(errors="replace"), digest_size=16).digest()
