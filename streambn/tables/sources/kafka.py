"""A Kafka topic's address, and a consumer that assigns its own partitions and commits nothing to the brokers."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from streambn.errors import ParameterError, SourceError, format_suggestion, quote_text
from streambn.extras import import_extra

BROKER_TIMEOUT = 10.0

_URL_PATTERN = re.compile(r"kafka://(?P<brokers>[^/?@\s]+)/(?P<topic>[A-Za-z0-9._-]{1,249})/?(?:\?(?P<query>.*))?")
_PARTITIONS_PATTERN = re.compile(r"[0-9]{1,9}(,[0-9]{1,9})*")
_DEFAULT_PROPERTIES = {
    # The client requires a group id, although it joins no group.
    "group.id": "streambn",
    "log_level": "0",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
    "queued.max.messages.kbytes": "16384",
}
# Counting each message once depends on these.
_FIXED_PROPERTIES = {
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}


@dataclass(frozen=True)
class Topic:
    """`partitions` is None for all of them. `config_path` is a file of librdkafka properties."""

    brokers: str
    name: str
    partitions: frozenset[int] | None
    config_path: str | None

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.name}"


def parse_topic_url(url: str) -> Topic:
    """Parse kafka://BROKERS/TOPIC[?partitions=0,1][&config=FILE].

    >>> sorted(parse_topic_url("kafka://first:9092,second:9092/clicks?partitions=2,0").partitions)
    [0, 2]
    """
    match = _URL_PATTERN.fullmatch(url)
    if match is None:
        # The text is not repeated, because it could contain a password.
        raise ParameterError("A Kafka source must have the form kafka://BROKERS/TOPIC[?partitions=0,1][&config=FILE].")
    pairs = parse_qsl(match["query"] or "", keep_blank_values=True)
    parameters = dict(pairs)
    if len(parameters) < len(pairs) or not parameters.keys() <= {"partitions", "config"}:
        raise ParameterError("A Kafka source takes the parameters 'partitions' and 'config', each at most once.")
    partitions = parameters.get("partitions")
    if partitions is not None and not _PARTITIONS_PATTERN.fullmatch(partitions):
        raise ParameterError(f"partitions must be a list of numbers such as 0,1, not {quote_text(partitions)}.")
    numbers = frozenset(map(int, partitions.split(","))) if partitions else None
    return Topic(match["brokers"], match["topic"], numbers, parameters.get("config"))


def _read_properties(path: str) -> dict[str, str]:
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise SourceError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None
    properties = {}
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            key, separator, value = line.partition("=")
            if not separator:
                raise SourceError(f"{path}, line {line_number}: Expected KEY=VALUE.")
            properties[key.strip()] = value.strip()
    return properties


class TopicConsumer:
    """Wraps confluent-kafka's consumer, and converts its failures to `SourceError`."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._kafka = import_extra("confluent_kafka", "kafka")
        self.error_codes = self._kafka.KafkaError
        self.last_error = ""
        properties = _DEFAULT_PROPERTIES | (_read_properties(topic.config_path) if topic.config_path else {})
        properties |= _FIXED_PROPERTIES | {"bootstrap.servers": topic.brokers}
        try:
            self._consumer = self._kafka.Consumer(properties | {"error_cb": self._record_error})
        except self._kafka.KafkaException as error:
            raise SourceError(f"Cannot read {topic}: {error.args[0].str()}.") from None

    def read_metadata(self, timeout: float = BROKER_TIMEOUT) -> tuple[str, list[int]]:
        """Return the cluster's id, and the topic's selected partitions."""
        topic = self._topic
        with self._translate_errors():
            metadata = self._consumer.list_topics(topic.name, timeout)
            if error := metadata.topics[topic.name].error:
                suggestion = format_suggestion(
                    topic.name, self._consumer.list_topics(timeout=timeout).topics.keys() - {topic.name}
                )
                raise SourceError(f"Cannot read {topic}: {error.str()}.{suggestion}")
        partitions = metadata.topics[topic.name].partitions.keys()
        if absent_partitions := (topic.partitions or set()) - partitions:
            raise SourceError(f"{topic} has {len(partitions)} partitions, and no partition {min(absent_partitions)}.")
        return metadata.cluster_id or topic.brokers, sorted(topic.partitions or partitions)

    def read_offset_range(self, partition: int) -> tuple[int, int]:
        """Return the partition's first offset, and the offset after its last message."""
        with self._translate_errors():
            topic_partition = self._kafka.TopicPartition(self._topic.name, partition)
            offsets: tuple[int, int] | None = self._consumer.get_watermark_offsets(topic_partition, BROKER_TIMEOUT)
        if offsets is None:
            raise SourceError(f"Cannot read {self._topic}: the leader of partition {partition} does not respond.")
        return offsets

    def assign_partitions(self, offsets: Mapping[int, int]) -> None:
        """Add partitions to those being read, each from its offset."""
        with self._translate_errors():
            self._consumer.incremental_assign(
                [self._kafka.TopicPartition(self._topic.name, *assignment) for assignment in offsets.items()]
            )

    def read_messages(self, max_count: int) -> list[Any]:
        """Return the messages and error events that have arrived, without waiting."""
        with self._translate_errors():
            messages: list[Any] = self._consumer.consume(max_count, 0)
        return messages

    def close(self) -> None:
        self._consumer.close()

    def _record_error(self, error: Any) -> None:
        if error.code() != self.error_codes._ALL_BROKERS_DOWN:
            self.last_error = error.str()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._kafka.KafkaException as error:
            # The cause, such as a refused connection or password, is among the pending callbacks.
            if not self._consumer.assignment():
                self._consumer.poll(0)
            raise SourceError(f"Cannot read {self._topic}: {self.last_error or error.args[0].str()}.") from None
