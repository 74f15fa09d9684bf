"""`streambn compare`."""

from typing import Any

import click

from streambn.answers import CellChange, Comparison, describe_window
from streambn.cli.common.options import add_client_options, add_json_option, add_selection_options
from streambn.cli.common.output import escape_text, format_count, print_json
from streambn.cli.common.running import call_coordinator
from streambn.errors import format_names
from streambn.limits import DEFAULT_MIN_DIVERGENCE
from streambn.protocol.selections import SelectionOptions

_MAX_PRINTED_CELLS = 3


@click.command("compare")
@click.argument("paths", metavar="[BEFORE.parquet AFTER.parquet]", nargs=-1)
@add_selection_options
@click.option(
    "--min-divergence", default=DEFAULT_MIN_DIVERGENCE, metavar="NATS", help="The smallest divergence that is a change."
)
@add_json_option
@add_client_options
def run_compare(
    paths: tuple[str, ...], selection: SelectionOptions, min_divergence: float, as_json: bool, **connection: Any
) -> None:
    """Show which CPDs differ between a selection and all other events, or between two count files.

    \b
    streambn compare --since 1h
    streambn compare --site east
    streambn compare january.parquet february.parquet
    """
    if len(paths) != (0 if selection else 2):
        raise click.UsageError("Give either two count files, or a selection with --site, --since or --until.")
    if selection:
        comparison = call_coordinator(
            lambda client: client.compare_selection(min_divergence=min_divergence, **selection), **connection
        )
    else:
        from streambn.count_files import load_counts
        from streambn.networks.change_tests import compare_counts

        comparison = compare_counts(*map(load_counts, paths), min_divergence=min_divergence)
    if as_json:
        print_json(comparison)
    else:
        _print_comparison(comparison, paths)


def _print_comparison(comparison: Comparison, paths: tuple[str, ...]) -> None:
    after = format_count(comparison.after_event_count, "event")
    if comparison.window:
        rest = format_count(comparison.before_event_count, "other event")
        click.echo(f"Compared the {after} {describe_window(comparison.window)} with the {rest}.")
    else:
        click.echo(f"Compared the {after} of {paths[1]} with the {comparison.before_event_count:,} of {paths[0]}.")
    changes = [variable for variable in comparison.variables if variable.is_changed]
    click.echo(f"{len(changes) or 'None'} of {format_count(len(comparison.variables), 'variable')} changed.")
    for change in changes:
        p_value = f"p = {change.p_value:.2g}" if change.p_value > 1e-9 else "p < 1e-09"
        click.echo(f"\n{escape_text(change.name)} changed, with a divergence of {change.divergence:.3g} ({p_value}).")
        for cell in change.cells[:_MAX_PRINTED_CELLS]:
            click.echo(f"  {_describe_cell(change.name, cell)}")
    if comparison.stale_sites:
        click.echo(f"Events of the sites {format_names(comparison.stale_sites)} may be missing or counted late.")


def _describe_cell(variable: str, cell: CellChange) -> str:
    event, *terms = (escape_text(f"{name}={state}") for name, state in {variable: cell.state, **cell.given}.items())
    condition = f" | {', '.join(terms)}" if terms else ""
    # A probability near 1 needs more digits to show its distance from 1.
    before, after = (f"{value:.{6 if value > 0.99 else 3}g}" for value in (cell.before, cell.after))
    direction = "rose" if cell.after > cell.before else "fell"
    return f"P({event}{condition}) {direction} from {before} to {after}, in {format_count(cell.after_count, 'event')}."
