"""Decompression. Each library is imported only for its own extension."""

import io
from collections.abc import Callable


def create_decompressor(reader: io.RawIOBase, compression: str) -> Callable[[int], bytes]:
    """Return a function that reads up to a number of decompressed bytes. `compression` is an extension, or empty."""
    # Unlike `read`, `read1` returns the data that precedes an error.
    if compression == ".gz":
        import gzip

        return gzip.GzipFile(fileobj=reader, mode="rb").read1
    if compression == ".bz2":
        import bz2

        return bz2.BZ2File(reader).read1
    if compression == ".xz":
        import lzma

        return lzma.LZMAFile(reader).read1  # type: ignore[arg-type]
    if compression == ".zst":
        import pyarrow

        read_bytes: Callable[[int], bytes] = pyarrow.CompressedInputStream(reader, "zstd").read
        return read_bytes
    return reader.read
