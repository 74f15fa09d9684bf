"""Conversion of Parquet files to state codes."""

import json
from collections.abc import Iterator

import numpy as np

from streambn.errors import EventError
from streambn.events.batches import EncodedRows
from streambn.events.column_names import ABSENT, NameIndex, describe_absent_kept_column
from streambn.events.encoder import EventEncoder
from streambn.events.table_encoding import RecordBatchEncoder, create_empty_batch, find_arrow_column
from streambn.tables.parquet import ParquetReader
from streambn.tables.rows import RejectedRow

_BATCH_VALUE_COUNT = 2**22


def encode_parquet_rows(
    encoder: EventEncoder, reader: ParquetReader, source: str, skipped_row_count: int, row_groups: range | None
) -> Iterator[EncodedRows]:
    schema = reader.schema
    batch_encoder = RecordBatchEncoder(encoder, schema)
    for name in encoder.kept_names:
        if find_arrow_column(create_empty_batch(schema), name) is ABSENT:
            raise EventError(describe_absent_kept_column(name, schema.names))
    names = _list_root_names(NameIndex(schema.names), batch_encoder.read_names + encoder.kept_names)
    for lines, batch in reader.iterate_batches(_BATCH_VALUE_COUNT, skipped_row_count, row_groups, names):
        table = batch_encoder.encode_batch(batch)
        rows = EncodedRows(lines, [], codes=table.codes)
        rows.kept_columns = {name: find_arrow_column(batch, name) for name in encoder.kept_names}
        if reasons := dict(table.iterate_invalid_rows()):
            for row, reason in reasons.items():
                record = json.dumps(batch.slice(row, 1).to_pylist()[0], default=str, ensure_ascii=False)
                rows.rejected_rows.append(RejectedRow(source, rows.lines.item(row), record, reason))
            rows.codes, rows.lines = np.delete(rows.codes, list(reasons), axis=0), np.delete(rows.lines, list(reasons))
        yield rows


def _list_root_names(index: NameIndex, paths: list[str]) -> list[str]:
    """Return the top-level columns that have the names in `paths`, or may contain those fields."""
    columns = {column for path in paths for column, _ in index.list_steps(path)}
    return [str(index.names[column]) for column in sorted(columns)]
