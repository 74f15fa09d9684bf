"""Requests to S3 through botocore, which is imported on first use: retries, interruption and error messages."""

import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

from streambn.errors import SourceError
from streambn.tables.sources.interruption import ReadStoppedError, request_stop

logger = logging.getLogger(__name__)

S3_SCHEME = "s3://"

_TIMEOUT_SECONDS = 10
_RETRY_DELAYS = (0.1, 0.5, 2.0)
_STOP_POLL_SECONDS = 0.1
# botocore reads ~/.aws once for each client, and other programs renew the credentials in it.
_CLIENT_LIFETIME = 300
_PERMISSIONS = "s3:GetObject on the objects and s3:ListBucket on the prefix"


class ObjectStoreError(SourceError):
    """A request failed. Unlike other `SourceError`s, this is no evidence about an object's content."""


class InaccessibleObjectError(ObjectStoreError):
    """The key is absent, archived or denied. S3 denies an absent key to a role that may list only a prefix."""


class StoppedRequestError(ReadStoppedError, ObjectStoreError):
    """The request was abandoned."""


class _RetriableError(ObjectStoreError):
    pass


def get_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def send_request(url: str, operation: str, stop: threading.Event | None = None, **parameters: Any) -> dict[str, Any]:
    """Return the response to an operation on the bucket of `url`, with its body as bytes."""
    stop = stop or request_stop.get() or threading.Event()
    for delay in _RETRY_DELAYS:
        try:
            return _wait_for_response(url, operation, parameters, stop)
        except _RetriableError as error:
            if isinstance(error.__cause__, TimeoutError):
                logger.warning("%s The request is retried.", error)
            stop.wait(delay)
    return _wait_for_response(url, operation, parameters, stop)


def _wait_for_response(url: str, operation: str, parameters: dict[str, Any], stop: threading.Event) -> dict[str, Any]:
    """A socket call cannot be interrupted, so it runs in a thread that does not keep the process alive."""
    future: Future[dict[str, Any]] = Future()

    def call_operation() -> None:
        try:
            future.set_result(_call_operation(url, operation, parameters))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call_operation, name="streambn-s3", daemon=True).start()
    while not wait([future], _STOP_POLL_SECONDS).done:
        if stop.is_set():
            raise StoppedRequestError(f"The request for {url} was abandoned.")
    return future.result()


def _call_operation(url: str, operation: str, parameters: dict[str, Any]) -> dict[str, Any]:
    from botocore import exceptions
    from urllib3.exceptions import HTTPError

    bucket = url.removeprefix(S3_SCHEME).partition("/")[0]
    failure = f"Cannot read {url} from {get_endpoint() or 'S3'}"
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    try:
        client, is_signed = _create_client(os.getpid(), environment, int(time.monotonic() / _CLIENT_LIFETIME))
        response: dict[str, Any] = getattr(client, operation)(Bucket=bucket, **parameters)
        if "Body" in response:
            response["Body"] = response["Body"].read()
    except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError):
        raise _RetriableError(f"{failure}: no response in {_TIMEOUT_SECONDS} s.") from TimeoutError()
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError) as error:
        raise _RetriableError(f"{failure}: {str(error).rstrip('.')}.") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise ObjectStoreError(f"{failure}: {str(error).rstrip('.')}.") from None
    except exceptions.ClientError as error:
        # The server's own text is left out, because it can differ for each request.
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if error.operation_name not in client.meta.service_model.operation_names:
            raise ObjectStoreError(f"Cannot get credentials for {url}: {error.operation_name} gave {code}.") from None
        if reason := _describe_inaccessibility(url, bucket, code, status, is_signed):
            raise InaccessibleObjectError(reason) from None
        is_retriable = status >= 500 or status == 429 or code == "RequestTimeout"
        raise (_RetriableError if is_retriable else ObjectStoreError)(f"{failure}: {code}.") from None
    return response


def _describe_inaccessibility(url: str, bucket: str, code: str, status: int, is_signed: bool) -> str | None:
    if code == "NoSuchBucket":
        return f"Cannot read {url}: there is no bucket {bucket!r}."
    if code == "InvalidObjectState":
        return f"{url} is archived. Restore it with `aws s3api restore-object`, or move it out of the source."
    if status == 404:
        return f"{url} does not exist."
    if status != 403:
        return None
    if is_signed:
        return f"Access to {url} is denied ({code}). The AWS credentials must be valid and allow {_PERMISSIONS}."
    return (
        f"Access to {url} is denied. There are no AWS credentials in the environment or in ~/.aws. Set AWS_PROFILE, or "
        f"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. On EC2, the instance role must allow {_PERMISSIONS}."
    )


@lru_cache(maxsize=1)
def _create_client(*cache_key: object) -> tuple[Any, bool]:
    """Return a client, and whether it has credentials. Without them it can read public objects."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.session import Session

    session = Session()
    # The default parser takes most of the time of a listing.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_timestamp)
    config = Config(
        region_name=os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1",
        connect_timeout=_TIMEOUT_SECONDS,
        read_timeout=_TIMEOUT_SECONDS,
        retries={"total_max_attempts": 1},
        # Some servers send the whole object's checksum with a range.
        response_checksum_validation="when_required",
    )
    # The client that assumes a profile's role takes its region and timeouts from the session.
    session.set_config_variable("region", config.region_name)
    session.set_default_client_config(config)
    is_signed = session.get_credentials() is not None
    return session.create_client("s3", config=None if is_signed else Config(signature_version=UNSIGNED)), is_signed


def _parse_timestamp(text: str) -> datetime:
    """Parse ISO 8601, as in a listing, or the format of HTTP headers."""
    return datetime.fromisoformat(text) if text[:1].isdigit() else parsedate_to_datetime(text)
