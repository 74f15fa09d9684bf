"""Conversion of JSON Lines to state codes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal

import msgspec

from streambn.events.batches import EncodedRows
from streambn.events.column_names import ABSENT
from streambn.events.encoder import DictEncoder, EventEncoder
from streambn.tables.json_lines import JsonParser
from streambn.tables.rows import Indices, RejectedRow


class JsonEventParser(JsonParser):
    """Most sources repeat the keys of their first event, so a decoder made for these keys is tried first.

    `find_absent_variables` returns the variables that no JSON Lines file of the run has a key for.
    """

    def __init__(self, encoder: EventEncoder, source: str, find_absent_variables: Callable[[], frozenset[int]]) -> None:
        super().__init__(source)
        self._dict_encoder = DictEncoder(encoder)
        self._encoder = encoder
        self._decoder: _FixedKeyDecoder | None = None
        self._find_absent_variables = find_absent_variables
        if not encoder.kept_names and not encoder.column_matcher.match_columns(list(self.partition)):
            self.partition = {}
        self._needs_decoder = not (encoder.column_matcher.paths or encoder.kept_names or self.partition)
        self._kept_values: dict[int, list[object]] = {}

    @property
    def unseen_variables(self) -> frozenset[int]:
        return self._dict_encoder.unseen_variables

    @property
    def has_required_keys(self) -> bool:
        return not self.unseen_variables

    def describe_absent_keys(self) -> str | None:
        return self._dict_encoder.describe_unseen_variables(self._find_absent_variables)

    def add_record(self, record: bytes, row: int) -> bool:
        if self._decoder and (values := self._decoder.decode_values(record)):
            self._dict_encoder.add_values(values)
            return True
        return super().add_record(record, row)

    def add_object(self, values: dict[str, object], row: int) -> None:
        if self._encoder.kept_names:
            self._kept_values[row] = self._dict_encoder.find_kept_values(values)
        self._dict_encoder.add_event(values)
        if self._needs_decoder:
            self._needs_decoder = False
            with suppress(ValueError):  # msgspec supports no field name that needs escaping.
                self._decoder = _FixedKeyDecoder(self._encoder, values)

    def drain_rows(self, lines: Indices, rejected_rows: list[RejectedRow]) -> EncodedRows:
        rows = EncodedRows(lines, rejected_rows, codes=self._dict_encoder.drain_codes())
        if names := self._encoder.kept_names:
            kept_rows = [self._kept_values.pop(row, [None] * len(names)) for row in range(rows.row_count)]
            rows.kept_columns = dict(zip(names, zip(*kept_rows, strict=True), strict=False))
        return rows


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
