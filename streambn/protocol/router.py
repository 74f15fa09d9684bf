"""The coordinator's socket, and the check of its peers' keys at the handshake."""

import logging
import math
import time
from collections.abc import Callable

import zmq
from zmq.utils import z85

from streambn.errors import EndpointError
from streambn.protocol.endpoints import resolve_endpoint
from streambn.protocol.keyring import Keyring
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.roles import Key
from streambn.protocol.transport import Socket, SocketReader, create_socket

logger = logging.getLogger(__name__)

_RECEIVE_QUEUE_LENGTH = 4
_LINGER_MILLISECONDS = 500
_LISTEN_BACKLOG = 4096
_REFUSAL_LOG_INTERVAL = 1.0
# Where ZeroMQ sends each handshake for authentication (ZAP, ZeroMQ RFC 27).
_ZAP_ENDPOINT = "inproc://zeromq.zap.01"


class RouterSocket:
    """Calls `handle_frame` with each message's route, frame and sender's keys. The last is None without a directory."""

    def __init__(
        self,
        endpoint: str,
        key_directory: KeyDirectory | None,
        handle_frame: Callable[[bytes, bytes, tuple[Key, ...] | None], None],
    ) -> None:
        endpoint = resolve_endpoint(endpoint, is_bind=True, has_keys=key_directory is not None)
        self._keyring = None if key_directory is None else Keyring(key_directory)
        self._handle_frame = handle_frame
        self._context: zmq.Context[Socket] = zmq.Context()
        socket = create_socket(self._context, zmq.ROUTER, endpoint)
        socket.set(zmq.RCVHWM, _RECEIVE_QUEUE_LENGTH)
        socket.set(zmq.LINGER, _LINGER_MILLISECONDS)
        socket.set(zmq.BACKLOG, _LISTEN_BACKLOG)
        self._reader = SocketReader(socket, self._handle_message)
        self._authenticator: SocketReader | None = None
        self._refusal_log_time = -math.inf
        if self._keyring:
            # Without an authenticator in place before the bind, ZeroMQ would accept any client key.
            self._authenticator = SocketReader(self._context.socket(zmq.REP), self._authenticate_peer)
            self._authenticator.socket.set(zmq.LINGER, 0)
            self._authenticator.socket.bind(_ZAP_ENDPOINT)
            socket.set(zmq.CURVE_SERVER, 1)
            socket.set(zmq.CURVE_SECRETKEY, self._keyring.coordinator_key.secret_key.encode())
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            self.close()
            advice = " Stop the process that uses it, or choose another with `bind=`." * (error.errno == zmq.EADDRINUSE)
            reason = zmq.strerror(error.errno) if error.errno else error
            raise EndpointError(f"Cannot bind {endpoint}: {reason}.{advice}") from None
        self.endpoint = socket.get_string(zmq.LAST_ENDPOINT)

    def send_frame(self, route: bytes, frame: bytes) -> None:
        if not self._context.closed:
            self._reader.send_parts(route, frame)

    def close(self) -> None:
        self._reader.close()
        if self._authenticator:
            self._authenticator.close()
        self._context.term()

    def _handle_message(self, parts: list[zmq.Frame]) -> None:
        # A peer chooses its own route, so only the User-Id that the handshake set identifies it.
        keys = self._keyring.find_keys(str(parts[-1].get("User-Id"))) if self._keyring else None
        # A message of several frames is passed on as an empty one, which the codec refuses.
        self._handle_frame(parts[0].bytes, parts[1].bytes if len(parts) == 2 else b"", keys)

    def _authenticate_peer(self, parts: list[zmq.Frame]) -> None:
        assert self._keyring is not None
        assert self._authenticator is not None
        version, request_id, _domain, address, _route, mechanism, *credentials = (part.bytes for part in parts)
        public_key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        is_listed = bool(self._keyring.find_new_keys(public_key.decode()))
        if not is_listed and time.monotonic() >= self._refusal_log_time:
            self._refusal_log_time = time.monotonic() + _REFUSAL_LOG_INTERVAL
            logger.warning("Refused the unknown key %s from %r.", public_key.decode(), address.decode(errors="replace"))
        self._authenticator.send_parts(version, request_id, b"200" if is_listed else b"400", b"", public_key, b"")
