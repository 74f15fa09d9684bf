"""The HTTP address and credentials, and the rule on which addresses require them."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from streambn.errors import KeyFileError, ParameterError, quote_text
from streambn.protocol.endpoints import is_loopback_host

TOKEN_VARIABLE = "STREAMBN_HTTP_TOKEN"

_MIN_TOKEN_LENGTH = 16
_MAX_TOKEN_LENGTH = 1024
_TOKEN_PATTERN = re.compile(f"[!-~]{{{_MIN_TOKEN_LENGTH},{_MAX_TOKEN_LENGTH}}}")


@dataclass(frozen=True)
class HttpSettings:
    """Where a coordinator serves HTTP. An address other than loopback requires `token` and `certificate`.

    Attributes:
        address: HOST:PORT. Port 0 picks a free port.
        token: The bearer token that every request for data must carry.
        certificate: A PEM file with the TLS certificate chain.
        private_key: A PEM file with the unencrypted private key, unless `certificate` contains it.

    >>> HttpSettings("localhost:8080").parse_address()
    ('127.0.0.1', 8080)
    """

    address: str
    token: str | None = field(default=None, repr=False, kw_only=True)
    certificate: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    private_key: str | os.PathLike[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not self.is_loopback and (self.token is None or self.certificate is None):
            raise ParameterError(
                f"The HTTP address {quote_text(self.address)} is not loopback, so it requires a bearer token "
                f"(from a file or {TOKEN_VARIABLE}) and TLS (a certificate and its key)."
            )
        if self.token is not None and not _TOKEN_PATTERN.fullmatch(self.token):
            raise ParameterError(
                f"The HTTP token must be {_MIN_TOKEN_LENGTH} to {_MAX_TOKEN_LENGTH} ASCII characters without spaces. "
                "Create one with `openssl rand -hex 32`."
            )
        if self.private_key is not None and self.certificate is None:
            raise ParameterError("A TLS key requires its certificate.")

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(self.parse_address()[0])

    def parse_address(self) -> tuple[str, int]:
        if (address := split_authority(self.address)) and address[1] is not None:
            return address[0], address[1]
        raise ParameterError(f"Invalid HTTP address {quote_text(self.address)}. Use HOST:PORT, such as 127.0.0.1:8080.")

    def create_tls_context(self) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # Without a password, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(self.certificate, self.private_key, password="")
        except OSError as error:
            raise KeyFileError(
                f"Cannot load the TLS certificate {self.certificate} with the key in "
                f"{self.private_key or 'the same file'}: {error.strerror or error}. "
                "Expected a PEM certificate and its unencrypted PEM key."
            ) from None
        return context


def split_authority(authority: str) -> tuple[str, int | None] | None:
    """Return the host and port of HOST[:PORT], or None for any other text. `localhost` becomes 127.0.0.1."""
    try:
        parts = urlsplit(f"//{authority}")
        if parts.netloc != authority or "@" in authority or not parts.hostname:
            return None
        return "127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port
    except ValueError:
        return None


def read_token(path: Path | None) -> str | None:
    """Return the token in the file `path`, or else the one in the environment."""
    if path is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise KeyFileError(f"Cannot read the HTTP token file {path}: {error.strerror}.") from None
