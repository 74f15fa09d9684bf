"""Following of S3 keys and prefixes. An object never grows, so each version is read once, to its end."""

import logging
import time
from collections.abc import Generator, Iterator

from streambn.tables.rows import Rows
from streambn.tables.sources.files import FileVersion, IncompleteFileError, RewrittenFileError, open_event_file
from streambn.tables.sources.listing import list_event_objects
from streambn.tables.sources.s3 import ObjectInfo, ObjectStoreError, find_object
from streambn.tables.tracking.tracker import FileTracker, MovedFileError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_MAX_LISTING_TIME_SHARE = 0.1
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
        self._errors: dict[str, str] = {}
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
            interval = max(_POLL_SECONDS, (time.monotonic() - start_time) / _MAX_LISTING_TIME_SHARE)
            self._read_versions = {url: info for url, info in self._read_versions.items() if url in versions}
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
            self._log_error(self._urls[0], error)
            return
        self._located_urls = set(infos)
        for url, version in versions.items():
            info = infos.get(url) or ObjectInfo(url, version.size, version.modification_time_ns)
            is_settled = abs(time.time() - info.modification_time_ns / 1e9) > _CLOCK_TICK_SECONDS
            if is_settled and self._read_versions.get(url) != info:
                yield from self._read_object(info)

    def _list_versions(self, url: str) -> list[ObjectInfo]:
        try:
            info = find_object(url)
            infos = [info] if info else list_event_objects(url, self._given_format)
        except ObjectStoreError as error:
            self._log_error(url, error)
            return list(self._read_versions.values())
        if not info:
            self._errors.pop(url, None)
        return infos

    def _read_object(self, info: ObjectInfo) -> Iterator[Rows]:
        try:
            with open_event_file(info.url, self._given_format, self._tracker.stop) as file:
                if reader := self._tracker.create_reader(file):
                    yield from reader.read_to_end()
        except (RewrittenFileError, MovedFileError):
            return
        except ObjectStoreError as error:
            self._log_error(info.url, error)
            return
        except IncompleteFileError as error:
            logger.warning("%s It will be read again if it changes.", error)
        self._errors.pop(info.url, None)
        self._read_versions[info.url] = info

    def _log_error(self, url: str, error: ObjectStoreError) -> None:
        if self._errors.get(url) != str(error):
            self._errors[url] = str(error)
            logger.warning("%s The request is retried at each poll.", error)
