"""The TOML form of a network: one table per variable, with its states, parents, settings and optionally CPD."""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import tomli_w

from streambn.errors import LimitError, NetworkError, format_names, format_suggestion, quote_text
from streambn.networks.cpds import describe_row, get_cpd_rows, get_row_layout, validate_cpds
from streambn.networks.formats.quotas import MAX_DEPTH
from streambn.networks.formats.scanner import ENCODING_MESSAGE, create_line_error
from streambn.networks.formats.toml_limits import check_toml_limits
from streambn.networks.network import FloatArray, Network
from streambn.networks.variable_settings import NO_SETTINGS, VariableSettings

_SETTING_KEYS = VariableSettings.__struct_fields__
_VARIABLE_KEYS = ("states", "parents", *_SETTING_KEYS, "cpd")
_INDENT = "    "
_MAX_LINE_LENGTH = 120
# In a larger network, the comments that name each row's parent states could exceed the limit on a file's size.
_MAX_LABELLED_CELLS = 2**17


def parse_toml(data: bytes) -> tuple[Network, FloatArray | None]:
    """Return the network in `data`, and its CPDs unless no variable has one."""
    check_toml_limits(data)
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise create_line_error(error.object.count(b"\n", 0, error.start) + 1, ENCODING_MESSAGE) from None
    except RecursionError:
        raise LimitError(f"The nesting depth is above the limit of {MAX_DEPTH}.") from None
    except ValueError as error:
        raise NetworkError(f"The text is not valid TOML: {error}.") from None
    _check_keys(document, ["variables"], "The file")
    tables = document.get("variables")
    if not isinstance(tables, dict):
        raise NetworkError("The file must have a [variables.NAME] table for each variable.")
    states, parents, settings = {}, {}, {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise NetworkError(f"Variable {quote_text(name)} must be a table with the key 'states'.")
        _check_keys(table, _VARIABLE_KEYS, f"Variable {quote_text(name)}")
        states[name] = _parse_names(table, "states", name)
        parents[name] = _parse_names(table, "parents", name)
        settings[name] = VariableSettings(**{key: _parse_name(table[key]) for key in _SETTING_KEYS if key in table})
    network = Network(states, parents, settings=settings)
    if not any("cpd" in table for table in tables.values()):
        return network, None
    values = [value for index, table in enumerate(tables.values()) for value in _parse_cpd(network, index, table)]
    return network, validate_cpds(network, values)


def format_toml(
    network: Network,
    cpds: FloatArray | None,
    file_comments: Sequence[str] = (),
    variable_comments: Mapping[str, str] | None = None,
) -> str:
    """Return the text of a TOML network file. Each comment takes one line, whatever characters it has.

    >>> print(format_toml(Network({"rain": ["no", "yes"]}), None, variable_comments={"rain": "At noon."}), end="")
    # At noon.
    [variables.rain]
    states = ["no", "yes"]
    """
    sections = [list(map(_format_comment, file_comments))] if file_comments else []
    for variable, name in enumerate(network.variables):
        comment = (variable_comments or {}).get(name)
        lines = [_format_comment(comment)] if comment else []
        lines.append(tomli_w.dumps({"variables": {name: {}}}).removesuffix("\n"))
        lines += _format_names_array("states", network.states[name])
        if network.parents[name]:
            lines += _format_names_array("parents", network.parents[name])
        settings = network.settings.get(name, NO_SETTINGS).get_values()
        lines += (f"{key} = {_format_string(value)}" for key, value in settings.items())
        if cpds is not None:
            lines += _format_cpd(network, cpds, variable)
        sections.append(lines)
    return "\n\n".join(map("\n".join, sections)) + "\n"


def _format_string(text: str) -> str:
    return tomli_w.dumps({"key": text}).removeprefix("key = ").removesuffix("\n")


def _format_comment(text: str) -> str:
    """Escape line breaks, which would end the comment, and the control characters that TOML forbids in one."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    return f"# {text}".rstrip()


def _format_names_array(key: str, names: Sequence[str]) -> list[str]:
    """Return the array on one line if it fits, else on as few indented lines as possible."""
    items = list(map(_format_string, names))
    line = f"{key} = [{', '.join(items)}]"
    if len(line) <= _MAX_LINE_LENGTH:
        return [line]
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(f" {item},") <= _MAX_LINE_LENGTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{_INDENT}{item},")
    return [f"{key} = [", *lines, "]"]


def _format_cpd(network: Network, cpds: FloatArray, variable: int) -> list[str]:
    # A list of finite floats has the same syntax in Python and TOML.
    rows = list(map(repr, get_cpd_rows(network, cpds, variable).tolist()))
    parents = network.parents[network.variables[variable]]
    if not parents:
        return [f"cpd = {rows[0]}"]
    lines = [f"{_INDENT}{row}," for row in rows]
    if network.cell_count <= _MAX_LABELLED_CELLS:
        conditions = [[f"{parent} = {state}" for state in network.states[parent]] for parent in parents]
        labels = (_format_comment(", ".join(row)[:_MAX_LINE_LENGTH]) for row in product(*conditions))
        lines = [f"{line}  {label}" for line, label in zip(lines, labels, strict=True)]
    return ["cpd = [", *lines, "]"]


def _check_keys(table: dict[str, Any], allowed_keys: Sequence[str], owner: str) -> None:
    for key in table:
        if key not in allowed_keys:
            raise NetworkError(
                f"{owner} has the unknown key {quote_text(key)}.{format_suggestion(key, allowed_keys)} "
                f"The allowed keys are {format_names(allowed_keys)}."
            )


def _parse_names(table: dict[str, Any], key: str, variable_name: str) -> list[str]:
    values = table.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str | int | float) for value in values):
        raise NetworkError(f'The {key} of {quote_text(variable_name)} must be a list of names, such as ["a", "b"].')
    return [_parse_name(value) for value in values]


def _parse_name(value: Any) -> Any:
    """Return a number or Boolean as the text that it was typed as."""
    return str(value).lower() if isinstance(value, int | float) else value


def _parse_cpd(network: Network, variable: int, table: dict[str, Any]) -> list[float]:
    name = quote_text(network.variables[variable])
    if "cpd" not in table:
        raise NetworkError(f"Variable {name} has no cpd. Give one for every variable or for none.")
    rows = table["cpd"]
    if not isinstance(rows, list) or not any(isinstance(row, list) for row in rows):
        rows = [rows]
    offsets = get_row_layout(network).offsets
    row_count, state_count = offsets[variable + 1] - offsets[variable], network.state_counts[variable]
    if len(rows) != row_count:
        raise NetworkError(f"The cpd of {name} needs {row_count} rows, one per parent configuration, not {len(rows)}.")
    for configuration, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != state_count or not set(map(type, row)) <= {int, float}:
            description = describe_row(network, variable, configuration)
            raise NetworkError(f"The {description} must be a list of {state_count} numbers.")
    return [value for row in rows for value in row]
