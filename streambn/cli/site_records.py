"""`streambn sites`."""

from typing import Any

import click

from streambn.cli.common.options import add_client_options
from streambn.cli.common.output import format_count
from streambn.cli.common.running import call_coordinator
from streambn.client import Client


@click.group("sites")
def run_sites() -> None:
    """Retire or remove a site."""


@run_sites.command("retire")
@click.argument("name")
@add_client_options
def retire_site(name: str, **connection: Any) -> None:
    """Keep a site's counts, and stop listing it as stale. It reopens if it runs again."""
    site = call_coordinator(lambda client: client.retire_site(name), **connection)
    click.echo(f"Site {name!r} is {site.state}. The model keeps its {format_count(site.event_count, 'event')}.")


@run_sites.command("remove")
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@add_client_options
def remove_site(name: str, yes: bool, **connection: Any) -> None:
    """Drop a site's counts from the model, and refuse its state directory from now on."""
    if not yes:
        # For an unknown name there is nothing to confirm: the coordinator's refusal lists the known names.
        for site in call_coordinator(Client.get_status, **connection).sites:
            if site.name == name:
                question = f"Drop the {format_count(site.event_count, 'event')} of site {name!r} from the model?"
                click.confirm(question, abort=True, err=True)
    site = call_coordinator(lambda client: client.remove_site(name), **connection)
    click.echo(f"Removed site {name!r} and its {format_count(site.event_count, 'event')}.")
