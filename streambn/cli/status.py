"""`streambn status`."""

from typing import Any

import click

from streambn.answers import SiteStatus, Status, VariableStatus, format_time
from streambn.cli.common.options import add_client_options, add_json_option
from streambn.cli.common.output import format_count, print_json, print_table
from streambn.cli.common.running import call_coordinator
from streambn.client import Client
from streambn.durations import format_duration
from streambn.errors import format_names

_MAX_LISTED_VARIABLES = 10


@click.command("status")
@click.option("--all-variables", is_flag=True, help="List every variable, not only those with the least data.")
@add_json_option
@add_client_options
def run_status(all_variables: bool, as_json: bool, **connection: Any) -> None:
    """Show a coordinator's events, traffic and sites, and which variables lack data."""
    status = call_coordinator(Client.get_status, **connection)
    if as_json:
        print_json(status)
        return
    click.echo(
        f"{format_count(status.event_count, 'event')} from {format_count(len(status.sites), 'site')}, "
        f"{format_count(status.rejected_count, 'rejected row')}"
    )
    if status.restored_time:
        click.echo(f"Restored to the backup of {format_time(status.restored_time)}")
    if status.half_life:
        click.echo(f"Half-life {format_duration(status.half_life)}: {status.weighted_event_count:,.1f} weighted events")
    click.echo()
    print_table(
        [
            ["Traffic since start", "Updates", "Bytes"],
            ["From sites", f"{status.updates_up:,}", f"{status.bytes_up:,}"],
            ["To sites", f"{status.updates_down:,}", f"{status.bytes_down:,}"],
        ]
    )
    if status.sites:
        click.echo()
        header = ["Site", "State", "Events", "Rejected", "Last report"]
        print_table([header, *map(_format_site, status.sites)], text_column_count=2)
    for site in status.sites:
        if site.held_file_count:
            held_files = format_count(site.held_file_count, "file")
            click.echo(f"Site {site.name!r} holds {held_files} uncounted. Its log has the reason and the remedies.")
    if status.network_version:
        _print_migration(status)
    if status.event_count or all_variables:
        _print_variables(status.variables, all_variables)


def _print_migration(status: Status) -> None:
    click.echo(f"\nThe network is at version {status.network_version}.")
    for time in sorted({variable.counted_since for variable in status.variables if variable.counted_since}):
        names = [variable.name for variable in status.variables if variable.counted_since == time]
        click.echo(f"Counted since {format_time(time)}: {format_names(names)}.")
    outdated_sites = [site for site in status.sites if site.network_version < status.network_version]
    if names := [site.name for site in outdated_sites if site.state in ("open", "stale")]:
        click.echo(f"Sites that have yet to follow: {format_names(names)}.")
    for site in status.sites:
        if site.unobserved_variables:
            click.echo(
                f"Site {site.name!r} treats {format_names(site.unobserved_variables)} as unobserved: its sources "
                "lack a new column of each family."
            )


def _format_site(site: SiteStatus) -> list[str]:
    age = "before restart" if site.seconds_since_report is None else f"{site.seconds_since_report:,.1f} s ago"
    return [site.name, site.state, f"{site.event_count:,}", f"{site.rejected_count:,}", age]


def _print_variables(variables: list[VariableStatus], all_variables: bool) -> None:
    listed = variables
    if not all_variables:
        incomplete = [v for v in variables if v.skipped_share or v.imputed_share or v.empty_row_share]
        incomplete.sort(key=lambda v: (v.skipped_share + v.imputed_share, v.empty_row_share), reverse=True)
        listed = incomplete[:_MAX_LISTED_VARIABLES]
    click.echo()
    if not listed:
        click.echo("No variable has incomplete events or CPD rows without data.")
        return
    rows = [[v.name, f"{v.skipped_share:.1%}", f"{v.imputed_share:.1%}", f"{v.empty_row_share:.1%}"] for v in listed]
    print_table([["Variable", "Events skipped", "Events imputed", "CPD rows without data"], *rows])
    if len(listed) < len(variables):
        click.echo(f"These {len(listed)} of {len(variables):,} variables have the least data; see --all-variables.")
