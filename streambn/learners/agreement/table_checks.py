"""The driver's checks that the workers' tables form one horizontal or vertical split."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from streambn.errors import format_names, quote_text
from streambn.learners.agreement.merged_column import MergedColumn
from streambn.learners.errors import SchemaError
from streambn.learners.protocol.messages import TableDescription
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import CategoricalColumn
from streambn.tables.column_registry import REPEATED_NAME_PROBLEM
from streambn.tables.values import fold_name, get_value_key

logger = logging.getLogger(__name__)

_FALSE_KEYS = set(map(get_value_key, ["0", "false", "f", "no"]))
_TRUE_KEYS = set(map(get_value_key, ["1", "true", "t", "yes"]))


def drop_repeated_files(rounds: Rounds, descriptions: Sequence[TableDescription]) -> list[TableDescription]:
    """Remove from `rounds` each worker whose files an earlier one reads too, and return the others' descriptions."""
    kept: dict[str, TableDescription] = {}
    names_by_digest: dict[bytes, str] = {}
    for name, description in zip(rounds.worker_names, descriptions, strict=True):
        digests = description.file_digests
        first_name = next((names_by_digest[digest] for digest in digests if digest in names_by_digest), None)
        if first_name is None:
            kept[name] = description
            names_by_digest |= dict.fromkeys(digests, name)
            continue
        subject = f"The workers {quote_text(first_name)} and {quote_text(name)}"
        if digests != kept[first_name].file_digests:
            raise SchemaError(f"{subject} have a file in common, whose rows would count twice. Give it to one of them.")
        logger.warning("%s read the same file. Its rows are counted once.", subject)
    rounds.worker_names = list(kept)
    return list(kept.values())


def merge_columns(
    rounds: Rounds, descriptions: Sequence[TableDescription]
) -> tuple[MergedColumn, list[MergedColumn], dict[str, str]]:
    """Return the target, the other columns, and the reason for each column that some worker cannot read."""
    tables = {worker: description for worker, description in enumerate(descriptions) if description.row_count}
    names = {worker: quote_text(rounds.worker_names[worker]) for worker in tables}
    problems = {}
    for worker, table in tables.items():
        for name, problem in table.problems.items():
            if problem == REPEATED_NAME_PROBLEM:
                raise SchemaError(f"The worker {names[worker]} has several columns named {quote_text(name)}.")
            problems[name] = problem
    unusable_names = set(map(fold_name, problems))
    columns: defaultdict[str, MergedColumn] = defaultdict(MergedColumn)
    for worker, table in tables.items():
        for part in table.columns:
            if fold_name(part.name) not in unusable_names:
                columns[fold_name(part.name)].parts[worker] = part
    if rounds.is_vertical:
        _check_single_owners(list(columns.values()), names)
        tables = {0: tables[0]}
    else:
        _check_shared_columns(list(columns.values()), tables, names)
    target = MergedColumn({worker: table.target for worker, table in tables.items()})
    return target, list(columns.values()), problems


def check_truth_values(column: CategoricalColumn) -> None:
    """Raise `SchemaError` if the values are truth values in several notations, which would count as distinct."""
    keys = set(map(get_value_key, column.values))
    if keys <= _FALSE_KEYS | _TRUE_KEYS and max(len(keys & _FALSE_KEYS), len(keys & _TRUE_KEYS)) > 1:
        raise SchemaError(
            f"The column {quote_text(column.name)} has truth values in several notations: "
            f"{format_names(column.values)}. Use one in all tables, or name the column in `categorical=` if they "
            "differ in meaning."
        )


def _check_single_owners(columns: Sequence[MergedColumn], names: dict[int, str]) -> None:
    for column in columns:
        if len(column.parts) > 1:
            first, second = (names[worker] for worker in list(column.parts)[:2])
            raise SchemaError(
                f"The workers {first} and {second} both have the column {quote_text(column.name)}. With `id_column=`, "
                "each column must be at one worker. For tables with different rows, use `exclude=` instead."
            )


def _check_shared_columns(
    columns: Sequence[MergedColumn], tables: dict[int, TableDescription], names: dict[int, str]
) -> None:
    for worker, table in tables.items():
        absent_columns = [column for column in columns if worker not in column.parts]
        if absent_columns and not table.has_optional_columns:
            owner = next(iter(absent_columns[0].parts))
            absent_names = [column.name for column in absent_columns if owner in column.parts]
            raise SchemaError(
                f"The workers disagree on the columns: {names[worker]} lacks {format_names(absent_names)}, which "
                f"{names[owner]} has. Use `exclude=` to ignore a column, or `id_column=` if the tables hold different "
                "columns of the same rows."
            )
