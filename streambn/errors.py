"""Exceptions that describe a problem to the user. Any other exception is a bug."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import islice

_MAX_LISTED_NAMES = 12
_MAX_QUOTED_LENGTH = 80


class StreambnError(Exception):
    """Base class. The message is complete, so the command line prints it without a traceback."""


class ParameterError(StreambnError, ValueError):
    """An argument or option has an invalid value."""


class NetworkError(StreambnError, ValueError):
    """A network definition or network file is invalid, or cannot be read or written."""


class NameMatchError(StreambnError, ValueError):
    """A name matches no variable or state, or more than one."""


class QueryError(StreambnError, ValueError):
    """A query has no answer, such as one whose evidence has probability 0."""


class EventError(StreambnError, ValueError):
    """An event is invalid."""


class SourceError(StreambnError):
    """A source of events cannot be read as a whole, or an event file cannot be written."""


class LimitError(StreambnError):
    """An input exceeds a limit in `streambn.limits`."""


class MissingExtraError(StreambnError, ImportError):
    """An optional dependency is not installed."""


class StorageError(StreambnError):
    """A state directory cannot be opened or written."""


class EndpointError(StreambnError):
    """An endpoint is invalid, or cannot be bound or connected to."""


class KeyFileError(StreambnError):
    """A key file or key directory cannot be used."""


class ResponseTimeoutError(StreambnError, TimeoutError):
    """The peer did not respond within the timeout."""


class ProtocolError(StreambnError):
    """A message is malformed or was refused. `code` identifies the reason."""

    def __init__(self, message: str, code: str = "invalid_message") -> None:
        super().__init__(message)
        self.code = code


def quote_text(text: str) -> str:
    """Quote user text for a message, with control characters escaped and the length capped."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "...")


def format_names(names: Collection[str]) -> str:
    """List names for a message, abbreviating a long list."""
    listed = ", ".join(quote_text(name) for name in islice(names, _MAX_LISTED_NAMES))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def format_suggestion(name: str, candidates: Collection[str]) -> str:
    """Return a sentence that suggests the closest candidate, with a leading space, or "" if none is close.

    >>> format_suggestion("hihg", ["LOW", "HIGH"])
    " Did you mean 'HIGH'?"
    """
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name[:_MAX_QUOTED_LENGTH].casefold(), by_folded_name, n=1)
    return f" Did you mean {quote_text(by_folded_name[matches[0]])}?" if matches else ""
