"""`streambn backup`."""

import click

from streambn.answers import format_time
from streambn.backups import create_backup


@click.command("backup")
@click.option("--state-dir", required=True, metavar="DIR", help="The state directory of a coordinator or a site.")
@click.option("--output", required=True, metavar="DIR", help="The directory to create.")
def run_backup(state_dir: str, output: str) -> None:
    """Copy a state directory consistently, also while its service runs. To restore, use the copy as --state-dir."""
    click.echo(f"Wrote {output} with the state of {format_time(create_backup(state_dir, output))}.")
