"""Non-blocking reads from standard input and FIFOs."""

import os
import select
import time
from collections.abc import Iterable
from pathlib import Path

from streambn.errors import SourceError
from streambn.tables.sources import text

STANDARD_INPUT = "-"

_GATHER_SECONDS = 0.005


class Pipe:
    """A `ByteSource` whose bytes can be read only once."""

    def __init__(self, source: str, follow: bool) -> None:
        self.name = "standard input" if source == STANDARD_INPUT else source
        self.is_finished = False
        # A FIFO that is also open for writing here does not end when its writer closes it.
        stays_open = follow and not source.startswith(("/dev/", "/proc/")) and os.access(source, os.W_OK)
        try:
            if source == STANDARD_INPUT:
                self.descriptor = os.dup(0)
            else:
                self.descriptor = os.open(Path(source), os.O_NONBLOCK | (os.O_RDWR if stays_open else os.O_RDONLY))
        except OSError as error:
            raise SourceError(f"Cannot open {self.name}: {error.strerror}.") from None

    def read_chunk(self) -> bytes:
        """Gather a chunk from a fast writer, but delay a slow writer's bytes by a few milliseconds at most."""
        pieces: list[bytes] = []
        free_size = text.CHUNK_SIZE
        deadline = time.monotonic() + _GATHER_SECONDS
        while (
            free_size and not self.is_finished and wait_for_pipes([self], deadline - time.monotonic() if pieces else 0)
        ):
            try:
                pieces.append(os.read(self.descriptor, free_size))
            except BlockingIOError:
                break
            except OSError as error:
                if pieces:
                    break
                raise SourceError(f"Cannot read {self.name}: {error.strerror}.") from None
            self.is_finished = not pieces[-1]
            free_size -= len(pieces[-1])
            if time.monotonic() > deadline:
                break
        return b"".join(pieces)

    def close(self) -> None:
        os.close(self.descriptor)


def wait_for_pipes(pipes: Iterable[Pipe], timeout: float) -> bool:
    """Wait until one of `pipes` has bytes or has ended, and return whether that happened within `timeout` seconds."""
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe.descriptor, select.POLLIN)
    return bool(poller.poll(max(timeout, 0) * 1000))
