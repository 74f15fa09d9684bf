"""Comparison of a file's content with stored positions."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64

from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.files import EventFile, FileSource, open_event_file, suppress_content_errors
from streambn.tables.sources.text import TextSource
from streambn.tables.tracking.line_samples import SampleMatcher
from streambn.tables.tracking.positions import Position


@dataclass
class Checksums:
    """The hashes of a file's prefixes, by length. If the file is longer than `size`, it is longer than all of them."""

    by_size: dict[int, int]
    size: int

    def matches(self, position: Position) -> bool:
        return self.by_size.get(position.byte_count) == position.checksum


@dataclass
class ContentReader:
    """Reads the bytes that positions describe: normalised text, or a Parquet file as it is."""

    options: ReadOptions
    stop: threading.Event

    def open_file(self, path: Path) -> EventFile:
        return open_event_file(str(path), self.options.format, self.stop, path)

    def read_head(self, file: EventFile | Path, size: int) -> bytes:
        """Return the first `size` bytes, or all that are readable.

        A stop request does not interrupt this, because it is called between updates that must be committed together.
        """
        head = b""
        with suppress_content_errors():
            chunks = self._iterate_chunks(file, is_stoppable=False)
            while len(head) < size and (chunk := next(chunks, b"")):
                head += chunk
        return head[:size]

    def compute_checksums(self, file: EventFile | Path, sizes: Collection[int]) -> Checksums:
        """Read until past the largest of `sizes`."""
        checksums = Checksums({}, 0)
        remaining_sizes = sorted(set(sizes), reverse=True)
        prefix_hash = xxh3_64()
        for chunk in self._iterate_chunks(file):
            is_past_sizes = not remaining_sizes
            start = 0
            while remaining_sizes and (end := remaining_sizes[-1] - checksums.size) <= len(chunk):
                prefix_hash.update(chunk[start:end])
                checksums.by_size[remaining_sizes.pop()] = prefix_hash.intdigest()
                start, is_past_sizes = end, not remaining_sizes and end < len(chunk)
            prefix_hash.update(chunk[start:])
            checksums.size += len(chunk)
            if is_past_sizes:
                break
        checksums.by_size[checksums.size] = prefix_hash.intdigest()
        return checksums

    def starts_with(self, file: EventFile | Path, position: Position) -> bool:
        """Return whether the file is readable and starts with the bytes that `position` covers."""
        with suppress_content_errors():
            return position.matches_head(self.read_head(file, position.head_size)) and (
                position.is_small or self.compute_checksums(file, [position.byte_count]).matches(position)
            )
        return False

    def is_edited_version(self, file: EventFile, position: Position) -> bool:
        """Return whether a text file has more of the lines that `position` covers than chance explains."""
        matcher = SampleMatcher(position.line_sample)
        return (
            file.format != "parquet"
            and matcher.is_distinctive
            and matcher.is_found_in(self._iterate_records(file, position))
        )

    def _iterate_records(self, file: EventFile, position: Position) -> Iterator[bytes]:
        """Yield the readable text after the first header line, up to about twice the size that was counted."""
        size = 0
        with suppress_content_errors():
            for chunk in self._iterate_chunks(file):
                yield chunk.partition(b"\n")[2] if position.header_size and not size else chunk
                size += len(chunk)
                if size > 2 * position.byte_count:
                    return

    def _iterate_chunks(self, file: EventFile | Path, is_stoppable: bool = True) -> Iterator[bytes]:
        if isinstance(file, Path):
            if file.is_file():  # Opening a FIFO would block.
                with self.open_file(file) as opened_file:
                    yield from self._iterate_chunks(opened_file, is_stoppable)
            return
        source = FileSource(file, is_stoppable)
        yield from iter(
            (source if file.format == "parquet" else TextSource(source, self.options.encoding)).read_chunk, b""
        )
