"""The columns that the sources of one run have, when no network names them."""

from collections.abc import Callable, Collection, Iterable, Sequence

from streambn.errors import LimitError, quote_text
from streambn.limits import MAX_VARIABLES
from streambn.tables.values import fold_name

REPEATED_NAME_PROBLEM = "several columns have this name"
COLLECTION_PROBLEM = "it holds lists or objects"


def is_listed(name: str, listed_names: Iterable[str]) -> bool:
    """Return whether `listed_names` has the column `name`, or an object that contains it.

    >>> is_listed("Request.status", ["request"]), is_listed("requests", ["request"])
    (True, False)
    """
    path = f"{fold_name(name)}."
    return any(path.startswith(f"{fold_name(listed_name)}.") for listed_name in listed_names)


class ColumnRegistry:
    """Lists the selected columns in order of appearance. Names match across sources as they match variables.

    `problems` says why each unusable column is so, and `nested_names` are dotted paths into objects or structs.
    """

    def __init__(self, is_selected: Callable[[str], bool] = bool, max_count: int | None = MAX_VARIABLES) -> None:
        self.names: dict[str, None] = {}
        self.problems: dict[str, str] = {}
        self.nested_names: set[str] = set()
        self._is_selected = is_selected
        self._max_count = max_count
        self._names_by_folded_name: dict[str, str] = {}
        self._names_by_source: dict[tuple[str, bool], set[str]] = {}

    def register_names(self, source: str, names: Sequence[str], are_optional: bool = False) -> dict[str, int]:
        """Return the index in `names` of each selected column. Keys that some objects lack `are_optional`."""
        indices: dict[str, int] = {}
        names = [name.strip() for name in names]
        # Exact matches come first, so that names which differ only in case keep their own columns.
        for index, name in sorted(enumerate(names), key=lambda item: item[1] not in self.names):
            own_name = name if name in self.names else self._names_by_folded_name.get(fold_name(name), name)
            if name in indices:
                self.problems[name] = REPEATED_NAME_PROBLEM
            elif own_name in self.names and own_name not in indices:
                indices[own_name] = index
            elif name and self._is_selected(name):
                self._add_name(name)
                indices[name] = index
        self._names_by_source.setdefault((source, are_optional), set()).update(indices)
        return indices

    def mark_absent_columns(self, unobserved: Collection[str] = ()) -> set[str]:
        """Give a problem to each column that a table lacks. Return the columns that a source of objects lacks."""
        optional_names = set()
        for (source, are_optional), names in self._names_by_source.items():
            absent_names = [name for name in self.names if name not in names and not is_listed(name, unobserved)]
            if are_optional:
                optional_names.update(absent_names)
            else:
                for name in absent_names:
                    self.problems.setdefault(name, f"it is absent from {quote_text(source)}")
        return optional_names

    def _add_name(self, name: str) -> None:
        if len(self.names) == self._max_count:
            raise LimitError(
                f"The number of columns passes the limit of {self._max_count:,} at {quote_text(name)}. "
                "Select fewer with `include=` or `exclude=`, which also accept the name of a nested object."
            )
        self.names[name] = None
        self._names_by_folded_name.setdefault(fold_name(name), name)
        if name.encode(errors="replace").decode() != name:
            self.problems[name] = "its name is not valid Unicode"
