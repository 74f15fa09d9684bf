"""`streambn network learn`."""

from pathlib import Path
from typing import Any

import click

from streambn.cli.common.options import (
    add_duplicates_option,
    add_json_option,
    add_source_options,
    create_columns_option,
)
from streambn.cli.common.output import format_count, print_json
from streambn.errors import quote_text
from streambn.network_learning.learning_options import (
    DEFAULT_BINS,
    DEFAULT_CELLS_PER_VARIABLE,
    DEFAULT_MAX_CELLS,
    DEFAULT_MAX_STATES,
    DEFAULT_SAMPLE_SIZE,
    LearnOptions,
)
from streambn.networks.network import Network
from streambn.networks.structure.names import SCORES, STRUCTURES
from streambn.tables.read_options import ReadOptions


@click.command("learn")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--output",
    "-o",
    required=True,
    type=Path,
    metavar="FILE.toml",
    help="The network file to write. An edited one is backed up.",
)
@click.option("--target", metavar="COLUMN", help="The column to be predicted.")
@click.option(
    "--structure",
    type=click.Choice(STRUCTURES, case_sensitive=False),
    show_default="hill-climb, or what predicts --target best",
    help="How the arcs are chosen.",
)
@click.option(
    "--score",
    type=click.Choice(SCORES, case_sensitive=False),
    show_default="loo",
    help="What hill-climb and ban maximise.",
)
@click.option("--max-parents", type=int, help="The maximum number of parents of a variable.")
@click.option(
    "--max-cells",
    type=int,
    show_default=f"{DEFAULT_MAX_CELLS:,}, or {DEFAULT_CELLS_PER_VARIABLE} per variable if that is more",
    help="The maximum size of the CPDs.",
)
@click.option(
    "--require-arc", nargs=2, multiple=True, metavar="PARENT CHILD", help="An arc that the network must have."
)
@click.option("--forbid-arc", nargs=2, multiple=True, metavar="PARENT CHILD", help="An arc that it must not have.")
@click.option("--start", metavar="NETWORK", help="Keep this network's variables and states, and improve its arcs.")
@create_columns_option("--include", "Use only these columns, even if they look constant or like identifiers.")
@create_columns_option("--exclude", "Ignore these columns.")
@create_columns_option("--categorical", "Make states of these columns' values, such as zip codes, instead of bins.")
@click.option("--max-states", default=DEFAULT_MAX_STATES, help="How many of a column's values become states.")
@click.option("--bins", default=DEFAULT_BINS, help="The number of equal-frequency bins. The tails get further bins.")
@click.option("--timezone", metavar="NAME", show_default="UTC", help="The time zone of hours, weekdays and months.")
@click.option(
    "--sample-size",
    type=int,
    show_default=f"{DEFAULT_SAMPLE_SIZE:,}, or fewer for a very wide table",
    help="The number of rows to sample.",
)
@click.option("--seed", default=0, help="The seed of the sample.")
@add_source_options
@add_duplicates_option
@add_json_option
def run_learn(
    sources: tuple[str, ...],
    output: Path,
    start: str | None,
    format: str | None,
    encoding: str,
    duplicates: str | None,
    unobserved: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Learn a network's variables, states and arcs from raw events.

    Each SOURCE is a file, a directory, an s3:// URL, or - for standard input. The output has no CPDs: review it, then
    pass it to `streambn fit` or `streambn coordinator`.
    """
    from streambn.model import load_network
    from streambn.network_learning.encoding import describe_omissions
    from streambn.network_learning.learning import learn_draft

    read_options = ReadOptions(format, encoding, unobserved, duplicates=duplicates)
    network = None if start is None else load_network(start)
    draft = learn_draft(sources, LearnOptions(start=network, **options), read_options, output)
    changes = {}
    if network is not None:
        changes = {"added": _subtract_arcs(draft.network, network), "removed": _subtract_arcs(network, draft.network)}
    counts = {
        "variable": draft.network.variable_count,
        "arc": sum(map(len, draft.network.parent_indices)),
        "cell": draft.network.cell_count,
    }
    if as_json:
        counts |= {"row": draft.row_count, "sampled_row": draft.sampled_row_count}
        sizes = {f"{noun}_count": count for noun, count in counts.items()}
        summary = {"structure": draft.structure, "log_losses": draft.losses, "left_out": draft.omissions}
        print_json(sizes | summary | {f"{change}_arcs": arcs for change, arcs in changes.items()})
        return
    for line in (*describe_omissions(draft.omissions), *draft.describe_losses()):
        click.echo(line)
    for change, arcs in changes.items():
        for parent, child in arcs:
            click.echo(f"{change.capitalize()} the arc {quote_text(parent)} -> {quote_text(child)}.")
    totals = ", ".join(format_count(count, noun) for noun, count in counts.items())
    click.echo(f"Wrote {output} from {draft.sampled_row_count:,} of {format_count(draft.row_count, 'row')}: {totals}.")


def _subtract_arcs(network: Network, other: Network) -> list[tuple[str, str]]:
    """Return the arcs of `network` that `other`, which has the same variables, lacks."""
    return [
        (parent, child)
        for child, parents in network.parents.items()
        for parent in parents
        if parent not in other.parents[child]
    ]
