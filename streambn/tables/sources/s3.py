"""Objects in S3, through pyarrow's file system, which is imported on first use.

No request needs more than permission to list and read below the source's own key.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from streambn.errors import ParameterError, SourceError, quote_text
from streambn.tables.sources.names import is_hidden_name

S3_SCHEME = "s3://"

_URL_PATTERN = re.compile(r"s3://[\w.-]+(?:/(?!\.\.?(?:/|$))[^/\0]+)*/?")
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_DENIAL_PATTERN = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|HTTP status 403")
_TIMEOUT_SECONDS = 30


class ObjectStoreError(SourceError):
    """A request failed. Unlike other `SourceError`s, this is no evidence about an object's content."""


class InaccessibleObjectError(ObjectStoreError):
    """The key is absent or access is denied. S3 does not tell these apart for a role that may list only a prefix."""


class ObjectInfo(NamedTuple):
    url: str
    size: int
    modification_time_ns: int


def is_object_url(name: str) -> bool:
    return name.startswith(S3_SCHEME)


def validate_object_url(url: str) -> None:
    if not _URL_PATTERN.fullmatch(url):
        raise ParameterError(
            f"{quote_text(url)} must have the form s3://BUCKET/KEY or s3://BUCKET/PREFIX, without an empty, '.' or "
            "'..' path component."
        )


def find_object(url: str) -> ObjectInfo | None:
    """Return None if `url` is not the key of an accessible object."""
    if url.endswith("/") or "/" not in _get_location(url):
        return None
    with suppress(InaccessibleObjectError), translate_errors(url):
        info = _get_file_system(url).get_file_info(_get_location(url))
        return ObjectInfo(url, info.size, info.mtime_ns) if info.is_file else None
    return None


def list_objects(url: str, is_recursive: bool = True) -> list[ObjectInfo]:
    """Return the objects below the prefix `url` that are not hidden, in the order of a directory's files."""
    from pyarrow.fs import FileSelector

    location = _get_location(url)
    with translate_errors(url):
        try:
            infos = _get_file_system(url).get_file_info(FileSelector(location, recursive=is_recursive))
        except FileNotFoundError:
            return []
    return [
        ObjectInfo(S3_SCHEME + info.path, info.size, info.mtime_ns)
        for info in sorted(infos, key=lambda info: info.path.split("/"))
        if info.is_file and not any(map(is_hidden_name, info.path[len(location) :].split("/")))
    ]


def open_object(url: str) -> Any:
    """Return a seekable `pyarrow.NativeFile`. Opening it is one HEAD request, and each read is one GET request."""
    validate_object_url(url)
    with translate_errors(url):
        return _get_file_system(url).open_input_file(_get_location(url))


@contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Turn pyarrow's errors into `ObjectStoreError`."""
    from pyarrow import ArrowException

    try:
        yield
    except FileNotFoundError:
        raise InaccessibleObjectError(f"{url} does not exist.") from None
    except (ArrowException, OSError) as error:
        if "NO_SUCH_BUCKET" in str(error):
            raise InaccessibleObjectError(f"Cannot read {url}: there is no bucket {_get_bucket(url)!r}.") from None
        reason = str(error).rpartition(" operation: ")[2].rstrip(".")
        if _DENIAL_PATTERN.search(str(error)):
            raise InaccessibleObjectError(f"Access to {url} is denied ({reason}). {_describe_credentials()}") from None
        raise ObjectStoreError(f"Cannot read {url} from {get_endpoint() or 'S3'}: {reason}.") from None


def _describe_credentials() -> str:
    permissions = "s3:GetObject on the objects and s3:ListBucket on the prefix"
    paths = (
        Path(os.environ.get(variable, default)).expanduser()
        for variable, default in (
            ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            ("AWS_CONFIG_FILE", "~/.aws/config"),
        )
    )
    if any(map(os.environ.get, _CREDENTIAL_VARIABLES)) or any(map(os.path.isfile, paths)):
        return f"The AWS credentials must be valid and allow {permissions}."
    return (
        "There are no AWS credentials in the environment or in ~/.aws. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
        f"AWS_SECRET_ACCESS_KEY. On EC2, the instance role must allow {permissions}."
    )


def _get_location(url: str) -> str:
    return url.removeprefix(S3_SCHEME).rstrip("/")


def _get_bucket(url: str) -> str:
    return _get_location(url).partition("/")[0]


def get_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def _get_file_system(url: str) -> Any:
    return _create_file_system(_get_bucket(url), get_endpoint())


@lru_cache
def _create_file_system(bucket: str, endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    # `resolve_s3_region` always asks AWS itself. If it fails, the first request reports the cause.
    if endpoint is None:
        with suppress(OSError):
            region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        region=region, endpoint_override=endpoint, connect_timeout=_TIMEOUT_SECONDS, request_timeout=_TIMEOUT_SECONDS
    )
