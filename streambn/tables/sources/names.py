"""What a file's name says: its format, its compression, and the log that it was rotated from."""

import re
from functools import lru_cache
from typing import NamedTuple

_FORMAT_BY_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_GENERIC_EXTENSIONS = ("", ".dat", ".json", ".log", ".txt")
# Hadoop, Spark and Dask write these beside their output. `_temporary` holds the files of uncommitted task attempts.
_JOB_METADATA_PATTERN = re.compile(
    r"_(?:SUCCESS|temporary|(?:common_)?metadata|(?:started|committed)_\d+)|.*_\$folder\$"
)
_NAME_PATTERN = re.compile(
    r"(?P<stem>.+?)(?:(?P<extension>\.(?!(?:gz|bz2|xz|zst)$)[a-z]+)(?P<rotation>[._-][0-9][0-9._:t-]*)?)?"
    r"(?P<compression>\.(?:gz|bz2|xz|zst))?",
    re.IGNORECASE | re.DOTALL,
)
_ROTATED_STEM_PATTERN = re.compile(
    r"(.+?)([._-](?:19|20)[0-9]{2}-?[01][0-9]-?[0-3][0-9][0-9._:tT-]*|\.[0-9]{1,4})", re.DOTALL
)
_MAX_ROTATION_DIGITS = 4


class FileName(NamedTuple):
    """The parts of a file name. Absent parts are empty."""

    stem: str
    extension: str
    rotation: str
    compression: str

    @property
    def format(self) -> str | None:
        return _FORMAT_BY_EXTENSION.get(self.extension.lower())


def split_name(name: str) -> FileName:
    """Split a file name without its directory.

    >>> split_name("app.2027.csv.1.gz")
    FileName(stem='app.2027', extension='.csv', rotation='.1', compression='.gz')
    """
    match = _NAME_PATTERN.fullmatch(name)
    return FileName(*match.groups("")) if match else FileName(name, "", "", "")


class LogName(NamedTuple):
    """A path's relation to a log. `rotation` is the number or date that rotation has added to `log_path`, or empty."""

    log_path: str
    rotation: str
    compression: str

    @property
    def is_numbered(self) -> bool:
        return self.rotation.isdigit() and len(self.rotation) <= _MAX_ROTATION_DIGITS

    @property
    def order(self) -> tuple[int, str, str]:
        """Sorts one log's files from the oldest, with the log itself last."""
        if self.is_numbered:
            return -int(self.rotation), "", self.compression
        return 1 if self.rotation else 2, self.rotation, self.compression


@lru_cache(2**16)
def parse_log_path(path: str) -> LogName:
    """Recognise a rotation number or date after the extension or before it.

    >>> parse_log_path("/logs/app.csv.2.gz")
    LogName(log_path='/logs/app.csv', rotation='2', compression='.gz')
    >>> parse_log_path("/logs/app-2027-01-06.csv").log_path, parse_log_path("/logs/part-2.csv").log_path
    ('/logs/app.csv', '/logs/part-2.csv')
    """
    directory, separator, name = path.rpartition("/")
    stem, extension, rotation, compression = split_name(name)
    if not rotation and (match := _ROTATED_STEM_PATTERN.fullmatch(stem)):
        stem, rotation = match.groups()
    return LogName(directory + separator + stem + extension, rotation[1:], compression)


def list_compression_variants(path: str) -> list[str]:
    """Return the paths that differ from `path` only in the extension of a compression."""
    plain_path = path.removesuffix(parse_log_path(path).compression)
    return [plain_path + suffix for suffix in ("", ".gz", ".bz2", ".xz", ".zst") if plain_path + suffix != path]


def is_backup_path(path: str, original_path: str) -> bool:
    """Return whether an editor may have given `path` to `original_path`, as in `app.csv~` and `app.csv.bak`."""
    return path.startswith(original_path) and parse_log_path(path).log_path != parse_log_path(original_path).log_path


def is_hidden_name(name: str) -> bool:
    """Return whether a directory's listing omits this file or subdirectory."""
    return name.startswith(".") or _JOB_METADATA_PATTERN.fullmatch(name) is not None


def is_event_file(name: str, given_format: str | None) -> bool:
    """Return whether a directory's file is read. An extension such as .log needs a `given_format`."""
    parts = split_name(name)
    if is_hidden_name(name) or name.endswith("~"):
        return False
    if given_format is None:
        return parts.format is not None
    return parts.format == given_format or parts.extension.lower() in _GENERIC_EXTENSIONS
