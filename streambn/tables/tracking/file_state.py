"""What the identity rule knows of a file."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from streambn.tables.sources.files import FileVersion
from streambn.tables.sources.names import LogName, parse_log_path
from streambn.tables.tracking.positions import Cursor, Position, compute_digest


@dataclass(eq=False)
class FileState:
    """A file at one moment. Its content is read on demand, as the bytes that positions describe.

    Attributes:
        iterate_chunks: Yields the readable content from its start: normalised text, or a Parquet file as it is.
        compacted_position: For Parquet, the position of a vanished file that this one may replace.
    """

    path: str
    version: FileVersion
    iterate_chunks: Callable[[], Iterator[bytes]]
    is_parquet: bool = False
    compacted_position: Position | None = None
    _checksums: dict[int, int | None] = field(default_factory=dict)

    @property
    def inode(self) -> int:
        return self.version.inode[1]

    @property
    def name(self) -> LogName:
        return parse_log_path(self.path)

    @cached_property
    def whole_content(self) -> Cursor:
        return self.hash_prefix(None, 0)

    def read_head(self, size: int) -> bytes:
        return b"".join(self._iterate_prefix(size))

    def hash_prefix(self, size: int | None, header_size: int) -> Cursor:
        cursor = Cursor(header_size)
        for chunk in self._iterate_prefix(size):
            cursor.add_bytes(chunk)
        return cursor

    def compute_checksums(self, sizes: Collection[int]) -> None:
        """Prepare `continues_position` for several sizes in one pass."""
        remaining_sizes = sorted(set(sizes).difference(self._checksums), reverse=True)
        checksums: dict[int, int | None] = dict.fromkeys(remaining_sizes)
        cursor = Cursor(0)
        for chunk in self._iterate_prefix(max(remaining_sizes, default=0)):
            while remaining_sizes and (size := remaining_sizes[-1] - cursor.byte_count) <= len(chunk):
                cursor.add_bytes(chunk[:size])
                checksums[remaining_sizes.pop()], chunk = cursor.compute_checksum(), chunk[size:]
            cursor.add_bytes(chunk)
        self._checksums |= checksums

    def continues_position(self, position: Position) -> bool:
        """Return whether the file starts with the counted bytes. Parquet cannot grow, so it must equal them."""
        if not position.byte_count:
            return True
        self.compute_checksums([position.byte_count, position.byte_count + 1])
        is_match = self._checksums[position.byte_count] == position.checksum
        return is_match and not (self.is_parquet and self.is_longer_than(position.byte_count))

    def is_longer_than(self, size: int) -> bool:
        self.compute_checksums([size + 1])
        return self._checksums[size + 1] is not None

    def may_be_prefix_of(self, position: Position) -> bool:
        """Return whether the file is shorter than the counted bytes, and has their head and their milestones."""
        content = self.whole_content
        return (
            position.head_size <= content.byte_count < position.byte_count
            and compute_digest(self.read_head(position.head_size)) == position.head_digest
            and position.milestones.startswith(content.milestones[: len(position.milestones)])
        )

    def compare_content(self, other: "FileState") -> int | None:
        """Return 0 if the files are equal, 1 if this one extends `other`, -1 if it is a prefix, and otherwise None."""
        chunks, other_chunks = self.iterate_chunks(), other.iterate_chunks()
        data = other_data = b""
        while True:
            data, other_data = data or next(chunks, b""), other_data or next(other_chunks, b"")
            size = min(len(data), len(other_data))
            if not size:
                return bool(data) - bool(other_data)
            if data[:size] != other_data[:size]:
                return None
            data, other_data = data[size:], other_data[size:]

    def _iterate_prefix(self, size: int | None) -> Iterator[bytes]:
        chunks = self.iterate_chunks()
        while size != 0 and (chunk := next(chunks, b"")[:size]):
            yield chunk
            size = size and size - len(chunk)
