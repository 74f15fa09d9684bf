"""Calls to AWS, with pagination, retries and conversion of errors."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

from streambn.errors import ParameterError, StreambnError, quote_text
from streambn.extras import import_extra

RETRY_TIMEOUT = 300.0

_FIRST_DELAY = 0.5
_MAX_DELAY = 10.0
_REGION_PATTERN = re.compile(r"([a-z]+-)+\d+")
# botocore retries these for some seconds. A large deployment can be throttled for longer.
_THROTTLING_CODES = ("RequestLimitExceeded", "SlowDown", "Throttling", "ThrottlingException", "TooManyUpdates")


class DeploymentError(StreambnError):
    """A deployment cannot be created, inspected or deleted."""


class AwsError(DeploymentError):
    """An AWS call failed. `code` is AWS's error code, or empty if there was no response."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def iterate_attempts(timeout: float = RETRY_TIMEOUT) -> Iterator[None]:
    """Yield once for each attempt, with exponential backoff between attempts, until `timeout` seconds have passed."""
    deadline, delay = time.monotonic() + timeout, _FIRST_DELAY
    yield
    while time.monotonic() < deadline:
        time.sleep(delay)
        delay = min(2 * delay, _MAX_DELAY)
        yield


class AwsService:
    """A boto3 client. An error in `retry_on` is a code or a part of a message, and one in `ignore` is a code."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def call_operation(
        self, operation: str, *, retry_on: Collection[str] = (), ignore: Collection[str] = (), **parameters: Any
    ) -> dict[str, Any]:
        """Return the response, or an empty dict after an ignored error."""
        return self._send_request(lambda: getattr(self.client, operation)(**parameters), retry_on, ignore) or {}

    def list_items(self, operation: str, path: str, *, ignore: Collection[str] = (), **parameters: Any) -> list[Any]:
        """Return the items at the JMESPath expression `path` of every page."""
        pages = self.client.get_paginator(operation).paginate(**parameters)
        return self._send_request(lambda: list(filter(None, pages.search(path))), (), ignore) or []

    def _send_request(self, send: Callable[[], Any], retry_on: Collection[str], ignore: Collection[str]) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        metadata = self.client.meta
        for _ in iterate_attempts():
            try:
                return send()
            except NoCredentialsError:
                raise AwsError(
                    "There are no AWS credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                ) from None
            except BotoCoreError as error:
                raise AwsError(f"A request to {metadata.service_model.service_id} failed: {error}") from None
            except ClientError as error:
                code, message = (error.response.get("Error", {}).get(key) or "" for key in ("Code", "Message"))
                if code in ignore:
                    return None
                action = f"{metadata.service_model.service_name}:{error.operation_name}"
                failure = AwsError(f"{action} failed with {code}: {message}", code)
                if code not in _THROTTLING_CODES and not any(text == code or text in message for text in retry_on):
                    break
        raise failure


class AwsRegion:
    """The services of one region. Without `name`, the AWS configuration supplies the region."""

    def __init__(self, name: str | None = None, session: Any = None) -> None:
        boto3 = import_extra("boto3", "aws")
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        try:
            self._session = session or boto3.Session()
            self.name: str = name or self._session.region_name
            if not self.name:
                raise ParameterError("No AWS region is configured. Pass --region, such as --region us-east-1.")
            if not _REGION_PATTERN.fullmatch(self.name):
                raise ParameterError(f"{quote_text(self.name)} is not a region name, such as us-east-1.")
            config = Config(region_name=self.name, retries={"mode": "standard", "total_max_attempts": 5})
            self.ec2, self.iam, self.s3, self.ssm, self.sts, self.quotas = (
                AwsService(self._session.client(service, config=config))
                for service in ("ec2", "iam", "s3", "ssm", "sts", "service-quotas")
            )
        except BotoCoreError as error:
            raise AwsError(f"Cannot create an AWS client: {error}") from None
        self._other_regions: dict[str, AwsRegion] = {}

    def get_region(self, name: str) -> "AwsRegion":
        """Return the services of the region `name`, with the same credentials."""
        if name != self.name and name not in self._other_regions:
            self._other_regions[name] = AwsRegion(name, self._session)
        return self._other_regions.get(name, self)
