"""Following of S3 keys and prefixes. An object never grows, so each version is read once, to its end."""

import heapq
import logging
import time
from collections.abc import Generator, Iterator

from streambn.tables.rows import Rows
from streambn.tables.sources.files import FileVersion, IncompleteFileError, RewrittenFileError, open_event_file
from streambn.tables.sources.listing import list_event_objects
from streambn.tables.sources.s3 import ObjectInfo, find_object
from streambn.tables.sources.s3_client import S3_SCHEME, ObjectStoreError, StoppedRequestError
from streambn.tables.tracking.tracker import FileTracker, MovedFileError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
# A listing takes one request for each 1,000 objects.
_POLL_SECONDS_PER_OBJECT = 0.001
_MAX_RETRY_SECONDS = 900.0
_MAX_RETRIES_PER_POLL = 20
# An object that is replaced within one tick of S3's clock can keep its size and modification time.
_CLOCK_TICK_SECONDS = 1.0


class ObjectFollower:
    """Polls `urls`, and retries failed requests. `is_idle` says that the last `read_round` found nothing to read."""

    def __init__(self, urls: list[str], tracker: FileTracker) -> None:
        self.is_idle = False
        self._urls = urls
        self._tracker = tracker
        self._given_format = tracker.options.format
        self._read_versions: dict[str, ObjectInfo] = {}
        self._located_urls: set[str] = set()
        self._listings: dict[str, list[ObjectInfo]] = {}
        # When each unreadable object is due again, and when it first failed.
        self._retries: dict[str, tuple[float, float]] = {}
        self._rows = self._poll_objects()

    def read_round(self) -> Iterator[Rows]:
        """Yield up to one chunk."""
        rows = next(self._rows)
        self.is_idle = rows is None
        yield from [rows] if rows else []

    def close(self) -> None:
        self._rows.close()

    def _poll_objects(self) -> Generator[Rows | None, None, None]:
        while True:
            start_time = time.monotonic()
            versions = {info.url: info for url in self._urls for info in self._list_versions(url)}
            interval = max(_POLL_SECONDS, len(versions) * _POLL_SECONDS_PER_OBJECT)
            self._read_versions = {url: info for url, info in self._read_versions.items() if url in versions}
            for url in self._retries.keys() - versions.keys():
                self._clear_failure(url)
            for url in self._tracker.holds.review_holds():
                self._read_versions.pop(url, None)
            if versions != self._read_versions or versions.keys() != self._located_urls:
                yield from self._read_changed_objects(versions)
            yield None
            while time.monotonic() < start_time + interval:
                yield None

    def _read_changed_objects(self, infos: dict[str, ObjectInfo]) -> Iterator[Rows]:
        try:
            versions = {url: FileVersion.from_object(info) for url, info in infos.items()}
            versions = self._tracker.locate_files(versions, [url for url in self._urls if url in infos])
        except ObjectStoreError as error:
            self._record_failure(S3_SCHEME, error)
            return
        self._clear_failure(S3_SCHEME)
        self._located_urls = set(infos)
        # Many archived objects must not delay the new ones.
        next_urls = heapq.nsmallest(_MAX_RETRIES_PER_POLL, self._retries, key=self._retries.__getitem__)
        postponed_urls = self._retries.keys() - {url for url in next_urls if self._retries[url][0] <= time.monotonic()}
        for url, version in versions.items():
            info = infos.get(url) or ObjectInfo(url, version.size, version.modification_time_ns)
            is_settled = abs(time.time() - info.modification_time_ns / 1e9) > _CLOCK_TICK_SECONDS
            if is_settled and self._read_versions.get(url) != info and url not in postponed_urls:
                yield from self._read_object(info)

    def _list_versions(self, url: str) -> list[ObjectInfo]:
        """Return the latest listing that has succeeded."""
        prefix = url.removesuffix("/") + "/"
        try:
            info = find_object(url)
            self._listings[url] = [info] if info else list_event_objects(url, self._given_format)
            self._clear_failure(prefix)
        except ObjectStoreError as error:
            self._record_failure(prefix, error)
        return self._listings.get(url, [])

    def _read_object(self, info: ObjectInfo) -> Iterator[Rows]:
        try:
            with open_event_file(info.url, self._given_format, self._tracker.stop) as file:
                if reader := self._tracker.create_reader(file):
                    yield from reader.read_to_end()
        except (RewrittenFileError, MovedFileError):
            return
        except ObjectStoreError as error:
            self._record_failure(info.url, error)
            now = time.monotonic()
            _, first_time = self._retries.get(info.url, (now, now))
            self._retries[info.url] = now + min(now - first_time, _MAX_RETRY_SECONDS), first_time
            return
        except IncompleteFileError as error:
            logger.warning("%s It will be read again if it changes.", error)
        self._clear_failure(info.url)
        self._read_versions[info.url] = info

    def _record_failure(self, url: str, error: ObjectStoreError) -> None:
        if isinstance(error, StoppedRequestError):
            raise error
        if self._tracker.holds.record_failure(url, error):
            logger.warning("%s The request is retried.", error)

    def _clear_failure(self, url: str) -> None:
        self._retries.pop(url, None)
        self._tracker.holds.clear_failure(url)
