import gc
import socket

import pytest

pytest.register_assert_rewrite("tests.infra.account", "tests.infra.machines")


@pytest.fixture
def reserved_port():
    """Return a loopback port that refuses connections until a coordinator of the test binds it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture
def raised_gc_threshold():
    """With the default threshold, collections of moto's heap take a third of a test's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.set_threshold(*thresholds)


@pytest.fixture
def account(raised_gc_threshold, coin_workspace, reserved_port, monkeypatch):
    """Return a moto account in which every public address is loopback, so that no client leaves this machine."""
    from moto import mock_aws
    from moto.utilities.utils import load_resource

    from tests.infra.account import Account

    directory = coin_workspace.directory
    (directory / "coin.toml").write_text('[variables.coin]\nstates = ["heads", "tails"]\ncpd = [[0.5, 0.5]]\n')
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory / "configuration"))
    monkeypatch.setattr("moto.ec2.models.elastic_network_interfaces.random_public_ip", lambda: "127.0.0.1")
    monkeypatch.setattr("moto.ec2.models.elastic_ip_addresses.random_ip", lambda: "127.0.0.1")
    # moto would create over a thousand images for each test and region.
    monkeypatch.setattr("moto.ec2.models.amis.AMIS", [])
    monkeypatch.setattr("moto.ec2.models.amis.load_resource", lambda path: [] if "ecs" in path else load_resource(path))
    monkeypatch.setattr("streambn.infra.connection.COORDINATOR_PORT", reserved_port)
    monkeypatch.setattr("streambn.cli.aws.up.parse_remote_endpoint", str)
    monkeypatch.setattr("streambn.infra.aws_api._FIRST_DELAY", 0.01)
    # The commands run in this process, whose signal handlers and logging must stay pytest's.
    monkeypatch.setattr("streambn.cli.main.run_cli.callback", None)
    monkeypatch.setattr("streambn.infra.planning.build_wheel", lambda: ("streambn-0-py3-none-any.whl", b"wheel"))
    with mock_aws():
        account = Account(coin_workspace, reserved_port)
        for module in ("up", "down", "inspection"):
            monkeypatch.setattr(
                f"streambn.cli.aws.{module}.AwsRegion", lambda name: account.aws.get_region(name or "us-east-1")
            )
        yield account
