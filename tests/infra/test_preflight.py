"""What `up` checks before it creates anything, its Kafka secrets and its tunnel, against moto."""

import base64
import json
import random
import re
import stat
from pathlib import Path

import pytest

from streambn.tables.sources.kafka import parse_topic_url, read_properties
from tests.infra.deployments import UP, decode_configuration

pytestmark = pytest.mark.system

VCPU_QUOTA, ADDRESS_QUOTA = "L-1216C47A", "L-0263D0A3"
KAFKA_UP = f"{UP} --source 'kafka://broker/{{site}}?config=client.properties&partitions=0'"


def get_refusal(account, command_line, expected_status=1):
    output = account.run_command(command_line, expected_status=expected_status)
    assert account.list_writes() == []
    return output


def test_quotas_are_checked_with_what_is_in_use(account):
    account.quotas = {VCPU_QUOTA: 5.0, ADDRESS_QUOTA: 1.0}
    assert re.search(r"needs 6 On-Demand vCPUs .* is 5, with 0 in use.* --desired-value 6", get_refusal(account, UP))
    account.quotas[VCPU_QUOTA] = 6.0
    for _ in range(2):
        account.run_command(f"{UP} --max-hours inf")
    other_up = f"{UP} --name other --sites 1 --max-hours inf"
    assert "with 6 in use" in get_refusal(account, other_up)
    account.quotas[VCPU_QUOTA] = 10.0
    assert "needs 1 Elastic IP address" in get_refusal(account, other_up)


def test_default_subnet_needs_an_active_route_to_an_internet_gateway(account, caplog):
    ec2 = account.aws.ec2.client
    [table] = ec2.describe_route_tables()["RouteTables"]
    route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}
    ec2.create_route(**route, GatewayId=ec2.create_vpn_gateway(Type="ipsec.1")["VpnGateway"]["VpnGatewayId"])
    assert "no route" in get_refusal(account, UP, 2)
    ec2.delete_route(**route)
    ec2.create_route(**route, GatewayId=ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"])
    account.run_command(f"{UP} --dry-run")
    assert "no route" not in caplog.text

    def detach_gateway(parsed, **context):
        parsed["RouteTables"][0]["Routes"][-1]["State"] = "blackhole"

    ec2.meta.events.register("after-call.ec2.DescribeRouteTables", detach_gateway)
    assert "no route" in get_refusal(account, UP, 2)


def test_object_sources_are_checked(account, caplog):
    assert "'lgos' of --source does not exist" in get_refusal(account, f"{UP} --source s3://lgos/{{site}}")
    for key in ("east/1.csv", "west", "north-2/1.csv"):
        account.aws.s3.client.put_object(Bucket="history", Key=key, Body=b"")
    account.run_command(f"{UP} --sites east,west,north --source s3://history/{{site}} --dry-run")
    assert "There are no objects yet at 's3://history/north'." in caplog.messages


def test_unlisted_image_is_named(account):
    account.aws.ec2.client.meta.events.register(
        "after-call.ec2.DescribeImages", lambda parsed, **context: parsed["Images"].clear()
    )
    assert "does not list the Amazon Linux 2023 image ami-" in get_refusal(account, UP)


def test_kafka_properties_reach_their_site_only_as_a_secret(account, monkeypatch):
    key_text = "-----BEGIN PRIVATE KEY-----\nkey-material\n-----END PRIVATE KEY-----\n"
    Path("client.key").write_text(key_text)
    properties = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.key.location=client.key\nsasl.password="
    Path("client.properties").write_text(properties + "{{first}}")
    account.run_command(KAFKA_UP)
    calls = account.calls
    assert not re.search(r"\{\{first|key-material", str(calls))
    secrets = [call[2] for call in calls if call[1] == "PutParameter" and "/kafka/" in call[2]["Name"]]
    assert [secret["Type"] for secret in secrets] == ["SecureString"] * 2
    policies = [call[2]["PolicyDocument"] for call in calls if call[1] == "PutRolePolicy"]
    assert [re.findall(r"/kafka/([\w-]+)", policy) for policy in policies] == [[], ["demo-1"], ["demo-2"]]

    configuration = [decode_configuration(call[2]["UserData"]) for call in calls if call[1] == "RunInstances"][1]
    sources = []
    monkeypatch.setattr("streambn.cli.aws.instance.read_configuration", lambda: configuration)
    monkeypatch.setattr("streambn.cli.aws.instance._KEY_DIRECTORY", Path("instance keys").resolve())
    monkeypatch.setattr("os.execve", lambda path, arguments, environment: sources.append(arguments[-1]))
    for password in ("{{first}}", "second"):
        Path("client.properties").write_text(properties + password)
        account.run_command(KAFKA_UP)
        account.run_command("instance serve")
        topic = parse_topic_url(sources.pop())
        assert (topic.name, topic.partitions) == ("demo-1", {0})
        installed = read_properties(topic.config_path)
        assert installed["sasl.password"] == password
        assert Path(installed["ssl.key.location"]).read_text() == key_text
        for path in map(Path, (topic.config_path, installed["ssl.key.location"])):
            assert (path.parent.parent.name, stat.S_IMODE(path.stat().st_mode)) == ("instance keys", 0o600)
    account.run_command("down --name demo --yes --discard-model")
    assert account.count_resources() == {}


def test_kafka_properties_that_an_instance_cannot_use_are_refused(account):
    Path("bundle.pem").write_bytes(base64.b64encode(random.Random(0).randbytes(9000)))
    for text, expected_status, message in [
        ("security.protocol=sasl_ssl", 2, "lacks the SASL mechanism 'GSSAPI'"),
        ("security.protocol=SASL_SSL\nsasl.mechanisms=AWS_MSK_IAM", 2, "lacks the SASL mechanism 'AWS_MSK_IAM'"),
        ("ssl.keystore.location=client.p12", 2, "does not have the file of ssl.keystore.location"),
        ("ssl.ca.location=bundle.pem", 2, "exceed 8,192 bytes"),
        ("ssl.ca.location=absent.pem", 1, "Cannot read absent.pem"),
    ]:
        Path("client.properties").write_text(text)
        assert message in get_refusal(account, KAFKA_UP, expected_status)


def test_tunnel_command_names_the_coordinator(account):
    output = account.run_command(UP)
    policies = [json.loads(call[2]["PolicyDocument"]) for call in account.calls if call[1] == "PutRolePolicy"]
    assert ["ssmmessages:OpenDataChannel" in str(policy) for policy in policies] == [True, False, False]
    instance_id = account.list_resources()["instances"][0]["InstanceId"]
    command = (
        f"aws ssm start-session --region us-east-1 --target {instance_id} --document-name "
        "AWS-StartPortForwardingSession --parameters portNumber=8080,localPortNumber=8080\n"
    )
    assert command in output
    assert command in account.run_command("status --name demo --timeout 0.1", expected_status=1)
