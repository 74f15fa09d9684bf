"""`streambn aws down`."""

from pathlib import Path

import click

from streambn.cli.aws.shared_options import (
    add_cidr_option,
    add_deployment_options,
    add_yes_option,
    create_absence_error,
    get_key_root,
)
from streambn.cli.common.output import format_count
from streambn.errors import ParameterError, format_names
from streambn.infra.aws_api import AwsRegion
from streambn.infra.deployment import Deployment, list_deployment_names
from streambn.infra.keys import read_public_keys
from streambn.infra.teardown import admit_clients, delete_deployment, find_inventory, save_model
from streambn.networks.formats.files import check_network_output_path
from streambn.protocol.dealer import validate_duration


@click.command("down")
@add_deployment_options
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    show_default="NAME-model.toml",
    help="Where to save the model. If the file exists, a numbered name beside it is used.",
)
@click.option("--discard-model", is_flag=True, help="Do not save the model.")
@click.option("--timeout", default=60.0, metavar="SECONDS", help="How long to wait for the exact model.")
@add_cidr_option("Replace the coordinator's allowed ranges first, if this machine's address has changed.")
@add_yes_option
def run_down(
    name: str,
    region: str | None,
    output: Path | None,
    discard_model: bool,
    timeout: float,
    cidrs: tuple[str, ...],
    yes: bool,
) -> None:
    """Save the exact model, and delete a deployment. Repeat the command to finish an interrupted run."""
    validate_duration("--timeout", timeout)
    if output and discard_model:
        raise ParameterError("--output cannot be combined with --discard-model.")
    aws, output = AwsRegion(region), output or Path(f"{name}-model.toml")
    if not (inventory := find_inventory(aws, name)):
        error = create_absence_error(aws, name)
        # A script with the wrong --region must not conclude that the billing has ended.
        if any(other_name == name for _, other_name in list_deployment_names(aws)):
            raise error
        click.echo(str(error))
        return
    if cidrs and inventory.deployment and inventory.deployment.settings.connect:
        raise ParameterError(f"--allow-cidr applies to a deployment with a coordinator, and {name!r} has only sites.")
    must_save = inventory.has_unsaved_counts and not discard_model
    if must_save:
        check_network_output_path(output)
        click.echo("The exact model will be saved first.")
    else:
        click.echo("The model will not be saved." if discard_model else "No instance holds counts to save.")
    if inventory.deployment and (joined_sites := _list_joined_sites(aws, inventory.deployment)):
        click.echo(f"{format_names(joined_sites)} of other deployments will lose the coordinator, and stay billed.")
    if not yes:
        question = f"Delete {name!r} in {aws.name}, with {format_count(len(inventory.instances), 'instance')}?"
        click.confirm(question, abort=True, err=True)
    if must_save:
        if cidrs:
            admit_clients(aws, inventory, cidrs)
        click.echo(f"Wrote {save_model(aws, inventory, output, get_key_root(), timeout)}.")
    delete_deployment(aws, inventory, get_key_root())
    click.echo(f"Deleted the deployment {name!r} in {aws.name}.")


def _list_joined_sites(aws: AwsRegion, deployment: Deployment) -> list[str]:
    if deployment.settings.connect:
        return []
    other_keys = read_public_keys(aws, deployment.name).keys() - set(deployment.settings.nodes)
    return sorted(key_name for key_name in other_keys if not key_name.endswith("-admin"))
