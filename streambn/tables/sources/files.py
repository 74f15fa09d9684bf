"""Reads from regular files and S3 objects, with decompression."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from xxhash import xxh3_64_intdigest

from streambn.errors import SourceError
from streambn.tables.sources import s3, text
from streambn.tables.sources.compression import create_decompressor
from streambn.tables.sources.interruption import ReadStoppedError
from streambn.tables.sources.names import split_name
from streambn.tables.sources.s3_client import ObjectStoreError, send_request

_OVERLAP_SIZE = 4096
_MIN_REQUEST_SIZE = 2**19
_MAX_REQUEST_SIZE = 2**24
_OBJECT_DEVICE = -1


class IncompleteFileError(SourceError):
    """The file ends too early, possibly because it is still being written."""


class RewrittenFileError(SourceError):
    """Bytes that were already read have been truncated or overwritten."""


class ReplacedObjectError(RewrittenFileError, ObjectStoreError):
    """The opened version of an object can no longer be read."""


class FileVersion(NamedTuple):
    """Changes whenever the file does. An object's inode is a hash of its URL, and its times are whole seconds."""

    inode: tuple[int, int]
    size: int
    change_time_ns: int
    modification_time_ns: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> Self:
        return cls((status.st_dev, status.st_ino), status.st_size, status.st_ctime_ns, status.st_mtime_ns)

    @classmethod
    def from_object(cls, info: s3.ObjectInfo) -> Self:
        time_ns = info.modification_time_ns // 10**9 * 10**9
        return cls((_OBJECT_DEVICE, xxh3_64_intdigest(info.url.encode())), info.size, time_ns, time_ns)


def resolve_path(name: str) -> str:
    """Return a file's absolute path without links, or an object's URL."""
    return name if s3.is_object_url(name) else os.path.realpath(name)


def get_file_version(path: str) -> FileVersion | None:
    """Return None if there is no file at `path`."""
    if s3.is_object_url(path):
        info = s3.find_object(path)
        return FileVersion.from_object(info) if info else None
    try:
        return FileVersion.from_status(os.stat(path))  # noqa: PTH116
    except OSError:
        return None


