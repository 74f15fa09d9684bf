"""The driver's side of the schema agreement. Every decision uses totals, so none depends on how rows are split."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from streambn.errors import format_names, format_suggestion, quote_text
from streambn.learners.agreement.alignment import align_workers
from streambn.learners.agreement.binning import agree_edges
from streambn.learners.agreement.merged_column import MergedColumn
from streambn.learners.agreement.table_checks import check_truth_values, drop_repeated_files, merge_columns
from streambn.learners.errors import SchemaError, TrainingError
from streambn.learners.learner import Learner
from streambn.learners.protocol import messages
from streambn.learners.protocol.codec import encode_value
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import CategoricalColumn, ClassType, Column, NumericColumn, Schema
from streambn.learners.schema.values import get_sort_key
from streambn.learners.table_options import TableOptions
from streambn.tables.column_registry import is_listed
from streambn.tables.values import ValueKey, fold_name, get_value_key

logger = logging.getLogger(__name__)

_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


class Agreement(NamedTuple):
    schema: Schema
    row_count: int
    data_bytes: int
    skipped_row_count: int
    left_out: dict[str, str]


def agree_schema(rounds: Rounds, learner: Learner[Any], options: TableOptions) -> Agreement:
    """Run the agreement, after which `rounds` passes requests to the learner's handlers."""
    declared_values = {fold_name(name): values for name, values in learner.declare_values().items()}
    descriptions = _describe_tables(rounds, learner, options)
    counted_descriptions = descriptions[: 1 if rounds.is_vertical else None]
    row_count = sum(description.row_count for description in counted_descriptions)
    if not row_count:
        raise TrainingError(f"No worker has a row with a value in the target column {quote_text(options.target)}.")
    target, columns, left_out = merge_columns(rounds, descriptions)
    _check_names([*options.exclude, *options.categorical, *declared_values], descriptions, options)
    target.check_value_count("The target")
    if target.summary.is_mostly_unique and not is_listed(target.name, options.categorical):
        raise SchemaError(
            f"Most rows have a value of their own in the target {quote_text(target.name)}, so it looks like a "
            "measurement or an identifier. If those values are classes, name the column in `categorical=`."
        )

    categorical, numeric = [target], list[MergedColumn]()
    for column in columns:
        is_forced = is_listed(column.name, options.categorical) or fold_name(column.name) in declared_values
        if is_forced and (column.text_count or column.number_count or declared_values.get(fold_name(column.name))):
            column.check_value_count("The categorical column")
            categorical.append(column)
        elif reason := column.find_exclusion_reason(rounds.worker_names):
            left_out[column.name] = reason
        else:
            (categorical if column.text_count else numeric).append(column)
    for name, reason in left_out.items():
        logger.warning("The column %s is left out: %s.", quote_text(name), reason)
    if len(categorical) + len(numeric) == 1:
        raise SchemaError(f"The tables have no usable column besides the target {quote_text(target.name)}.")

    classes, *schema_columns = _summarize_columns(rounds, categorical, numeric, declared_values)
    assert isinstance(classes, CategoricalColumn)
    for item in (classes, *schema_columns):
        if isinstance(item, CategoricalColumn) and not is_listed(item.name, [*options.categorical, *declared_values]):
            check_truth_values(item)
    owners = {column.name: list(column.parts) for column in columns}
    if learner.uses_bins:
        edges = agree_edges(rounds, [c for c in schema_columns if isinstance(c, NumericColumn)], owners, options.bins)
        schema_columns = [replace(c, edges=edges[c.name]) if c.name in edges else c for c in schema_columns]
    schema_columns.sort(key=lambda column: _get_name_sort_key(column.name))
    has_string_labels = any(description.has_string_labels for description in descriptions)
    class_type = "text" if has_string_labels else _select_class_type(classes.values)
    schema = Schema(target.name, classes.values, tuple(schema_columns), class_type)
    starts = [
        messages.Start(
            schema, tuple(i for i, c in enumerate(schema.columns) if not rounds.is_vertical or worker in owners[c.name])
        )
        for worker in range(rounds.worker_count)
    ]
    rounds.start_learner(starts, [description.row_count for description in descriptions])
    skipped_row_count = sum(description.skipped_row_count for description in counted_descriptions)
    if skipped_row_count:
        message = "Rows that are invalid or have no label were skipped, %d in all. ?, NA, N/A and null are not labels."
        logger.warning(message, skipped_row_count)
    if schema.class_count == 1:
        logger.warning("Every row has the class %s, so the model predicts no other.", quote_text(schema.classes[0]))
    return Agreement(schema, row_count, sum(d.data_bytes for d in descriptions), skipped_row_count, left_out)


