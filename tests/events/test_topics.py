"""Kafka topics that change or fail, against librdkafka's mock cluster."""

import json
import threading
from contextlib import closing

import pytest
from msgspec import msgpack

from streambn.errors import SourceError
from streambn.events.pipeline import count_sources
from streambn.model import load_network
from streambn.tables.read_options import ReadOptions
from tests.events.kafka_cluster import FETCH, FIND_COORDINATOR, LIST_OFFSETS, MockTopic
from tests.processes import TIMEOUT

HEADS = json.dumps({"coin": "heads"}).encode()


class TopicCounter:
    """Counts partition 0, and keeps the positions between runs as a site does."""

    def __init__(self, network, topic):
        self.network, self.url = network, topic.url + "?partitions=0"
        self.positions, self.event_count, self.rejected_count = {}, 0, 0

    def iterate_totals(self, **options):
        stop = threading.Event()
        timer = threading.Timer(TIMEOUT, stop.set)
        timer.start()
        try:
            positions = dict(self.positions)
            for batch in count_sources(
                self.network, [self.url], ReadOptions(**options), positions=positions, stop=stop
            ):
                self.positions |= batch.positions
                self.event_count += batch.event_count
                self.rejected_count += len(batch.rejected_rows)
                yield self.event_count
        finally:
            timer.cancel()

    def count_events(self, **options):
        list(self.iterate_totals(**options))
        return self.event_count


@pytest.fixture
def topic(request):
    with closing(MockTopic(has_topic_ids=getattr(request, "param", True))) as topic:
        yield topic


@pytest.fixture
def counter(coin_workspace, topic):
    return TopicCounter(load_network(coin_workspace.directory / "coin.toml"), topic)


@pytest.mark.parametrize("new_count", [40, 150])
def test_topic_recreated_while_it_is_followed_loses_nothing(topic, counter, new_count):
    topic.send_events(100, timestamp=1000)
    totals = counter.iterate_totals(follow=True)
    assert 100 in totals
    topic.recreate_topic()
    topic.send_events(new_count, timestamp=1000)
    with pytest.raises(SourceError, match="deleted and created again"):
        list(totals)
    assert counter.event_count == 100
    assert counter.count_events(rotated=True) == counter.count_events() == 100 + new_count


@pytest.mark.parametrize("topic", [True, False], indirect=True)
@pytest.mark.parametrize("new_count", [40, 100, 150])
def test_topic_recreated_between_runs_loses_nothing(topic, counter, new_count):
    topic.send_events(100, timestamp=1000)
    assert counter.count_events() == 100
    topic.recreate_topic()
    topic.send_events(new_count, timestamp=2000)
    with pytest.raises(SourceError, match=r"created again.*rotated=True"):
        counter.count_events()
    assert counter.count_events(rotated=True) == counter.count_events() == 100 + new_count


@pytest.mark.parametrize("has_same_id", [True, False])
@pytest.mark.parametrize("new_count", [0, 3, 20])
def test_truncated_log_is_not_counted_again(coin_workspace, has_same_id, new_count):
    # The mock cannot truncate, so the log is rebuilt. Equal timestamps leave the leader epoch as the only evidence.
    with closing(MockTopic(has_topic_ids=has_same_id)) as topic:
        counter = TopicCounter(load_network(coin_workspace.directory / "coin.toml"), topic)
        topic.send_events(100, timestamp=1000)
        assert counter.count_events() == 100
        topic.recreate_topic()
        topic.send_events(95, timestamp=1000)
        topic.elect_leader()
        topic.send_events(new_count, timestamp=1000)
        if has_same_id:
            new_counter = TopicCounter(counter.network, topic)
            new_counter.count_events()
            [(key, entry)] = counter.positions.items()
            offset, _, *evidence = msgpack.decode(entry)
            counter.positions[key] = msgpack.encode([offset, msgpack.decode(new_counter.positions[key])[1], *evidence])
        assert counter.count_events(rotated=not has_same_id) == 100 + new_count
        topic.send_events(10, timestamp=1000)
        assert counter.count_events(rotated=not has_same_id) == counter.count_events() == 110 + new_count


def test_leader_election_between_runs_changes_nothing(topic, counter):
    topic.send_events(100)
    assert counter.count_events() == 100
    topic.elect_leader()
    topic.send_events(10, timestamp=1)
    assert counter.count_events() == counter.count_events() == 110


def test_offset_of_format_1_resumes(topic, counter):
    topic.send_events(100)
    counter.count_events()
    counter.positions, counter.event_count = dict.fromkeys(counter.positions, msgpack.encode(60)), 60
    assert counter.count_events() == counter.count_events() == 100


@pytest.mark.parametrize(
    ("api_key", "error_name", "request_count"),
    [
        (FIND_COORDINATOR, "GROUP_AUTHORIZATION_FAILED", 100),
        (FETCH, "REQUEST_TIMED_OUT", 2),
        (LIST_OFFSETS, "NOT_LEADER_FOR_PARTITION", 2),
        (LIST_OFFSETS, "OFFSET_NOT_AVAILABLE", 2),
    ],
)
def test_error_that_loses_no_message_does_not_stop_the_reader(topic, counter, api_key, error_name, request_count):
    topic.send_events(100)
    assert counter.count_events() == 100
    topic.send_events(50)
    topic.fail_requests(api_key, error_name, request_count)
    assert counter.count_events() == 150


def test_denied_topic_stops_the_reader(topic, counter):
    topic.send_events(1)
    topic.fail_requests(FETCH, "TOPIC_AUTHORIZATION_FAILED", 10)
    with pytest.raises(SourceError, match="Topic authorization failed"):
        counter.count_events()


def test_json_with_a_schema_prefix_is_counted(topic, counter):
    topic.send_values(prefix + HEADS for prefix in (b"", b"\0\0\0\n\xff", b"\1" + b"\x80" * 16, b"\3\0" + b"\n" * 16))
    topic.send_values([HEADS], headers={"__value_schema_id": b"\1" * 17})
    assert (counter.count_events(), counter.rejected_count) == (5, 0)


def test_utf_16_is_not_taken_for_a_schema_prefix(topic, counter):
    topic.send_values([HEADS.decode().encode("utf-16-be")])
    assert counter.count_events(encoding="utf-16-be") == 1


@pytest.mark.parametrize(
    ("value", "headers"),
    [(b"\0\0\0\0\7\nheads", {}), (b"\0\0\0\0\7\0\n\5heads", {}), (b"\nheads", {"__value_schema_id": b"\1" * 17})],
)
def test_avro_or_protobuf_stops_the_reader_at_its_offset(topic, counter, value, headers):
    topic.send_events(3)
    counter.count_events()
    topic.send_events(2)
    topic.send_values([value], headers=headers)
    topic.send_events(1)
    for _ in range(2):
        with pytest.raises(SourceError, match=r"offset 5: .*Avro or Protobuf"):
            counter.count_events()
    assert (counter.event_count, counter.rejected_count) == (5, 0)
    assert (counter.count_events(format="jsonl"), counter.rejected_count) == (6, 1)
