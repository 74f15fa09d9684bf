"""librdkafka's mock cluster, controlled through its C API. It keeps about 5 MB of each partition."""

import ctypes
import json
import random
from pathlib import Path

import confluent_kafka

from tests.processes import TIMEOUT

FETCH, LIST_OFFSETS, METADATA, FIND_COORDINATOR = 1, 2, 3, 10

_TOPIC = b"coins"


def _load_library():
    """Return the copy of librdkafka that the confluent-kafka wheel bundles."""
    package = Path(confluent_kafka.__file__).parent
    [path] = [*package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")]
    library = ctypes.CDLL(str(path))
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockTopic:
    """One broker with the topic `coins`, which has four partitions. `sides` lists the events sent to it."""

    def __init__(self, has_topic_ids=True):
        self._library = library = _load_library()
        config = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(config, b"log_level", b"0", None, 0)
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, config, None, 0))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        self._brokers = self.call_mock("cluster_bootstraps").decode()
        self.url = f"kafka://{self._brokers}/coins"
        self.sides = []
        self.call_mock("set_controller_id", 1)
        if not has_topic_ids:
            self.call_mock("set_apiversion", METADATA, 0, 9)
            self.call_mock("set_apiversion", FETCH, 0, 11)
        self._create_topic()

    def close(self):
        del self._producer
        self.call_mock("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)

    def call_mock(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def fail_requests(self, api_key, error_name, request_count=1):
        codes = [getattr(confluent_kafka.KafkaError, error_name)] * request_count
        self.call_mock("push_request_errors", api_key, ctypes.c_size_t(request_count), *codes)

    def recreate_topic(self):
        assert self.call_mock("topic_delete", _TOPIC) == 0
        self._create_topic()

    def elect_leader(self, partition=0):
        """Increment the partition's leader epoch."""
        assert self.call_mock("partition_set_leader", _TOPIC, partition, 1) == 0

    def send_values(self, values, partition=0, **options):
        for value in values:
            self._producer.produce("coins", value, partition=partition, **options)
        assert self._producer.flush(TIMEOUT) == 0

    def send_events(self, event_count, partition=0, **options):
        sides = random.Random(len(self.sides)).choices(["heads", "tails"], k=event_count)
        self.send_values([json.dumps({"coin": side}) for side in sides], partition, **options)
        self.sides += sides

    def _create_topic(self):
        assert self.call_mock("topic_create", _TOPIC, 4, 1) == 0
        self._producer = confluent_kafka.Producer({"bootstrap.servers": self._brokers, "log_level": 0, "linger.ms": 1})
        self._producer.list_topics("coins", TIMEOUT)
