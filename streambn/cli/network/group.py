"""`streambn network`."""

from itertools import product
from pathlib import Path

import click

from streambn.cli.common.options import add_json_option
from streambn.cli.common.output import escape_text, format_count, print_json, print_table
from streambn.cli.network.diff import run_diff
from streambn.cli.network.learn import run_learn
from streambn.cli.network.migrate import run_migrate
from streambn.errors import NetworkError
from streambn.model import read_network_source
from streambn.networks.cpds import get_cpd_rows
from streambn.networks.drawing.svg import draw_svg
from streambn.networks.formats.files import check_network_output_path, write_network_file
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher
from streambn.tables.output.files import open_output_file

_MAX_LISTED_STATES = 6


@click.group("network")
def run_network() -> None:
    """Work with network files."""


run_network.add_command(run_diff)
run_network.add_command(run_learn)
run_network.add_command(run_migrate)


@run_network.command("show")
@click.argument("source", metavar="NETWORK")
@click.argument("variable", required=False)
@click.option("--svg", "svg_path", type=Path, metavar="FILE", help="Also draw the graph in this file.")
@add_json_option
def show_network(source: str, variable: str | None, svg_path: Path | None, as_json: bool) -> None:
    """Describe NETWORK, or print the CPD of one VARIABLE."""
    network, cpds = read_network_source(source)
    index = None if variable is None else NameMatcher(network).match_variable(variable)
    if svg_path is not None:
        with open_output_file(svg_path, NetworkError) as file:
            file.write(draw_svg(network, index).encode())
        click.echo(f"Wrote {svg_path}.", err=True)
    if index is None and as_json:
        print_json(_describe_network(network, cpds))
    elif index is None:
        _print_summary(network, cpds)
    elif as_json:
        rows = None if cpds is None else get_cpd_rows(network, cpds, index).tolist()
        parent_states = [network.states[network.variables[parent]] for parent in network.parent_indices[index]]
        print_json(_describe_variable(network, index) | {"parent_states": parent_states, "cpd": rows})
    else:
        _print_cpd(network, cpds, index)


@run_network.command("convert")
@click.argument("source", metavar="NETWORK")
@click.argument("output_argument", metavar="[FILE]", required=False)
@click.option("--output", "-o", metavar="FILE", help="The new network file, unless it is the second argument.")
def convert_network(source: str, output_argument: str | None, output: str | None) -> None:
    """Write NETWORK in the format of FILE's extension.

    The extensions are .bif, .toml, .xmlbif (or .bifxml, .xml), .net, .xdsl and .uai, optionally followed by .gz.
    """
    paths = [path for path in (output_argument, output) if path is not None]
    if len(paths) != 1:
        raise click.UsageError("Give one output file, either with --output or as the second argument.")
    check_network_output_path(paths[0])
    write_network_file(paths[0], *read_network_source(source))
    click.echo(f"Wrote {paths[0]}.")


def _count_arcs(network: Network) -> int:
    return sum(map(len, network.parent_indices))


def _count_parameters(network: Network) -> int:
    """Return the number of free parameters: each CPD row has one fewer than it has cells."""
    cell_counts = network.cell_offsets[1:] - network.cell_offsets[:-1]
    return network.cell_count - int((cell_counts // network.state_counts).sum())


def _describe_variable(network: Network, variable: int) -> dict[str, object]:
    name = network.variables[variable]
    return {"name": name, "states": network.states[name], "parents": network.parents[name]}


def _describe_network(network: Network, cpds: FloatArray | None) -> dict[str, object]:
    return {
        "variable_count": network.variable_count,
        "arc_count": _count_arcs(network),
        "cell_count": network.cell_count,
        "parameter_count": _count_parameters(network),
        "has_cpds": cpds is not None,
        "variables": [_describe_variable(network, variable) for variable in range(network.variable_count)],
    }


def _format_states(states: tuple[str, ...]) -> str:
    listed_states = ", ".join(states[:_MAX_LISTED_STATES])
    return listed_states if len(states) <= _MAX_LISTED_STATES else f"{listed_states}, ... ({len(states):,})"


def _print_summary(network: Network, cpds: FloatArray | None) -> None:
    counts = {
        "variable": network.variable_count,
        "arc": _count_arcs(network),
        "cell": network.cell_count,
        "free parameter": _count_parameters(network),
    }
    sizes = ", ".join(format_count(count, noun) for noun, count in counts.items())
    click.echo(f"{sizes}, {'no' if cpds is None else 'with'} CPDs\n")
    rows = [
        [name, _format_states(network.states[name]), ", ".join(network.parents[name])] for name in network.variables
    ]
    print_table([["Variable", "States", "Parents"], *rows], text_column_count=3)


def _print_cpd(network: Network, cpds: FloatArray | None, variable: int) -> None:
    name = network.variables[variable]
    parents, states = network.parents[name], network.states[name]
    condition = f" | {', '.join(map(escape_text, parents))}" if parents else ""
    click.echo(f"P({escape_text(name)}{condition})\n")
    if cpds is None:
        click.echo(f"The file has no CPDs. The states are {', '.join(map(escape_text, states))}.")
        return
    configurations = product(*(network.states[parent] for parent in parents))
    rows = [
        [*configuration, *(f"{probability:.6g}" for probability in row)]
        for configuration, row in zip(configurations, get_cpd_rows(network, cpds, variable).tolist(), strict=True)
    ]
    print_table([[*parents, *states], *rows], text_column_count=len(parents))
