"""Conversion of JSON Lines to state codes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np

from streambn.errors import EventError
from streambn.events.batches import EncodedRows
from streambn.events.column_names import ABSENT
from streambn.events.encoder import DictEncoder, EventEncoder
from streambn.tables.parsers import ParsedChunk
from streambn.tables.rows import RejectedRow
from streambn.tables.sources.text import BYTE_ORDER_MARK

_decode_object = msgspec.json.Decoder(dict).decode


class JsonParser:
    """Parses the lines of one source, each of which is one JSON object.

    Most sources repeat the keys of their first event, so a decoder made for these keys is tried first.
    """

    def __init__(self, encoder: EventEncoder, source: str) -> None:
        self.dict_encoder = DictEncoder(encoder)
        self._encoder = encoder
        self._source = source
        self._decoder: _FixedKeyDecoder | None = None
        self._needs_decoder = not encoder.column_matcher.paths and not encoder.kept_names
        self._kept_values: dict[int, list[object]] = {}

    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        records = chunk.split(b"\n")[:-1]
        lines, rejected_rows = [], []
        for line, record in enumerate(records, first_line):
            try:
                if self._decoder and (values := self._decoder.decode_values(record)):
                    self.dict_encoder.add_values(values)
                elif not self._add_object(record, line):
                    continue
                lines.append(line)
            except EventError as error:
                rejected_rows.append(RejectedRow(self._source, line, record.decode(), str(error)))
        rows = EncodedRows(np.array(lines, dtype=np.int64), rejected_rows, codes=self.dict_encoder.drain_codes())
        if names := self._encoder.kept_names:
            values_by_line, self._kept_values = self._kept_values, {}
            all_lines = sorted([*lines, *(row.line for row in rejected_rows)])
            kept_rows = [values_by_line.get(line) or [None] * len(names) for line in all_lines]
            rows.kept_columns = dict(zip(names, zip(*kept_rows, strict=True), strict=False))
        return ParsedChunk(rows, len(chunk), len(records))

    def describe_absent_keys(self) -> str | None:
        return self.dict_encoder.describe_unseen_variables()

    def _add_object(self, record: bytes, line: int) -> bool:
        """Add an event with any keys. Return false for a blank line."""
        try:
            event = _decode_object(record)
        except (msgspec.DecodeError, RecursionError):
            if not (text := record.decode().removeprefix(BYTE_ORDER_MARK)).strip():
                return False
            event = decode_extended_json(text)
        if self._encoder.kept_names:
            self._kept_values[line] = self.dict_encoder.find_kept_values(event)
        self.dict_encoder.add_event(event)
        if self._needs_decoder:
            self._needs_decoder = False
            with suppress(ValueError):  # msgspec supports no field name that needs escaping.
                self._decoder = _FixedKeyDecoder(self._encoder, event)
        return True


class _FixedKeyDecoder:
    """Decodes objects that have exactly the keys of `example`, without creating a dict or the states' strings."""

    def __init__(self, encoder: EventEncoder, example: dict[str, object]) -> None:
        attributes: dict[object, str] = {key: f"key_{index}" for index, key in enumerate(example)}
        field_types: dict[str, Any] = dict.fromkeys(attributes.values(), msgspec.Raw)
        variable_keys = encoder.match_keys(tuple(example))[0]
        read_keys = set()
        for key, matcher in zip(variable_keys, encoder.name_matcher.state_matchers, strict=True):
            if isinstance(key, str):
                states = matcher.states
                has_own_states = example[key] in states and key not in read_keys and not matcher.settings.other
                field_types[attributes[key]] = Literal[(*states, None)] if has_own_states else Any
                read_keys.add(key)
        struct_type = msgspec.defstruct(
            "Event",
            list(field_types.items()),
            namespace={"null": None, "absent": ABSENT},
            rename=dict(zip(field_types, example, strict=True)),
            forbid_unknown_fields=True,
        )
        self._decode_struct = msgspec.json.Decoder(struct_type).decode
        defaults = ["null" if token is None else "absent" for token in encoder.absent_tokens]
        # The last name makes the result a tuple even for one variable.
        self._get_values = attrgetter(*map(attributes.get, variable_keys, defaults), "null")

    def decode_values(self, record: bytes) -> Sequence[object] | None:
        """Return the variables' values, or None if the record needs the general decoder."""
        try:
            values: Sequence[object] = self._get_values(self._decode_struct(record))
        except (msgspec.DecodeError, RecursionError):
            return None
        return values


def decode_extended_json(text: str) -> dict[str, object]:
    """Decode with the standard library, which also accepts the NaN and Infinity that Python programs write."""
    if text.lstrip().startswith("["):
        raise EventError(
            "The line starts a JSON array, but JSON Lines has one object per line and no array around them."
        )
    try:
        event = json.loads(text)
    except json.JSONDecodeError as error:
        raise EventError(
            f"The line is not one complete JSON object: {error.msg.removesuffix(' at')} at column {error.colno}."
        ) from None
    except (RecursionError, ValueError):
        raise EventError("The line has JSON that is nested too deeply, or an integer that is too long.") from None
    if not isinstance(event, dict):
        raise EventError("The line is not a JSON object. JSON Lines has one object per line.")
    return event
