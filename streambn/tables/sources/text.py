"""Conversion of a source's bytes to UTF-8 text whose lines end with a line feed."""

import codecs
from typing import Protocol

from streambn.errors import SourceError

BYTE_ORDER_MARK = "\ufeff"

# The arrays made from a chunk of this size fit in the CPU's cache.
CHUNK_SIZE = 2**18

# Undecodable bytes become a lone surrogate. Encoding stops there, which keeps the valid text before it.
_ERROR_HANDLER = "streambn.surrogate"
codecs.register_error(_ERROR_HANDLER, lambda error: ("\udcff", error.end))


class ByteSource(Protocol):
    is_finished: bool

    def read_chunk(self) -> bytes:
        """Return the next bytes. An empty result means the end if `is_finished`, else that none are available yet."""


class UndecodableTextError(SourceError):
    """The next bytes are not valid in the encoding. The reader adds the source and the line to the message."""


class TextSource:
    """A `ByteSource` of normalised text, without a byte order mark. CRLF and CR become LF."""

    def __init__(self, source: ByteSource, encoding: str) -> None:
        self.is_finished = False
        self._source = source
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)(_ERROR_HANDLER)
        self._is_utf8 = codecs.lookup(encoding).name == "utf-8"
        self._ignored_prefix = BYTE_ORDER_MARK.encode()
        self._is_undecodable = False

    def read_chunk(self) -> bytes:
        while not self._is_undecodable:
            data = self._source.read_chunk()
            is_final = not data and self._source.is_finished
            if not data and not is_final:
                return b""
            if text := self._normalize_text(self._transcode_bytes(data, is_final)):
                return text
            if is_final and not self._is_undecodable:
                self.is_finished = True
                return b""
        raise UndecodableTextError(
            f"The text is not valid {self._encoding}. Pass its encoding with `encoding=`, such as cp1252, latin-1 or "
            "utf-16. Compressed data and Parquet need their file extension."
        )

    def _transcode_bytes(self, data: bytes, is_final: bool) -> bytes:
        if self._is_utf8 and data.isascii() and not self._decoder.getstate()[0]:
            return data
        try:
            return self._decoder.decode(data, is_final).encode()
        except UnicodeError as error:
            self._is_undecodable = True
            return error.object[: error.start].encode() if isinstance(error, UnicodeEncodeError) else b""

    def _normalize_text(self, text: bytes) -> bytes:
        if not text:
            return text
        # A CRLF can be split between two chunks.
        text, self._ignored_prefix = text.removeprefix(self._ignored_prefix), b"\n" if text.endswith(b"\r") else b""
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
