"""What the parsers of text formats have in common."""

from dataclasses import dataclass
from typing import Protocol

from streambn.tables.rows import Rows


@dataclass
class ParsedChunk:
    """The rows in the first `byte_count` bytes of a chunk, which are `line_count` lines."""

    rows: Rows
    byte_count: int
    line_count: int


class ChunkParser(Protocol):
    def parse_chunk(self, chunk: bytes, first_line: int, is_final: bool) -> ParsedChunk:
        """Parse whole UTF-8 lines. Unless `is_final`, stop before a record that may continue in the next chunk."""
