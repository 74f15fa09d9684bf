"""Objects in S3. No request needs more than permission to list and read below the source's own key."""

import re
from typing import Any, NamedTuple

from streambn.errors import ParameterError, quote_text
from streambn.tables.sources.names import is_hidden_name
from streambn.tables.sources.s3_client import S3_SCHEME, InaccessibleObjectError, send_request

_URL_PATTERN = re.compile(r"s3://[\w.-]+(?:/(?!\.\.?(?:/|$))[^/\0]*)*")


class ObjectInfo(NamedTuple):
    url: str
    size: int
    modification_time_ns: int
    entity_tag: str = ""


def is_object_url(name: str) -> bool:
    return name.startswith(S3_SCHEME)


def validate_object_url(url: str) -> None:
    if not _URL_PATTERN.fullmatch(url):
        raise ParameterError(
            f"{quote_text(url)} must have the form s3://BUCKET/KEY or s3://BUCKET/PREFIX, without a '.' or '..' path "
            "component."
        )


def get_object_key(url: str) -> str:
    return url.removeprefix(S3_SCHEME).partition("/")[2]


def get_object(url: str) -> ObjectInfo:
    response = send_request(url, "head_object", Key=get_object_key(url))
    return _create_info(url, response["ContentLength"], response)


def find_object(url: str) -> ObjectInfo | None:
    """Return None if `url` is not the key of an accessible object."""
    try:
        return None if url.endswith("/") or not get_object_key(url) else get_object(url)
    except InaccessibleObjectError:
        return None


def list_objects(url: str, is_recursive: bool = True) -> list[ObjectInfo]:
    """Return the objects below the prefix `url` that are not hidden, in the order of a directory's files."""
    prefix_url = url.removesuffix("/") + "/"
    prefix = get_object_key(prefix_url)
    parameters: dict[str, Any] = {"Prefix": prefix} | ({} if is_recursive else {"Delimiter": "/"})
    items: dict[tuple[str, ...], dict[str, Any]] = {}
    while True:
        response = send_request(url, "list_objects_v2", **parameters)
        items |= {tuple(item["Key"][len(prefix) :].split("/")): item for item in response.get("Contents", [])}
        if not response.get("IsTruncated"):
            break
        parameters["ContinuationToken"] = response["NextContinuationToken"]
    # A key that ends in a slash marks a directory.
    return [
        _create_info(prefix_url + "/".join(names), item["Size"], item)
        for names, item in sorted(items.items())
        if names[-1] and not any(map(is_hidden_name, names))
    ]


def _create_info(url: str, size: int, fields: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(url, size, round(fields["LastModified"].timestamp() * 1000) * 10**6, fields.get("ETag", ""))
