"""Reading of a Kafka topic, with the offset table kept in step with the rows yielded. Each message is a JSON object."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streambn.errors import SourceError
from streambn.limits import MAX_RECORD_BYTES
from streambn.tables.rows import Rows
from streambn.tables.sources.kafka import BROKER_TIMEOUT, Topic, TopicConsumer
from streambn.tables.text_reader import ReadContext
from streambn.tables.tracking.offsets import OffsetTable, format_partition_key

logger = logging.getLogger(__name__)

_MAX_CHUNK_MESSAGES = 2000
_METADATA_INTERVAL = 30.0
_REFRESH_TIMEOUT = 1.0
_POLL_SECONDS = 0.01
_SHOWN_RECORD_SIZE = 1024


@dataclass
class _Partition:
    key: str
    name: str
    next_offset: int
    # Where the partition ended when it was opened. Without `follow`, reading stops there.
    end_offset: int


class TopicReader:
    """A row's line number is its message's offset. `is_idle` says that the last `read_chunk` found no message."""

    def __init__(self, context: ReadContext, topic: Topic, offsets: OffsetTable) -> None:
        self.is_idle = False
        self._options = context.options
        self._topic = topic
        self._offsets = offsets
        self._parser = context.create_json_parser(str(topic))
        self._has_warned = False
        self._partitions: dict[int, _Partition] = {}
        self._consumer = TopicConsumer(topic)
        self._metadata_time: float | None = None
        self._progress_time = time.monotonic()

    @property
    def is_finished(self) -> bool:
        if self._options.follow or self._metadata_time is None:
            return False
        return all(partition.next_offset >= partition.end_offset for partition in self._partitions.values())

    def read_chunk(self) -> Iterator[Rows]:
        self._refresh_partitions()
        messages = self._consumer.read_messages(_MAX_CHUNK_MESSAGES)
        self.is_idle = not messages
        runs = defaultdict(list)
        for message in messages:
            runs[message.partition()].append(message)
        for number, run in runs.items():
            yield from self._read_run(self._partitions.get(number), run)
        self._check_progress(bool(messages))
        if self._options.follow and not self._has_warned and (problem := self.describe_absent_variables()):
            self._has_warned = True
            logger.warning("%s Later messages may resolve this.", problem)

    def describe_absent_variables(self) -> str | None:
        reason = self._parser.describe_absent_keys()
        return reason and f"{self._topic}: {reason}"

    def close(self) -> None:
        self._consumer.close()

    def _refresh_partitions(self) -> None:
        """Open the topic's partitions, and later those that are added to it."""
        if self._metadata_time is None:
            self._open_partitions(*self._consumer.read_metadata())
        elif self._options.follow and time.monotonic() >= self._metadata_time + _METADATA_INTERVAL:
            metadata = None
            with contextlib.suppress(SourceError):
                metadata = self._consumer.read_metadata(_REFRESH_TIMEOUT)
            if metadata:
                self._open_partitions(*metadata)
            else:
                logger.warning("%s is unreachable. %s", self._topic, self._consumer.last_error)
        else:
            return
        self._metadata_time = self._progress_time = time.monotonic()

    def _open_partitions(self, cluster_id: str, numbers: list[int]) -> None:
        numbers_by_key = {format_partition_key(cluster_id, self._topic.name, number): number for number in numbers}
        assignments = {}
        for key, stored_offset in self._offsets.open_partitions(numbers_by_key).items():
            number = numbers_by_key[key]
            first_offset, end_offset = self._consumer.read_offset_range(number)
            partition = _Partition(key, f"{self._topic}, partition {number}", first_offset, end_offset)
            if stored_offset is not None:
                if first_offset <= stored_offset <= end_offset:
                    partition.next_offset = stored_offset
                elif self._options.rotated:
                    logger.warning("%s has no offset %d. Reading from %d.", partition.name, stored_offset, first_offset)
                else:
                    raise _create_offset_error(partition.name, stored_offset)
            self._partitions[number], assignments[number] = partition, partition.next_offset
            self._offsets.put_offset(key, partition.next_offset)
        if assignments:
            self._consumer.assign_partitions(assignments)

    def _read_run(self, partition: _Partition | None, run: list[Any]) -> Iterator[Rows]:
        """Read one partition's messages and error events, in order."""
        codes, records, offsets = self._consumer.error_codes, [], []
        next_offset, failure = partition.next_offset if partition else 0, None
        for message in run:
            error = message.error()
            if error is None or error.code() == codes._PARTITION_EOF:
                # The end of a partition lies beyond its last message if transaction markers follow that.
                offset = message.offset()
                if error is None and offset >= next_offset:
                    records.append(message.value() or b"")
                    offsets.append(offset)
                next_offset = max(next_offset, offset + (error is None))
                if error and partition:
                    partition.end_offset = min(partition.end_offset, next_offset)
            elif error.code() == codes._AUTO_OFFSET_RESET and partition:
                failure = _create_offset_error(partition.name, next_offset)
                break
            elif not error.retriable():
                failure = SourceError(f"Cannot read {self._topic}: {error.str()}.")
                break
        if partition:
            rows = self._parse_records(partition.name, records, offsets)
            partition.next_offset = next_offset
            self._offsets.put_offset(partition.key, next_offset)
            yield rows
        if failure:
            raise failure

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
        rows = self._parser.parse_chunk(b"\n".join([*lines, b""]), 0, is_final=True).rows
        rows.lines[:] = np.array(offsets, dtype=np.int64)[rows.lines]
        for row in rows.rejected_rows:
            row.source, row.line, row.reason = source, offsets[row.line], reasons.get(row.line, row.reason)
        return rows

    def _check_progress(self, has_messages: bool) -> None:
        if has_messages:
            self._progress_time = time.monotonic()
        elif not self._options.follow and time.monotonic() > self._progress_time + 3 * BROKER_TIMEOUT:
            raise SourceError(f"{self._topic} stopped responding before its end. {self._consumer.last_error}")


def check_topic_keys(context: ReadContext, topic: Topic, stop: threading.Event) -> None:
    """Raise `SourceError` if a variable never appears in a topic, before any of its messages is committed."""
    with contextlib.closing(TopicReader(context, topic, OffsetTable({}))) as reader:
        while not reader.is_finished and not stop.wait(_POLL_SECONDS * reader.is_idle):
            if any(len(rows.lines) for rows in list(reader.read_chunk())) and not reader.describe_absent_variables():
                return
        if reader.is_finished and (problem := reader.describe_absent_variables()):
            raise SourceError(problem)


def _create_offset_error(source: str, offset: int) -> SourceError:
    return SourceError(
        f"{source} no longer has offset {offset}, where counting stopped: its messages expired unread, or the topic "
        "was created anew. Pass `rotated=True` once to continue from the oldest message that it has."
    )
