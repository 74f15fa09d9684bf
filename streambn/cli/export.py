"""`streambn export`."""

from typing import Any

import click

from streambn.cli.common.options import add_client_options
from streambn.cli.common.running import call_coordinator
from streambn.networks.formats.files import check_network_output_path


@click.command("export")
@click.option("--output", "-o", required=True, metavar="FILE", help="The network file. Its extension picks the format.")
@click.option("--exact", is_flag=True, help="First collect every open site's exact counts.")
@add_client_options
def run_export(output: str, exact: bool, **connection: Any) -> None:
    """Write a coordinator's current model to a file."""
    check_network_output_path(output)
    call_coordinator(lambda client: client.get_model(exact=exact), **connection).save(output)
    click.echo(f"Wrote {output}.")
