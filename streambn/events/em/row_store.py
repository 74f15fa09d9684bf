"""Incomplete events, deduplicated in memory and spilled to a temporary file past a bound."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from streambn.errors import StorageError
from streambn.events.em.fitting import WeightedRows, merge_rows
from streambn.networks.network import Codes

_MAX_MEMORY_SIZE = 2**23
_CHUNK_OVERHEAD = 400


class RowStore:
    """A multiset of events. About `max_memory_size` bytes of them are in memory at a time."""

    def __init__(self, max_memory_size: int = _MAX_MEMORY_SIZE) -> None:
        self._max_memory_size = max_memory_size
        self._chunks: list[WeightedRows] = []
        self._memory_size = 0
        self._file: IO[bytes] | None = None
        # The start of each spilled chunk, and the end of the last.
        self._offsets = [0]

    def __getstate__(self) -> tuple[int, list[WeightedRows]]:
        return self._max_memory_size, list(self.iterate_rows())

    def __setstate__(self, state: tuple[int, list[WeightedRows]]) -> None:
        RowStore.__init__(self, state[0])
        for rows in state[1]:
            self._add_chunk(rows)

    def add_rows(self, codes: Codes) -> None:
        """Add events, or raise `StorageError` and add none."""
        self._add_chunk(merge_rows(codes))

    def iterate_rows(self) -> Iterator[WeightedRows]:
        for offset in self._offsets[:-1]:
            assert self._file is not None
            self._file.seek(offset)
            yield WeightedRows(np.load(self._file), np.load(self._file))
        self._merge_chunks()
        yield from self._chunks

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Remove the rows added within the block if it raises."""
        # Both lists are only appended to or replaced.
        chunks, memory_size = self._chunks, self._memory_size
        chunk_count, offset_count = len(chunks), len(self._offsets)
        try:
            yield
        except BaseException:
            self._chunks, self._memory_size = chunks[:chunk_count], memory_size
            del self._offsets[offset_count:]
            raise

    def _add_chunk(self, rows: WeightedRows) -> None:
        if self._memory_size > self._max_memory_size:
            self._merge_chunks()
            if 2 * self._memory_size > self._max_memory_size:
                self._spill_chunk()
        self._chunks.append(rows)
        self._memory_size += _measure_rows(rows)

    def _merge_chunks(self) -> None:
        if len(self._chunks) > 1:
            self._chunks = [merge_rows(*map(np.concatenate, zip(*self._chunks, strict=True)))]
            self._memory_size = _measure_rows(self._chunks[0])

    def _spill_chunk(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._offsets[-1])
            for array in self._chunks[0]:
                np.save(self._file, array)
        except OSError as error:
            raise StorageError(
                f"Cannot write incomplete events to a temporary file: {error.strerror or error}. Set TMPDIR to a "
                "directory with free space, or pass `incomplete=skip`."
            ) from None
        self._offsets.append(self._file.tell())
        self._chunks, self._memory_size = [], 0


def _measure_rows(rows: WeightedRows) -> int:
    return rows.codes.nbytes + rows.weights.nbytes + _CHUNK_OVERHEAD
