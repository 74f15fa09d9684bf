"""The commands against moto, with real coordinator and site processes in place of the instances."""

import json
import re
import shlex
import stat
from pathlib import Path

import pytest
import tomli_w

from streambn import load_model
from streambn.cli.coordinator import run_coordinator
from streambn.cli.site import run_site
from streambn.infra.user_data import MAX_USER_DATA_BYTES
from tests.infra.deployments import SPECIAL_TEXT, UP, decode_configuration
from tests.processes import wait_until

# Loading moto takes seconds, and its heap slows the garbage collector in all later tests.
pytestmark = pytest.mark.system

RESOURCE_COUNTS = {"instances": 3, "groups": 2, "parameters": 9, "roles": 3, "profiles": 3, "buckets": 1}


def test_life_cycle(account):
    account.run_command(UP)
    assert account.count_resources() == RESOURCE_COUNTS
    account.start_coordinator()
    assert account.start_site("demo-1").wait() == 0
    error = account.run_command(UP.replace("--no-wait", "--timeout 1"), expected_status=1)
    assert re.search(r"still running and billed.*Timed out after 1 s waiting for", error, re.DOTALL)
    account.start_site("demo-2", "--follow")
    output = account.run_command(UP.removesuffix("--no-wait"))
    assert account.count_resources() == RESOURCE_COUNTS
    wait_until(lambda: account.get_status()["event_count"] == 6)

    query = shlex.split(re.search(r"  streambn (query .*)", output)[1])
    assert account.workspace.get_json(*query)["distribution"]["heads"]["probability"] == pytest.approx(2 / 3)
    key_directory = Path(query[query.index("--keys") + 1])
    assert stat.S_IMODE((key_directory / "demo-admin.secret").stat().st_mode) == 0o600

    # Another machine has no local record.
    Path("configuration").rename("unused-configuration")
    assert re.search(r"demo-2 +i-\w+ +running +127.0.0.1 +open +3\n", account.run_command("status --name demo"))
    Path("demo-model.toml").write_text("earlier")
    assert "Wrote demo-model-2.toml." in account.run_command("down --name demo", input="y\n")
    assert Path("demo-model.toml").read_text() == "earlier"
    assert load_model("demo-model-2.toml").get_probability({"coin": "heads"}) == pytest.approx(2 / 3, abs=1e-15)
    assert account.count_resources() == {}
    assert not key_directory.exists()
    assert "has no deployment 'demo'" in account.run_command("down --name demo")


def test_instances_are_hardened_and_hold_no_secret(account):
    account.run_command(UP)
    launches = [parameters for _, operation, parameters in account.calls if operation == "RunInstances"]
    secrets = [call[2]["Value"] for call in account.calls if call[2].get("Type") == "SecureString"]
    assert (len(launches), len(secrets)) == (3, 4)
    for launch in launches:
        assert "KeyName" not in launch
        assert launch["MetadataOptions"]["HttpTokens"] == "required"
        assert launch["BlockDeviceMappings"][0]["Ebs"]["Encrypted"]
        assert launch["InstanceInitiatedShutdownBehavior"] == "terminate"
        assert len(launch["UserData"]) < MAX_USER_DATA_BYTES / 2
        text = launch["UserData"] + repr(decode_configuration(launch["UserData"]))
        assert not [secret for secret in secrets if re.search(r'secret_key = "(.*)"', secret)[1] in text]
    resources = account.list_resources()
    rules = {group["GroupName"].rpartition("-")[2]: group["IpPermissions"] for group in resources["groups"]}
    assert rules["sites"] == []
    assert {(rule["FromPort"], rule["ToPort"]) for rule in rules["coordinator"]} == {(7700, 7700)}
    assert account.list_allowed_cidrs() == ["203.0.113.7/32"]
    block = account.aws.s3.client.get_public_access_block(Bucket=resources["buckets"][0]["Name"])
    assert list(block["PublicAccessBlockConfiguration"].values()) == [True] * 4


def test_options_reach_the_services(account, monkeypatch):
    options = ["--source=kafka://broker/{site}", f"--unobserved=--{SPECIAL_TEXT},b", "--prior=auto"]
    variables = {name: {"states": ["no", "yes"]} for name in (f"--{SPECIAL_TEXT}", "b", "c")}
    Path("coin.toml").write_text(tomli_w.dumps({"variables": variables}))
    account.run_command([*shlex.split(UP), *options, "--half-life=1h30m"])
    configurations = [decode_configuration(call[2]["UserData"]) for call in account.calls if call[1] == "RunInstances"]
    assert [configuration.extras for configuration in configurations[:2]] == [["aws"], ["aws", "kafka"]]
    command_lines = []
    monkeypatch.setattr("streambn.cli.aws.instance.read_configuration", iter(configurations).__next__)
    monkeypatch.setattr("streambn.cli.aws.instance._KEY_DIRECTORY", Path("keys"))
    monkeypatch.setattr("os.execve", lambda path, arguments, environment: command_lines.append(arguments[5:]))
    account.run_command("instance serve")
    account.run_command("instance serve")
    coordinator = run_coordinator.make_context("coordinator", command_lines[0]).params
    assert (coordinator["prior"], coordinator["half_life"]) == ("auto", "1h30m")
    assert coordinator["http"] == "127.0.0.1:8080"
    site = run_site.make_context("site", command_lines[1]).params
    assert (site["sources"], site["unobserved"]) == (("kafka://broker/demo-1",), (f"--{SPECIAL_TEXT}", "b"))


