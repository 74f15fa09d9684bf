"""Expansion of sources to files, pipes and topics, and look-ups of a file's neighbours."""

import os
import stat
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streambn.errors import SourceError, format_suggestion
from streambn.tables.sources import s3
from streambn.tables.sources.files import FileVersion, get_file_version
from streambn.tables.sources.kafka import Topic, parse_topic_url
from streambn.tables.sources.names import is_event_file, is_hidden_name, split_name
from streambn.tables.sources.pipe import STANDARD_INPUT
from streambn.tables.tracking.offsets import KAFKA_SCHEME

# File times advance in clock ticks, so a directory that changed within the last tick can change again unnoticed.
_CLOCK_TICK_NS = 20_000_000


class Sources(NamedTuple):
    """Sources by kind, as the user named them. An S3 object is a file, and any other S3 URL a directory."""

    files: list[str]
    directories: list[str]
    pipes: list[str]
    topics: list[Topic]


def classify_sources(sources: Sequence[str]) -> Sources:
    """Raise `SourceError` for a source that is absent or unreadable. No pipe is opened, and none is listed twice."""
    classified = Sources([], [], [], [])
    pipe_inodes = set()
    for source in sources:
        if source.startswith(KAFKA_SCHEME):
            classified.topics.append(parse_topic_url(source))
            continue
        if s3.is_object_url(source):
            s3.validate_object_url(source)
            (classified.files if s3.find_object(source) else classified.directories).append(source)
            continue
        status = _get_source_status(source)
        if source != STANDARD_INPUT and stat.S_ISREG(status.st_mode):
            classified.files.append(source)
        elif source != STANDARD_INPUT and stat.S_ISDIR(status.st_mode):
            classified.directories.append(source)
        elif (inode := FileVersion.from_status(status).inode) not in pipe_inodes:
            pipe_inodes.add(inode)
            classified.pipes.append(source)
    return classified


def _get_source_status(source: str) -> os.stat_result:
    if not source or "\0" in source:
        raise SourceError(f"{source!r} is not a file name.")
    path = Path(source)
    try:
        status = os.fstat(0) if source == STANDARD_INPUT else path.stat()
    except FileNotFoundError:
        if "://" in source:
            raise SourceError(
                f"{source} has an unsupported URL scheme. Use {s3.S3_SCHEME} or {KAFKA_SCHEME}."
            ) from None
        suggestion = format_suggestion(path.name, _list_names(path.parent))
        raise SourceError(f"{source} does not exist.{suggestion}") from None
    except OSError as error:
        raise SourceError(f"Cannot open {source}: {error.strerror}.") from None
    if source != STANDARD_INPUT and not os.access(path, os.R_OK):
        raise SourceError(f"Cannot open {source}: Permission denied.")
    return status


def _list_names(directory: Path) -> list[str]:
    if s3.is_object_url(directory):
        with suppress(s3.InaccessibleObjectError):
            return sorted(info.url.rpartition("/")[2] for info in s3.list_objects(str(directory), is_recursive=False))
        return []
    try:
        return sorted(os.listdir(directory))  # noqa: PTH208
    except OSError:
        return []


def walk_directory(directory: str, given_format: str | None) -> Iterator[tuple[str, bool]]:
    """Yield the path of each file below `directory` that is not hidden, sorted, and whether it is an event file."""
    if s3.is_object_url(directory):
        yield from ((info.url, _is_event_object(info, given_format)) for info in s3.list_objects(directory))
        return
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except FileNotFoundError:
        return
    except OSError as error:
        raise SourceError(f"Cannot list {directory}: {error.strerror}.") from None
    for entry in entries:
        if is_hidden_name(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from walk_directory(entry.path, given_format)
        else:
            yield entry.path, is_event_file(entry.name, given_format) and entry.is_file()


def list_event_files(directories: Sequence[str], given_format: str | None) -> list[str]:
    return [path for directory in directories for path, is_read in walk_directory(directory, given_format) if is_read]


def list_file_sizes(sources: Sources, given_format: str | None) -> dict[str, int]:
    """Return the size of each file and event file of `sources`, in reading order. A prefix needs only its listing."""

    def get_size(name: str) -> int:
        version = get_file_version(name)
        return version.size if version else 0

    sizes = {name: get_size(name) for name in sources.files}
    for directory in sources.directories:
        if s3.is_object_url(directory):
            sizes |= {info.url: info.size for info in list_event_objects(directory, given_format)}
        else:
            sizes |= {name: get_size(name) for name in list_event_files([directory], given_format)}
    return sizes


def list_event_objects(prefix: str, given_format: str | None) -> list[s3.ObjectInfo]:
    return [info for info in s3.list_objects(prefix) if _is_event_object(info, given_format)]


def _is_event_object(info: s3.ObjectInfo, given_format: str | None) -> bool:
    return is_event_file(info.url.rpartition("/")[2], given_format)


class DirectoryCache:
    """Directory listings, reused while the directory is unchanged."""

    def __init__(self) -> None:
        self._listings: dict[Path, tuple[FileVersion | None, list[str]]] = {}

    def list_names(self, directory: Path) -> list[str]:
        version = get_file_version(directory)
        if version is None or self._listings.get(directory, (None,))[0] != version:
            is_settled = version and time.time_ns() - version.change_time_ns > _CLOCK_TICK_NS
            self._listings[directory] = version if is_settled else None, _list_names(directory)
        return self._listings[directory][1]

    def find_related_files(self, path: Path) -> list[Path]:
        """Return the files that rotation may have made from one log, such as app.csv, app.csv.1.gz and app-old.csv."""
        stem = split_name(path.name).stem
        names = self.list_names(path.parent)
        # Digits and letters sort between and after the three separators.
        ranges = [(bisect_left(names, stem + start), bisect_left(names, stem + stop)) for start, stop in ("-/", "_`")]
        paths = (path.with_name(name) for start, stop in ranges for name in names[start:stop])
        return [path for path in paths if path.is_file() and not path.is_symlink()]
