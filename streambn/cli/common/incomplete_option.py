"""The option of the commands that count events."""

import click

from streambn.tables.read_options import INCOMPLETE

add_incomplete_option = click.option(
    "--incomplete",
    type=click.Choice(INCOMPLETE),
    default="em",
    help="For a family with a missing value: add its expected counts, or skip it, which is faster but biased unless "
    "values are missing completely at random.",
)
