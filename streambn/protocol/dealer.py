"""The socket of a site or client, which also diagnoses why the coordinator does not answer."""

import functools
import math
import os
from collections.abc import Callable
from numbers import Real

import zmq
from zmq.utils.monitor import parse_monitor_message

from streambn.errors import EndpointError, ParameterError, ProtocolError, ResponseTimeoutError
from streambn.protocol.endpoints import has_host_name, resolve_endpoint
from streambn.protocol.keys import PUBLIC_SUFFIX, KeyDirectory, find_client_key, find_coordinator_key
from streambn.protocol.reports import UNAUTHORIZED
from streambn.protocol.transport import Socket, SocketReader, create_socket

DEFAULT_TIMEOUT = 10.0

_CONNECT_TIMEOUT_MILLISECONDS = 5000
_MAX_RECONNECT_MILLISECONDS = 500
_MAX_SOCKETS = 2**15
_ATTEMPTS_PER_ADDRESS_FAMILY = 4
# A coordinator that cannot decrypt a handshake just closes the connection, as one that is crashing would.
_MAX_FIRST_HANDSHAKE_FAILURES = 4
_HANDSHAKE_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_CONNECTION_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED


def validate_duration(name: str, seconds: float) -> float:
    """Return `seconds`, or raise `ParameterError` unless it is positive and finite."""
    if not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
        raise ParameterError(f"{name} must be a positive number of seconds, not {seconds}.")
    return seconds


@functools.cache
def _get_context(process_id: int) -> zmq.Context[Socket]:
    """Return the context that the DEALER sockets of one process share. A forked child needs its own."""
    context: zmq.Context[Socket] = zmq.Context()
    context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
    return context


