"""Expansion of sources to files, pipes and topics, and look-ups of a file's neighbours."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streambn.errors import SourceError, format_suggestion
from streambn.tables.sources import s3
from streambn.tables.sources.files import FileVersion, get_file_version
from streambn.tables.sources.kafka import Topic, parse_topic_url
from streambn.tables.sources.names import is_event_file, is_hidden_name, parse_log_path
from streambn.tables.sources.pipe import STANDARD_INPUT
from streambn.tables.sources.s3_client import S3_SCHEME, InaccessibleObjectError
from streambn.tables.tracking.offsets import KAFKA_SCHEME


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
            raise SourceError(f"{source} has an unsupported URL scheme. Use {S3_SCHEME} or {KAFKA_SCHEME}.") from None
        suggestion = format_suggestion(path.name, list_names(path.parent))
        raise SourceError(f"{source} does not exist.{suggestion}") from None
    except OSError as error:
        raise SourceError(f"Cannot open {source}: {error.strerror}.") from None
    if source != STANDARD_INPUT and not os.access(path, os.R_OK):
        raise SourceError(f"Cannot open {source}: Permission denied.")
    return status


def list_names(directory: Path) -> list[str]:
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


def list_file_versions(sources: Sources, given_format: str | None) -> dict[str, FileVersion]:
    """Return each existing file and event file of `sources`, in reading order. A prefix needs only its listing."""
    versions = _get_versions(sources.files)
    for directory in sources.directories:
        if s3.is_object_url(directory):
            versions |= {i.url: FileVersion.from_object(i) for i in list_event_objects(directory, given_format)}
        else:
            versions |= _get_versions(list_event_files([directory], given_format))
    return versions


def list_log_files(log_paths: Collection[str]) -> dict[str, FileVersion]:
    """Return the files at `log_paths` and at their rotated and compressed names, listed between two renames."""
    directories = sorted({path.rpartition("/")[0] for path in log_paths})
    versions: dict[str, FileVersion] = {}
    for prefix in filter(s3.is_object_url, directories):
        with suppress(InaccessibleObjectError):
            infos = s3.list_objects(prefix, is_recursive=False)
            versions |= {
                i.url: FileVersion.from_object(i) for i in infos if parse_log_path(i.url).log_path in log_paths
            }

    def list_inodes() -> dict[str, tuple[int, int]]:
        paths = (f"{d}/{name}" for d in directories if not s3.is_object_url(d) for name in list_names(Path(d or "/")))
        files = _get_versions(p for p in paths if parse_log_path(p).log_path in log_paths and _is_plain_file(Path(p)))
        local_versions.update(files)
        return {path: version.inode for path, version in files.items()}

    local_versions: dict[str, FileVersion] = {}
    inodes = list_inodes()
    # Files may arrive faster than a large directory is listed, so only a file that has moved repeats the listing.
    while not inodes.items() <= (inodes := list_inodes()).items():
        pass
    return versions | {path: local_versions[path] for path in inodes}


def _get_versions(names: Iterable[str]) -> dict[str, FileVersion]:
    return {name: version for name in names if (version := get_file_version(name))}


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def list_event_objects(prefix: str, given_format: str | None) -> list[s3.ObjectInfo]:
    return [info for info in s3.list_objects(prefix) if _is_event_object(info, given_format)]


def _is_event_object(info: s3.ObjectInfo, given_format: str | None) -> bool:
    return is_event_file(info.url.rpartition("/")[2], given_format)
