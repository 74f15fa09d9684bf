"""A failure at each AWS call of `up` and `down`, before and after it takes effect, followed by a rerun."""

import itertools
import re
from pathlib import Path

import pytest

from streambn import load_model
from streambn.answers import Status
from streambn.client import Client
from tests.infra.deployments import UP


def list_failures(account, is_joining):
    """Return the possible failures of the last command. A read has no effect, so it fails only before the call."""
    writes = account.list_writes()
    # The calls of a joining deployment are those of any other, apart from the ones that concern its parent.
    pattern = "demo|Ingress|ListRoles|public-keys" if is_joining else ""
    calls = [(index, call) for index, call in enumerate(account.calls) if re.search(pattern, str(call))]
    # A quota that cannot be read does not stop the command.
    calls = [(index, call) for index, call in calls if call[0] != "service-quotas"]
    return [(index, "before") for index, _ in calls] + [(index, "after") for index, call in calls if call in writes]


@pytest.fixture
def scripted_coordinator(account, monkeypatch):
    async def get_model(client, exact):
        assert exact
        return load_model("coin.toml")

    async def get_status(client):
        return Status(event_count=0, rejected_count=0, sites=[], variables=[])

    monkeypatch.setattr(Client, "get_model", get_model)
    monkeypatch.setattr(Client, "get_status", get_status)


@pytest.mark.system
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("scripted_coordinator")
@pytest.mark.parametrize("is_joining", [False, True], ids=["coordinator", "connect"])
def test_rerun_finishes_after_any_failure(account, is_joining):
    up, down, region = f"{UP} --sites 1 --max-hours inf", "down --name demo --yes", "us-east-1"
    if is_joining:
        account.run_command(up)
        region = "eu-west-1"
        down = f"down --name far --region {region} --yes"
        up = f"up coin.toml --name far --region {region} --sites 1 --connect {account.endpoint} --no-wait --yes"

    def describe_account():
        return [account.count_resources(name) for name in sorted({region, "us-east-1"})], account.list_allowed_cidrs()

    def remove_saved_models():
        paths = list(Path().glob("*-model*.toml"))
        assert paths
        for path in paths:
            assert load_model(path).get_probability({"coin": "heads"}) == 0.5
            path.unlink()

    initial_state = describe_account()
    account.run_command(up)
    up_failures, complete_state = list_failures(account, is_joining), describe_account()
    account.run_command(down)
    down_failures = list_failures(account, is_joining)
    remove_saved_models()
    assert min(len(up_failures), len(down_failures)) > 10

    for up_failure, down_failure in itertools.zip_longest(up_failures, down_failures):
        if up_failure:
            assert "injected-failure" in account.run_command(up, failure=up_failure, expected_status=1)
            # `down` must also remove an incomplete deployment.
            if up_failure[1] == "after":
                account.run_command(f"{down} --discard-model")
                assert describe_account() == initial_state, up_failure
                account.run_command(up, failure=up_failure, expected_status=1)
        account.run_command(up)
        assert describe_account() == complete_state, up_failure
        if down_failure:
            assert "injected-failure" in account.run_command(down, failure=down_failure, expected_status=1)
        account.run_command(down)
        assert describe_account() == initial_state, down_failure
        remove_saved_models()
        account.forget_terminated_instances(region)
