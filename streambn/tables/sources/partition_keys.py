"""Hive partition keys: directories named `key=value` that stand for a column of the files below them."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from streambn.tables.values import fold_name

_DIRECTORY_PATTERN = re.compile(r"(?<![^/])([\w.% -]+)=([^/]*)/")
_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parse_partition(path: str, column_names: Iterable[str] = ()) -> dict[str, str]:
    """Return the keys in `path` that the file has no column for, with their values. A null is empty.

    >>> parse_partition("events/day=1/city=Rio%2FRJ/0.csv", ["Day"])
    {'city': 'Rio/RJ'}
    """
    items = [(unquote(key), unquote(value)) for key, value in _DIRECTORY_PATTERN.findall(path)]
    folded_names = set(map(fold_name, column_names)) if items else ()
    return {key: "" if value == _NULL_VALUE else value for key, value in items if fold_name(key) not in folded_names}
