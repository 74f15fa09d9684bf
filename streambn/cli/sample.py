"""`streambn sample`."""

from collections.abc import Iterator
from typing import Any

import click

from streambn.cli.common.output import format_count, show_progress
from streambn.model import load_model
from streambn.tables.output.writers import write_tables
from streambn.tables.read_options import FORMATS


@click.command("sample")
@click.argument("network")
@click.option("--events", "event_count", type=click.IntRange(min=0), required=True, help="The number of events.")
@click.option("--output", "-o", required=True, metavar="FILE", help="The event file, or - for standard output.")
@click.option(
    "--format", type=click.Choice(FORMATS, case_sensitive=False), help="The format, if the extension does not give it."
)
@click.option("--seed", type=click.IntRange(min=0), help="Makes the events reproducible.")
def run_sample(network: str, event_count: int, output: str, format: str | None, seed: int | None) -> None:
    """Write independent events sampled from NETWORK's own CPDs."""
    tables = load_model(network).sample_event_batches(event_count, seed)
    if output == "-":
        write_tables(tables, output, format)
        return

    with show_progress("Sampling", event_count) as report_progress:

        def track_tables() -> Iterator[Any]:
            written_count = 0
            for table in tables:
                yield table
                report_progress(written_count := written_count + table.num_rows)

        write_tables(track_tables(), output, format)
    click.echo(f"Wrote {format_count(event_count, 'event')} to {output}.", err=True)
