"""The file identity rule, applied across the sources of the workers on one machine."""

import threading
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress

from streambn.errors import SourceError
from streambn.tables.column_registry import ColumnRegistry
from streambn.tables.raw_reader import RawReader
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.files import FileSource, open_event_file
from streambn.tables.sources.listing import classify_sources, list_file_versions
from streambn.tables.sources.s3 import is_object_url
from streambn.tables.sources.text import TextSource
from streambn.tables.tracking.positions import HEAD_RECORD_SIZE, PositionTable


def find_skipped_positions(sources: Sequence[str], options: ReadOptions) -> list[dict[str, bytes]]:
    """Return, for each source, the positions in earlier sources whose bytes its worker must skip.

    Raise `SourceError` for a possible copy, unless `options.duplicates` is set. Only sources with files that start
    alike are read here. S3 is left out, because its client starts threads and the caller may fork.
    """
    if len(sources) < 2 or options.duplicates == "count":
        return [{} for _ in sources]
    heads = [set() if is_object_url(source) else _hash_heads(source, options) for source in sources]
    head_counts = Counter(head for source_heads in heads for head in source_heads)
    table, entries, results = PositionTable({}), dict[str, bytes](), []
    for source, source_heads in zip(sources, heads, strict=True):
        has_shared_head = any(head_counts[head] > 1 for head in source_heads)
        results.append(
            {key: value for key, value in entries.items() if value and has_shared_head and options.duplicates}
        )
        if has_shared_head:
            deque(RawReader(options, ColumnRegistry(lambda _: False)).read_paths([source], positions=table), 0)
            entries |= table.drain_changes()
    return results


def _hash_heads(source: str, options: ReadOptions) -> set[int]:
    heads = set()
    with suppress(SourceError):  # The worker reports it.
        for name in list_file_versions(classify_sources([source]), options.format):
            with open_event_file(name, options.format, threading.Event()) as file:
                heads.add(hash(TextSource(FileSource(file), options.encoding).read_chunk()[:HEAD_RECORD_SIZE]))
    return heads