def test_repetition_changes_only_the_allowed_ranges(account, monkeypatch):
    account.run_command(UP)
    monkeypatch.setattr("streambn.infra.planning.build_wheel", lambda: ("streambn-1-py3-none-any.whl", b"newer"))
    account.run_command(UP.replace("203.0.113.7", "198.51.100.0/24"))
    assert not {"PutObject", "RunInstances"} & {operation for _, operation, _ in account.calls}
    assert account.list_allowed_cidrs() == ["198.51.100.0/24"]
    assert "exists with --sites=demo-1,demo-2 and no --source. Run" in account.run_command(
        f"{UP} --sites 3 --source s3://history/{{site}} --max-hours 2", expected_status=1
    )
    assert "exists with default coordinator options" in account.run_command(f"{UP} --prior 1", expected_status=1)
    assert "another network" in account.run_command(UP.replace("coin.toml", "asia"), expected_status=1)
    monkeypatch.setattr("streambn.infra.planning.time", type("Clock", (), {"time": lambda: 2e10}))
    assert "has reached --max-hours" in account.run_command(UP, expected_status=1)
    assert account.count_resources() == RESOURCE_COUNTS


def test_plan_creates_nothing_until_confirmed(account):
    plan = account.run_command(f"{UP} --dry-run")
    assert "3 t3.small (0 existing)" in plan
    assert account.list_writes() == []
    assert "Aborted" in account.run_command(UP.replace("--yes", ""), input="n\n", expected_status=1)
    assert account.list_writes() == []
    assert "Nitro" in account.run_command(f"{UP} --instance-type t2.small", expected_status=2)
    assert "no subnet 'subnet-0'" in account.run_command(f"{UP} --subnet subnet-0", expected_status=1)
    assert "does not boot" in account.run_command(f"{UP} --instance-type a1.large", expected_status=2)
    assert "no route" in account.run_command(f"{UP} --subnet {account.create_subnet()}", expected_status=2)
    subnet_id = account.create_subnet(is_public=True)
    assert subnet_id in account.run_command(f"{UP} --subnet {subnet_id} --instance-type t4g.small --dry-run")
    assert [call[2]["Name"] for call in account.calls if call[1] == "GetParameter"][-1].endswith("-arm64")


def test_down_stops_unless_it_can_save_the_model(account):
    account.run_command(UP)
    error = account.run_command("down --name demo --yes --timeout 0.1", expected_status=1)
    assert re.search("nothing was deleted. No response .* It admits '203.0.113.7/32'. .* --discard-model", error)
    account.run_command("down --name demo --yes --timeout 0.1 --allow-cidr 198.51.100.7", expected_status=1)
    assert account.list_allowed_cidrs() == ["198.51.100.7/32"]
    assert "does not exist" in account.run_command("down --name demo --yes -o absent/model.bif", expected_status=1)
    assert "'demo' in us-east-1" in account.run_command("down --name demo --region eu-west-1", expected_status=1)

    # The sites still hold counts after the coordinator has gone.
    account.aws.ec2.client.terminate_instances(InstanceIds=[account.list_resources()["instances"][0]["InstanceId"]])
    assert "has terminated" in account.run_command("down --name demo --yes", expected_status=1)
    assert account.list_writes() == []
    assert "has lost the instances of 'coordinator'" in account.run_command(UP, expected_status=1)
    assert re.search(r"coordinator +- +absent", account.run_command("status --name demo", expected_status=1))
    assert not list(Path().glob("demo-model*"))
    account.run_command("down --name demo --yes --discard-model")
    assert account.count_resources() == {}


def test_down_after_expiry_spares_another_deployment(account):
    account.run_command(f"{UP} --name demo-2 --sites east --source s3://history/east")
    other_counts = account.count_resources()
    assert other_counts["addresses"] == 1
    account.run_command(UP)
    instances = account.list_resources()["instances"][2:]
    account.aws.ec2.client.terminate_instances(InstanceIds=[instance["InstanceId"] for instance in instances])
    assert "No instance holds counts" in account.run_command("down --name demo --yes")
    assert account.count_resources() == other_counts
    # The tags suffice without the record.
    account.aws.ssm.client.delete_parameter(Name="/streambn/demo-2/deployment")
    account.run_command("down --name demo-2 --yes --discard-model")
    assert account.count_resources() == {}


