"""Matching of column names and keys to variables, including the dotted paths of the `column` setting."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from streambn.errors import EventError, format_names, format_suggestion, quote_text
from streambn.networks.network import Network
from streambn.tables.values import fold_name

ABSENT = object()


class NameIndex:
    """Finds names among the columns of one table or the keys of one object."""

    def __init__(self, names: Iterable[object]) -> None:
        self.names = list(names)
        self._columns: dict[str, list[int]] = {}
        self._steps_by_path: dict[str, list[tuple[int, str | None]]] = {}
        for column, name in enumerate(self.names):
            self._columns.setdefault(fold_name(str(name)), []).append(column)

    def find_column(self, name: str, subject: str = "Name", reserved_names: Collection[str] = ()) -> int | None:
        """Return the column with exactly this name, else the one that differs only in case and surrounding spaces.

        A column that has one of `reserved_names` matches only exactly. Raise `EventError` if several columns match.
        """
        columns = self._columns.get(fold_name(name), [])
        columns = [column for column in columns if self.names[column] == name] or [
            column for column in columns if self.names[column] not in reserved_names
        ]
        if len(columns) > 1:
            raise EventError(
                f"{subject} {quote_text(name)} matches {len(columns)} columns: "
                f"{format_names([str(self.names[column]) for column in columns])}. Rename or remove all but one."
            )
        return columns[0] if columns else None

    def list_steps(self, path: str) -> list[tuple[int, str | None]]:
        """Return the column named `path` with None, or else the columns named by a part before a dot, with the rest.

        >>> NameIndex(["a", "A.b"]).list_steps("a.b.c")
        [(1, 'c'), (0, 'b.c')]
        """
        if path not in self._steps_by_path:
            self._steps_by_path[path] = list(self._iterate_steps(path))
        return self._steps_by_path[path]

    def _iterate_steps(self, path: str) -> Iterator[tuple[int, str | None]]:
        if (column := self.find_column(path)) is not None:
            yield column, None
            return
        end = len(path)
        while (end := path.rfind(".", 0, end)) >= 0:
            if (column := self.find_column(path[:end])) is not None:
                yield column, path[end + 1 :]


def find_nested_value(node: Any, path: str, list_children: Callable[[Any], tuple[NameIndex, Sequence[Any]]]) -> Any:
    """Return the value at `path` below `node`, or `ABSENT`. A name that contains dots precedes a deeper field."""
    index, children = list_children(node)
    for column, remaining_path in index.list_steps(path):
        if remaining_path is None:
            return children[column]
        if (value := find_nested_value(children[column], remaining_path, list_children)) is not ABSENT:
            return value
    return ABSENT


def describe_absent_kept_column(name: str, names: Iterable[object]) -> str:
    """Explain that `--keep` names none of a source's columns or keys."""
    texts = list(map(str, names))
    advice = format_suggestion(name, texts) or f" The columns are {format_names(texts)}."
    return f"There is no column {quote_text(name)} for --keep.{advice}"


class ColumnMatcher:
    """Assigns columns to the variables of one network, apart from `ignored_variables`.

    `paths` lists the `column` settings that may name a nested field. A reader adds each such field that it finds as a
    column named by the whole path, and then calls `match_columns`. A variable without a column is read from the first
    of its `former_columns` that exists.
    """

    def __init__(
        self,
        network: Network,
        ignored_variables: Collection[int] = (),
        former_columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._variables = network.variables
        self._read_variables = [index for index in range(network.variable_count) if index not in ignored_variables]
        self._column_settings = {
            network.variable_indices[name]: settings.column
            for name, settings in network.settings.items()
            if settings.column not in (None, name)
        }
        self._former_columns = former_columns or {}
        former_names = [name for names in self._former_columns.values() for name in names]
        self._exact_names = {*network.variables, *map(str, self._column_settings.values()), *former_names}
        self._folded_names = set(map(fold_name, self._exact_names))
        self._folded_variables = set(map(fold_name, network.variables))
        self.uses_variable_names = not self._column_settings and not ignored_variables
        names = *map(self.get_name, self._column_settings), *former_names
        self.paths = list(dict.fromkeys(name for name in names if "." in name))

    def get_name(self, variable: int) -> str:
        """Return the name of the column that a variable is read from in raw events."""
        return self._column_settings.get(variable) or self._variables[variable]

    def match_columns(self, names: Sequence[object]) -> dict[int, int]:
        """Return {variable index: column index}. Raise `EventError` if a variable's column is ambiguous."""
        columns = {name: column for column, name in enumerate(names)}
        other_names = columns.keys() - self._exact_names
        has_settings = self._column_settings or self._former_columns
        if has_settings or len(columns) < len(names) or any(map(self._is_known_name, other_names)):
            return self._search_columns(NameIndex(names))
        return {
            variable: columns[name]
            for variable in self._read_variables
            if (name := self._variables[variable]) in columns
        }

    def _search_columns(self, index: NameIndex) -> dict[int, int]:
        # In sampled events, a column that has a variable's name holds that variable's states and no raw values.
        is_sampled = set(index.names).issuperset(self._variables[variable] for variable in self._read_variables)
        columns: dict[int, int] = {}
        names_by_column: dict[int, str] = {}
        for variable in self._read_variables:
            name, own_name = self.get_name(variable), self._variables[variable]
            if is_sampled and fold_name(name) in self._folded_variables:
                name = own_name
            column = None if name == own_name else index.find_column(name, "The setting column =", self._exact_names)
            if column is None:
                column = index.find_column(own_name, "Variable", self._exact_names)
                if column is not None and (other_name := names_by_column.setdefault(column, own_name)) != own_name:
                    raise EventError(
                        f"Variable name {quote_text(str(index.names[column]))} is ambiguous: "
                        f"it matches {format_names([other_name, own_name])}."
                    )
            for former_name in self._former_columns.get(own_name, ()):
                if column is None:
                    column = index.find_column(former_name, "The former column", self._exact_names)
            if column is not None:
                columns[variable] = column
        return columns

    def list_unmatched_names(self, names: Iterable[object]) -> list[str]:
        """Return the names that stand for no variable."""
        return [str(name) for name in names if not self._is_known_name(name)]

    def _is_known_name(self, name: object) -> bool:
        return name in self._exact_names or fold_name(str(name)) in self._folded_names

    def describe_absent_variables(self, variables: Collection[int], names: Iterable[object], noun: str) -> str:
        """Explain that `variables` have no column or key (the `noun`), and suggest one of the unmatched `names`."""
        absent_names = [self._variables[variable] for variable in sorted(variables)]
        name = self.get_name(min(variables))
        origin = f" {quote_text(absent_names[0])} is read from {quote_text(name)}." if name != absent_names[0] else ""
        suggestion = format_suggestion(name, self.list_unmatched_names(names))
        suggestion = suggestion.replace("Did you mean", f"Is {quote_text(name)} misspelt as", 1)
        return (
            f"There is no {noun} for the variable{'s' * (len(absent_names) > 1)} {format_names(absent_names)}."
            f"{origin}{suggestion} List variables that are never recorded in `unobserved=`."
        )
