"""The record of a deployment in Parameter Store, and the names of its resources.

The record is created before every other resource and deleted after them. It fixes everything that a repeated launch
must not change.
"""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from streambn.infra.aws_api import AwsRegion, DeploymentError
from streambn.infra.settings import Settings

COORDINATOR_PORT = 7700
DASHBOARD_PORT = 8080
DEPLOYMENT_TAG = "streambn:deployment"
NODE_TAG = "streambn:node"
IAM_ROOT_PATH = "/streambn/"

Phase: TypeAlias = Literal["creating", "launched", "deleting"]

_MAX_NAMES_PER_DELETION = 10
_MAX_RECORD_BYTES = 4096


class Placement(Struct, frozen=True):
    image_id: str
    root_device: str
    vpc_id: str
    subnet_id: str


class DeploymentReference(Struct, frozen=True):
    region: str
    name: str
    id: str


class Deployment(Struct, frozen=True, kw_only=True):
    """A deployment's record.

    Attributes:
        id: Random, so that a later deployment of the same name shares no client token, role or bucket with this one.
        expiry_time: When the instances terminate themselves, in seconds since the epoch.
        parent: The deployment whose coordinator `settings.connect` names, if this account has it.
        phase: "launched" once every instance has run, and "deleting" once `down` has saved or discarded the model.
        has_dashboard: Whether the coordinator serves HTTP on loopback. Those of version 0.1.0 do not.
    """

    id: str
    region: str
    account: str
    partition: str
    settings: Settings
    placement: Placement
    network_sha256: str
    structure_sha256: str
    expiry_time: int | None = None
    parent: DeploymentReference | None = None
    phase: Phase = "creating"
    has_dashboard: bool = False

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def resource_name(self) -> str:
        """The name of the bucket, and the prefix of the names of roles and security groups."""
        return f"streambn-{self.name}-{self.id}"

    @property
    def tags(self) -> list[dict[str, str]]:
        return [{"Key": DEPLOYMENT_TAG, "Value": self.name}]

    def get_node_identifier(self, node: str) -> str:
        """Return the name of a node's role and instance profile, which is also the client token of its launch."""
        return f"{self.resource_name}-{self.settings.nodes.index(node)}"

    def get_tag_specifications(self, node: str, *resource_types: str) -> list[dict[str, Any]]:
        tags = [*self.tags, {"Key": NODE_TAG, "Value": node}, {"Key": "Name", "Value": f"streambn {self.name} {node}"}]
        return [{"ResourceType": resource_type, "Tags": tags} for resource_type in resource_types]


def get_tag_filter(name: str) -> dict[str, Any]:
    return {"Name": f"tag:{DEPLOYMENT_TAG}", "Values": [name]}


def get_node_tag(resource: dict[str, Any]) -> str:
    return next((tag["Value"] for tag in resource.get("Tags", []) if tag["Key"] == NODE_TAG), "")


def get_iam_path(region: str, name: str) -> str:
    return f"{IAM_ROOT_PATH}{region}/{name}/"


def get_parameter_path(name: str, *parts: str) -> str:
    return "/".join(["/streambn", name, *parts])


def escape_braces(text: str) -> str:
    """Return JSON or TOML of the same meaning without "{{", because Parameter Store refuses "{{...}}" in a value."""
    return text.replace("{{", "\\u007b\\u007b")


def read_parameter(aws: AwsRegion, path: str) -> str | None:
    response = aws.ssm.call_operation("get_parameter", ignore=["ParameterNotFound"], Name=path, WithDecryption=True)
    return response["Parameter"]["Value"] if response else None


def read_parameters(aws: AwsRegion, path: str) -> dict[str, str]:
    """Return the values below `path` by their relative paths. Secrets stay encrypted."""
    parameters = aws.ssm.list_items("get_parameters_by_path", "Parameters", Path=path, Recursive=True)
    return {parameter["Name"].removeprefix(path + "/"): parameter["Value"] for parameter in parameters}


def create_parameter(
    aws: AwsRegion, deployment: Deployment, path: str, value: str, *, is_secret: bool = False, **options: str
) -> str:
    """Create a parameter unless it exists, and return the stored value."""
    if aws.ssm.call_operation(
        "put_parameter",
        ignore=["ParameterAlreadyExists"],
        Name=path,
        Value=value,
        Type="SecureString" if is_secret else "String",
        Tags=deployment.tags,
        **options,
    ):
        return value
    response = aws.ssm.call_operation("get_parameter", retry_on=["ParameterNotFound"], Name=path, WithDecryption=True)
    return str(response["Parameter"]["Value"])


def delete_parameters(aws: AwsRegion, paths: list[str]) -> None:
    for start in range(0, len(paths), _MAX_NAMES_PER_DELETION):
        aws.ssm.call_operation("delete_parameters", Names=paths[start : start + _MAX_NAMES_PER_DELETION])


def find_deployment(aws: AwsRegion, name: str) -> Deployment | None:
    path = get_parameter_path(name, "deployment")
    text = read_parameter(aws, path)
    try:
        return None if text is None else msgspec.json.decode(text, type=Deployment)
    except msgspec.DecodeError as error:
        raise DeploymentError(f"The parameter {path} in {aws.name} is not a deployment record: {error}") from None


def find_parent(aws: AwsRegion, deployment: Deployment) -> Deployment | None:
    """Return the deployment that `deployment` has joined, unless it has been deleted since."""
    if reference := deployment.parent:
        parent = find_deployment(aws.get_region(reference.region), reference.name)
        if parent and parent.id == reference.id:
            return parent
    return None


def list_deployment_names(aws: AwsRegion) -> list[tuple[str, str]]:
    """Return the region and name of each deployment of the account. IAM is global, so its roles reveal them all."""
    paths = aws.iam.list_items("list_roles", "Roles[].Path", PathPrefix=IAM_ROOT_PATH)
    components = {tuple(path.removeprefix(IAM_ROOT_PATH).split("/")[:-1]) for path in paths}
    return sorted((parts[0], parts[1]) for parts in components if len(parts) == 2)


def create_record(aws: AwsRegion, deployment: Deployment) -> None:
    text = _encode_record(deployment)
    if create_parameter(aws, deployment, get_parameter_path(deployment.name, "deployment"), text) != text:
        raise DeploymentError(f"Another command has just created {deployment.name!r}. Run this command again.")


def store_phase(aws: AwsRegion, deployment: Deployment, phase: Phase) -> None:
    text = _encode_record(msgspec.structs.replace(deployment, phase=phase))
    path = get_parameter_path(deployment.name, "deployment")
    aws.ssm.call_operation("put_parameter", Name=path, Value=text, Type="String", Overwrite=True)


def delete_all_parameters(aws: AwsRegion, name: str) -> None:
    """Delete a deployment's keys, and then its record."""
    relative_paths = read_parameters(aws, get_parameter_path(name)).keys() - {"deployment"}
    delete_parameters(aws, [get_parameter_path(name, path) for path in sorted(relative_paths)])
    delete_parameters(aws, [get_parameter_path(name, "deployment")])


def _encode_record(deployment: Deployment) -> str:
    text = escape_braces(msgspec.json.encode(deployment).decode())
    if len(text.encode()) > _MAX_RECORD_BYTES:
        raise DeploymentError(f"The options exceed {_MAX_RECORD_BYTES} bytes. Shorten --sites or --unobserved.")
    return text
