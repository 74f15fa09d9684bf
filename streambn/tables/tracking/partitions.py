"""The rules that decide which messages of a Kafka partition have not been counted.

A log that is truncated or re-created reuses offsets. A message below the stored offset is certainly uncounted if its
leader epoch or its timestamp exceeds that of every counted message. Reading resumes at the last counted message, to
apply this test to it. If the log has changed, it is scanned from its start for the first uncounted message.
"""

import logging
from typing import Any

from msgspec.structs import astuple

from streambn.errors import SourceError
from streambn.tables.tracking.offsets import OffsetTable, PartitionPosition

logger = logging.getLogger(__name__)


class PartitionCursor:
    """`fetch_offset` is the next offset to receive. Once `needs_reopening` is set, call `open_log` and fetch anew."""

    def __init__(self, offsets: OffsetTable, key: str, name: str, is_rotated: bool) -> None:
        self.name = name
        self.fetch_offset = self._end_offset = 0
        self.needs_reopening = self._is_scanning = False
        self._offsets = offsets
        self._key = key
        self._is_rotated = is_rotated

    @property
    def is_finished(self) -> bool:
        """Whether every message that existed when the log was opened has been received."""
        return self.fetch_offset >= self._end_offset

    def open_log(self, topic_id: str | None, first_offset: int, end_offset: int) -> None:
        """Compare the stored position with the partition's log, and set `fetch_offset`."""
        position = self._offsets.get_position(self._key)
        self._is_same_topic = bool(topic_id and position and position.topic_id == topic_id)
        if position and (problem := self._describe_discontinuity(position, topic_id, first_offset, end_offset)):
            self._require_rotated(problem, "to count from the oldest message that it has")
            position, self._is_scanning = None, False
        position = position or PartitionPosition(first_offset)
        self._next_offset, stored_id, self._message_offset, self._leader_epoch, self._max_timestamp = astuple(position)
        self._topic_id = topic_id or stored_id
        if self._next_offset > end_offset and not self._is_scanning:
            self._start_scan()
        resume_offset = self._next_offset if self._message_offset is None else self._message_offset
        self.fetch_offset = first_offset if self._is_scanning else max(first_offset, resume_offset)
        self._end_offset, self.needs_reopening = end_offset, False
        self.store_position()

    def is_uncounted(self, message: Any) -> bool:
        """Return whether `message` must be counted. Otherwise it is skipped, or `needs_reopening` is set."""
        if message.offset() >= self._next_offset:
            return True
        if (message.leader_epoch() or 0) <= self._leader_epoch and message.timestamp()[1] <= self._max_timestamp:
            self.fetch_offset = message.offset() + 1
            return False
        if self._is_scanning:
            return True
        self._start_scan()
        return False

    def add_message(self, message: Any) -> None:
        self._message_offset = offset = message.offset()
        self.fetch_offset = self._next_offset = offset + 1
        self._leader_epoch = message.leader_epoch() or 0
        self._max_timestamp = max(self._max_timestamp, message.timestamp()[1])
        self._is_scanning = False

    def add_end_offset(self, offset: int) -> None:
        """The end of a partition lies beyond its last message if transaction markers follow that."""
        self.fetch_offset = max(self.fetch_offset, offset)
        self._next_offset = max(self._next_offset, offset)
        self._end_offset = min(self._end_offset, offset)

    def store_position(self) -> None:
        position = PartitionPosition(
            self._next_offset, self._topic_id, self._message_offset, self._leader_epoch, self._max_timestamp
        )
        self._offsets.put_position(self._key, position)

    @staticmethod
    def _describe_discontinuity(
        position: PartitionPosition, topic_id: str | None, first_offset: int, end_offset: int
    ) -> str | None:
        """Return why no message of the log can be matched with `position`, if that is so."""
        if topic_id and position.topic_id and topic_id != position.topic_id:
            return "belongs to a topic that was deleted and created again since it was counted"
        absence = f"no longer has offset {position.next_offset}, where counting stopped"
        if position.next_offset < first_offset:
            return f"{absence}: the messages before offset {first_offset} expired unread"
        if position.next_offset > end_offset and position.message_offset is None:
            return f"{absence}: either the topic was created again, or the log was truncated and is already counted"
        return None

    def _start_scan(self) -> None:
        problem = f"no longer holds the messages that were counted before offset {self._next_offset}"
        if self._is_same_topic:
            logger.warning("%s %s: its log was truncated. Only uncounted messages are read.", self.name, problem)
        else:
            self._require_rotated(
                f"{problem}: its log was truncated, or the topic was created again",
                "to count from the first message that is newer than the counted ones",
            )
        self._is_scanning = self.needs_reopening = True

    def _require_rotated(self, problem: str, purpose: str) -> None:
        if not self._is_rotated:
            raise SourceError(f"{self.name} {problem}. Pass `rotated=True` once {purpose}.")
        logger.warning("%s %s. `rotated=True` was passed %s.", self.name, problem, purpose)
