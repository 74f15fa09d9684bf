"""The choice of image and subnet for an instance type."""

import logging
from operator import itemgetter
from typing import Any

from streambn.errors import ParameterError, quote_text
from streambn.infra.aws_api import AwsRegion, DeploymentError
from streambn.infra.deployment import Placement
from streambn.infra.settings import Settings

logger = logging.getLogger(__name__)

_IMAGE_PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-"
_MIN_MEMORY_MEBIBYTES = 1024
_ABSENT_IMAGE_CODES = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable")


def select_placement(aws: AwsRegion, settings: Settings) -> Placement:
    architecture = _get_architecture(aws, settings.instance_type)
    image_id = aws.ssm.call_operation("get_parameter", Name=_IMAGE_PARAMETER + architecture)["Parameter"]["Value"]
    images = aws.ec2.call_operation("describe_images", ignore=_ABSENT_IMAGE_CODES, ImageIds=[image_id]).get("Images")
    if not images:
        raise DeploymentError(
            f"EC2 in {aws.name} does not list the Amazon Linux 2023 image {image_id}. If the account has an Allowed "
            "AMIs setting, it must allow the provider 'amazon'. If the image is new, run this command again later."
        )
    zones = aws.ec2.list_items(
        "describe_instance_type_offerings",
        "InstanceTypeOfferings[].Location",
        LocationType="availability-zone",
        Filters=[{"Name": "instance-type", "Values": [settings.instance_type]}],
    )
    filter_name, value = ("subnet-id", settings.subnet) if settings.subnet else ("default-for-az", "true")
    subnets = aws.ec2.list_items("describe_subnets", "Subnets", Filters=[{"Name": filter_name, "Values": [value]}])
    subnets = sorted(
        (subnet for subnet in subnets if subnet["AvailabilityZone"] in zones), key=itemgetter("AvailabilityZone")
    )
    if not subnets:
        description = f"subnet {quote_text(settings.subnet)}" if settings.subnet else "default subnet"
        raise DeploymentError(
            f"{aws.name} has no {description} in a zone that offers {settings.instance_type}. Pass a public subnet's "
            "id as --subnet, or another --instance-type."
        )
    subnet = _select_public_subnet(aws, subnets, is_default=not settings.subnet)
    return Placement(image_id, images[0]["RootDeviceName"], subnet["VpcId"], subnet["SubnetId"])


def _select_public_subnet(aws: AwsRegion, subnets: list[dict[str, Any]], is_default: bool) -> dict[str, Any]:
    """Return the first of one VPC's subnets in which an instance can install its packages and be reached."""
    filters = [{"Name": "vpc-id", "Values": [subnets[0]["VpcId"]]}]
    default_routes: dict[str, dict[str, str]] = {
        "main" if association.get("Main") else association.get("SubnetId"): next(
            (route for route in table["Routes"] if route.get("DestinationCidrBlock") == "0.0.0.0/0"), {}
        )
        for table in aws.ec2.list_items("describe_route_tables", "RouteTables", Filters=filters)
        for association in table["Associations"]
    }
    for subnet in subnets:
        route = default_routes.get(subnet["SubnetId"], default_routes["main"])
        # A route to a detached gateway stays in the table, as a blackhole.
        if route.get("GatewayId", "").startswith("igw-") and route.get("State") == "active":
            return subnet
    problem = f"The subnet {subnets[0]['SubnetId']} has no route for 0.0.0.0/0 to an internet gateway."
    # Emulators such as moto create the default VPC without any such route.
    if is_default and not any(default_routes.values()):
        logger.warning("%s On AWS, its instances could not install streambn.", problem)
        return subnets[0]
    raise ParameterError(f"{problem} Pass a public subnet's id as --subnet.")


def _get_architecture(aws: AwsRegion, instance_type: str) -> str:
    if instance_type.startswith("a1."):
        raise ParameterError(f"Amazon Linux 2023 does not boot on --instance-type {instance_type}. Use t4g.small.")
    descriptions = aws.ec2.list_items(
        "describe_instance_types", "InstanceTypes", ignore=["InvalidInstanceType"], InstanceTypes=[instance_type]
    )
    if not descriptions:
        raise ParameterError(f"--instance-type {quote_text(instance_type)} is not offered in {aws.name}.")
    [description] = descriptions
    # Only Nitro instances return their current console output, which `streambn aws logs` shows.
    if description.get("Hypervisor") != "nitro" or description["MemoryInfo"]["SizeInMiB"] < _MIN_MEMORY_MEBIBYTES:
        raise ParameterError(
            f"--instance-type must be a Nitro type with at least {_MIN_MEMORY_MEBIBYTES} MiB of memory, such as "
            f"t3.small or t4g.small, not {instance_type}."
        )
    return "arm64" if "arm64" in description["ProcessorInfo"]["SupportedArchitectures"] else "x86_64"
