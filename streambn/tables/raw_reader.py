"""Reading of any input as columns of uninterpreted values, for `network learn` and the classifiers."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, cast

import numpy as np

from streambn.errors import EventError, ParameterError, SourceError, quote_text
from streambn.tables.column_registry import COLLECTION_PROBLEM, ColumnRegistry
from streambn.tables.csv.decimal_commas import find_grouped_integer, replace_decimal_commas
from streambn.tables.csv.header import Header, parse_name
from streambn.tables.csv.header_inference import HeaderInferrer
from streambn.tables.csv.lines import Lines
from streambn.tables.csv.parser import CsvParser
from streambn.tables.csv.tokenizer import split_fields
from streambn.tables.in_memory import (
    flatten_columns,
    has_collections,
    is_arrow_stream,
    is_pandas,
    select_values,
    transpose_objects,
)
from streambn.tables.json_lines import JsonParser
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import Indices, ParsedChunk, RejectedRow, Rows
from streambn.tables.scheduling import read_sources
from streambn.tables.sources import text
from streambn.tables.sources.partition_keys import parse_partition
from streambn.tables.sources.validation import check_sources
from streambn.tables.text_reader import ReadContext
from streambn.tables.tracking.offsets import OffsetTable
from streambn.tables.tracking.positions import PositionTable
from streambn.tables.values import fold_name

logger = logging.getLogger(__name__)

_BATCH_VALUE_COUNT = 2**19
_BATCH_OBJECT_COUNT = 2**10
# CSV is parsed in so many chunks at once, or the calls for each column would cost more than the values do.
_CSV_CHUNK_COUNT = 8


@dataclass
class RawRows(Rows):
    """`kept_columns` has every selected column. Only CSV has a `separator`, and only objects may lack a column."""

    source: str = ""
    separator: str = ""
    has_optional_columns: bool = False

    def select_column(self, name: str, rows: Indices) -> Any:
        """Return a column's values at the ascending indices `rows`, with numbers in standard notation."""
        values = self.kept_columns[name]
        if not self.separator:
            return select_values(values, rows)
        from streambn.tables.arrays import create_number_array

        values = values.dictionary.take(create_number_array(np.from_dlpack(values.indices).take(rows)))
        return replace_decimal_commas(values) if self.separator == ";" else values


class RawReader(ReadContext):
    """Yields `RawRows`, and records their columns in `registry`."""

    def __init__(self, options: ReadOptions, registry: ColumnRegistry) -> None:
        super().__init__(options)
        self.registry = registry
        self._warned_names: set[str] = set()

    def read_paths(
        self, paths: Sequence[str], skips_copies: bool = True, positions: PositionTable | None = None
    ) -> Iterator[RawRows]:
        """Read files, directories and pipes. Raise `SourceError` if most rows of one are invalid."""
        sources = check_sources(paths, self.options)
        if sources.topics:
            raise ParameterError(
                "This command cannot read a Kafka topic directly. Save some of its messages to a JSON Lines file, "
                "or pipe them to the source -."
            )
        with closing(read_sources(self, sources, positions, OffsetTable({}), threading.Event(), skips_copies)) as items:
            chunks = (cast(RawRows, rows) for rows in items if rows and rows.row_count)
            for source, source_chunks in groupby(chunks, lambda rows: rows.source):
                for rows in _report_rejected_rows(source, source_chunks):
                    if rows.separator == ";":
                        self._check_periods(rows)
                    yield rows

    def _check_periods(self, rows: RawRows) -> None:
        for name in [name for name in rows.kept_columns if name not in self.registry.problems]:
            number, is_likely = find_grouped_integer(rows.kept_columns[name].dictionary_decode()) or ("", False)
            if is_likely:
                self.registry.problems[name] = f"its numbers may have periods between thousands, as in {number}"
            elif number and name not in self._warned_names:
                self._warned_names.add(name)
                logger.warning(
                    "The numbers in %s are ambiguous: %s is read as a decimal fraction. "
                    "If the period separates thousands, remove it from the data.",
                    quote_text(name),
                    quote_text(number),
                )

    def read_table(self, table: Any, source: str) -> Iterator[RawRows]:
        """Read a pandas DataFrame, a stream of Arrow record batches, or an iterable of dicts."""
        if is_pandas(table, "DataFrame"):
            yield self.create_rows(Rows(np.arange(len(table)), []), source, ((str(n), s) for n, s in table.items()))
        elif is_arrow_stream(table):
            import pyarrow

            for batch in pyarrow.RecordBatchReader.from_stream(table):
                columns = zip(batch.schema.names, batch.columns, strict=True)
                yield self.create_rows(Rows(np.arange(len(batch)), []), source, columns)
        else:
            items = enumerate(table)
            while objects := dict(islice(items, _BATCH_OBJECT_COUNT)):
                for index, item in objects.items():
                    if not isinstance(item, Mapping):
                        raise EventError(
                            f"Event {index} must be a dict of columns and values, not {type(item).__name__}."
                        )
                cells = transpose_objects(enumerate(objects.values()))
                yield self.create_rows(Rows(np.array(list(objects)), []), source, cells, has_optional_columns=True)

    def create_rows(
        self, rows: Rows, source: str, columns: Iterable[tuple[str, Any]], has_optional_columns: bool = False
    ) -> RawRows:
        """Return `rows` with those of `columns` and of their nested fields that are selected."""
        fields = list(flatten_columns(columns))
        indices = self.registry.register_names(source, [name for name, _, _ in fields], has_optional_columns)
        kept_columns = {}
        for name, index in indices.items():
            _, values, is_nested = fields[index]
            if is_nested:
                self.registry.nested_names.add(name)
            if has_collections(values):
                self.registry.problems[name] = COLLECTION_PROBLEM
            kept_columns[name] = list(map(values.get, range(rows.row_count))) if isinstance(values, dict) else values
        return RawRows(rows.lines, rows.rejected_rows, kept_columns, source, "", has_optional_columns)

    def create_header_finder(self, source: str, text_format: str | None) -> HeaderInferrer:
        return HeaderInferrer(source)

    def create_csv_parser(self, source: str, header: Header) -> CsvParser[RawRows]:
        filled_columns = {column for column, _ in header.sampled_cells}
        names, problems = list(header.names), {}
        for column in (column for column in filled_columns if not names[column].strip()):
            names[column] = f"(column {column + 1})"
            problem = f"it has no name in the header on line {header.line} of {quote_text(source)}"
            problems[names[column]] = problem
        named_columns = [column for column, name in enumerate(header.names) if name.strip()]
        columns = self.registry.register_names(source, [*names, *parse_partition(source, names)])
        self.registry.problems |= {name: problem for name, problem in problems.items() if name in columns}
        return _RawCsvParser(source, header, named_columns, columns)

    def create_json_parser(self, source: str) -> JsonParser:
        return _RawJsonParser(self, source)

    def create_rejected_rows(self, row: RejectedRow) -> RawRows:
        return RawRows(np.empty(0, np.int64), [row], source=row.source, has_optional_columns=True)

    def read_parquet_rows(
        self, file: Any, source: str, skipped_row_count: int = 0, row_groups: range | None = None
    ) -> Iterator[RawRows]:
        from streambn.tables.parquet import ParquetReader, translate_errors

        reader = ParquetReader(file, source)
        with translate_errors(source):
            for lines, batch in reader.iterate_batches(_BATCH_VALUE_COUNT, skipped_row_count, row_groups):
                yield self.create_rows(Rows(lines, []), source, zip(batch.schema.names, batch.columns, strict=True))


