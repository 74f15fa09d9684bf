"""`streambn history`."""

from typing import Any

import click

from streambn.answers import format_time
from streambn.cli.common.options import add_client_options, add_json_option
from streambn.cli.common.output import format_count, print_json, print_table
from streambn.cli.common.running import call_coordinator
from streambn.client import Client
from streambn.durations import format_duration
from streambn.errors import format_names


@click.group("history")
def run_history() -> None:
    """List or add the records of every site's exact counts, which --since and --until select from."""


@run_history.command("list")
@add_json_option
@add_client_options
def list_records(as_json: bool, **connection: Any) -> None:
    """Show the history records, oldest first."""
    history = call_coordinator(Client.get_history, **connection)
    if as_json:
        print_json(history)
        return
    if history.records:
        rows = [
            [format_time(record.time), format_names(record.unanswered_sites), f"{record.event_count:,}"]
            for record in history.records
        ]
        print_table([["Time", "Sites with earlier counts", "Events"], *rows], text_column_count=2)
    schedule = f"One is added every {format_duration(history.interval)}" if history.interval else "None is scheduled"
    click.echo(f"{format_count(len(history.records), 'record')} in {history.size:,} bytes. {schedule}.")
    if history.thinned_count:
        click.echo(f"Staying under --history-size has cost {format_count(history.thinned_count, 'record')}.")


@run_history.command("record")
@add_json_option
@add_client_options
def add_record(as_json: bool, **connection: Any) -> None:
    """Record every site's exact counts now."""
    record = call_coordinator(Client.record_history, **connection)
    if as_json:
        print_json(record)
        return
    click.echo(f"Added the record {format_time(record.time)} with {format_count(record.event_count, 'event')}.")
    if record.unanswered_sites:
        click.echo(f"The sites {format_names(record.unanswered_sites)} did not answer, and keep their last counts.")
