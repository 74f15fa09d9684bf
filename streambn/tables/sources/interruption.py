"""How a caller stops a read that is in progress."""

import threading
from contextvars import ContextVar

# Once this event is set, the current context abandons its pending request to S3.
request_stop: ContextVar[threading.Event | None] = ContextVar("request_stop", default=None)


class ReadStoppedError(Exception):
    """The caller asked to stop. Unwinds a long read, and is never shown to the user."""
