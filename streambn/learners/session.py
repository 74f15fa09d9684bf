"""A worker's side of one training run. It performs no I/O, and enforces what the worker may disclose."""

import functools
import logging
import operator
import re
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Struct

from streambn.errors import ProtocolError, StreambnError, quote_text
from streambn.learners.agreement.alignment import sort_rows
from streambn.learners.agreement.profile import ColumnProfile
from streambn.learners.errors import AbsentColumnError, SchemaError, TrainingError
from streambn.learners.learner import MIN_AGGREGATED_ROWS, Handler, Learner
from streambn.learners.protocol import messages
from streambn.learners.protocol.codec import Message, decode_payload, decode_value, encode_payload, encode_value
from streambn.learners.registry import get_learner_type
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.encoding import TableEncoder
from streambn.learners.schema.fragment import Fragment
from streambn.learners.schema.raw_columns import TextColumn, create_null_column
from streambn.learners.schema.raw_table import Table
from streambn.learners.schema.statistics import MAX_ROW_COUNT
from streambn.limits import check_limit
from streambn.tables.column_registry import is_listed
from streambn.tables.values import fold_name

logger = logging.getLogger(__name__)

# pandas gives these names to an index that it writes to Parquet, and to a CSV column without a name.
_PANDAS_INDEX_NAME = re.compile(r"__index_level_[0-9]+__|Unnamed: [0-9]+(?:\.[0-9]+)?")
# With more distinct values per cell than this, a column identifies rows whatever the other workers hold.
_MAX_DISTINCT_SHARE = 0.9


