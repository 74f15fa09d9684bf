"""`streambn aws status` and `streambn aws logs`."""

import re

import click
from msgspec import Struct

from streambn.answers import SiteStatus
from streambn.cli.aws.shared_options import (
    add_deployment_options,
    create_absence_error,
    format_client_options,
    format_time,
    get_key_root,
    print_tunnel_command,
)
from streambn.cli.common.options import add_json_option
from streambn.cli.common.output import escape_text, format_count, print_json, print_table
from streambn.errors import ParameterError, StreambnError, format_names, quote_text
from streambn.infra.aws_api import AwsRegion, DeploymentError
from streambn.infra.connection import fetch_status, open_connection
from streambn.infra.deployment import Deployment, find_deployment
from streambn.infra.instances import Instance, list_instances, read_console_output
from streambn.protocol.dealer import DEFAULT_TIMEOUT, validate_duration

# journald starts a console line with the unit's SyslogIdentifier and process id, after a timestamp.
_UNIT_LINE_PATTERN = re.compile(r"\bstreambn(-\w+)?\[\d+\]: ")


class _Node(Struct):
    name: str
    instance: Instance | None
    site: SiteStatus | None


def _get_deployment(aws: AwsRegion, name: str) -> Deployment:
    if deployment := find_deployment(aws, name):
        return deployment
    raise create_absence_error(aws, name)


@click.command("status")
@add_deployment_options
@click.option("--timeout", default=DEFAULT_TIMEOUT, metavar="SECONDS", help="How long to wait for the coordinator.")
@add_json_option
def show_status(name: str, region: str | None, timeout: float, as_json: bool) -> None:
    """Show each instance beside the coordinator's view of its site. Fail if the coordinator does not answer."""
    validate_duration("--timeout", timeout)
    aws = AwsRegion(region)
    deployment, instances = _get_deployment(aws, name), list_instances(aws, name)
    connection = status = failure = None
    try:
        connection = open_connection(aws, deployment, instances, get_key_root())
        status = fetch_status(aws, deployment, connection, timeout)
    except StreambnError as error:
        failure = error
    instances_by_node = {instance.node: instance for instance in sorted(instances, key=lambda item: item.is_active)}
    sites = {site.name: site for site in status.sites} if status else {}
    node_names = dict.fromkeys([*deployment.settings.nodes, *sites])
    nodes = [_Node(node, instances_by_node.get(node), sites.get(node)) for node in node_names]
    if as_json:
        print_json(
            {
                "endpoint": connection and connection.endpoint,
                "key_directory": connection and str(connection.key_directory),
                "expiry_time": deployment.expiry_time,
                "event_count": status and status.event_count,
                "nodes": nodes,
            }
        )
    else:
        header = ["Node", "Instance", "EC2 state", "Address", "Site state", "Events"]
        print_table([header, *(_format_node(node, deployment) for node in nodes)], text_column_count=5)
        click.echo()
        if deployment.expiry_time:
            click.echo(f"The instances' lifetime ends at {format_time(deployment.expiry_time)}.")
        if connection and status:
            click.echo(f"The coordinator has {format_count(status.event_count, 'event')}. Clients reach it with:")
            click.echo(f"  {format_client_options(connection)}")
        print_tunnel_command(deployment, instances)
    if failure:
        raise failure


def _format_node(node: _Node, deployment: Deployment) -> list[str]:
    if instance := node.instance:
        instance_cells = [instance.instance_id, instance.state, instance.public_address or "-"]
    else:
        instance_cells = ["-", "absent" if node.name in deployment.settings.nodes else "elsewhere", "-"]
    return [node.name, *instance_cells, *([node.site.state, f"{node.site.event_count:,}"] if node.site else "--")]


@click.command("logs")
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@add_deployment_options
@click.option("--lines", "line_count", type=click.IntRange(min=1), default=50, help="The most lines for each node.")
@click.option("--all", "shows_all", is_flag=True, help="Include the kernel's and cloud-init's lines.")
def show_logs(nodes: tuple[str, ...], name: str, region: str | None, line_count: int, shows_all: bool) -> None:
    """Show each node's latest log lines.

    A NODE is `coordinator` or a site, and the default is all. The lines come from the instance's serial console.
    """
    aws = AwsRegion(region)
    known_nodes = _get_deployment(aws, name).settings.nodes
    for node in nodes:
        if node not in known_nodes:
            raise ParameterError(f"{name!r} has no node {quote_text(node)}. It has {format_names(known_nodes)}.")
    instances = {instance.node: instance for instance in list_instances(aws, name) if instance.is_active}
    if not instances:
        raise DeploymentError(f"{name!r} has no instances. Run `streambn aws down` to delete its other resources.")
    for node in nodes or known_nodes:
        output = read_console_output(aws, instances[node]) if node in instances else "(no instance)"
        lines = [line for line in output.expandtabs().splitlines() if line.strip()]
        # Until a unit has started, only the other lines can explain why.
        unit_lines = [] if shows_all else list(filter(_UNIT_LINE_PATTERN.search, lines))
        for line in (unit_lines or lines or ["(no output yet)"])[-line_count:]:
            click.echo(f"{node} | {escape_text(line)}")