class EventFile:
    """An open file, which stays readable when it is renamed or deleted. `name` is shown in messages."""

    # Identifies the whole content without reading it. Only objects have one.
    entity_tag = ""

    def __init__(self, path: str, name: str, given_format: str | None, stop: threading.Event) -> None:
        self.path = path
        self.name = name
        self.stop = stop
        parts = split_name(Path(name).name)
        self.format = given_format or parts.format
        self.compression = parts.compression.lower()
        self._open_content()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def get_version(self) -> FileVersion:
        return FileVersion.from_status(os.fstat(self.descriptor))

    def read_bytes(self, size: int, offset: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    @contextmanager
    def open_arrow_file(self) -> Iterator[Any]:
        """Yield a seekable `pyarrow.NativeFile`."""
        import pyarrow

        with pyarrow.OSFile(f"/dev/fd/{self.descriptor}") as file:
            yield file

    def close(self) -> None:
        os.close(self.descriptor)

    def _open_content(self) -> None:
        try:
            self.descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise SourceError(f"Cannot open {self.name}: {error.strerror}.") from None


class _ObjectFile(EventFile):
    """One version of an S3 object. It has no `descriptor`."""

    def get_version(self) -> FileVersion:
        return FileVersion.from_object(self._info)

    def read_bytes(self, size: int, offset: int) -> bytes:
        """Read ahead by more the larger `offset` is. The first block is kept, since each reader starts there."""
        size = min(size, self._info.size - offset)
        if size <= 0:
            return b""
        for start, block in self._blocks:
            if start <= offset and offset + size <= start + len(block):
                return block[offset - start : offset - start + size]
        # The block includes the overlap that `_OffsetReader` compares.
        start = max(0, offset - _OVERLAP_SIZE)
        end = min(self._info.size, offset + max(size, _MIN_REQUEST_SIZE, min(4 * offset, _MAX_REQUEST_SIZE)))
        data = self.read_range(start, end)
        self._blocks[1:] = [(start, data)]
        return data[offset - start : offset - start + size]

    def read_range(self, start: int, end: int) -> bytes:
        """Read with one request. Raise `ReplacedObjectError` if the response is from another version."""
        key = s3.get_object_key(self.path)
        try:
            response = send_request(self.path, "get_object", self.stop, Key=key, Range=f"bytes={start}-{end - 1}")
            entity_tag, data = response.get("ETag", ""), bytes(response["Body"])
        except ObjectStoreError as error:
            if "InvalidRange" not in str(error):
                raise
            entity_tag, data = None, b""
        if entity_tag != self.entity_tag:
            raise ReplacedObjectError(f"{self.name} was replaced while it was being read.")
        if len(data) != end - start:
            raise ObjectStoreError(f"Cannot read {self.name}: received {len(data):,} of {end - start:,} bytes.")
        return data

    @contextmanager
    def open_arrow_file(self) -> Iterator[Any]:
        import pyarrow

        reader = _RangeReader(self.read_range, self._info.size)
        try:
            yield pyarrow.PythonFile(reader, "r")
        except SourceError as error:
            # pyarrow can turn a failed request into an error that looks like a corrupt file.
            raise reader.error or error from None

    def close(self) -> None:
        """An object holds no resource between requests."""

    def _open_content(self) -> None:
        self._info = s3.get_object(self.path)
        self._blocks: list[tuple[int, bytes]] = []
        self.entity_tag = self._info.entity_tag


class _RangeReader(io.RawIOBase):
    """A seekable file of `size` bytes. `error` is that of its latest failed read."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self.error: ObjectStoreError | None = None
        self._read_range = read_range
        self._size = size
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        start, self._offset = self._offset, self._size if size < 0 else min(self._size, self._offset + size)
        try:
            return self._read_range(start, self._offset) if start < self._offset else b""
        except ObjectStoreError as error:
            self.error = error
            raise


def open_event_file(name: str, given_format: str | None, stop: threading.Event, path: str = "") -> EventFile:
    """Open the file or S3 object `name`. `path` is its resolved path, if that is known."""
    file_class = _ObjectFile if s3.is_object_url(name) else EventFile
    return file_class(path or resolve_path(name), name, given_format, stop)


class _OffsetReader(io.RawIOBase):
    """Reads at its own offset, so that several readers can share a file."""

    def __init__(self, file: EventFile, offset: int) -> None:
        self.offset = offset
        self.end_offset: int | None = None
        self._file = file
        self._overlap = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self.end_offset is not None:
            size = min(size, self.end_offset - self.offset)
        data = self._file.read_bytes(size, self.offset)
        # The size alone would not reveal a file that was truncated and has grown past the offset again.
        if self._file.read_bytes(len(self._overlap), self.offset - len(self._overlap)) != self._overlap:
            raise RewrittenFileError(f"{self._file.name} was truncated or overwritten while it was being read.")
        self.offset += len(data)
        self._overlap = (self._overlap + data[-_OVERLAP_SIZE:])[-_OVERLAP_SIZE:]
        return data


class FileSource:
    """A `ByteSource` of a file's decompressed bytes. Its end is final unless `is_finished` is set to false.

    `raw` has the offset in the stored bytes, which starts at `offset`, and an optional offset at which they end.
    """

    def __init__(self, file: EventFile, is_stoppable: bool = True, offset: int = 0) -> None:
        self.raw = _OffsetReader(file, offset)
        self.is_finished = True
        self._is_stoppable = is_stoppable
        self._file = file
        self._read_bytes = create_decompressor(self.raw, file.compression)
        self._error: SourceError | None = None

    def read_chunk(self) -> bytes:
        if self._is_stoppable and self._file.stop.is_set():
            raise ReadStoppedError
        pieces: list[bytes] = []
        free_size = text.CHUNK_SIZE
        while free_size and not self._error and (piece := self._read_piece(free_size)):
            pieces.append(piece)
            free_size -= len(piece)
        if self._error and not pieces:
            raise self._error
        return b"".join(pieces)

    def _read_piece(self, size: int) -> bytes:
        try:
            return self._read_bytes(size)
        except SourceError as error:
            self._error = error
        except Exception as error:  # Each decompressor has its own exception classes.
            if isinstance(error, EOFError) or "Truncated" in str(error):
                self._error = IncompleteFileError(f"{self._file.name} is truncated: its compressed data ends early.")
            else:
                self._error = SourceError(f"Cannot read {self._file.name}: {str(error).rstrip('.')}.")
        return b""
