"""`streambn aws`."""

import click

from streambn.cli.aws.down import run_down
from streambn.cli.aws.inspection import show_logs, show_status
from streambn.cli.aws.instance import run_instance
from streambn.cli.aws.up import run_up


@click.group("aws", commands=[run_up, show_status, show_logs, run_down, run_instance])
def run_aws() -> None:
    """Deploy a coordinator and sites to EC2, watch them, and remove them.

    Credentials come from AWS's usual sources, such as AWS_PROFILE.
    """
