"""The link between a deployment of sites alone and an existing coordinator."""

import contextlib
import logging
from collections.abc import Collection
from pathlib import Path

from streambn.client import Client
from streambn.errors import ParameterError, ResponseTimeoutError, format_names
from streambn.infra.aws_api import AwsError, AwsRegion, DeploymentError
from streambn.infra.connection import create_connection, find_endpoint
from streambn.infra.deployment import Deployment, escape_braces, find_deployment, find_parent, list_deployment_names
from streambn.infra.instances import Instance, list_instances
from streambn.infra.keys import publish_public_keys, read_public_keys, revoke_public_keys, write_key_file
from streambn.infra.security_groups import find_group, set_allowed_cidrs
from streambn.infra.settings import COORDINATOR_NAME, Settings
from streambn.protocol.keys import PUBLIC_SUFFIX, find_coordinator_key

logger = logging.getLogger(__name__)


def find_endpoint_owner(aws: AwsRegion, endpoint: str) -> Deployment | None:
    """Return the account's deployment, in any region, whose coordinator has `endpoint`."""
    for region_name, name in list_deployment_names(aws):
        try:
            region = aws.get_region(region_name)
            if find_endpoint(list_instances(region, name)) == endpoint:
                return find_deployment(region, name)
        except AwsError as error:
            # The caller may be confined to some regions.
            if error.code != "UnauthorizedOperation":
                raise
            logger.warning("Skipping the deployment %r in %s. %s", name, region_name, error)
    return None


def check_parent(aws: AwsRegion, parent: Deployment, settings: Settings, structure_sha256: str, root: Path) -> None:
    """Refuse new sites that the coordinator of `parent` would refuse, or that would corrupt its model."""
    assert settings.connect is not None
    if parent.structure_sha256 != structure_sha256:
        raise ParameterError(
            f"NETWORK differs from the network of the coordinator of {parent.name!r}. "
            "After a migration, pass the network that it was deployed with."
        )
    if parent.settings.source and not settings.source:
        raise ParameterError(f"{parent.name!r} counts real events, so sites that join it need --source.")
    region = aws.get_region(parent.region)
    used_names = set(read_public_keys(region, parent.name))
    # The coordinator also remembers the sites of deleted deployments. One that is still booting has none.
    with contextlib.suppress(ResponseTimeoutError):
        status = create_connection(region, parent, settings.connect, root).call_client(Client.get_status)
        used_names.update(site.name for site in status.sites)
    if conflicts := sorted(used_names & {*settings.sites, settings.admin_name}):
        raise ParameterError(
            f"The coordinator of {parent.name!r} already knows {format_names(conflicts)}. Choose another --name, or "
            "other names in --sites."
        )


def read_coordinator_key(aws: AwsRegion, parent: Deployment | None, key_directory: Path | None) -> str:
    """Return the text of the existing coordinator's public key file."""
    if parent:
        return read_public_keys(aws.get_region(parent.region), parent.name)[COORDINATOR_NAME]
    if key_directory is None:
        raise ParameterError(
            "--connect names no coordinator that `streambn aws up` has deployed in this account. For any other, pass "
            "--keys DIR with its .public file."
        )
    file_name = find_coordinator_key(key_directory, PUBLIC_SUFFIX).name + PUBLIC_SUFFIX
    return escape_braces((key_directory / file_name).read_text(encoding="utf-8-sig"))


def admit_keys(aws: AwsRegion, parent: Deployment | None, key_directory: Path | None, keys: dict[str, str]) -> None:
    """Give public keys to the coordinator of `parent`, or else write them into `key_directory` for the user to copy."""
    if parent:
        publish_public_keys(aws.get_region(parent.region), parent, keys)
        return
    assert key_directory is not None
    for key_name, text in keys.items():
        path = key_directory / (key_name + PUBLIC_SUFFIX)
        if path.exists() and path.read_text() != text:
            raise DeploymentError(f"{path} is another key. Delete it if it is unused, and run this command again.")
        write_key_file(path, text)
        path.chmod(0o644)


def admit_addresses(aws: AwsRegion, deployment: Deployment, parent: Deployment, sites: Collection[Instance]) -> None:
    """Make `sites` the instances of `deployment` that the security group of the coordinator of `parent` admits."""
    region = aws.get_region(parent.region)
    if group := find_group(region, parent.name, COORDINATOR_NAME):
        set_allowed_cidrs(region, group, deployment, [f"{site.public_address}/32" for site in sites])


def leave_parent(aws: AwsRegion, deployment: Deployment) -> None:
    """Undo `admit_keys` and `admit_addresses`."""
    if parent := find_parent(aws, deployment):
        public_keys = read_public_keys(aws, deployment.name)
        public_keys.pop(COORDINATOR_NAME, None)
        revoke_public_keys(aws.get_region(parent.region), parent, public_keys)
        admit_addresses(aws, deployment, parent, [])
