"""A training run: the schema agreement, the learner's rounds, and the report of their cost."""

import os
from collections.abc import Iterable, Iterator, Sequence, ValuesView
from typing import Any

from streambn.errors import ParameterError
from streambn.learners.agreement.driver import agree_schema
from streambn.learners.in_process import InProcessChannel
from streambn.learners.learner import Learner
from streambn.learners.model import Classifier
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.registry import create_learner
from streambn.learners.report import TrainingReport
from streambn.learners.schema.conversion import add_labels, convert_table, read_table
from streambn.learners.schema.copies import find_skipped_positions
from streambn.learners.table_options import DEFAULT_BINS, TableOptions
from streambn.tables.read_options import ReadOptions


def run_training(rounds: Rounds, learner: Learner[Any], table_options: TableOptions) -> Classifier[Any]:
    """Train with the workers of `rounds`, and return the model with its `report`."""
    agreement = agree_schema(rounds, learner, table_options)
    model = learner.train_model(rounds, agreement.schema)
    model.report = TrainingReport(
        model.algorithm,
        rounds.worker_count,
        rounds.round_count,
        rounds.bytes_up,
        rounds.bytes_down,
        rounds.rows_sent,
        agreement.row_count,
        agreement.data_bytes,
        agreement.skipped_row_count,
        agreement.left_out,
        rounds.details,
    )
    return model


def train_classifier(
    algorithm: str,
    tables: Any,
    target: Any,
    *,
    id_column: str | None = None,
    categorical: Sequence[str] = (),
    exclude: Sequence[str] = (),
    bins: int = DEFAULT_BINS,
    duplicates: str | None = None,
    **options: Any,
) -> Classifier[Any]:
    """Train in this process, with one worker for each of `tables`. `options` are those of the algorithm.

    A table is anything that `Classifier.predict` accepts. A single path or table needs no list around it.
    `target` is a column's name, or else the labels: one sequence for a single table, or a list with one for each table.
    `duplicates` is "count" or "skip", for a file that repeats another. By default such a file is an error.

    >>> north = {"sky": ["sun", "rain", "sun"], "play": ["yes", "no", "yes"]}
    >>> south = {"sky": ["rain"], "play": ["no"]}
    >>> model = train_classifier("naive-bayes", [north, south], "play")
    >>> model.predict({"sky": ["sun"]}).tolist(), model.predict_proba({"sky": ["sun"]}).round(2).tolist()
    (['yes'], [[0.25, 0.75]])
    >>> model.report.row_count
    4
    """
    learner = create_learner(algorithm, options)
    has_separate_labels = isinstance(target, Iterable) and not isinstance(target, str)
    name = _get_label_name(target) if has_separate_labels else target
    table_options = TableOptions(name, id_column, categorical, exclude, bins)
    table_options.check_learner(learner)
    if isinstance(tables, Iterator | ValuesView):
        tables = list(tables)
    if not isinstance(tables, list | tuple) or (tables and _is_row(tables[0])):
        tables, target = [tables], [target]
    if not tables:
        raise ParameterError("`tables` must have at least one table.")
    paths = {index: os.fspath(table) for index, table in enumerate(tables) if isinstance(table, str | os.PathLike)}
    read_options = ReadOptions(duplicates=duplicates)
    positions = dict(zip(paths, find_skipped_positions(list(paths.values()), read_options), strict=True))
    tables = [
        read_table(paths[index], read_options, positions[index]) if index in paths else convert_table(table)
        for index, table in enumerate(tables)
    ]
    if has_separate_labels:
        if len(label_sequences := list(target)) != len(tables):
            raise ParameterError(f"`target` must be a name, or a list of {len(tables):,} sequences of labels.")
        tables = [add_labels(table, labels, name) for table, labels in zip(tables, label_sequences, strict=True)]
    channel = InProcessChannel(tables)
    return run_training(Rounds(channel, list(channel.sessions)), learner, table_options)


def _get_label_name(labels: Any) -> str:
    """Return the name of a Series, or of the first of several, so that `score` finds that column later."""
    name = getattr(labels[0] if isinstance(labels, list | tuple) and labels else labels, "name", None)
    return name if isinstance(name, str) and name else "target"


def _is_row(item: object) -> bool:
    """Return whether `item` is a dict of single values, as opposed to a dict of columns."""
    return isinstance(item, dict) and any(
        isinstance(value, str | os.PathLike) or not hasattr(value, "__len__") for value in item.values()
    )
