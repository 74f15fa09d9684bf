"""The real user data under a real systemd, on hosts that can reach only each other and a moto server."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from streambn import load_model
from tests.infra.deployments import SPECIAL_TEXT
from tests.infra.machines import LosslessHosts, Machine, find_missing_requirement
from tests.processes import wait_until

MOTO_COMMAND = [sys.executable, str(Path(__file__).with_name("moto_commands.py"))]
MOTO_PORT = "5000"


@pytest.fixture
def wheel_directory(tmp_path):
    if requirement := find_missing_requirement():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"The boot test requires {requirement}.")
    requirements = [text for text in requires("streambn") if ";" not in text]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", tmp_path / "wheels"]
    command += [
        "--python-version=3.11",
        "--only-binary=:all:",
        f"--constraint={Path(__file__).parents[2]}/constraints.txt",
    ]
    subprocess.run([*command, "boto3", *requirements], check=True)
    return tmp_path / "wheels"


class Cloud:
    """A moto server, a user's host, and a machine for each instance that moto has launched."""

    def __init__(self, stack, workspace, wheel_directory, nodes):
        self._stack, self._workspace, self._wheel_directory = stack, workspace, wheel_directory
        self._hosts = stack.enter_context(LosslessHosts(["aws", "user", *nodes]))
        self._environment = {
            "AWS_ENDPOINT_URL": f"http://{self._hosts.addresses['aws']}:{MOTO_PORT}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        workspace.environment |= self._environment | {"XDG_CONFIG_HOME": str(workspace.directory / "configuration")}
        log_path = workspace.directory / "moto.log"
        command = [*self._hosts.get_prefix("aws"), *MOTO_COMMAND, "serve", self._hosts.addresses["aws"], MOTO_PORT]
        server = subprocess.Popen(command, stderr=stack.enter_context(log_path.open("wb")))
        stack.callback(server.wait)
        stack.callback(server.kill)
        wait_until(lambda: "Running on" in log_path.read_text())

    def run_streambn(self, command_line):
        return self._workspace.run(*shlex.split(command_line), prefix=self._hosts.get_prefix("user")).stdout

    def run_moto_command(self, *arguments, **options):
        command = [*self._hosts.get_prefix("user"), *MOTO_COMMAND, *arguments]
        return subprocess.check_output(command, env=self._workspace.environment, text=True, **options)

    def boot_machines(self, region):
        machines = {}
        for node, instance in json.loads(self.run_moto_command("describe", region)).items():
            if node == "coordinator":
                self._hosts.add_address(node, instance["public_address"])
                self._hosts.add_address(node, instance["private_address"])
            machine = Machine(
                self._workspace.directory / node,
                self._hosts.get_prefix(node),
                self._wheel_directory,
                self._environment,
                instance["user_data"],
                has_rpm_lock=node == "coordinator",
            )
            machines[node] = self._stack.enter_context(machine)
        return machines


@pytest.fixture
def cloud(workspace, wheel_directory):
    with contextlib.ExitStack() as stack:
        yield Cloud(stack, workspace, wheel_directory, ["coordinator", "east", "west"])


@pytest.mark.system
@pytest.mark.timeout(900)
def test_instances_boot_reboot_and_expire(cloud, workspace):
    up_command = "aws up asia --name demo --sites east --allow-cidr 192.0.2.2 --epsilon 0.05 --yes"
    cloud.run_streambn(f"{up_command} --no-wait")
    machines = cloud.boot_machines("us-east-1")
    coordinator, east = machines["coordinator"], machines["east"]
    coordinator.wait_for_console("Listening on tcp")
    assert "cannot create transaction lock" in coordinator.console_output
    east.wait_for_console("is simulating events")
    [query] = [line for line in cloud.run_streambn(up_command).splitlines() if line.startswith("  streambn query")]
    query = query.removeprefix("  streambn ")
    endpoint = shlex.split(query)[2]

    # A site in another region joins the running coordinator, which has to learn its key.
    events = cloud.run_streambn("sample asia --events 500 --format csv --output -")
    cloud.run_moto_command("upload", "logs", f"{SPECIAL_TEXT}/west/events.csv", input=events)
    options = f"--connect {endpoint} --source {shlex.quote(f's3://logs/{SPECIAL_TEXT}/{{site}}')} --max-hours 1"
    cloud.run_streambn(f"aws up asia --name far --region us-west-2 --sites west {options} --yes --no-wait")
    west = cloud.boot_machines("us-west-2")["west"]
    west.wait_for_console("is reading 1 source")

    def get_event_counts():
        nodes = json.loads(cloud.run_streambn("aws status --name demo --json"))["nodes"]
        return {node["name"]: node["site"]["event_count"] for node in nodes if node["site"]}

    wait_until(lambda: get_event_counts().get("west"))
    answer = json.loads(cloud.run_streambn(f"{query} --json"))
    # The counts are exact until they are many times one flush's events, so the answer's epsilon may still be 0.
    assert 0 <= answer["epsilon"] <= 0.05
    process_id = coordinator.run_command("systemctl", "show", "--value", "--property=MainPID", "streambn").strip()
    assert "--epsilon=0.05" in coordinator.run_command("cat", f"/proc/{process_id}/cmdline").split("\0")
    assert answer["distribution"]["no"]["probability"] == pytest.approx(0.99, abs=0.06)
    for machine in (coordinator, east):
        assert machine.run_command("sh", "-c", "systemd-analyze verify /etc/systemd/system/streambn*.service") == ""
        process_id = machine.run_command("systemctl", "show", "--value", "--property=MainPID", "streambn").strip()
        assert machine.run_command("stat", "--format=%U", f"/proc/{process_id}") == "streambn\n"
    assert east.run_command("ls", "/var/lib/streambn/keys").split() == ["coordinator.public", "east.secret"]

    event_count = get_event_counts()["east"]
    expiry_time = east.run_command("cat", "/etc/streambn/expiry-time")
    coordinator.reboot()
    west.reboot()
    east.cut_power()
    east.boot()
    coordinator.wait_for_console("Listening on tcp", count=2)
    east.wait_for_console("is simulating events", count=2)
    west.wait_for_console("is reading 1 source", count=2)
    assert int(east.console_output.rpartition("after ")[2].split()[0]) >= event_count
    assert east.console_output.count("streambn is installed") == 1
    assert east.run_command("cat", "/etc/streambn/expiry-time") == expiry_time
    assert east.run_command("systemctl", "is-active", "streambn-expiry") == "active\n"

    west.run_command("sh", "-c", "echo 1 >/etc/streambn/expiry-time")
    west.wait_for_console("has reached --max-hours")
    west.wait_for_shutdown()
    nodes = json.loads(cloud.run_streambn("aws status --name far --region us-west-2 --json"))["nodes"]
    assert {node["name"]: node["site"]["state"] for node in nodes} == {"east": "open", "west": "closed"}
    assert nodes[0]["site"]["event_count"] == 500

    cloud.run_streambn("aws down --name far --region us-west-2 --discard-model --yes")
    wait_until(lambda: "west.public" not in coordinator.run_command("ls", "/var/lib/streambn/keys"))
    cloud.run_streambn("aws down --name demo --yes")
    model = load_model(workspace.directory / "demo-model.toml")
    assert model.get_probability({"smoke": "yes"}) == pytest.approx(0.5, abs=0.05)
