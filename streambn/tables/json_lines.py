"""The division of JSON Lines into objects and invalid rows."""

import json
from abc import ABC, abstractmethod

import msgspec
import numpy as np

from streambn.errors import EventError
from streambn.tables.rows import Indices, ParsedChunk, RejectedRow, Rows
from streambn.tables.sources.partition_keys import parse_partition
from streambn.tables.sources.text import BYTE_ORDER_MARK, UNDECODABLE_BYTE, UNDECODABLE_REASON

_decode_object = msgspec.json.Decoder(dict).decode


class JsonParser(ABC):
    """Parses the lines of one source, each of which is one JSON object."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.partition = parse_partition(source)

    @abstractmethod
    def add_object(self, values: dict[str, object], row: int) -> None:
        """Buffer the object that has the index `row` among a chunk's rows, or raise `EventError` if it is invalid."""

    @abstractmethod
    def drain_rows(self, lines: Indices, rejected_rows: list[RejectedRow]) -> Rows:
        """Return the rows buffered since the last call."""

    @property
    def has_required_keys(self) -> bool:
        return True

    def describe_absent_keys(self) -> str | None:
        """Explain which required keys no object has had, if there has been an object."""
        return None

    def add_record(self, record: bytes, row: int) -> bool:
        """Decode and add an object. Return false for a blank line."""
        try:
            values = _decode_object(record)
        except (msgspec.DecodeError, RecursionError):
            if not (text := record.decode().lstrip("\0").removeprefix(BYTE_ORDER_MARK)).strip():
                return False
            values = _decode_extended_json(text)
        self.add_object({**self.partition, **values} if self.partition else values, row)
        return True

    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        records = chunk.split(b"\n")[:-1]
        lines: list[int] = []
        rejected_rows: list[RejectedRow] = []
        is_undecodable = UNDECODABLE_BYTE in chunk
        for line, record in enumerate(records, first_line):
            try:
                if is_undecodable and UNDECODABLE_BYTE in record:
                    raise EventError(UNDECODABLE_REASON)
                if self.add_record(record, len(lines) + len(rejected_rows)):
                    lines.append(line)
            except EventError as error:
                rejected_rows.append(RejectedRow(self.source, line, record.decode(errors="replace"), str(error)))
        return ParsedChunk(self.drain_rows(np.array(lines, np.int64), rejected_rows), len(chunk), len(records))


def _decode_extended_json(text: str) -> dict[str, object]:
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
