"""The first half of `up`: every check and look-up, with no change to AWS."""

import hashlib
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

from streambn.errors import ParameterError, format_names
from streambn.infra.artifacts import Artifact, create_network_artifact
from streambn.infra.aws_api import AwsRegion, DeploymentError
from streambn.infra.deployment import Deployment, DeploymentReference, find_deployment, find_parent
from streambn.infra.instances import Instance, list_instances
from streambn.infra.joining import check_parent, find_endpoint_owner, read_coordinator_key
from streambn.infra.kafka_secrets import pack_kafka_secrets
from streambn.infra.placement import select_placement
from streambn.infra.preflight import check_object_sources, check_quotas
from streambn.infra.settings import Settings
from streambn.infra.wheel import build_wheel
from streambn.networks.network import FloatArray, Network
from streambn.networks.serialization import serialize_network


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `up`.

    Attributes:
        allowed_cidrs: Where a new coordinator's clients are. A repetition may change them.
        key_root: The local directory that holds each deployment's key directory.
        coordinator_key_directory: The key directory for a coordinator that is not a deployment of this account.
    """

    settings: Settings
    network: Network
    cpds: FloatArray | None
    allowed_cidrs: tuple[str, ...]
    key_root: Path
    coordinator_key_directory: Path | None = None

    def __post_init__(self) -> None:
        if not self.settings.connect and not self.allowed_cidrs:
            raise ParameterError(
                "A new coordinator requires --allow-cidr: this machine's public address, which "
                "`curl https://checkip.amazonaws.com` prints."
            )
        if self.settings.connect and self.allowed_cidrs:
            raise ParameterError("--allow-cidr applies to a new coordinator, so it cannot be combined with --connect.")
        if self.cpds is None and not self.settings.source:
            raise ParameterError("NETWORK has no CPDs to simulate events from. Pass --source, or a network with CPDs.")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`instances` exist already. `coordinator_key` is an existing coordinator's public key file."""

    request: Request
    deployment: Deployment
    is_new: bool
    instances: list[Instance]
    network: Artifact
    wheel: Artifact
    parent: Deployment | None
    coordinator_key: str | None
    kafka_secrets: dict[str, str] = field(repr=False)


def create_plan(aws: AwsRegion, request: Request) -> Plan:
    settings, parent, coordinator_key = request.settings, None, None
    network = create_network_artifact(request.network, request.cpds)
    kafka_secrets = pack_kafka_secrets(settings)
    deployment = find_deployment(aws, settings.name)
    is_new = deployment is None
    instances = [instance for instance in list_instances(aws, settings.name) if instance.is_active]
    if deployment:
        _check_repetition(deployment, settings, network, instances)
        parent = find_parent(aws, deployment)
        if deployment.parent and not parent:
            raise DeploymentError(f"The coordinator of {settings.name!r} has been deleted. Run `streambn aws down`.")
    elif instances:
        raise DeploymentError(f"{settings.name!r} has instances but no record. Run `streambn aws down`.")
    elif settings.connect:
        parent = find_endpoint_owner(aws, settings.connect)
    if settings.connect:
        coordinator_key = read_coordinator_key(aws, parent, request.coordinator_key_directory)
    deployment = deployment or _build_deployment(aws, request, network, parent)
    check_quotas(aws, deployment, instances)
    check_object_sources(aws, settings)
    return Plan(
        request=request,
        deployment=deployment,
        is_new=is_new,
        instances=instances,
        network=network,
        wheel=Artifact(*build_wheel()),
        parent=parent,
        coordinator_key=coordinator_key,
        kafka_secrets=kafka_secrets,
    )


def _build_deployment(aws: AwsRegion, request: Request, network: Artifact, parent: Deployment | None) -> Deployment:
    settings = request.settings
    structure_sha256 = hashlib.sha256(serialize_network(request.network)).hexdigest()
    if parent:
        check_parent(aws, parent, settings, structure_sha256, request.key_root)
    identity = aws.sts.call_operation("get_caller_identity")
    return Deployment(
        id=secrets.token_hex(6),
        region=aws.name,
        account=identity["Account"],
        partition=identity["Arn"].split(":")[1],
        settings=settings,
        placement=select_placement(aws, settings),
        network_sha256=network.sha256,
        structure_sha256=structure_sha256,
        expiry_time=round(time.time() + 3600 * settings.max_hours) if settings.max_hours else None,
        parent=DeploymentReference(parent.region, parent.name, parent.id) if parent else None,
        has_dashboard=not settings.connect,
    )


def _check_repetition(deployment: Deployment, settings: Settings, network: Artifact, instances: list[Instance]) -> None:
    differences = [
        deployment.settings.format_option(name)
        for name in Settings.__struct_fields__
        if getattr(deployment.settings, name) != getattr(settings, name)
    ]
    if deployment.network_sha256 != network.sha256:
        differences.append("another network")
    lost_nodes = set(deployment.settings.nodes) - {instance.node for instance in instances}
    if deployment.phase == "deleting":
        reason = "is partly deleted"
    elif deployment.expiry_time and deployment.expiry_time <= time.time():
        reason = "has reached --max-hours"
    elif differences:
        reason = f"exists with {' and '.join(differences)}"
    elif deployment.phase == "launched" and lost_nodes:
        # A replacement would have an empty state directory, and as a coordinator another address.
        reason = f"has lost the instances of {format_names(sorted(lost_nodes))}"
    else:
        return
    raise DeploymentError(
        f"The deployment {deployment.name!r} in {deployment.region} {reason}. Run `streambn aws down` first, or choose "
        "another --name."
    )