class _RawCsvParser(CsvParser[RawRows]):
    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        if not is_final and len(chunk) < _CSV_CHUNK_COUNT * text.CHUNK_SIZE:
            return ParsedChunk(RawRows(np.empty(0, np.int64), []), 0, 0)
        return super().parse_chunk(chunk, first_line, is_final)

    def convert_lines(self, lines: Lines, first_line: int) -> RawRows:
        plain_lines, header = np.flatnonzero(lines.is_plain), self.header
        # A line that is no row starts with a blank, a column's name or the start of a title.
        title_starts = (split_fields(title, header.separator) or [""] for title in header.titles)
        heading_starts = {"", *self.folded_names, *(fold_name(parse_name(fields[0])) for fields in title_starts)}
        column = next((index for index, name in enumerate(self.folded_names) if name), 0)
        cells = lines.extract_columns(plain_lines, np.array([column]), {})[0].dictionary_decode()
        if starts := {cell for cell in cells.unique().to_pylist() if fold_name(parse_name(cell)) in heading_starts}:
            lines.is_plain[plain_lines[[cell in starts for cell in cells.to_pylist()]]] = False
        return RawRows(np.arange(len(lines.is_plain)) + first_line, [], {}, self.source, header.separator)

    def count_known_values(self, values: list[str]) -> int:
        return len(self.header.sampled_cells.intersection(enumerate(map(fold_name, values))))


class _RawJsonParser(JsonParser):
    def __init__(self, reader: RawReader, source: str) -> None:
        super().__init__(source)
        self._reader = reader
        self._objects: dict[int, dict[str, object]] = {}

    def add_object(self, values: dict[str, object], row: int) -> None:
        self._objects[row] = values

    def drain_rows(self, lines: Indices, rejected_rows: list[RejectedRow]) -> RawRows:
        columns, self._objects = transpose_objects(self._objects.items()), {}
        return self._reader.create_rows(Rows(lines, rejected_rows), self.source, columns, has_optional_columns=True)


def _report_rejected_rows(source: str, chunks: Iterable[RawRows]) -> Iterator[RawRows]:
    valid_count, rejected_count, first_row = 0, 0, None
    for rows in chunks:
        valid_count, rejected_count = valid_count + len(rows.lines), rejected_count + len(rows.rejected_rows)
        first_row = first_row or next(iter(rows.rejected_rows), None)
        yield rows
    if rejected_count > valid_count:
        raise SourceError(f"Most rows of {source} are invalid. The first is {first_row}")
    if rejected_count:
        logger.warning("Invalid rows were skipped, %d in all. The first is %s", rejected_count, first_row)
