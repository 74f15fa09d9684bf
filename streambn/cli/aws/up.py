"""`streambn aws up`."""

import shlex
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streambn.cli.aws.instance import SIMULATED_EVENTS_PER_SECOND
from streambn.cli.aws.shared_options import (
    add_cidr_option,
    add_deployment_options,
    add_yes_option,
    format_client_options,
    format_time,
    get_key_root,
    print_tunnel_command,
)
from streambn.cli.common.incomplete_option import add_incomplete_option
from streambn.cli.common.options import add_accuracy_options, add_prior_options, add_source_options
from streambn.cli.common.output import escape_text, format_count, print_table
from streambn.coordinator.settings import Settings as CoordinatorSettings
from streambn.errors import ParameterError, format_names
from streambn.events.encoder import EventEncoder
from streambn.infra.aws_api import AwsRegion
from streambn.infra.connection import wait_for_sites
from streambn.infra.deployment import COORDINATOR_PORT
from streambn.infra.instances import VOLUME_GIBIBYTES
from streambn.infra.planning import Plan, Request, create_plan
from streambn.infra.provisioning import apply_plan
from streambn.infra.settings import (
    DEFAULT_INSTANCE_TYPE,
    DEFAULT_MAX_HOURS,
    Settings,
    parse_remote_endpoint,
    parse_sites,
    select_max_hours,
)
from streambn.model import read_network_source
from streambn.protocol.dealer import validate_duration
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.validation import validate_sources

_SOURCE_OPTIONS = ("format", "encoding", "unobserved", "incomplete")
_COORDINATOR_OPTIONS = ("allocation", "epsilon", "delta", "prior", "prior_events", "half_life")


@click.command("up")
@click.argument("network")
@add_deployment_options
@click.option("--sites", required=True, metavar="N|NAME,...", help="The number of sites, or their names.")
@add_cidr_option("A range that may reach a new coordinator, such as this machine's public address. Repeatable.")
@click.option(
    "--source",
    metavar="URL",
    show_default="simulated events",
    help="Each site's s3:// or kafka:// source. {site} stands for the site's name. config=FILE becomes a secret.",
)
@click.option("--connect", metavar="ENDPOINT", help="Deploy only sites, for this existing coordinator.")
@click.option(
    "--keys",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --connect, for a coordinator that `aws up` did not deploy: the directory with its .public file.",
)
@click.option("--instance-type", default=DEFAULT_INSTANCE_TYPE, help="The type of every instance.")
@click.option("--subnet", metavar="ID", show_default="a default subnet", help="A subnet with an internet gateway.")
@click.option(
    "--max-hours",
    type=float,
    show_default=f"{DEFAULT_MAX_HOURS:g} for simulated events, else inf",
    help="The instances terminate themselves after this time, without saving the model.",
)
@click.option("--no-wait", is_flag=True, help="Return once the instances run, before the sites have reported.")
@click.option("--timeout", default=900.0, metavar="SECONDS", help="How long to wait for the sites.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and create nothing.")
@add_yes_option
@add_incomplete_option
@add_source_options
@add_accuracy_options
@add_prior_options
@click.option("--half-life", metavar="DURATION", help="As in `streambn coordinator`, such as 90m, 6h or 7d.")
def run_up(region: str | None, no_wait: bool, timeout: float, dry_run: bool, yes: bool, **options: Any) -> None:
    """Deploy a coordinator for NETWORK and its sites. Repeat the command to finish an interrupted run."""
    validate_duration("--timeout", timeout)
    request = _create_request(options)
    settings, aws = request.settings, AwsRegion(region)
    plan = create_plan(aws, request)
    _print_plan(plan)
    if dry_run:
        return
    if not yes:
        click.confirm("AWS bills these resources. Continue?", abort=True, err=True)
    deployment_options = f"--name {settings.name} --region {aws.name}"
    try:
        connection, instances = apply_plan(aws, plan)
    except BaseException:
        click.echo(
            f"The deployment is incomplete. Repeat this command, or run: streambn aws down {deployment_options}",
            err=True,
        )
        raise
    if settings.connect and not plan.parent:
        file_names = " ".join(f"{name}.public" for name in (*settings.sites, settings.admin_name))
        click.echo(
            f"\nCopy from {request.coordinator_key_directory} into the coordinator's key directory: {file_names}"
        )
        click.echo(f"Admit in its firewall: {' '.join(str(site.public_address) for site in instances)}")
    if no_wait:
        click.echo("\nThe instances are running, and are installing streambn. Next:")
    else:
        try:
            wait_for_sites(connection, settings.sites, timeout)
        except BaseException:
            click.echo(
                "The instances are still running and billed. Repeat this command to go on waiting, or run:\n"
                f"  streambn aws logs {deployment_options}\n  streambn aws down {deployment_options}",
                err=True,
            )
            raise
        click.echo("\nEvery site has reported. Next:")
    variable = request.network.variables[0]
    query = f"{'-- ' * variable.startswith('-')}{shlex.quote(variable)}"
    click.echo(escape_text(f"  streambn query {format_client_options(connection)} {query}"))
    click.echo(f"  streambn aws status {deployment_options}\n  streambn aws down {deployment_options}")
    print_tunnel_command(plan.deployment, instances)


