"""Endpoint syntax, and the rule on which endpoints may be used."""

import ipaddress
import re
import socket
from pathlib import Path

from streambn.errors import EndpointError, quote_text

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7700"

_IPC_PREFIX = "ipc://"
_TCP_PATTERN = re.compile(r"(?:tcp://)?(?P<host>\[[0-9a-f:.]+\]|\*|\w[\w.-]*):(?P<port>\d{1,5}|\*)", re.I | re.A)
_MAX_PORT = 65535


def resolve_endpoint(endpoint: str, *, is_bind: bool, has_keys: bool = False) -> str:
    """Validate an endpoint and return it as ZeroMQ expects it.

    >>> resolve_endpoint("localhost:7700", is_bind=False)
    'tcp://127.0.0.1:7700'
    """
    if endpoint.startswith(_IPC_PREFIX) and endpoint != _IPC_PREFIX:
        if is_bind:
            _check_ipc_path(Path(endpoint.removeprefix(_IPC_PREFIX)))
        return endpoint
    match = _TCP_PATTERN.fullmatch(endpoint)
    port = int(match["port"].replace("*", "0")) if match else -1
    if match is None or not (0 if is_bind else 1) <= port <= _MAX_PORT:
        raise EndpointError(f"Invalid endpoint {quote_text(endpoint)}. Use tcp://HOST:PORT or ipc://PATH.")
    host = "127.0.0.1" if match["host"].lower() == "localhost" else match["host"]
    if not has_keys and not is_loopback_host(host):
        raise EndpointError(
            f"Endpoint {quote_text(endpoint)} is neither loopback nor IPC, so it requires keys. "
            "Create them with `streambn keys create`, and pass `keys=DIR`."
        )
    return f"tcp://{host}:{port}"


def has_host_name(endpoint: str) -> bool:
    """Return whether a resolved endpoint names its host instead of giving an address.

    >>> [has_host_name(f"tcp://{host}:7700") for host in ("example.org", "127.0.0.1", "[::1]")]
    [True, False, False]
    """
    return re.match(r"tcp://(?!\[|[\d.]+:)", endpoint) is not None


def is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _check_ipc_path(path: Path) -> None:
    """Refuse a path that is in use. ZeroMQ would delete whatever is there, even a listening socket."""
    try:
        if not path.exists():
            return
        if not path.is_socket():
            raise EndpointError(f"Cannot bind {_IPC_PREFIX}{path}: the path exists and is not a socket.")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(str(path))
    except ConnectionRefusedError:
        return
    except OSError as error:
        raise EndpointError(f"Cannot bind {_IPC_PREFIX}{path}: {error.strerror or error}.") from None
    raise EndpointError(f"Cannot bind {_IPC_PREFIX}{path}: the address is already in use. Choose another with `bind=`.")