class WorkerSession:
    """Answers the payloads of one driver from `table`. `error` is the first error that it replied with."""

    def __init__(self, table: Table, allow_rows: bool) -> None:
        self.error: StreambnError | None = None
        self._reply_row_count = self._schema_row_count = 0
        self._table = table
        self._allow_rows = allow_rows
        self._job: messages.Job | None = None
        self._learner: Learner[Any] | None = None
        self._handler: Handler | None = None
        self._request_type: Any = messages.AGREEMENT_REQUESTS
        self._profiles: dict[str, ColumnProfile] = {}

    @property
    def rows_sent(self) -> int:
        """The rows that the schema agreement discloses may be sent again later, so the two counts are not added."""
        return max(self._reply_row_count, self._schema_row_count)

    def handle_payload(self, payload: bytes) -> bytes:
        """Return the reply to a request. A `StreambnError` becomes a reply too."""
        try:
            call = decode_payload(payload, messages.Call)
            if call.start is not None:
                self._start_learner(call.start)
            request = decode_value(call.body, self._request_type)
            reply = self._handler.handle_request(request) if self._handler else self._handle_agreement(request)
            if row_count := reply.count_rows():
                self._check_disclosure(
                    f"The reply would disclose rows, because a class or a group of values has under "
                    f"{MIN_AGGREGATED_ROWS} rows in this table"
                )
                self._reply_row_count += row_count
            return encode_payload(messages.Reply(encode_value(reply), self.rows_sent))
        except StreambnError as error:
            self.error = self.error or error
            message = str(error)
            if isinstance(error, AbsentColumnError) and not self._allow_rows:
                message = (
                    f"The table has no column {quote_text(error.column_name)}. The worker's log lists its columns."
                )
            is_schema_error = isinstance(error, SchemaError)
            return encode_payload(messages.Reply(encode_value(None), self.rows_sent, message, is_schema_error))

    def encode_fragment(self, schema: Schema, column_indices: tuple[int, ...]) -> Fragment:
        encoder, table = TableEncoder(schema), self._table
        features, _ = encoder.encode_features(table, column_indices)
        labels, _ = encoder.encode_labels(table.require_column(schema.target))
        return Fragment(
            schema=schema, codes=features.codes, numbers=features.numbers, labels=labels, column_indices=column_indices
        )

    def _start_learner(self, start: messages.Start) -> None:
        if self._learner is None or self._handler is not None:
            raise ProtocolError("The driver started the learner at the wrong time.")
        self._handler = self._learner.create_handler(self.encode_fragment(start.schema, start.column_indices))
        self._request_type = functools.reduce(operator.or_, self._learner.request_types)
        self._table, self._profiles = Table({}, 0), {}

    def _handle_agreement(self, request: Struct) -> Message:
        match request:
            case messages.AlignRows(job):
                self._accept_job(job)
                self._table, alignment = sort_rows(self._table, job, self._allow_rows)
                return alignment
            case messages.DescribeTable(job, labels):
                self._accept_job(job)
                return self._describe_table(job, labels)
            case messages.FetchLabels() if self._job:
                self._check_disclosure("Some tables lack the target column, so this one must send each row's label")
                labels_column = self._table.require_column(self._job.target).factorize()
                return messages.Labels(list(labels_column.tokens), labels_column.indices.astype(np.int32))
            case messages.SummarizeColumns():
                return self._summarize_columns(request)
            case messages.CountCells(grids):
                counts, flags = zip(*(self._get_profile(grid.name).count_cells(grid) for grid in grids), strict=True)
                return messages.CellCounts(np.concatenate(counts), np.array(flags))
        raise ProtocolError(f"The driver sent {type(request).__name__} at the wrong time.")

    def _accept_job(self, job: messages.Job) -> None:
        learner_type = get_learner_type(job.algorithm)
        learner = learner_type(decode_value(job.options, learner_type.options_type))
        if learner.discloses_rows(job.id_column is not None):
            self._check_disclosure(f"With these options, {job.algorithm} discloses rows or row-level values")
        check_limit(self._table.row_count, MAX_ROW_COUNT, "number of rows in one table")
        self._job, self._learner = job, learner

    def _check_disclosure(self, reason: str, schema_row_count: int = 0) -> None:
        """Refuse a disclosure unless it is allowed. `schema_row_count` counts the rows that a summary discloses."""
        if not self._allow_rows:
            raise TrainingError(f"{reason}. To permit that, start the worker with `allow_rows=True`.")
        self._schema_row_count = max(self._schema_row_count, schema_row_count)

    def _describe_table(self, job: messages.Job, labels: messages.Labels | None) -> messages.TableDescription:
        table, data_bytes = self._table, self._table.measure_data()
        if labels is not None:
            table = replace(table, columns=table.columns | {job.target: TextColumn(labels.indices, labels.tokens)})
        elif (not table.row_count or table.has_optional_columns) and table.find_name(job.target) is None:
            table = replace(table, columns=table.columns | {job.target: create_null_column(table.row_count)})
        target = table.require_name(job.target)
        self._table = table = _drop_unlabelled_rows(table, target)
        _warn_of_merged_labels(table.columns[target].factorize())
        if 0 < table.row_count < MIN_AGGREGATED_ROWS:
            reason = f"The table has under {MIN_AGGREGATED_ROWS} rows, so its counts disclose them"
            self._check_disclosure(reason, table.row_count)
        reserved_names = {fold_name(job.target), fold_name(job.id_column or job.target)}
        problems = dict.fromkeys(filter(_PANDAS_INDEX_NAME.fullmatch, table.columns), "it has no name of its own")
        problems |= table.problems
        names = [name for name in {**table.columns, **problems} if fold_name(name) not in reserved_names]
        if not table.row_count:
            # The only row of a file without a header is read as column names.
            names = [name for name in names if is_listed(name, job.exclude)]
        used_names = [name for name in names if not is_listed(name, job.exclude) and name not in problems]
        for name in (*used_names, target):
            if self._profiles.setdefault(fold_name(name), ColumnProfile(name, table.columns[name])).name != name:
                raise SchemaError(f"Several columns are named {quote_text(name)}, apart from letter case.")
        descriptions = [self._get_profile(name).describe_column() for name in used_names]
        for column in descriptions:
            # The driver's error cannot quote the cell, which is not sent.
            if text := self._get_profile(column.name).find_stray_text():
                subject = f"The column {quote_text(column.name)} of {table.source or 'a table'}"
                logger.warning("%s has text among its numbers, first %s.", subject, quote_text(text))
            if column.sum_terms and column.number_count < MIN_AGGREGATED_ROWS:
                subject = f"The column {quote_text(column.name)} has under {MIN_AGGREGATED_ROWS} numbers"
                reason = f"{subject}, so its statistics disclose them, unless `exclude=` names it"
                self._check_disclosure(reason, column.number_count)
        return messages.TableDescription(
            table.row_count,
            table.invalid_row_count,
            data_bytes,
            sorted(table.file_digests),
            table.has_optional_columns,
            table.columns[target].factorize().has_string_type,
            [name for name in names if is_listed(name, job.exclude)],
            {name: problems[name] for name in names if name in problems and not is_listed(name, job.exclude)},
            self._get_profile(target).describe_column(),
            descriptions,
        )

    def _summarize_columns(self, request: messages.SummarizeColumns) -> messages.ColumnSummaries:
        value_lists = []
        for name in request.categorical:
            profile = self._get_profile(name)
            values, cell_count = profile.list_values(), profile.text_count + int(profile.counts.sum())
            if len(values) > _MAX_DISTINCT_SHARE * cell_count or name in request.identifier_names:
                reason = f"The values of the column {quote_text(name)} identify rows, unless `exclude=` names it"
                self._check_disclosure(reason, len(values))
            value_lists.append(values)
        terms = [self._get_profile(name).sum_squared_deviations(mean) for name, mean in request.means.items()]
        return messages.ColumnSummaries(value_lists, terms)

    def _get_profile(self, name: str) -> ColumnProfile:
        if fold_name(name) not in self._profiles:
            raise ProtocolError(f"The driver asked for the column {quote_text(name)}, which this worker did not offer.")
        return self._profiles[fold_name(name)]


def _warn_of_merged_labels(labels: TextColumn) -> None:
    spellings: dict[object, str] = {}
    for token, key, count in zip(map(str.strip, labels.tokens), labels.keys, labels.token_counts, strict=True):
        if count and spellings.setdefault(key, token) != token:
            logger.warning("The labels %s and %s count as one class.", quote_text(spellings[key]), quote_text(token))
            return


def _drop_unlabelled_rows(table: Table, target: str) -> Table:
    """Return `table` without them, and with their number added to `invalid_row_count`."""
    labels = table.columns[target].factorize()
    table = replace(table, columns=table.columns | {target: labels})
    is_labelled = np.array([key is not None for key in (*labels.keys, None)]).take(labels.indices)
    row_count = int(is_labelled.sum())
    if row_count == table.row_count:
        return table
    invalid_row_count = table.invalid_row_count + table.row_count - row_count
    return replace(table.select_rows(is_labelled, row_count), invalid_row_count=invalid_row_count)