def _create_request(options: dict[str, Any]) -> Request:
    name, source, connect = options["name"], options["source"], options["connect"]
    settings = Settings(
        name=name,
        sites=parse_sites(name, options["sites"]),
        instance_type=options["instance_type"],
        subnet=options["subnet"],
        source=source,
        connect=None if connect is None else parse_remote_endpoint(connect),
        max_hours=select_max_hours(options["max_hours"], source),
        coordinator_arguments=_format_given_options(options, _COORDINATOR_OPTIONS),
        site_arguments=_format_given_options(options, _SOURCE_OPTIONS),
    )
    if connect and settings.coordinator_arguments:
        raise ParameterError(f"{format_names(settings.coordinator_arguments)} cannot be combined with --connect.")
    if not source and settings.site_arguments:
        raise ParameterError(f"{format_names(settings.site_arguments)} requires --source.")
    if not connect and options["keys"]:
        raise ParameterError("--keys requires --connect. A new coordinator gets new keys.")
    network, cpds = read_network_source(options["network"])
    # Invalid values fail here, instead of on a billed instance.
    CoordinatorSettings(network, file_cpds=cpds, **{option: options[option] for option in _COORDINATOR_OPTIONS})
    validate_sources([], ReadOptions(options["format"], options["encoding"]))
    EventEncoder(network, options["unobserved"])
    return Request(
        settings=settings,
        network=network,
        cpds=cpds,
        allowed_cidrs=options["cidrs"],
        key_root=get_key_root(),
        coordinator_key_directory=options["keys"],
    )


def _format_given_options(options: dict[str, Any], names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of the options `names` that the command line has, as arguments of another command."""
    context = click.get_current_context()
    return tuple(
        f"--{name.replace('_', '-')}={value}"
        for name in names
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        for value in (options[name] if isinstance(options[name], tuple) else [options[name]])
    )


def _print_plan(plan: Plan) -> None:
    deployment, settings, parent = plan.deployment, plan.deployment.settings, plan.parent
    node_count, expiry_time = len(settings.nodes), deployment.expiry_time
    if settings.connect:
        coordinator = settings.connect + (f", of {parent.name!r} in {parent.region}" if parent else "")
        if parent and parent.expiry_time:
            coordinator += f", which terminates at {format_time(parent.expiry_time)}"
    else:
        cidrs = ", ".join(plan.request.allowed_cidrs)
        coordinator = f"new, with port {COORDINATOR_PORT} open to its sites and {cidrs}"
        coordinator += "" if expiry_time else ", at an Elastic IP address"
    kafka_secrets = ", the Kafka properties with their PEM files," if plan.kafka_secrets else ""
    rows = [
        ["Coordinator", coordinator],
        ["Sites", format_names(settings.sites)],
        ["Events", settings.source or f"simulated, up to {SIMULATED_EVENTS_PER_SECOND:,} a second at each site"],
        [
            "Instances",
            f"{node_count} {settings.instance_type} ({len(plan.instances)} existing), each with a public address, an "
            f"encrypted {VOLUME_GIBIBYTES} GiB volume and its own role",
        ],
        ["Image, subnet", f"Amazon Linux 2023 {deployment.placement.image_id}, {deployment.placement.subnet_id}"],
        ["Private bucket", f"the network and {plan.wheel.file_name} (SHA-256 {plan.wheel.sha256[:12]})"],
        ["Parameter Store", f"the settings{kafka_secrets} and {format_count(node_count + 1, 'key pair')}"],
        [
            "Lifetime",
            f"until {format_time(expiry_time)}, when the instances terminate with their counts"
            if expiry_time
            else "until `streambn aws down`",
        ],
    ]
    verb = "Create" if plan.is_new else "Complete"
    click.echo(f"{verb} the deployment {deployment.name!r} in {deployment.region}, account {deployment.account}:")
    print_table([[f"  {label}", value] for label, value in rows], text_column_count=2)