def test_sites_in_another_region_join_and_leave(account):
    account.run_command(f"{UP} --source s3://history/{{site}}")
    account.start_coordinator()
    join = f"up coin.toml --name far --region eu-west-1 --sites 1 --connect {account.endpoint} --yes --no-wait"
    assert "need --source" in account.run_command(join, expected_status=2)
    join += " --source s3://history/{site}"
    assert "NETWORK differs" in account.run_command(join.replace("coin.toml", "asia"), expected_status=2)
    assert "already knows 'demo-1'" in account.run_command(f"{join} --sites demo-1", expected_status=2)
    account.run_command(join)
    assert account.list_allowed_cidrs() == ["127.0.0.1/32", "203.0.113.7/32"]
    account.run_command(f"{UP} --source s3://history/{{site}}")
    assert account.list_allowed_cidrs() == ["127.0.0.1/32", "203.0.113.7/32"]
    account.mirror_keys()
    account.start_site("far-1", "--follow", name="far", region="eu-west-1")
    wait_until(lambda: account.get_status()["event_count"] == 3)
    assert "'far-1' of other deployments" in account.run_command("down --name demo", input="n\n", expected_status=1)

    account.run_command("down --name far --region eu-west-1 --yes")
    assert Path("far-model.toml").exists()
    assert account.list_allowed_cidrs() == ["203.0.113.7/32"]
    account.mirror_keys()
    assert not list(Path("coordinator-keys").glob("far*"))
    assert "already knows 'far-1'" in account.run_command(join, expected_status=2)


def test_sites_join_a_coordinator_outside_aws(account):
    workspace = account.workspace
    workspace.run("keys", "create", "hub", "--role", "coordinator", "--keys", "keys")
    workspace.start_coordinator("coin.toml", "--keys", "keys", bind=account.endpoint)
    join = f"up coin.toml --name demo --sites 1 --connect {account.endpoint} --yes --no-wait"
    assert "pass --keys DIR" in account.run_command(join, expected_status=2)
    assert "demo-1.public demo-admin.public\nAdmit in its firewall: 127.0.0.1" in account.run_command(
        f"{join} --keys keys"
    )
    assert Path("keys/hub.secret").read_text() not in [parameters.get("Value") for _, _, parameters in account.calls]
    site = account.start_site("demo-1", "--follow")
    wait_until(lambda: account.get_status()["event_count"] == 3)
    site.kill()
    site.wait()
    assert "waiting for the sites 'demo-1'" in account.run_command(
        "down --name demo --yes --timeout 3", expected_status=1
    )
    account.run_command("down --name demo --yes --discard-model")
    workspace.run("keys", "create", "alice", "--role", "reader", "--keys", "keys")
    assert workspace.get_json("status", "--keys", "keys")["sites"][0]["state"] == "retired"


def test_logs_show_the_units_lines_as_text(account, monkeypatch):
    account.run_command(UP)
    console = "[ 1.0] kernel line\r\n[ 9.1] streambn-install[7]: done\r\n[ 9.5] streambn[8]: \x1b[2Jrow\r\n"
    monkeypatch.setattr("streambn.cli.aws.inspection.read_console_output", lambda aws, instance: console)
    assert account.run_command("logs --name demo demo-2").splitlines() == [
        "demo-2 | [ 9.1] streambn-install[7]: done",
        "demo-2 | '[ 9.5] streambn[8]: \\x1b[2Jrow'",
    ]
    assert account.run_command("logs --name demo --all").count("kernel line") == 3
    assert "has no node 'west'" in account.run_command("logs --name demo west", expected_status=2)


def test_documented_policy_lists_exactly_the_calls_made(account):
    actions = {"ec2:CreateTags", "iam:PassRole", "iam:TagRole", "iam:TagInstanceProfile", "ssm:AddTagsToResource"}
    renamed_actions = {"s3:ListObjectsV2": "s3:ListBucket", "s3:PutPublicAccessBlock": "s3:PutBucketPublicAccessBlock"}
    renamed_actions["service-quotas:GetServiceQuota"] = "servicequotas:GetServiceQuota"
    iam = account.aws.iam.client
    up_command = f"{UP} --max-hours inf --subnet {account.create_subnet(is_public=True)}"
    for command in (up_command, "logs --name demo", "down --name demo --yes --discard-model"):
        if command.startswith("down"):
            document = {"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": "*", "Resource": "*"}]}
            arn = iam.create_policy(PolicyName="added", PolicyDocument=json.dumps(document))["Policy"]["Arn"]
            iam.attach_role_policy(RoleName=iam.list_roles()["Roles"][0]["RoleName"], PolicyArn=arn)
        account.run_command(command)
        actions.update(f"{service}:{operation}" for service, operation, _ in account.calls)
    page = (Path(__file__).parents[2] / "docs/aws.md").read_text()
    statements = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])["Statement"]
    expected = {renamed_actions.get(action, action) for action in actions} - {"sts:GetCallerIdentity"}
    assert {action for statement in statements for action in statement["Action"]} == expected
    assert account.count_resources() == {}
