"""Kafka sources of commands, against librdkafka's mock cluster."""

import json
import socket
import time
from contextlib import closing

import pytest

from tests.events.kafka_cluster import MockTopic


@pytest.fixture
def topic():
    with closing(MockTopic()) as topic:
        for partition in range(3):
            topic.send_events(100, partition)
        yield topic


def test_site_killed_in_mid_topic_resumes_with_exact_counts(workspace, coin_coordinator, topic):
    for round_index in range(3):
        site = workspace.start("site", topic.url, "--name", "east", "--follow", "--flush-interval", 0.01)
        workspace.wait_for_event_count(len(topic.sides))
        for partition in range(4):
            topic.send_events(5000, partition)
        time.sleep(0.05 * round_index)
        site.kill()
        site.wait()
        topic.send_events(10, round_index)
    workspace.run("site", topic.url, topic.url + "?partitions=1", "--name", "east")
    answer = workspace.get_json("query", "coin=heads")
    assert answer["event_count"] == len(topic.sides)
    assert answer["probability"] == pytest.approx(topic.sides.count("heads") / len(topic.sides), rel=1e-12)


def test_partition_belongs_to_one_site_until_that_site_is_removed(workspace, coin_coordinator, topic):
    workspace.run("site", topic.url + "?partitions=0,1", "--name", "east")
    coin_coordinator.kill()
    coin_coordinator.wait()
    workspace.start_coordinator("coin.toml")
    message = workspace.get_error("site", topic.url + "?partitions=1,2", "--name", "west")
    assert "coins/1' belongs to site 'east'" in message
    status = workspace.get_json("status")
    assert (status["event_count"], {site["state"] for site in status["sites"]}) == (200, {"closed"})

    workspace.run("site", topic.url + "?partitions=2,3", "--name", "west")
    workspace.run("sites", "remove", "east", "--yes")
    workspace.run("site", topic.url, "--name", "west")
    assert "belongs to site 'west'" in workspace.get_error("site", "--name", "east", "--replace")
    assert workspace.get_json("status")["event_count"] == 300


def test_expired_offset_stops_the_site(workspace, coin_coordinator, topic):
    arguments = "site", topic.url + "?partitions=0", "--name", "east"
    workspace.run(*arguments)
    for _ in range(80):
        topic.send_values([json.dumps({"coin": "heads", "padding": "x" * 100_000})])
    assert "no longer has offset 100" in workspace.get_error(*arguments)
    assert workspace.get_json("status")["event_count"] == 100
    workspace.run(*arguments, "--rotated")
    assert 100 < workspace.get_json("status")["event_count"] < 180


def test_invalid_messages_are_rejected_with_their_offsets(workspace, coin_coordinator, topic):
    topic.send_values([b'{\n  "coin": "heads"\n}', None, b"\xff", b'{"coin": "edge"}', b'{"coin": null}'], partition=3)
    workspace.run("site", topic.url + "?partitions=3", "--name", "east", expected_status=1)
    lines = (workspace.directory / ".streambn/sites/east/rejected.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    assert [(row["source"], row["line"]) for row in rows] == [
        (topic.url + ", partition 3", offset) for offset in (2, 3)
    ]
    assert "encoding=" in rows[0]["reason"]
    assert workspace.get_json("status")["event_count"] == 2


def test_fit_reads_a_topic_to_its_end(coin_workspace, topic):
    assert "300 events" in coin_workspace.run("fit", "coin.toml", topic.url, "--output", "out.bif").stdout
    assert "no key for the variables" in coin_workspace.get_error("fit", "asia", topic.url, "--output", "out.bif")


@pytest.mark.parametrize(
    ("suffix", "expected_status", "expected_text"),
    [
        ("s", 1, "Did you mean 'coins'?"),
        ("?partitions=4", 1, "no partition 4"),
        ("?partition=1", 2, "'partitions' and 'config'"),
        ("?partitions=", 2, "list of numbers"),
        ("?config=absent.properties", 1, "absent.properties"),
        ("?config=client.properties", 1, "no.such.property"),
    ],
)
def test_mistake_in_the_source_is_named(coin_workspace, topic, suffix, expected_status, expected_text):
    (coin_workspace.directory / "client.properties").write_text("# A comment\n\nno.such.property = 1\n")
    arguments = "fit", "coin.toml", topic.url + suffix, "--output", "out.bif"
    assert expected_text in coin_workspace.get_error(*arguments, expected_status=expected_status)


def test_absent_broker_is_named(coin_workspace):
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        url = f"kafka://127.0.0.1:{placeholder.getsockname()[1]}/coins"
        assert "Connection refused" in coin_workspace.get_error("fit", "coin.toml", url, "--output", "out.bif")