class DealerSocket:
    """Calls `handle_connection` whenever it connects. A refused handshake closes it and calls `handle_refusal`."""

    def __init__(
        self,
        endpoint: str,
        key_directory: KeyDirectory | None,
        key_name: str | None,
        handle_frame: Callable[[bytes], None],
        handle_connection: Callable[[], None],
        handle_refusal: Callable[[ProtocolError], None],
    ) -> None:
        self.endpoint = resolve_endpoint(endpoint, is_bind=False, has_keys=key_directory is not None)
        self._keys = None
        if key_directory is not None:
            self._keys = find_client_key(key_directory, key_name), find_coordinator_key(key_directory, PUBLIC_SUFFIX)
        self._handle_frame = handle_frame
        self._handle_connection = handle_connection
        self._handle_refusal = handle_refusal
        self._last_event: int | None = None
        self._has_connected = False
        self._uses_ipv6 = "[" in self.endpoint
        self._remaining_attempt_count = 1
        self._open_socket()

    @property
    def is_closed(self) -> bool:
        return self._reader.socket.closed

    @property
    def has_lost_connection(self) -> bool:
        return self._has_connected and self._last_event not in (None, zmq.EVENT_HANDSHAKE_SUCCEEDED)

    @property
    def is_connected(self) -> bool:
        return self._last_event == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def send_frame(self, frame: bytes) -> None:
        if self.is_connected:
            self._reader.send_parts(frame)

    def reset_connection(self) -> None:
        self.close()
        self._open_socket()

    def close(self) -> None:
        if not self.is_closed:
            self._reader.socket.disable_monitor()
        self._last_event = None
        self._monitor.close()
        self._reader.close()

    def describe_connection_failure(self) -> str:
        """Return the likely reason why the coordinator does not answer."""
        if self.is_connected:
            return "It was connected, so it is overloaded, suspended or cut off by the network."
        if self._handshake_failure_count:
            return self._describe_handshake_failure()
        if self._last_event == zmq.EVENT_CONNECTED:
            return "Something accepts connections there, but it is suspended or is not a coordinator."
        path = self.endpoint.removeprefix("ipc://")
        if path != self.endpoint and os.access(path, os.F_OK) and not os.access(path, os.W_OK):
            return "This user has no permission to write to the socket."
        return (
            "Nothing is listening there, or it is unreachable. Start `streambn coordinator`, or correct the endpoint."
        )

    def create_timeout_error(self, timeout: float) -> ResponseTimeoutError:
        return ResponseTimeoutError(
            f"No response from a coordinator at {self.endpoint} in {timeout:g} s. {self.describe_connection_failure()}"
        )

    def _describe_handshake_failure(self) -> str:
        if self._keys is None:
            return "It requires keys, so pass `keys=DIR`; or it is not a coordinator."
        return (
            f"Its key is not {self._keys[1].name}{PUBLIC_SUFFIX}, it runs without `keys=`, or it is not a coordinator."
        )

    def _open_socket(self) -> None:
        socket = create_socket(_get_context(os.getpid()), zmq.DEALER, self.endpoint)
        socket.set(zmq.LINGER, 0)
        # Nothing is queued without a connection, so an outage leaves no backlog of outdated messages.
        socket.set(zmq.IMMEDIATE, 1)
        socket.set(zmq.CONNECT_TIMEOUT, _CONNECT_TIMEOUT_MILLISECONDS)
        socket.set(zmq.RECONNECT_IVL_MAX, _MAX_RECONNECT_MILLISECONDS)
        if self._keys:
            socket.set(zmq.CURVE_PUBLICKEY, self._keys[0].public_key.encode())
            socket.set(zmq.CURVE_SECRETKEY, self._keys[0].secret_key.encode())
            socket.set(zmq.CURVE_SERVERKEY, self._keys[1].public_key.encode())
        self._handshake_failure_count = 0
        monitor_endpoint = f"inproc://monitor-{os.urandom(8).hex()}"
        events = _CONNECTION_EVENTS | _HANDSHAKE_FAILURES | zmq.EVENT_CONNECT_RETRIED * has_host_name(self.endpoint)
        monitor = socket.get_monitor_socket(events, monitor_endpoint)
        self._monitor = SocketReader(monitor, self._handle_event)
        self._reader = SocketReader(socket, lambda parts: self._handle_frame(parts[0].bytes))
        try:
            self._connect_socket()
        except zmq.ZMQError as error:
            self.close()
            raise EndpointError(f"Cannot connect to {self.endpoint}: {error}.") from None

    def _connect_socket(self) -> None:
        self._reader.socket.set(zmq.IPV6, self._uses_ipv6)
        self._reader.socket.connect(self.endpoint)

    def _handle_failed_attempt(self) -> None:
        """Alternate between IPv4 and IPv6, because ZeroMQ resolves a host name in only one address family."""
        self._remaining_attempt_count -= 1
        if not self._remaining_attempt_count:
            self._uses_ipv6, self._remaining_attempt_count = not self._uses_ipv6, _ATTEMPTS_PER_ADDRESS_FAMILY
            self._reader.socket.disconnect(self.endpoint)
            self._connect_socket()

    def _handle_event(self, parts: list[zmq.Frame]) -> None:
        event = parse_monitor_message([part.bytes for part in parts])["event"]
        if event == zmq.EVENT_CONNECT_RETRIED:
            self._handle_failed_attempt()
            return
        self._last_event = event
        if event == zmq.EVENT_CONNECTED:
            self._remaining_attempt_count = _ATTEMPTS_PER_ADDRESS_FAMILY
        if event & _HANDSHAKE_FAILURES:
            self._handle_handshake_failure(event)
        elif event in (zmq.EVENT_CLOSED, zmq.EVENT_HANDSHAKE_SUCCEEDED):
            self._handshake_failure_count = 0
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._has_connected = True
            self._reader.poll_socket()
            self._handle_connection()

    def _handle_handshake_failure(self, event: int) -> None:
        self._handshake_failure_count += 1
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH and self._keys:
            name = self._keys[0].name
            reason = f"the key {name!r}: it is unknown or revoked. Copy {name}{PUBLIC_SUFFIX} to its key directory."
        elif not self._has_connected and (
            event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            or self._handshake_failure_count >= _MAX_FIRST_HANDSHAKE_FAILURES
        ):
            reason = f"the connection. {self._describe_handshake_failure()}"
        else:
            return
        self.close()
        self._handle_refusal(ProtocolError(f"The coordinator at {self.endpoint} refused {reason}", UNAUTHORIZED))
