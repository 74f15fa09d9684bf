"""`streambn export`."""

from typing import Any

import click

from streambn.cli.common.options import add_client_options, add_model_output_option, add_selection_options
from streambn.cli.common.running import call_coordinator
from streambn.count_files import check_model_output_path, is_count_file, save_counts
from streambn.protocol.selections import SelectionOptions


@click.command("export")
@add_model_output_option
@click.option(
    "--exact", is_flag=True, help="First collect every open site's exact counts, as a count file always does."
)
@add_selection_options
@add_client_options
def run_export(output: str, exact: bool, selection: SelectionOptions, **connection: Any) -> None:
    """Write a coordinator's model, or its exact counts, to a file."""
    check_model_output_path(output)
    if is_count_file(output):
        save_counts(call_coordinator(lambda client: client.get_counts(exact=exact, **selection), **connection), output)
    else:
        call_coordinator(lambda client: client.get_model(exact=exact, **selection), **connection).save(output)
    click.echo(f"Wrote {output}.")
