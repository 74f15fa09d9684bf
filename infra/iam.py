"""One role and instance profile for each node."""

import json
import re
from typing import Any

from streambn.infra.aws_api import AwsRegion
from streambn.infra.deployment import Deployment, get_iam_path
from streambn.infra.kafka_secrets import get_kafka_secret_path
from streambn.infra.keys import get_public_key_path, get_secret_key_path
from streambn.infra.settings import COORDINATOR_NAME, find_kafka_config, split_s3_url

_POLICY_NAME = "streambn"
_POLICY_VERSION = "2012-10-17"
_NOT_FOUND = ["NoSuchEntity"]
# What the SSM agent needs for a tunnel. AWS's managed policy would also grant every parameter.
_SESSION_ACTIONS = (
    "ssm:UpdateInstanceInformation",
    "ssmmessages:CreateControlChannel",
    "ssmmessages:CreateDataChannel",
    "ssmmessages:OpenControlChannel",
    "ssmmessages:OpenDataChannel",
)


def build_node_policy(deployment: Deployment, node: str) -> dict[str, Any]:
    """Return the policy that lets a node read the artifacts, its own secrets, public keys and its own source."""
    ssm_arn = f"arn:{deployment.partition}:ssm:{deployment.region}:{deployment.account}:parameter"
    s3_arn = f"arn:{deployment.partition}:s3:::"
    key_paths = get_secret_key_path(deployment.name, node), get_public_key_path(deployment.name, COORDINATOR_NAME)
    statements = [
        _build_statement("s3:GetObject", f"{s3_arn}{deployment.resource_name}/*"),
        _build_statement("ssm:GetParameter", *(ssm_arn + path for path in key_paths)),
    ]
    if node == COORDINATOR_NAME:
        public_keys_arn = ssm_arn + get_public_key_path(deployment.name)
        statements.append(_build_statement("ssm:GetParametersByPath", public_keys_arn, f"{public_keys_arn}/*"))
        statements += [_build_statement(action, "*") for action in _SESSION_ACTIONS if deployment.has_dashboard]
    if find_kafka_config(deployment.settings.get_source(node)):
        statements.append(_build_statement("ssm:GetParameter", ssm_arn + get_kafka_secret_path(deployment.name, node)))
    if location := split_s3_url(deployment.settings.get_source(node) or ""):
        bucket, key = location[0], _escape_policy_text(location[1])
        # The source is one object or a directory. Without the slash, the prefix "east" would also list "east-2".
        patterns = [key, f"{key}/*"] if key else ["*"]
        condition = {"Condition": {"StringLike": {"s3:prefix": f"{key}/*"}}} if key else {}
        statements += [
            _build_statement("s3:GetObject", *(f"{s3_arn}{bucket}/{pattern}" for pattern in patterns)),
            _build_statement("s3:ListBucket", s3_arn + bucket) | condition,
        ]
    return {"Version": _POLICY_VERSION, "Statement": statements}


def create_node_profile(aws: AwsRegion, deployment: Deployment, node: str) -> None:
    name = deployment.get_node_identifier(node)
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    creation: dict[str, Any] = {
        "ignore": ["EntityAlreadyExists"],
        "Path": get_iam_path(deployment.region, deployment.name),
        "Tags": deployment.tags,
    }
    trust_policy = json.dumps({"Version": _POLICY_VERSION, "Statement": [trust]})
    aws.iam.call_operation("create_role", RoleName=name, AssumeRolePolicyDocument=trust_policy, **creation)
    policy = json.dumps(build_node_policy(deployment, node))
    aws.iam.call_operation(
        "put_role_policy", retry_on=_NOT_FOUND, RoleName=name, PolicyName=_POLICY_NAME, PolicyDocument=policy
    )
    aws.iam.call_operation("create_instance_profile", InstanceProfileName=name, **creation)
    # LimitExceeded means that the profile already has its one role.
    aws.iam.call_operation(
        "add_role_to_instance_profile",
        retry_on=_NOT_FOUND,
        ignore=["LimitExceeded"],
        InstanceProfileName=name,
        RoleName=name,
    )


def delete_profiles(aws: AwsRegion, name: str, deployment: Deployment | None) -> None:
    """Delete a deployment's instance profiles and roles, with any policies that the user has added to the roles."""

    def delete_entity(operation: str, **parameters: Any) -> None:
        aws.iam.call_operation(operation, retry_on=["DeleteConflict"], ignore=_NOT_FOUND, **parameters)

    roles = set(aws.iam.list_items("list_roles", "Roles[].RoleName", PathPrefix=get_iam_path(aws.name, name)))
    # The listing may lack a role that was created moments ago.
    roles.update(map(deployment.get_node_identifier, deployment.settings.nodes) if deployment else [])
    for role in sorted(roles):
        if response := aws.iam.call_operation("get_instance_profile", ignore=_NOT_FOUND, InstanceProfileName=role):
            if response["InstanceProfile"]["Roles"]:
                delete_entity("remove_role_from_instance_profile", InstanceProfileName=role, RoleName=role)
            delete_entity("delete_instance_profile", InstanceProfileName=role)
        for policy in aws.iam.list_items("list_role_policies", "PolicyNames", ignore=_NOT_FOUND, RoleName=role):
            delete_entity("delete_role_policy", RoleName=role, PolicyName=policy)
        for arn in aws.iam.list_items(
            "list_attached_role_policies", "AttachedPolicies[].PolicyArn", ignore=_NOT_FOUND, RoleName=role
        ):
            delete_entity("detach_role_policy", RoleName=role, PolicyArn=arn)
        delete_entity("delete_role", RoleName=role)


def _build_statement(action: str, *resources: str) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": action, "Resource": list(resources)}


def _escape_policy_text(text: str) -> str:
    """Make wildcards and policy variables literal.

    >>> _escape_policy_text("a*b?${aws:userid}")
    'a${*}b${?}${$}{aws:userid}'
    """
    return re.sub(r"[*?$]", r"${\g<0>}", text)
