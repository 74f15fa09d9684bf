"""Conversion of every input that the Python API accepts as events to state codes."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from io import IOBase
from typing import Any

import numpy as np

from streambn.errors import EventError, ParameterError
from streambn.events.batches import group_rows
from streambn.events.encoder import MISSING_VALUE_ADVICE, DictEncoder, EventEncoder
from streambn.events.nested_dicts import MAPPING_TYPES
from streambn.events.table_encoding import EncodedTable, RecordBatchEncoder, encode_data_frame
from streambn.networks.counting.cell_counter import validate_codes
from streambn.networks.counting.code_columns import select_chunk_event_count
from streambn.networks.network import MISSING_CODE, Codes
from streambn.tables.in_memory import is_arrow_stream, is_pandas
from streambn.tables.read_options import ReadOptions


class InputEncoder:
    """Encodes a dict, dicts, a pandas, polars or Arrow table, one or more paths, or an array of state codes.

    Unless `allows_absent_keys`, each of the encoder's `keyed_variables` needs a key in some dict. With
    `skips_copies`, a file that is a copy of another in the same input adds no codes. It is thread-safe.
    """

    def __init__(
        self, encoder: EventEncoder, options: ReadOptions, allows_absent_keys: bool = False, skips_copies: bool = False
    ) -> None:
        self._skips_copies = skips_copies
        self._encoder = encoder
        self._options = replace(options, follow=False)
        self._allows_absent_keys = allows_absent_keys
        self._last_batch_encoder: RecordBatchEncoder | None = None

    def iterate_codes(self, events: Any) -> Iterator[Codes]:
        """Return the codes of `events` in order, in any number of parts. An invalid event raises `EventError`."""
        if isinstance(events, np.ndarray):
            yield self._validate_array(events)
            return
        for codes in self._encode_input(events):
            self._encoder.warn_of_other_states(codes)
            yield codes

    def _encode_input(self, events: Any) -> Iterable[Codes]:
        if isinstance(events, str | os.PathLike):
            return self._encode_paths([events])
        if isinstance(events, Mapping):
            if self._allows_absent_keys:
                return self._encode_dicts([events])
            return [self._encoder.unpack_codes(self._encoder.encode_event(events))]
        if is_pandas(events, "DataFrame"):
            return [_get_valid_codes(encode_data_frame(self._encoder, events), 0)]
        if is_arrow_stream(events):
            return self._encode_arrow_stream(events)
        if isinstance(events, list | tuple) and events and all(isinstance(item, str | os.PathLike) for item in events):
            return self._encode_paths(events)
        if isinstance(events, Iterable) and not isinstance(events, bytes | IOBase):
            return self._encode_dicts(events)
        raise ParameterError(
            "events must be a dict, an iterable of dicts, a table, a path or an array of state codes, "
            f"not {type(events).__name__}."
        )

    def _validate_array(self, codes: Codes) -> Codes:
        network, target = self._encoder.network, self._encoder.target
        if target is not None and codes.dtype.kind == "i" and codes.shape[1:] == (network.variable_count,):
            codes = codes.copy(order="K")
            codes[:, target] = MISSING_CODE
        validate_codes(network, codes)
        return codes

    def _encode_paths(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[Codes]:
        from streambn.events.context import EventContext
        from streambn.events.pipeline import read_rows

        context = EventContext(self._encoder, self._options)
        sources = list(map(os.fsdecode, paths))
        with closing(read_rows(context, sources, threading.Event(), self._skips_copies)) as chunks:
            for group in filter(None, group_rows(chunks, self._encoder.network)):
                for rows in group:
                    if rows.rejected_rows:
                        raise EventError(str(rows.rejected_rows[0]))
                yield np.concatenate([rows.codes for rows in group])

    def _encode_arrow_stream(self, stream: Any) -> Iterator[Codes]:
        import pyarrow

        # The stream interface would export and import every column of a table.
        reader = (
            stream.to_reader() if isinstance(stream, pyarrow.Table) else pyarrow.RecordBatchReader.from_stream(stream)
        )
        batch_encoder, schema = self._last_batch_encoder, reader.schema
        if batch_encoder is None or not batch_encoder.schema.equals(schema):
            self._last_batch_encoder = batch_encoder = RecordBatchEncoder(self._encoder, schema)
        first_row = 0
        for batch in reader:
            yield _get_valid_codes(batch_encoder.encode_batch(batch), first_row)
            first_row += len(batch)

    def _encode_dicts(self, events: Iterable[object]) -> Iterator[Codes]:
        dict_encoder = DictEncoder(self._encoder)
        chunk_event_count = select_chunk_event_count(self._encoder.network)
        for index, event in enumerate(events):
            if not isinstance(event, MAPPING_TYPES):
                raise EventError(f"Event {index} must be a dict of variables and states, not {type(event).__name__}.")
            try:
                if self._allows_absent_keys:
                    self._encoder.check_key_spelling(event)
                dict_encoder.add_event(event)
            except EventError as error:
                raise EventError(f"Event {index}: {error}") from None
            if (index + 1) % chunk_event_count == 0:
                yield dict_encoder.drain_codes()
        if not self._allows_absent_keys and (reason := dict_encoder.describe_unseen_variables()):
            raise EventError(reason + MISSING_VALUE_ADVICE)
        yield dict_encoder.drain_codes()


def _get_valid_codes(table: EncodedTable, first_row: int) -> Codes:
    for row, reason in table.iterate_invalid_rows():
        raise EventError(f"Row {first_row + row}: {reason}")
    return table.codes
