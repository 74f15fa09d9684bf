"""What the `streambn aws` commands share."""

import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from streambn.cli.common.options import combine_options
from streambn.infra.aws_api import AwsRegion, DeploymentError
from streambn.infra.connection import Connection
from streambn.infra.deployment import DASHBOARD_PORT, Deployment, list_deployment_names
from streambn.infra.instances import Instance, find_coordinator
from streambn.infra.settings import parse_cidrs, validate_deployment_name

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _check_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    validate_deployment_name(name)
    return name


def add_deployment_options(command: _Command) -> _Command:
    return combine_options(
        click.option("--name", required=True, callback=_check_name, help="The deployment's name in its region."),
        click.option("--region", show_default="from the AWS configuration", help="The AWS region."),
    )(command)


def add_cidr_option(help_text: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--allow-cidr",
        "cidrs",
        multiple=True,
        callback=lambda context, parameter, texts: parse_cidrs(texts),
        metavar="CIDR",
        help=help_text,
    )


def add_yes_option(command: _Command) -> _Command:
    return click.option("--yes", is_flag=True, help="Do not ask for confirmation.")(command)


def get_key_root() -> Path:
    """Return the directory that holds each deployment's key directory."""
    return Path(click.get_app_dir("streambn"), "aws")


def format_client_options(connection: Connection) -> str:
    return shlex.join(["--connect", connection.endpoint, "--keys", str(connection.key_directory)])


def print_tunnel_command(deployment: Deployment, instances: list[Instance]) -> None:
    if deployment.has_dashboard and (coordinator := find_coordinator(instances)):
        click.echo(
            f"The dashboard is at http://127.0.0.1:{DASHBOARD_PORT} while this runs:\n"
            f"  aws ssm start-session --region {deployment.region} --target {coordinator.instance_id} --document-name "
            f"AWS-StartPortForwardingSession --parameters portNumber={DASHBOARD_PORT},localPortNumber={DASHBOARD_PORT}"
        )


def format_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def create_absence_error(aws: AwsRegion, name: str) -> DeploymentError:
    others = ", ".join(f"{other_name!r} in {region}" for region, other_name in list_deployment_names(aws))
    return DeploymentError(
        f"{aws.name} has no deployment {name!r}." + (f" The account has {others}." if others else "")
    )
