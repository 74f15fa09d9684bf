"""The TOML form of taxonomies: a table for each column, in which each key names a group and lists its members."""

import tomllib
from pathlib import Path
from typing import Any

from streambn.errors import ParameterError, format_names, quote_text
from streambn.learners.avt.taxonomy import Taxonomy
from streambn.tables.values import ValueKey, fold_name, get_value_key

_EXAMPLE = 'warm = ["red", "orange"]'


def read_taxonomies(path: Path) -> dict[str, Taxonomy]:
    """Return the taxonomy of each column in a TOML file, or raise `ParameterError`."""
    try:
        return parse_taxonomies(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ParameterError(f"Cannot read the taxonomy file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ParameterError(f"The taxonomy file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except ParameterError as error:
        raise ParameterError(f"The taxonomy file {path} is invalid. {error}") from None


def parse_taxonomies(text: str) -> dict[str, Taxonomy]:
    """Return the taxonomy of each column. If several groups have no parent, they are the children of an unnamed root.

    >>> parse_taxonomies('color = {warm = ["red", "orange"], any = ["warm", "blue"]}')["color"]
    Taxonomy(names=(('any',), ('warm',), ('blue',), ('red',), ('orange',)), parents=(-1, 0, 0, 1, 1))
    """
    try:
        document = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise ParameterError(
            f"The text is not valid TOML: {error}. Members need straight quotes, as in {_EXAMPLE}, and so do column "
            "and group names with characters other than ASCII letters, digits, - and _."
        ) from None
    if not document:
        raise ParameterError(f"It has no taxonomy. Add a [COLUMN] table with groups such as {_EXAMPLE}.")
    columns: dict[str, str] = {}
    for column in document:
        if columns.setdefault(fold_name(column), column) != column:
            raise ParameterError(f"Column {quote_text(column)} has two tables; letter case is ignored.")
    return {column: _parse_taxonomy(column, table) for column, table in document.items()}


def _parse_taxonomy(column: str, table: Any) -> Taxonomy:
    owner = f"column {quote_text(column)}"
    if not isinstance(table, dict):
        raise ParameterError(f"The key {quote_text(column)} is outside a table. Put a line [COLUMN] above it.")
    if not table:
        raise ParameterError(f"The table of {owner} is empty. Add groups such as {_EXAMPLE}.")
    names = list(table)
    nodes: dict[ValueKey, int] = {}
    for node, group in enumerate(names):
        if nodes.setdefault(_require_key(group, owner), node) != node:
            raise ParameterError(f"The group {quote_text(group)} of {owner} is defined twice; letter case is ignored.")
    parents: dict[int, int] = {}
    children: dict[int, list[int]] = {}
    for parent, (group, members) in enumerate(table.items()):
        for name in _parse_members(members, f"The group {quote_text(group)} of {owner}"):
            child = nodes.setdefault(_require_key(name, owner), len(names))
            if child == len(names):
                names.append(name)
            if child == parent:
                raise ParameterError(f"The group {quote_text(group)} of {owner} contains itself. Rename the group.")
            if child in parents:
                raise ParameterError(
                    f"{quote_text(name)} is listed in {quote_text(names[parents[child]])} and again in "
                    f"{quote_text(group)}, in {owner}. A value or group can have only one parent."
                )
            parents[child] = parent
            children.setdefault(parent, []).append(child)

    root = len(names)
    children[root] = [node for node in range(len(table)) if node not in parents]
    taxonomy = Taxonomy.from_children(root, children, names)
    reachable_names = {name for node_names in taxonomy.names for name in node_names}
    if unreachable_groups := [group for group in table if group not in reachable_names]:
        raise ParameterError(f"There is a cycle among the groups {format_names(unreachable_groups)} of {owner}.")
    return taxonomy


def _require_key(name: str, owner: str) -> ValueKey:
    key = get_value_key(name)
    if key is None:
        raise ParameterError(f"{quote_text(name)} denotes a missing cell. Remove it from the taxonomy of {owner}.")
    return key


def _parse_members(members: Any, subject: str) -> list[str]:
    """Return the names in a list. A number, Boolean or date is taken as text."""
    if isinstance(members, dict):
        raise ParameterError(
            f"{subject} is a table, but must be a list such as {_EXAMPLE}. To nest a group, list its name in another "
            'group. Quote a name that contains a dot, as in ["sepal.length"].'
        )
    if not isinstance(members, list) or not members or any(isinstance(member, list | dict) for member in members):
        raise ParameterError(f"{subject} must be a list of one or more names, such as {_EXAMPLE}.")
    return [str(member).lower() if isinstance(member, bool) else str(member) for member in members]
