"""A moto account, and the `streambn aws` commands run against it in this process."""

import json
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import boto3
import botocore.loaders
import botocore.session
from botocore.exceptions import EndpointConnectionError
from click.testing import CliRunner
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends

from streambn.cli.main import run_cli
from streambn.infra.aws_api import AwsRegion
from streambn.infra.keys import download_keys, mirror_public_keys

SOURCE_BUCKET = "history"

_OWN_PARAMETERS = {"Key": "Name", "Option": "BeginsWith", "Values": ["/streambn"]}
# Parsing the service models takes longer than most tests.
_MODEL_LOADER = botocore.loaders.create_loader()


class Account:
    """`calls` lists the (service, operation, parameters) of the last command."""

    def __init__(self, workspace, port):
        self.workspace, self.port, self.calls = workspace, port, []
        self.endpoint = f"tcp://127.0.0.1:{port}"
        self._failure = None
        self._is_running_command = False
        botocore_session = botocore.session.Session()
        botocore_session.register_component("data_loader", _MODEL_LOADER)
        self.session = boto3.Session(botocore_session=botocore_session)
        self.session.events.register("provide-client-params", self._record_call)
        self.session.events.register("after-call", self._fail_after_call)
        # moto has no quotas for EC2.
        self.quotas = {}
        self.session.events.register("before-call.service-quotas", self._answer_quota_request)
        self.aws = AwsRegion("us-east-1", self.session)
        self.aws.s3.client.create_bucket(Bucket=SOURCE_BUCKET)

    def run_command(self, command_line, *, expected_status=0, failure=None, input=None):
        """Run `streambn aws`. `failure` is the index of an AWS call, and "before" or "after" it takes effect."""
        self.calls, self._failure, self._is_running_command = [], failure, True
        arguments = shlex.split(command_line) if isinstance(command_line, str) else command_line
        try:
            result = CliRunner().invoke(run_cli, ["aws", *arguments], input=input, catch_exceptions=False)
        finally:
            self._is_running_command = False
        assert result.exit_code == expected_status, result.output
        return result.output

    def forget_terminated_instances(self, region):
        """Do what EC2 does after an hour. moto otherwise slows down with every launch."""
        reservations = ec2_backends[DEFAULT_ACCOUNT_ID][region].reservations
        for key, reservation in list(reservations.items()):
            if reservation.instances[0].state == "terminated":
                del reservations[key]

    def list_writes(self):
        return [call for call in self.calls if not call[1].startswith(("Get", "List", "Describe"))]

    def list_resources(self, region="us-east-1"):
        """Return all that exists, found without the tags and paths that the commands rely on."""
        aws = self.aws.get_region(region)
        ec2, iam = aws.ec2.client, aws.iam.client
        instances = [item for group in ec2.describe_instances()["Reservations"] for item in group["Instances"]]
        resources = {
            "instances": [item for item in instances if item["State"]["Name"] != "terminated"],
            "groups": [
                item for item in ec2.describe_security_groups()["SecurityGroups"] if item["GroupName"] != "default"
            ],
            "addresses": ec2.describe_addresses()["Addresses"],
            "parameters": aws.ssm.list_items("describe_parameters", "Parameters", ParameterFilters=[_OWN_PARAMETERS]),
            "roles": iam.list_roles()["Roles"],
            "profiles": iam.list_instance_profiles()["InstanceProfiles"],
            "buckets": [item for item in aws.s3.client.list_buckets()["Buckets"] if item["Name"] != SOURCE_BUCKET],
        }
        return {kind: items for kind, items in resources.items() if items}

    def count_resources(self, region="us-east-1"):
        return {kind: len(items) for kind, items in self.list_resources(region).items()}

    def list_allowed_cidrs(self):
        groups = self.aws.ec2.client.describe_security_groups()["SecurityGroups"]
        permissions = [item for group in groups for item in group["IpPermissions"]]
        return sorted(ip_range["CidrIp"] for item in permissions for ip_range in item["IpRanges"])

    def create_subnet(self, is_public=False):
        """Create a subnet in a new VPC. A public one has its own route table, with an internet gateway."""
        ec2 = self.aws.ec2.client
        vpc_id = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnet = ec2.create_subnet(VpcId=vpc_id, CidrBlock="10.0.0.0/24", AvailabilityZone="us-east-1a")["Subnet"]
        if is_public:
            gateway_id = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
            table_id = ec2.create_route_table(VpcId=vpc_id)["RouteTable"]["RouteTableId"]
            ec2.create_route(RouteTableId=table_id, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway_id)
            ec2.associate_route_table(RouteTableId=table_id, SubnetId=subnet["SubnetId"])
        return subnet["SubnetId"]

    def start_coordinator(self):
        """Start a process in place of the instance of the coordinator of `demo`."""
        download_keys(self.aws, "demo", "coordinator", Path("coordinator-keys"))
        self.mirror_keys()
        return self.workspace.start_coordinator("coin.toml", "--keys", "coordinator-keys", bind=self.endpoint)

    def mirror_keys(self):
        mirror_public_keys(self.aws, "demo", Path("coordinator-keys"))

    def start_site(self, site, *options, name="demo", region="us-east-1"):
        download_keys(self.aws.get_region(region), name, site, Path(f"{site}-keys"))
        path = shutil.copy("events.csv", f"{site}.csv")
        return self.workspace.start("site", path, "--name", site, "--keys", f"{site}-keys", *options)

    def get_status(self):
        return json.loads(self.run_command("status --name demo --json"))

    def _answer_quota_request(self, params, **context):
        if (value := self.quotas.get(json.loads(params["body"])["QuotaCode"])) is not None:
            return SimpleNamespace(status_code=200), {"Quota": {"Value": value}}
        return None

    def _record_call(self, params, model, **context):
        if self._is_running_command:
            self.calls.append((model.service_model.service_name, model.name, dict(params)))
            self._inject_failure("before")

    def _fail_after_call(self, **context):
        if self._is_running_command:
            self._inject_failure("after")

    def _inject_failure(self, moment):
        if self._failure == (len(self.calls) - 1, moment):
            raise EndpointConnectionError(endpoint_url="injected-failure")
