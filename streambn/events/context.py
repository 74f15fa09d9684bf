"""The parsers that convert the rows of any source to one network's state codes."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from streambn.events.batches import EncodedRows
from streambn.events.csv_encoding import CsvEventParser
from streambn.events.csv_header import HeaderMatcher
from streambn.events.encoder import EventEncoder
from streambn.events.json_encoding import JsonEventParser
from streambn.events.token_table import TokenTable
from streambn.tables.csv.header import Header
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow
from streambn.tables.text_reader import ReadContext


class EventContext(ReadContext):
    """Every `Rows` that is read with this context is an `EncodedRows`. Not thread-safe."""

    def __init__(self, encoder: EventEncoder, options: ReadOptions) -> None:
        super().__init__(options)
        self.encoder = encoder
        self._get_token_table = cache(partial(TokenTable, encoder))

    def create_header_finder(self, source: str, text_format: str | None) -> HeaderMatcher:
        return HeaderMatcher(self.encoder, source, prefers_tab=text_format == "tsv")

    def create_csv_parser(self, source: str, header: Header) -> CsvEventParser:
        return CsvEventParser(self.encoder, self._get_token_table(header.separator == ";"), source, header)

    def create_json_parser(self, source: str) -> JsonEventParser:
        return JsonEventParser(self.encoder, source)

    def create_rejected_rows(self, row: RejectedRow) -> EncodedRows:
        return EncodedRows(np.empty(0, dtype=np.int64), [row], codes=self.encoder.unpack_codes(b""))

    def read_parquet_rows(
        self, file: Any, source: str, skipped_row_count: int = 0, row_groups: range | None = None
    ) -> Iterator[EncodedRows]:
        from streambn.events.parquet_encoding import encode_parquet_rows
        from streambn.tables.parquet import ParquetReader, translate_errors

        reader = ParquetReader(file, source)
        with translate_errors(source):
            yield from encode_parquet_rows(self.encoder, reader, source, skipped_row_count, row_groups)
