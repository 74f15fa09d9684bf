"""Reading of a Kafka topic, with the offset table kept in step with the rows yielded. Each message is a JSON object."""

import contextlib
import logging
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from streambn.errors import SourceError
from streambn.limits import MAX_RECORD_BYTES
from streambn.tables.rows import Rows
from streambn.tables.sources.kafka import RetriableBrokerError, Topic, TopicConsumer, TopicMetadata
from streambn.tables.text_reader import ReadContext
from streambn.tables.tracking.offsets import OffsetTable, format_partition_key
from streambn.tables.tracking.partitions import PartitionCursor

logger = logging.getLogger(__name__)

_MAX_CHUNK_MESSAGES = 10_000
_METADATA_INTERVAL = 30.0
_PROGRESS_TIMEOUT = 30.0
_RETRY_INTERVAL = 0.5
_POLL_SECONDS = 0.01
_SHOWN_RECORD_SIZE = 1024
# Confluent's prefixes with a schema id and with a schema GUID, and that of AWS Glue.
_SCHEMA_PREFIX_PATTERN = re.compile(rb"\x00.{4}|\x01.{16}|\x03[\x00\x05].{16}", re.DOTALL)
_SCHEMA_HEADER = "__value_schema_id"
_JSON_OBJECT_PATTERN = re.compile(rb'\s*\{\s*["}]')


