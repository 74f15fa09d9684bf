"""What a file's name says: its format, its compression, and the log that it was rotated from."""

import re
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


class FileName(NamedTuple):
    """The parts of a file name. Absent parts are empty."""

    stem: str
    extension: str
    rotation: str
    compression: str

    @property
    def base(self) -> str:
        """The name that the file had before it was rotated and compressed."""
        return self.stem + self.extension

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


def may_be_rotation(name: str, log_name: str, given_format: str | None) -> bool:
    """Return whether rotation may have given `name` to the file `log_name`. An editor's backup has no such name."""
    return split_name(name).base == split_name(log_name).base or is_event_file(name, given_format)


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
