"""The driver's socket. Its event loop has its own thread, so that heartbeats continue while a learner computes."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from streambn.errors import ProtocolError, format_names, quote_text
from streambn.learners.errors import TrainingError, escape_message
from streambn.learners.transport import frames
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.roles import Key
from streambn.protocol.router import RouterSocket

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_STOP_TIMEOUT = 5
_HEARTBEAT = frames.encode_frame(frames.Heartbeat())


@dataclass
class _Peer:
    name: str
    link: frames.PayloadLink
    idle_seconds: float = 0
    reply: bytes | None = None
    has_left: bool = False


class SocketChannel:
    """A context manager that accepts `worker_count` workers at `endpoint`, and tells them the outcome on exit.

    A worker fails the run if it is silent for `timeout` seconds. `check_processes` is called at every heartbeat, and
    raises `TrainingError` if a worker's process has ended.
    """

    def __init__(
        self,
        endpoint: str,
        key_directory: KeyDirectory | None,
        worker_count: int,
        timeout: float,
        check_processes: Callable[[], None] | None = None,
    ) -> None:
        self.endpoint = endpoint
        self._key_directory = key_directory
        self._worker_count = worker_count
        self._timeout = timeout
        self._check_processes = check_processes
        self._peers: dict[bytes, _Peer] = {}
        self._error: TrainingError | None = None
        self._elapsed_seconds = 0.0
        self._has_changed = asyncio.Event()
        self._router: RouterSocket | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="streambn-driver", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._run_coroutine(self._bind_socket())
        except BaseException:
            self._close(None)
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # The error may describe another site's data, so the workers do not get its text.
        self._close("The driver ended the run without a model. Its output gives the reason." if error_type else None)

    def wait_for_workers(self, start_timeout: float) -> list[str]:
        """Return the names of the workers, in order, once all have joined."""
        self._run_coroutine(
            self._wait_until(lambda: len(self._peers) == self._worker_count or self._elapsed_seconds >= start_timeout)
        )
        names = sorted(peer.name for peer in list(self._peers.values()))
        if len(names) < self._worker_count:
            raise TrainingError(
                f"Only {len(names)} of {self._worker_count} workers joined at {self.endpoint} in {start_timeout:g} s"
                f"{': ' + format_names(names) if names else ''}. Start the others, or raise `start_timeout=`."
            )
        return names

    def exchange_payloads(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        return self._run_coroutine(self._exchange_payloads(payloads))

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def _close(self, error: str | None) -> None:
        self._run_coroutine(self._stop_workers(error))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _bind_socket(self) -> None:
        self._router = RouterSocket(self.endpoint, self._key_directory, self._handle_frame)
        self.endpoint = self._router.endpoint
        self._loop.call_later(frames.HEARTBEAT_SECONDS, self._send_heartbeats)

    async def _stop_workers(self, error: str | None) -> None:
        for route in self._peers:
            self._send_frame(route, frames.encode_frame(frames.Stop(error)))
        # A worker's socket drops its unread frames when the connection closes, so wait for the confirmations.
        deadline = self._elapsed_seconds + (0 if self._check_processes else _STOP_TIMEOUT)
        while self._elapsed_seconds < deadline and not all(peer.has_left for peer in self._peers.values()):
            self._has_changed.clear()
            await self._has_changed.wait()
        if self._router:
            self._router.close()

    async def _exchange_payloads(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        peers = [peer for peer in self._peers.values() if peer.name in payloads]
        for peer in peers:
            peer.reply = None
            peer.link.send_payload(payloads[peer.name])
        await self._wait_until(lambda: all(peer.reply is not None for peer in peers))
        return {peer.name: peer.reply or b"" for peer in peers}

    async def _wait_until(self, is_done: Callable[[], bool]) -> None:
        while not self._error and not is_done():
            self._has_changed.clear()
            await self._has_changed.wait()
        if self._error:
            raise self._error

    def _send_frame(self, route: bytes, frame: bytes) -> None:
        assert self._router is not None
        self._router.send_frame(route, frame)

    def _send_heartbeats(self) -> None:
        self._loop.call_later(frames.HEARTBEAT_SECONDS, self._send_heartbeats)
        self._elapsed_seconds += frames.HEARTBEAT_SECONDS
        self._has_changed.set()
        try:
            if self._check_processes:
                self._check_processes()
        except TrainingError as error:
            self._error = self._error or error
        for route, peer in self._peers.items():
            self._send_frame(route, _HEARTBEAT)
            peer.idle_seconds += frames.HEARTBEAT_SECONDS
            if peer.idle_seconds > self._timeout + frames.HEARTBEAT_SECONDS:
                reason = "It has died, is suspended, or is cut off by the network."
                self._fail_run(peer, f"No heartbeat arrived for {self._timeout:g} s. {reason}")

    def _fail_run(self, peer: _Peer, reason: str) -> None:
        peer.has_left = True
        self._error = self._error or TrainingError(f"Worker {quote_text(peer.name)}: {escape_message(reason)}")

    def _handle_frame(self, route: bytes, data: bytes, keys: tuple[Key, ...] | None) -> None:
        self._has_changed.set()
        peer = self._peers.get(route)
        try:
            frame = frames.decode_frame(data)
            if peer is None:
                if isinstance(frame, frames.Join):
                    self._accept_worker(route, frame, keys)
                return
            _authorize_worker(keys, peer.name)
            peer.idle_seconds = 0
            if (payload := peer.link.handle_frame(frame)) is not None:
                peer.reply = payload
            elif isinstance(frame, frames.Stop):
                self._fail_run(peer, frame.error or "It left the run.")
        except ProtocolError as error:
            if peer:
                self._fail_run(peer, str(error))
            else:
                logger.warning("Refused a connection: %s", escape_message(str(error)))
                self._send_frame(route, frames.encode_frame(frames.Stop(f"The driver refused this worker: {error}")))

    def _accept_worker(self, route: bytes, join: frames.Join, keys: tuple[Key, ...] | None) -> None:
        _authorize_worker(keys, join.name)
        if join.version != frames.PROTOCOL_VERSION:
            raise ProtocolError(
                f"The worker uses protocol version {join.version} and the driver version {frames.PROTOCOL_VERSION}. "
                "Install the same release of streambn on both."
            )
        if any(peer.name == join.name for peer in self._peers.values()):
            raise ProtocolError(f"Another worker has the name {quote_text(join.name)}.")
        if len(self._peers) == self._worker_count:
            raise ProtocolError(f"The run already has the {self._worker_count} workers that `workers=` gives.")
        self._peers[route] = _Peer(join.name, frames.PayloadLink(partial(self._send_frame, route)))
        self._send_frame(route, _HEARTBEAT)
        if not self._check_processes:
            logger.info("Worker %s joined (%d of %d).", quote_text(join.name), len(self._peers), self._worker_count)


def _authorize_worker(keys: tuple[Key, ...] | None, name: str) -> None:
    if keys is not None and not any(key.name == name and "site" in key.roles for key in keys):
        raise ProtocolError(f"The worker needs a listed key with the name {quote_text(name)} and the role 'site'.")
