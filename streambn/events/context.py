"""The parsers that convert the rows of any source to one network's state codes."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from streambn.errors import SourceError
from streambn.events.batches import EncodedRows
from streambn.events.csv_encoding import CsvEventParser
from streambn.events.csv_header import HeaderMatcher
from streambn.events.encoder import EventEncoder
from streambn.events.json_encoding import JsonEventParser
from streambn.events.token_table import TokenTable
from streambn.tables.csv.header import Header
from streambn.tables.read_options import ReadOptions
from streambn.tables.rows import RejectedRow
from streambn.tables.sources.files import FileSource, open_event_file
from streambn.tables.text_reader import ReadContext, TextReader


class EventContext(ReadContext):
    """Every `Rows` that is read with this context is an `EncodedRows`. Not thread-safe."""

    def __init__(self, encoder: EventEncoder, options: ReadOptions) -> None:
        super().__init__(options)
        self.encoder = encoder
        self._get_token_table = cache(partial(TokenTable, encoder))
        self._parquet_reader_count = 0

    @property
    def is_encoder_replaceable(self) -> bool:
        """A Parquet file is read to its end with one encoder."""
        return not self._parquet_reader_count

    def replace_encoder(self, encoder: EventEncoder) -> None:
        """Encode all further rows with `encoder`. Open readers keep their positions."""
        self.encoder = encoder
        self._get_token_table = cache(partial(TokenTable, encoder))
        self.__dict__.pop("_absent_variables", None)
        self.version += 1

    def create_header_finder(self, source: str, text_format: str | None) -> HeaderMatcher:
        return HeaderMatcher(self.encoder, source, prefers_tab=text_format == "tsv")

    def create_csv_parser(self, source: str, header: Header) -> CsvEventParser:
        return CsvEventParser(self.encoder, self._get_token_table(header.separator == ";"), source, header)

    def create_json_parser(self, source: str) -> JsonEventParser:
        return JsonEventParser(self.encoder, source, lambda: self._absent_variables)

    @cached_property
    def _absent_variables(self) -> frozenset[int]:
        """The variables that no JSON Lines file among `file_names` has a key for."""
        context, variables = EventContext(self.encoder, self.options), self.encoder.keyed_variables
        for name in self.file_names:
            if not variables:
                break
            with suppress(SourceError), open_event_file(name, self.options.format, threading.Event()) as file:
                reader = TextReader(context, FileSource(file), name, file.format)
                reader.warns_if_empty = False
                while variables and file.format in (None, "jsonl") and not reader.is_finished:
                    for _ in reader.read_chunk():
                        if not isinstance(reader.parser, JsonEventParser):
                            raise SourceError(f"{name} is not JSON Lines.")
                        variables &= reader.parser.unseen_variables
        return variables

    def create_rejected_rows(self, row: RejectedRow) -> EncodedRows:
        return EncodedRows(np.empty(0, dtype=np.int64), [row], codes=self.encoder.unpack_codes(b""))

    def read_parquet_rows(
        self, file: Any, source: str, skipped_row_count: int = 0, row_groups: range | None = None
    ) -> Iterator[EncodedRows]:
        from streambn.events.parquet_encoding import encode_parquet_rows
        from streambn.tables.parquet import ParquetReader, translate_errors

        reader = ParquetReader(file, source)
        self._parquet_reader_count += 1
        try:
            with translate_errors(source):
                yield from encode_parquet_rows(self.encoder, reader, source, skipped_row_count, row_groups)
        finally:
            self._parquet_reader_count -= 1