class TopicReader:
    """A row's line number is its message's offset. `is_idle` says that the last `read_chunk` found no message."""

    def __init__(self, context: ReadContext, topic: Topic, offsets: OffsetTable) -> None:
        self.is_idle = False
        self._context = context
        self._context_version = context.version
        self._options = context.options
        self._topic = topic
        self._offsets = offsets
        self._parser = context.create_json_parser(str(topic))
        self._has_warned = False
        # In UTF-16 and UTF-32, plain JSON can start like a schema prefix.
        self._allows_prefix = b"\0" not in "{".encode(self._options.encoding)
        self._cursors_by_key: dict[str, PartitionCursor] = {}
        self._cursors: dict[int, PartitionCursor] = {}
        self._consumer = TopicConsumer(topic)
        # None until the partitions are assigned, and whenever they must be assigned again.
        self._metadata: TopicMetadata | None = None
        self._unverified_messages: list[Any] = []
        self._refresh_time = self._retry_time = self._warning_time = -math.inf
        self._progress_time = time.monotonic()

    @property
    def is_finished(self) -> bool:
        if self._options.follow or self._metadata is None:
            return False
        return all(cursor.is_finished for cursor in self._cursors.values())

    def read_chunk(self) -> Iterator[Rows]:
        messages = self._fetch_messages() if time.monotonic() >= self._retry_time else []
        self.is_idle = not messages
        runs = defaultdict(list)
        for message in messages:
            runs[message.partition()].append(message)
        for number, run in runs.items():
            if cursor := self._cursors.get(number):
                yield from self._read_run(cursor, run)
            else:
                for message in run:
                    self._consumer.check_event(message.error())
        if not self._options.follow and time.monotonic() > self._progress_time + _PROGRESS_TIMEOUT:
            raise SourceError(f"{self._topic} stopped responding before its end. {self._consumer.last_error}")
        if self._options.follow and not self._has_warned and (problem := self.describe_absent_variables()):
            self._has_warned = True
            logger.warning("%s Later messages may resolve this.", problem)

    def describe_absent_variables(self) -> str | None:
        reason = self._parser.describe_absent_keys()
        return reason and f"{self._topic}: {reason}"

    def close(self) -> None:
        self._consumer.close()

    def _fetch_messages(self) -> list[Any]:
        """Return messages and error events that are known to come from the topic that was opened."""
        try:
            topic_id = self._refresh_metadata().topic_id
            messages = self._unverified_messages or self._consumer.read_messages(_MAX_CHUNK_MESSAGES)
            self._unverified_messages = messages
            # librdkafka continues at the same offsets in a re-created topic, so the id is read after the messages.
            if messages and topic_id and self._consumer.read_topic_id() != topic_id:
                messages, self._metadata = [], None
        except RetriableBrokerError as error:
            now = time.monotonic()
            self._retry_time, self._consumer.last_error = now + _RETRY_INTERVAL, str(error)
            if now >= self._warning_time + _METADATA_INTERVAL:
                self._warning_time = now
                logger.warning("%s The request is retried.", error)
            return []
        self._unverified_messages = []
        return messages

    def _refresh_metadata(self) -> TopicMetadata:
        """Assign the topic's partitions, and again when the topic has changed."""
        if self._metadata is None or (self._options.follow and time.monotonic() >= self._refresh_time):
            metadata = self._consumer.read_metadata()
            if metadata != self._metadata:
                self._metadata, self._unverified_messages = None, []
                self._assign_partitions(metadata)
            self._metadata, self._refresh_time = metadata, time.monotonic() + _METADATA_INTERVAL
        return self._metadata

    def _assign_partitions(self, metadata: TopicMetadata) -> None:
        numbers = {format_partition_key(metadata.cluster_id, self._topic.name, n): n for n in metadata.partitions}
        for key in self._offsets.open_partitions(numbers):
            name = f"{self._topic}, partition {numbers[key]}"
            self._cursors_by_key[key] = PartitionCursor(self._offsets, key, name, self._options.rotated)
        self._cursors = {numbers[key]: cursor for key, cursor in self._cursors_by_key.items() if key in numbers}
        for number, cursor in self._cursors.items():
            cursor.open_log(metadata.topic_id, *self._consumer.read_offset_range(number))
        self._consumer.assign_partitions({number: cursor.fetch_offset for number, cursor in self._cursors.items()})

    def _read_run(self, cursor: PartitionCursor, run: list[Any]) -> Iterator[Rows]:
        """Read one partition's messages and error events, in order. Rows that precede a failure are yielded."""
        codes, records, offsets = self._consumer.error_codes, [], []
        start_offset, failure = cursor.fetch_offset, None
        try:
            for message in run:
                if (error := message.error()) is None:
                    if cursor.is_uncounted(message):
                        records.append(self._get_payload(cursor.name, message))
                        offsets.append(message.offset())
                        cursor.add_message(message)
                elif error.code() == codes._PARTITION_EOF:
                    cursor.add_end_offset(message.offset())
                elif error.code() == codes._AUTO_OFFSET_RESET:
                    cursor.needs_reopening = True
                else:
                    self._consumer.check_event(error)
                if cursor.needs_reopening:
                    self._metadata = None
                    break
        except SourceError as source_error:
            failure = source_error
        rows = self._parse_records(cursor.name, records, offsets)
        cursor.store_position()
        yield rows
        if failure:
            raise failure
        if cursor.fetch_offset != start_offset:
            self._progress_time = time.monotonic()

    def _get_payload(self, source: str, message: Any) -> bytes:
        """Return the message's value without a schema registry's prefix."""
        value: bytes = message.value() or b""
        if value[:2] in (b'{"', b"") or not self._allows_prefix:
            return value
        prefix = _SCHEMA_PREFIX_PATTERN.match(value)
        payload = value[prefix.end() :] if prefix else value
        if _JSON_OBJECT_PATTERN.match(payload):
            return payload
        if self._options.format is None and (prefix or _SCHEMA_HEADER in dict(message.headers() or ())):
            raise SourceError(
                f"{source}, offset {message.offset()}: The message has a schema registry's id but is not a JSON "
                "object, so it is probably Avro or Protobuf. Convert the topic to JSON, or pass `format=jsonl` to "
                "reject such messages and continue."
            )
        return value

    def _parse_records(self, source: str, records: list[bytes], offsets: list[int]) -> Rows:
        lines, reasons = [], {}
        for index, record in enumerate(records):
            if len(record) > MAX_RECORD_BYTES:
                reasons[index] = f"The message is longer than the limit of {MAX_RECORD_BYTES:,} bytes for one record."
            else:
                try:
                    lines.append(record.decode(self._options.encoding).replace("\n", " ").encode())
                    continue
                except UnicodeError:
                    reasons[index] = f"The message is not {self._options.encoding} text. See `encoding=`."
            # The parser rejects this text, so the row keeps its position among the others.
            lines.append(ascii(record[:_SHOWN_RECORD_SIZE]).encode())
        if self._context_version != self._context.version:
            self._parser, self._context_version = (
                self._context.create_json_parser(str(self._topic)),
                self._context.version,
            )
        rows = self._parser.parse_chunk(b"\n".join([*lines, b""]), 0, is_final=True).rows
        rows.lines[:] = np.array(offsets, dtype=np.int64)[rows.lines]
        for row in rows.rejected_rows:
            row.source, row.line, row.reason = source, offsets[row.line], reasons.get(row.line, row.reason)
        return rows


def check_topic_keys(context: ReadContext, topic: Topic, stop: threading.Event) -> None:
    """Raise `SourceError` if a variable never appears in a topic, before any of its messages is committed."""
    with contextlib.closing(TopicReader(context, topic, OffsetTable({}))) as reader:
        while not reader.is_finished and not stop.wait(_POLL_SECONDS * reader.is_idle):
            if any(len(rows.lines) for rows in list(reader.read_chunk())) and not reader.describe_absent_variables():
                return
        if reader.is_finished and (problem := reader.describe_absent_variables()):
            raise SourceError(problem)
