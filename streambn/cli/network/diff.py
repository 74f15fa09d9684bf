"""`streambn network diff`, and what `streambn network migrate` shares with it."""

import click

from streambn.answers import MigrationPlan
from streambn.cli.common.options import add_json_option
from streambn.cli.common.output import print_json, print_table
from streambn.model import load_network
from streambn.networks.migration.matching import create_migration
from streambn.networks.migration.plan import create_plan

add_rename_option = click.option(
    "--rename",
    "renames",
    multiple=True,
    metavar="OLD=NEW",
    help="A renamed variable, or a state as VAR:OLD=NEW. States that are renamed to one are merged. Repeatable.",
)


@click.command("diff")
@click.argument("old")
@click.argument("new")
@add_rename_option
@add_json_option
def run_diff(old: str, new: str, renames: tuple[str, ...], as_json: bool) -> None:
    """List the differences between the networks OLD and NEW, and what a migration would do to the counts."""
    plan = create_plan(create_migration(load_network(old), load_network(new), renames))
    if as_json:
        print_json(plan)
    else:
        print_plan(plan)


def print_plan(plan: MigrationPlan) -> None:
    if not plan.changes:
        click.echo("The networks have the same variables, states, parents and settings.")
        return
    rows = [[change.variable or "", change.effect, change.description] for change in plan.changes]
    print_table([["Variable", "Counts", "Change"], *rows], text_column_count=3)
    click.echo("\nAll other counts are kept.")
    if any(change.effect == "restarted" for change in plan.changes):
        click.echo(f"The prior of a restarted CPD is worth {plan.prior_events:g} events per row.")
