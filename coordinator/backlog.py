"""Sites' messages wait here, so that a client's request is not queued behind a report from every site."""

import asyncio
import time
from collections.abc import Callable

from streambn.coordinator.access import SenderKeys
from streambn.protocol.codec import get_site_channel

_MAX_SLICE_SECONDS = 0.002


class SiteBacklog:
    """Calls `handle_frame` at once for a request, and in short slices of the event loop's time for sites' messages.

    A site's newest message on a channel supersedes any that still waits. An overloaded coordinator thus holds at most
    two frames per site and acknowledges later, which makes the sites merge their updates into fewer reports.
    """

    def __init__(self, handle_frame: Callable[[bytes, bytes, SenderKeys], None]) -> None:
        self._handle_frame = handle_frame
        self._frames: dict[tuple[bytes, str], tuple[bytes, SenderKeys]] = {}
        self._loop = asyncio.get_running_loop()
        self._is_scheduled = False

    def add_frame(self, route: bytes, frame: bytes, keys: SenderKeys) -> None:
        if channel := get_site_channel(frame):
            self._frames[route, channel] = frame, keys
            self._schedule_slice()
        else:
            self._handle_frame(route, frame, keys)

    def clear(self) -> None:
        """Drop the waiting frames. Their sites will repeat them."""
        self._frames.clear()

    def _schedule_slice(self) -> None:
        if self._frames and not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._handle_slice)

    def _handle_slice(self) -> None:
        deadline = time.monotonic() + _MAX_SLICE_SECONDS
        try:
            while self._frames and time.monotonic() < deadline:
                route, channel = next(iter(self._frames))
                self._handle_frame(route, *self._frames.pop((route, channel)))
        finally:
            self._is_scheduled = False
            self._schedule_slice()
