"""The columns that the sources of one sample have, and the user's selection among them."""

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from streambn.errors import LimitError, NetworkError, ParameterError, format_names, format_suggestion, quote_text
from streambn.limits import MAX_VARIABLES
from streambn.network_learning.learning_options import LearnOptions
from streambn.networks.network import validate_names
from streambn.networks.states import fold_name

REPEATED_NAME_PROBLEM = "several columns have this name"

_MAX_CACHED_LAYOUTS = 256


@dataclass
class Column:
    """A column, or a path into nested objects. `problem` says why no variable can be read from it."""

    name: str
    is_nested: bool = False
    has_collections: bool = False
    has_semicolon_source: bool = False
    is_optional_key: bool = False
    problem: str | None = None


def is_listed(name: str, listed_names: Iterable[str]) -> bool:
    """Return whether `listed_names` has the column `name`, or an object that contains it.

    >>> is_listed("Request.status", ["request"]), is_listed("requests", ["request"])
    (True, False)
    """
    path = f"{fold_name(name)}."
    return any(path.startswith(f"{fold_name(listed_name)}.") for listed_name in listed_names)


class ColumnIndex:
    """Numbers the selected columns in order of appearance. Names match across sources as they match variables."""

    def __init__(self, options: LearnOptions, unobserved: Collection[str]) -> None:
        self.columns: list[Column] = []
        self.register_names = lru_cache(_MAX_CACHED_LAYOUTS)(self._register_names)
        self._options = options
        self._unobserved = unobserved
        self._indices_by_name: dict[str, int] = {}
        self._indices_by_folded_name: dict[str, int] = {}
        self._unselected_names: set[str] = set()
        # The first source with each set of columns, among tables and among sources of objects.
        self._sources_by_indices: dict[tuple[frozenset[int | None], bool], str] = {}

    def add_source(self, source: str, indices: Iterable[int | None], has_optional_keys: bool = False) -> None:
        """Record all the columns that `source` has. With `has_optional_keys`, the others are missing in its rows."""
        self._sources_by_indices.setdefault((frozenset(indices), has_optional_keys), source)

    def add_unreadable_column(self, name: str, problem: str) -> None:
        """Record a column whose values no reader provides, unless a source has a column called `name`."""
        if fold_name(name) not in self._indices_by_folded_name and (index := self._add_column(name)) is not None:
            self.columns[index].problem = problem

    def mark_semicolon_columns(self, indices: Iterable[int | None]) -> None:
        """Record the columns of a semicolon-separated source, whose locale may group digits with periods."""
        for index in indices:
            if index is not None:
                self.columns[index].has_semicolon_source = True

    def mark_nested_columns(self, indices: Iterable[int | None], top_level_names: Container[object]) -> None:
        """Record which of the columns of one object or table are paths into nested objects."""
        for index in indices:
            if index is not None and "." in (name := self.columns[index].name) and name not in top_level_names:
                self.columns[index].is_nested = True

    def finish_columns(self) -> None:
        """Mark the columns that a source lacks. Raise `ParameterError` if an option names no column."""
        options = self._options
        selected_names = [column.name for column in self.columns]
        names = [*selected_names, *sorted(self._unselected_names)]
        for listed_name in (*options.include, *options.exclude, *options.categorical, *self._unobserved):
            if not any(is_listed(name, [listed_name]) for name in names):
                raise _create_unknown_column_error(listed_name, names)
        for (indices, has_optional_keys), source in self._sources_by_indices.items():
            for index, column in enumerate(self.columns):
                if index in indices or column.problem or is_listed(column.name, self._unobserved):
                    continue
                if has_optional_keys:
                    column.is_optional_key = True
                else:
                    column.problem = f"it is absent from {quote_text(source)}, and not listed in `unobserved=`"

    def find_target(self) -> int | None:
        """Return the index of the target's column, if there is a target."""
        target = self._options.target
        if target is None:
            return None
        index = self._indices_by_name.get(target, self._indices_by_folded_name.get(fold_name(target)))
        if index is None:
            raise _create_unknown_column_error(target, [*self._indices_by_name, *sorted(self._unselected_names)])
        return index

    def _register_names(self, names: tuple[str, ...]) -> list[int | None]:
        """Return the column index of each name of one header or object, or None if it is not selected."""
        stripped_names = dict.fromkeys(name.strip() for name in names)
        indices: dict[int, str] = {}
        indices_by_name: dict[str, int | None] = {}
        # Exact matches come first, so that names which differ only in case keep their own columns.
        for name in sorted(stripped_names, key=lambda name: name not in self._indices_by_name):
            index = self._indices_by_name.get(name, self._indices_by_folded_name.get(fold_name(name)))
            indices_by_name[name] = index = self._add_column(name) if index is None or index in indices else index
            if index is not None:
                indices[index] = name
        layout = [indices_by_name[name.strip()] for name in names]
        for index in layout:
            if index is not None and indices.pop(index, None) is None:
                self.columns[index].problem = REPEATED_NAME_PROBLEM
        return layout

    def _add_column(self, name: str) -> int | None:
        options = self._options
        is_included = not options.include or is_listed(name, options.include)
        is_target = options.target is not None and fold_name(options.target) == fold_name(name)
        if not is_target and (not is_included or is_listed(name, options.exclude)):
            # The keys of an excluded object may be unbounded in number, so most of them are not kept.
            if len(self._unselected_names) < MAX_VARIABLES or name in (*options.exclude, *options.categorical):
                self._unselected_names.add(name)
            return None
        if not name:
            return None
        if len(self.columns) == MAX_VARIABLES:
            raise LimitError(
                f"The number of columns passes the limit of {MAX_VARIABLES:,} at {quote_text(name)}. "
                "Select fewer with `include=` or `exclude=`, which also accept the name of a nested object."
            )
        index = self._indices_by_name[name] = len(self.columns)
        self._indices_by_folded_name.setdefault(fold_name(name), index)
        self.columns.append(Column(name))
        try:
            validate_names([name], "column names")
        except NetworkError:
            self.columns[index].problem = "its name is not valid Unicode"
        return index


def _create_unknown_column_error(name: str, names: Sequence[str]) -> ParameterError:
    advice = format_suggestion(name, names) or f" The columns are {format_names(names)}."
    return ParameterError(f"There is no column {quote_text(name)}.{advice}")
