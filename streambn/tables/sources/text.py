"""Conversion of a source's bytes to UTF-8 text whose lines end with a line feed."""

import codecs
from typing import Protocol

BYTE_ORDER_MARK = "\ufeff"

# The arrays made from a chunk of this size fit in the CPU's cache.
CHUNK_SIZE = 2**18

# Stands for undecodable bytes. It does not occur in UTF-8.
UNDECODABLE_BYTE = b"\xff"
UNDECODABLE_REASON = "The line is not valid text in the source's encoding. See `encoding=`."

_ERROR_HANDLER = "streambn.undecodable"
codecs.register_error(
    _ERROR_HANDLER, lambda error: (UNDECODABLE_BYTE if isinstance(error, UnicodeEncodeError) else "\udcff", error.end)
)


class ByteSource(Protocol):
    is_finished: bool

    def read_chunk(self) -> bytes:
        """Return the next bytes. An empty result means the end if `is_finished`, else that none are available yet."""


class TextSource:
    """A `ByteSource` of normalised text, without a byte order mark. CRLF and CR become LF."""

    def __init__(self, source: ByteSource, encoding: str) -> None:
        self.is_finished = False
        self._source = source
        self._decoder = codecs.getincrementaldecoder(encoding)(_ERROR_HANDLER)
        self._is_utf8 = codecs.lookup(encoding).name == "utf-8"
        self._ignored_prefix = BYTE_ORDER_MARK.encode()

    def read_chunk(self) -> bytes:
        while True:
            data = self._source.read_chunk()
            is_final = not data and self._source.is_finished
            if not data and not is_final:
                return b""
            if text := self._normalize_text(self._transcode_bytes(data, is_final)):
                return text
            if is_final:
                self.is_finished = True
                return b""

    def _transcode_bytes(self, data: bytes, is_final: bool) -> bytes:
        if self._is_utf8 and data.isascii() and not self._decoder.getstate()[0]:
            return data
        try:
            return self._decoder.decode(data, is_final).encode(errors=_ERROR_HANDLER)
        except UnicodeError:  # UTF-16 without a byte order mark bypasses the handler.
            return UNDECODABLE_BYTE if data else b""

    def _normalize_text(self, text: bytes) -> bytes:
        if not text:
            return text
        # A CRLF can be split between two chunks.
        text, self._ignored_prefix = text.removeprefix(self._ignored_prefix), b"\n" if text.endswith(b"\r") else b""
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