def _describe_tables(rounds: Rounds, learner: Learner[Any], options: TableOptions) -> list[messages.TableDescription]:
    algorithm, encoded_options = learner.model_type.algorithm, encode_value(learner.options)
    job = messages.Job(algorithm, encoded_options, options.target, options.id_column, tuple(options.exclude))
    rounds.is_vertical = options.id_column is not None
    labels = align_workers(rounds, job) if rounds.is_vertical else {}
    requests = {worker: messages.DescribeTable(job, labels.get(worker)) for worker in range(rounds.worker_count)}
    return drop_repeated_files(rounds, list(rounds.send_requests(requests, messages.TableDescription).values()))


def _check_names(names: Iterable[str], tables: Sequence[messages.TableDescription], options: TableOptions) -> None:
    known_names = dict.fromkeys(
        name for table in tables for name in (*(c.name for c in table.columns), *table.excluded_names, *table.problems)
    )
    for name in names:
        if not any(is_listed(known, [name]) for known in (*known_names, options.target, options.id_column or "")):
            advice = format_suggestion(name, known_names) or f" The columns are {format_names(known_names)}."
            raise SchemaError(f"No worker has the column {quote_text(name)}.{advice}")


def _summarize_columns(
    rounds: Rounds,
    categorical: Sequence[MergedColumn],
    numeric: Sequence[MergedColumn],
    declared_values: Mapping[str, Sequence[str]],
) -> list[Column]:
    """Return the columns in the order given, without edges."""
    requests = {worker: messages.SummarizeColumns([], {}, []) for worker in range(rounds.worker_count)}
    for column in categorical:
        name, is_identifier = column.name, column.summary.is_identifying
        for worker in column.parts:
            requests[worker].categorical.append(name)
            requests[worker].identifier_names.extend([name] * is_identifier)
    for column in numeric:
        name, mean = column.name, column.total / column.number_count
        for worker in column.parts:
            requests[worker].means[name] = mean
    tokens, terms = defaultdict[str, set[str]](set), defaultdict[str, list[float]](list)
    for worker, reply in rounds.send_requests(requests, messages.ColumnSummaries).items():
        for name, values in zip(requests[worker].categorical, reply.values, strict=True):
            tokens[name].update(values)
        for name, sum_terms in zip(requests[worker].means, reply.squared_deviation_terms, strict=True):
            terms[name] += sum_terms
    columns: list[Column] = [
        CategoricalColumn(c.name, _merge_values({*tokens[c.name], *declared_values.get(fold_name(c.name), ())}))
        for c in categorical
    ]
    for column in numeric:
        mean = column.total / column.number_count
        deviation = math.sqrt(math.fsum(terms[column.name]) / column.number_count)
        # The rounding of the mean leaves a constant column with a deviation of an ulp.
        deviation = deviation if deviation > 2 * math.ulp(mean) else 0.0
        columns.append(NumericColumn(column.name, (), column.number_count, mean, deviation))
    return columns


def _merge_values(tokens: Collection[str]) -> tuple[str, ...]:
    """Return the values in order, each in the spelling that sorts first."""
    spellings: dict[ValueKey, str] = {}
    for token in sorted(token.strip() for token in tokens):
        if (key := get_value_key(token)) is not None:
            spellings.setdefault(key, token)
    return tuple(spellings[key] for key in sorted(spellings, key=get_sort_key))


def _get_name_sort_key(name: str) -> tuple[list[Any], str]:
    """Order x2 before x10."""
    parts = re.split("([0-9]{1,18})", fold_name(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _select_class_type(classes: Sequence[str]) -> ClassType:
    if all(map(_INTEGER.fullmatch, classes)):
        return "integer"
    if all(isinstance(get_value_key(name), Decimal) and name == str(float(name)) for name in classes):
        return "float"
    return "boolean" if {name.lower() for name in classes} <= {"false", "true"} else "text"
