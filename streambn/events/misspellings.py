"""Detection of misspelt keys in dicts whose absent keys would otherwise pass as missing values."""

from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from streambn.errors import quote_text
from streambn.events.column_names import ColumnMatcher
from streambn.events.nested_dicts import MAPPING_TYPES
from streambn.tables.values import fold_name

# Two swapped letters in a name of four have this similarity.
_MIN_SIMILARITY = 0.75


def describe_misspelt_keys(
    matcher: ColumnMatcher, event: Mapping[Any, object], absent_variables: Collection[int]
) -> dict[int, str]:
    """Return a message for each of `absent_variables` whose name is similar to an unmatched key of `event`."""
    depth = max((path.count(".") for path in matcher.paths), default=0)
    return {
        variable: f"The key {quote_text(key)} matches no variable, and {quote_text(name)} is absent. Is it misspelt?"
        for key in matcher.list_unmatched_names(_iterate_paths(event, depth) if depth else event)
        for variable in absent_variables
        if _is_near_miss(key, name := matcher.get_name(variable))
    }


def _iterate_paths(node: Mapping[Any, object], depth: int) -> Iterator[str]:
    for key, value in node.items():
        if depth and isinstance(value, MAPPING_TYPES):
            yield from (f"{key}.{path}" for path in _iterate_paths(value, depth - 1))
        else:
            yield str(key)


@lru_cache(2**14)
def _is_near_miss(key: str, name: str) -> bool:
    """Compare the first parts in which two dotted paths differ."""
    for key_part, name_part in zip(fold_name(key).split("."), fold_name(name).split("."), strict=False):
        if key_part != name_part:
            matcher = SequenceMatcher(None, key_part, name_part)
            return matcher.real_quick_ratio() >= _MIN_SIMILARITY and matcher.ratio() >= _MIN_SIMILARITY
    return False
