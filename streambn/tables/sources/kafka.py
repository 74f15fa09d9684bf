"""A Kafka topic's address, and a consumer that assigns its own partitions and commits nothing to the brokers."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from streambn.errors import ParameterError, SourceError, format_suggestion, quote_text
from streambn.extras import import_extra

_CONNECT_TIMEOUT = 10.0
_REQUEST_TIMEOUT = 3.0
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
# Any other error stops the reader, because librdkafka skips the messages that it cannot decode.
_RETRIABLE_ERROR_PATTERN = re.compile(
    r"_TRANSPORT|_RESOLVE|_ALL_BROKERS_DOWN|_TIMED_OUT(_QUEUE)?|REQUEST_TIMED_OUT|NETWORK_EXCEPTION|\w+_NOT_AVAILABLE"
    r"|NOT_LEADER_\w+|\w+_LEADER_EPOCH|KAFKA_STORAGE_ERROR|FETCH_SESSION_\w+|INVALID_FETCH_SESSION_EPOCH"
    r"|_?UNKNOWN_(TOPIC\w*|PARTITION|BROKER)|INCONSISTENT_TOPIC_ID"
)
# librdkafka looks up the group's coordinator although nothing here uses it.
_GROUP_ERROR_PATTERN = re.compile(r"GROUP_AUTHORIZATION_FAILED|\w*COORD\w*")


class RetriableBrokerError(SourceError):
    """A request failed for a reason that can pass, such as a leader election."""


class TopicMetadata(NamedTuple):
    cluster_id: str
    topic_id: str | None
    partitions: list[int]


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


def read_text_file(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise SourceError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None


def read_properties(path: str) -> dict[str, str]:
    properties = {}
    for line_number, line in enumerate(map(str.strip, read_text_file(path).splitlines()), 1):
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
        self._has_found_topic = False
        properties = _DEFAULT_PROPERTIES | (read_properties(topic.config_path) if topic.config_path else {})
        properties |= _FIXED_PROPERTIES | {"bootstrap.servers": topic.brokers}
        try:
            self._consumer = self._kafka.Consumer(properties | {"error_cb": self._record_error})
            # Only the admin client reveals a topic's id.
            self._admin_client = import_extra("confluent_kafka.admin", "kafka").AdminClient(properties)
        except self._kafka.KafkaException as error:
            raise SourceError(f"Cannot read {topic}: {error.args[0].str()}.") from None

    def read_metadata(self) -> TopicMetadata:
        """Describe the topic and its selected partitions. No error is retriable until the topic has been found."""
        topic = self._topic
        timeout = _REQUEST_TIMEOUT if self._has_found_topic else _CONNECT_TIMEOUT
        with self._translate_errors():
            metadata = self._consumer.list_topics(topic.name, timeout)
            error = metadata.topics[topic.name].error
            if error and error.code() == self.error_codes.UNKNOWN_TOPIC_OR_PART and not self._has_found_topic:
                names = self._consumer.list_topics(timeout=timeout).topics.keys() - {topic.name}
                raise SourceError(f"Cannot read {topic}: {error.str()}.{format_suggestion(topic.name, names)}")
        self._has_found_topic = True
        if error:
            raise self._create_error(error)
        partitions = metadata.topics[topic.name].partitions.keys()
        if absent_partitions := (topic.partitions or set()) - partitions:
            raise SourceError(f"{topic} has {len(partitions)} partitions, and no partition {min(absent_partitions)}.")
        # The admin client sends its request to the controller.
        topic_id = self.read_topic_id() if metadata.controller_id in metadata.brokers else None
        return TopicMetadata(metadata.cluster_id or topic.brokers, topic_id, sorted(topic.partitions or partitions))

    def read_topic_id(self) -> str | None:
        """Return the id that distinguishes the topic from earlier ones of its name. Brokers before 2.8 have none."""
        with self._translate_errors():
            names = self._kafka.TopicCollection([self._topic.name])
            [future] = self._admin_client.describe_topics(names, request_timeout=_REQUEST_TIMEOUT).values()
            topic_id = future.result().topic_id
        return str(topic_id) if topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits() else None

    def read_offset_range(self, partition: int) -> tuple[int, int]:
        """Return the partition's first offset, and the offset after its last message."""
        with self._translate_errors():
            topic_partition = self._kafka.TopicPartition(self._topic.name, partition)
            offsets: tuple[int, int] | None = self._consumer.get_watermark_offsets(topic_partition, _REQUEST_TIMEOUT)
        if offsets is None:
            raise self._create_error(self.error_codes(self.error_codes._TIMED_OUT))
        return offsets

    def assign_partitions(self, offsets: Mapping[int, int]) -> None:
        """Read these partitions, each from its offset. Messages that were fetched earlier are discarded."""
        with self._translate_errors():
            self._consumer.assign([self._kafka.TopicPartition(self._topic.name, *item) for item in offsets.items()])

    def read_messages(self, max_count: int) -> list[Any]:
        """Return the messages and error events that have arrived, without waiting."""
        with self._translate_errors():
            messages: list[Any] = self._consumer.consume(max_count, 0)
        return messages

    def check_event(self, error: Any) -> None:
        """Raise `SourceError` for an error event, unless librdkafka recovers from it without skipping a message."""
        if _RETRIABLE_ERROR_PATTERN.fullmatch(error.name()):
            self._record_error(error)
        elif not _GROUP_ERROR_PATTERN.fullmatch(error.name()):
            raise self._create_error(error)

    def close(self) -> None:
        self._consumer.close()
        del self._admin_client

    def _record_error(self, error: Any) -> None:
        if error.code() != self.error_codes._ALL_BROKERS_DOWN and not _GROUP_ERROR_PATTERN.fullmatch(error.name()):
            self.last_error = error.str()

    def _create_error(self, error: Any, cause: str = "") -> SourceError:
        is_retriable = self._has_found_topic and _RETRIABLE_ERROR_PATTERN.fullmatch(error.name())
        error_type = RetriableBrokerError if is_retriable else SourceError
        return error_type(f"Cannot read {self._topic}: {(cause or error.str()).rstrip('.')}.")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._kafka.KafkaException as exception:
            # The cause, such as a refused connection or password, is among the pending callbacks.
            if not self._has_found_topic:
                self._consumer.poll(0)
            raise self._create_error(exception.args[0], "" if self._has_found_topic else self.last_error) from None
