"""`streambn network migrate`."""

from typing import Any

import click

from streambn.answers import MigrationResult
from streambn.cli.common.options import add_client_options, add_json_option
from streambn.cli.common.output import print_json
from streambn.cli.common.running import call_coordinator
from streambn.cli.network.diff import add_rename_option, print_plan
from streambn.model import Model, read_network_source


@click.command("migrate")
@click.argument("new")
@add_rename_option
@click.option("--dry-run", is_flag=True, help="Only show the plan.")
@click.option("--yes", is_flag=True, help="Do not ask before discarding counts.")
@add_json_option
@add_client_options
def run_migrate(new: str, renames: tuple[str, ...], dry_run: bool, yes: bool, as_json: bool, **connection: Any) -> None:
    """Change a running coordinator's network to NEW. Its sites follow, and convert their counts."""
    network, cpds = read_network_source(new)
    source = network if cpds is None else Model(network, cpds)

    def request_migration(**options: Any) -> MigrationResult:
        return call_coordinator(lambda client: client.migrate_network(source, renames=renames, **options), **connection)

    result = request_migration(dry_run=True)
    if not as_json:
        print_plan(result)
    if result.changes and not dry_run:
        if result.discards_counts and not yes and not as_json:
            yes = click.confirm("This discards counts. Migrate?", abort=True, err=True)
        result = request_migration(yes=yes, base_version=result.version)
    if as_json:
        print_json(result)
    elif result.is_applied:
        click.echo(f"Migrated to version {result.version} of the network.")
        if result.count_file:
            click.echo(f"The coordinator keeps the previous version's counts in {result.count_file}.")
