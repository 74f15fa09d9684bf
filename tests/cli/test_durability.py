"""Restarts, crashes, outages and identity conflicts between real processes."""

import resource
import shlex
import shutil
import subprocess

import pytest

from tests.processes import TIMEOUT, wait_until
from tests.soak.crashes import run_crashes

SITE = "site", "events.csv", "--name", "east"


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def stop_process(process):
    process.terminate()
    assert process.wait(TIMEOUT) == 0


def limit_file_size(byte_count):
    """Make writes fail as they do on a full disk."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))}


def test_random_kills_lose_and_repeat_nothing(workspace):
    assert run_crashes(workspace, kill_count=12, seed=1) > 0


def test_second_run_counts_only_appended_rows(workspace, coin_coordinator):
    path = workspace.directory / "events.csv"
    append_text(path, "edge\n")
    workspace.run(*SITE, expected_status=1)
    assert "0 new events, 3 in total" in workspace.run(*SITE).stdout
    append_text(path, "tails\n")
    assert "1 new event, 4 in total" in workspace.run(*SITE).stdout
    path.write_text("coin\ntails\n")
    assert "--rotated" in workspace.get_error(*SITE)
    assert "1 new event, 5 in total" in workspace.run(*SITE, "--rotated").stdout
    status = workspace.get_json("status")
    assert (status["event_count"], status["rejected_count"]) == (5, 1)


def test_site_counts_without_a_coordinator_and_names_the_command_that_delivers(coin_workspace):
    workspace = coin_workspace
    coordinator = workspace.start_coordinator("coin.toml", bind="ipc://coordinator.sock")
    workspace.run(*SITE)
    stop_process(coordinator)
    message = workspace.get_error("site", "-", "--name", "east", "--close-timeout", 0.2, input="coin\ntails\n")
    workspace.start_coordinator("coin.toml", bind=workspace.endpoint)
    assert workspace.get_json("status")["event_count"] == 3
    workspace.run(*shlex.split(message.partition("run: streambn ")[2]))
    assert workspace.get_json("query", "coin=heads")["probability"] == pytest.approx(0.5)


def test_identity_conflicts_name_their_remedies(workspace, coin_coordinator):
    workspace.run(*SITE)
    state_directory = workspace.directory / ".streambn/sites/east"
    assert str(state_directory) in workspace.get_error(*SITE, "--state-dir", "other")
    assert "belongs to site 'east'" in workspace.get_error("site", "--name", "west", "--state-dir", state_directory)

    shutil.copytree(state_directory, workspace.directory / "backup")
    workspace.run("site", "-", "--name", "east", input="coin\ntails\n")
    assert "diverged" in workspace.get_error(*SITE, "--state-dir", "backup")
    assert workspace.get_json("status")["event_count"] == 4
    workspace.run(*SITE, "--state-dir", "backup", "--replace")
    assert workspace.get_json("status")["event_count"] == 3
    assert "--replace" in workspace.get_error(*SITE)


def test_killed_site_can_be_retired_and_removed(workspace, coin_coordinator):
    site = workspace.start(*SITE, "--follow")
    workspace.wait_for_event_count(3)
    assert "locked by a running process" in workspace.get_error(*SITE)
    site.kill()
    stop_process(coin_coordinator)
    workspace.start_coordinator("coin.toml")
    assert "stale sites 'east'" in workspace.run("query", "coin").stdout
    assert "waiting for the sites 'east'" in workspace.get_error("query", "coin", "--exact", "--timeout", 3)

    assert "is retired" in workspace.run("sites", "retire", "east").stdout
    answer = workspace.get_json("query", "coin=heads")
    assert (answer["event_count"], answer["stale_sites"]) == (3, [])
    assert "3 events" in workspace.run("sites", "remove", "east", input="n\n", expected_status=1).stderr
    workspace.run("sites", "remove", "east", input="y\n")
    assert workspace.get_json("status")["sites"] == []
    assert "was removed" in workspace.get_error(*SITE)


def test_changed_network_is_refused_at_both_ends(workspace, coin_coordinator):
    workspace.run(*SITE)
    stop_process(coin_coordinator)
    assert "another network" in workspace.get_error("coordinator", "asia", "--bind", "tcp://127.0.0.1:0")
    workspace.start_coordinator("asia", "--state-dir", "other")
    assert "another network" in workspace.get_error(*SITE)
    workspace.start_coordinator("coin.toml")
    assert "0 new events, 3 in total" in workspace.run(*SITE).stdout


def test_site_stops_on_a_failed_write_and_resumes_from_its_last_commit(workspace, coin_coordinator):
    path = workspace.directory / "events.csv"
    site = workspace.start(*SITE, "--follow", "--flush-interval", 0.01, **limit_file_size(60_000))
    wait_until(lambda: append_text(path, "heads\n") or site.poll() is not None)
    assert site.returncode == 1
    assert "Error: Cannot write to the state directory" in site.log_path.read_text()
    reported_count = workspace.get_json("status")["event_count"]
    stored_count = int(workspace.run("site", "--name", "east").stdout.split()[-3].replace(",", ""))
    assert 0 < reported_count <= stored_count
    workspace.run(*SITE)
    assert workspace.get_json("status")["event_count"] == len(path.read_text().split()) - 1


def test_coordinator_stops_on_a_failed_write_without_acknowledging(coin_workspace):
    workspace = coin_workspace
    coordinator = workspace.start_coordinator("coin.toml", bind="ipc://coordinator.sock", **limit_file_size(40_000))
    closed_count = 0
    while coordinator.poll() is None:
        site = workspace.start("site", "-", "--name", "east", "--close-timeout", 2, stdin=subprocess.PIPE)
        site.communicate(b"coin\nheads\n")
        closed_count += site.returncode == 0
    assert coordinator.returncode == 1
    assert "Error: Cannot write to the state directory" in coordinator.log_path.read_text()
    workspace.start_coordinator("coin.toml", bind=workspace.endpoint)
    assert workspace.get_json("status")["event_count"] >= closed_count > 0


def test_state_directory_inside_a_source_must_be_hidden(workspace, coin_coordinator):
    assert "3 new events" in workspace.run("site", ".", "--name", "east").stdout
    assert "rejected.jsonl" in workspace.get_error("site", ".", "--name", "west", "--state-dir", "state")


def test_site_that_stops_following_on_an_error_is_stale_until_it_is_retired(workspace, coin_coordinator):
    (workspace.directory / "incoming").mkdir()
    site = workspace.start(*SITE, "incoming", "--follow")
    workspace.wait_for_event_count(3)
    (workspace.directory / "incoming/other.csv").write_text("die,side\n" + "red,six\n" * 100)
    assert site.wait(TIMEOUT) == 1
    stop_process(coin_coordinator)
    workspace.start_coordinator("coin.toml")
    assert workspace.get_json("query", "coin=heads", "--exact")["stale_sites"] == ["east"]
    workspace.run("sites", "retire", "east")
    assert workspace.get_json("query", "coin=heads")["stale_sites"] == []


def test_interrupted_file_is_not_reported_as_a_success(workspace, coin_coordinator):
    site = workspace.start(*SITE, "-", stdin=subprocess.PIPE)
    workspace.wait_for_event_count(3)
    site.terminate()
    assert site.wait(TIMEOUT) == 130
    assert workspace.get_json("status")["sites"][0]["state"] == "closed"


def test_refused_replacement_leaves_the_site_as_it_was(workspace, coin_coordinator):
    workspace.run(*SITE)
    endpoint = workspace.endpoint
    workspace.start_coordinator("asia", "--state-dir", "other")
    assert "another network" in workspace.get_error(*SITE, "--replace")
    assert "3 in total" in workspace.run(*SITE, "--connect", endpoint).stdout
