"""A worker's socket. Requests run in their own thread, so that heartbeats continue while it reads and computes."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streambn.errors import ProtocolError, ResponseTimeoutError, StreambnError
from streambn.learners.errors import TrainingError, escape_message
from streambn.learners.session import WorkerSession
from streambn.learners.transport import frames
from streambn.protocol.dealer import DealerSocket
from streambn.protocol.keys import KeyDirectory

logger = logging.getLogger(__name__)

# A DEALER socket drops its unsent frames when it closes.
_FLUSH_SECONDS = 0.2


class Worker:
    """Serves one run. `get_session` is called in the request thread, and may read the table there."""

    def __init__(
        self, name: str, get_session: Callable[[], WorkerSession], timeout: float, start_timeout: float
    ) -> None:
        self._name = name
        self._get_session = get_session
        self._timeout = timeout
        self._start_timeout = start_timeout
        self._session: WorkerSession | None = None
        self._payloads: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._link = frames.PayloadLink(lambda frame: self._dealer.send_frame(frame))
        self._is_accepted = False
        self._idle_seconds = 0.0

    async def serve_driver(self, endpoint: str, key_directory: KeyDirectory | None) -> None:
        """Return when the driver has its model. Raise a `StreambnError` if the run fails."""
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[None] = self._loop.create_future()
        self._dealer = DealerSocket(
            endpoint, key_directory, self._name, self._handle_frame, self._handle_connection, self._finish_run
        )
        threading.Thread(target=self._answer_requests, name="streambn-worker", daemon=True).start()
        reason = None
        try:
            await self._send_heartbeats()
        except BaseException as error:
            reason = "It was interrupted." if isinstance(error, asyncio.CancelledError) else str(error) or repr(error)
            raise
        finally:
            self._payloads.put(None)
            self._send_frame(frames.Stop(reason))
            await asyncio.sleep(_FLUSH_SECONDS)
            self._dealer.close()

    async def _send_heartbeats(self) -> None:
        had_lost_connection = False
        while not (await asyncio.wait([self._outcome], timeout=frames.HEARTBEAT_SECONDS))[0]:
            self._idle_seconds += frames.HEARTBEAT_SECONDS
            # The driver's last frame may be read after the disconnection is reported, hence the delay of one interval.
            if had_lost_connection:
                raise self._create_disconnection_error()
            had_lost_connection = self._is_accepted and self._dealer.has_lost_connection
            if self._is_accepted and self._idle_seconds > self._timeout + frames.HEARTBEAT_SECONDS:
                raise ResponseTimeoutError(
                    f"The driver at {self._dealer.endpoint} sent no heartbeat for {self._timeout:g} s."
                )
            if not self._is_accepted and self._idle_seconds > self._start_timeout:
                raise ResponseTimeoutError(
                    f"No driver answered at {self._dealer.endpoint} in {self._start_timeout:g} s. Start `streambn "
                    "classifier train` with `bind=`, correct `connect=`, or raise `start_timeout=`."
                )
            if self._is_accepted:
                self._send_frame(frames.Heartbeat())
        self._outcome.result()

    def _answer_requests(self) -> None:
        try:
            self._session = self._get_session()
            while (payload := self._payloads.get()) is not None:
                self._call_in_loop(self._link.send_payload, self._session.handle_payload(payload))
        except Exception as error:
            if self._session is None:
                # The first request proves that there is a connection on which to report the error.
                self._payloads.get()
            is_memory_error = isinstance(error, MemoryError)
            self._call_in_loop(self._finish_run, TrainingError("Out of memory.") if is_memory_error else error)

    def _call_in_loop(self, function: Callable[[Any], None], argument: object) -> None:
        # The loop is closed if the run has ended meanwhile.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function, argument)

    def _send_frame(self, frame: frames.Frame) -> None:
        self._dealer.send_frame(frames.encode_frame(frame))

    def _handle_connection(self) -> None:
        if self._is_accepted:
            self._finish_run(self._create_disconnection_error())
        else:
            self._send_frame(frames.Join(frames.PROTOCOL_VERSION, self._name))

    def _handle_frame(self, data: bytes) -> None:
        try:
            frame = frames.decode_frame(data)
            if not self._is_accepted and isinstance(frame, frames.Heartbeat):
                logger.info("Joined the run at %s.", self._dealer.endpoint)
            self._is_accepted, self._idle_seconds = True, 0
            if (payload := self._link.handle_frame(frame)) is not None:
                self._payloads.put(payload)
            elif isinstance(frame, frames.Stop):
                own_error = self._session.error if self._session else None
                self._finish_run(
                    None if frame.error is None else own_error or TrainingError(escape_message(frame.error))
                )
        except ProtocolError as error:
            self._finish_run(ProtocolError(f"{self._dealer.endpoint} is not a driver of this release. {error}"))

    def _finish_run(self, error: Exception | None) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(error) if error else self._outcome.set_result(None)

    def _create_disconnection_error(self) -> StreambnError:
        return TrainingError(f"The connection to the driver at {self._dealer.endpoint} was lost before the run ended.")
