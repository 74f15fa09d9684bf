"""Checks of quotas and sources that would otherwise fail only after instances are billed."""

import logging
import re
from collections import Counter
from collections.abc import Collection

from streambn.errors import format_names
from streambn.infra.aws_api import AwsError, AwsRegion, DeploymentError
from streambn.infra.deployment import Deployment
from streambn.infra.instances import Instance, list_addresses
from streambn.infra.settings import Settings, split_s3_url

logger = logging.getLogger(__name__)

_ADDRESS_QUOTA_CODE = "L-0263D0A3"
# The On-Demand vCPU quota of each instance series, which is the letters that start a type's name.
_VCPU_QUOTA_CODES = {
    **dict.fromkeys(("a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"), "L-1216C47A"),
    **dict.fromkeys(("g", "gr", "vt"), "L-DB2E81BA"),
    "p": "L-417A185B",
    "x": "L-7295265B",
}


def check_quotas(aws: AwsRegion, deployment: Deployment, instances: Collection[Instance]) -> None:
    """Refuse a deployment whose missing resources exceed a quota. `instances` are those that it has."""
    settings = deployment.settings
    launch_count = len(set(settings.nodes) - {instance.node for instance in instances})
    if launch_count and (code := _get_vcpu_quota_code(settings.instance_type)):
        states = {"Name": "instance-state-name", "Values": ["pending", "running"]}
        # Spot instances have a lifecycle, and their own quota.
        path = "Reservations[].Instances[?!InstanceLifecycle][].InstanceType"
        types = aws.ec2.list_items("describe_instances", path, Filters=[states])
        used_count = _count_vcpus(aws, [name for name in types if _get_vcpu_quota_code(name) == code])
        new_count = _count_vcpus(aws, [settings.instance_type] * launch_count)
        subject = f"On-Demand vCPUs for {launch_count} {settings.instance_type}"
        _check_quota(aws, code, subject, new_count, used_count, "fewer --sites")
    if not settings.connect and not deployment.expiry_time and not list_addresses(aws, settings.name):
        addresses = aws.ec2.call_operation("describe_addresses")["Addresses"]
        # Addresses from the customer's own pools have no quota.
        used_count = sum(address.get("PublicIpv4Pool", "amazon") == "amazon" for address in addresses)
        _check_quota(aws, _ADDRESS_QUOTA_CODE, "Elastic IP address", 1, used_count, "--max-hours")


def check_object_sources(aws: AwsRegion, settings: Settings) -> None:
    """Refuse a bucket that does not exist. A prefix may be filled later, and the caller may lack the sites' access."""
    problems: dict[str, list[str]] = {}
    for source in filter(None, map(settings.get_source, settings.sites)):
        if (location := split_s3_url(source)) and (problem := _describe_source_problem(aws, *location)):
            problems.setdefault(problem, []).append(source)
    for problem, sources in problems.items():
        logger.warning("%s %s.", problem, format_names(sources))


def _describe_source_problem(aws: AwsRegion, bucket: str, key: str) -> str | None:
    def find_first_key(prefix: str) -> str | None:
        response = aws.s3.call_operation("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        return next((item["Key"] for item in response.get("Contents", [])), None)

    try:
        if find_first_key(key and f"{key}/") or find_first_key(key) == key:
            return None
    except AwsError as error:
        if error.code == "NoSuchBucket":
            raise DeploymentError(f"The bucket {bucket!r} of --source does not exist.") from None
        return f"S3 answers {error.code or 'nothing'} to these credentials, so there is no check of"
    return "There are no objects yet at"


def _get_vcpu_quota_code(instance_type: str) -> str | None:
    return _VCPU_QUOTA_CODES.get(re.split(r"[^a-z]", instance_type)[0])


def _count_vcpus(aws: AwsRegion, instance_types: list[str]) -> int:
    path = "InstanceTypes[].VCpuInfo.DefaultVCpus"
    return sum(
        instance_count * int(aws.ec2.list_items("describe_instance_types", path, InstanceTypes=[name])[0])
        for name, instance_count in Counter(instance_types).items()
    )


def _check_quota(aws: AwsRegion, code: str, subject: str, new_count: int, used_count: int, alternative: str) -> None:
    try:
        quota = aws.quotas.call_operation("get_service_quota", ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"]
    except AwsError as error:
        logger.warning("Cannot check the quota for %d %s. %s", new_count, subject, error)
        return
    if used_count + new_count > quota:
        raise DeploymentError(
            f"The deployment needs {new_count} {subject}, but the quota in {aws.name} is {quota:g}, with {used_count} "
            f"in use. Pass {alternative}, or run: aws service-quotas request-service-quota-increase --region "
            f"{aws.name} --service-code ec2 --quota-code {code} --desired-value {used_count + new_count}"
        )
