"""The driver's view of its workers: synchronous, metered rounds of requests and replies."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from streambn.errors import ProtocolError, quote_text
from streambn.learners.errors import SchemaError, TrainingError, escape_message
from streambn.learners.protocol.codec import Message, decode_payload, decode_value, encode_payload, encode_value
from streambn.learners.protocol.messages import Call, Reply, Start

_Reply = TypeVar("_Reply", bound=Message)


class Channel(Protocol):
    """Carries payloads to workers and back."""

    def exchange_payloads(self, payloads: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """Send each named worker its payload, and return all their replies or raise `TrainingError`."""


class Rounds:
    """Workers are numbered from 0: in the order of the tables, or by name if they are remote.

    `row_counts` has each worker's number of rows, and `column_indices` the columns that it holds. A learner may put
    figures of its own, as JSON values, in `details`, and the training report shows them. The counters cover the schema
    agreement too: `bytes_up` and `rows_sent` count what workers send, and `bytes_down` what they receive.
    """

    def __init__(self, channel: Channel, worker_names: Sequence[str]) -> None:
        self.worker_names = list(worker_names)
        self.row_counts: list[int] = []
        self.column_indices: list[tuple[int, ...]] = []
        self.is_vertical = False
        self.details: dict[str, object] = {}
        self.round_count = self.bytes_up = self.bytes_down = 0
        self._rows_sent_by_name: dict[str, int] = {}
        self._channel = channel
        self._pending_starts: dict[int, Start] = {}

    @property
    def worker_count(self) -> int:
        return len(self.worker_names)

    @property
    def rows_sent(self) -> int:
        return sum(self._rows_sent_by_name.values())

    def broadcast_request(self, request: Message, reply_type: type[_Reply]) -> list[_Reply]:
        """Run one round in which every worker gets `request`. Return the replies in the order of the workers."""
        return list(self.send_requests(dict.fromkeys(range(self.worker_count), request), reply_type).values())

    def send_request(self, worker: int, request: Message, reply_type: type[_Reply]) -> _Reply:
        """Run one round with a single worker."""
        return self.send_requests({worker: request}, reply_type)[worker]

    def send_requests(self, requests: Mapping[int, Message], reply_type: type[_Reply]) -> dict[int, _Reply]:
        """Run one round in which the given workers compute concurrently. The replies have the order of `requests`."""
        if not requests:
            return {}
        payloads = self._encode_requests(requests)
        replies = self._channel.exchange_payloads(payloads)
        self.round_count += 1
        self.bytes_down += sum(map(len, payloads.values()))
        self.bytes_up += sum(map(len, replies.values()))
        names = {worker: self.worker_names[worker] for worker in requests}
        return {worker: self._decode_reply(name, replies[name], reply_type) for worker, name in names.items()}

    def start_learner(self, starts: Sequence[Start], row_counts: Sequence[int]) -> None:
        """End the schema agreement. Each worker's `Start` travels with its next request, which saves a round."""
        self._pending_starts = dict(enumerate(starts))
        self.row_counts = list(row_counts)
        self.column_indices = [start.column_indices for start in starts]

    def _encode_requests(self, requests: Mapping[int, Message]) -> dict[str, bytes]:
        payloads, payloads_by_request = {}, dict[int, bytes]()
        for worker, request in requests.items():
            start = self._pending_starts.pop(worker, None)
            payload = None if start else payloads_by_request.get(id(request))
            payload = payload or encode_payload(Call(start, encode_value(request)))
            if start is None:
                payloads_by_request[id(request)] = payload
            payloads[self.worker_names[worker]] = payload
        return payloads

    def _decode_reply(self, name: str, payload: bytes, reply_type: type[_Reply]) -> _Reply:
        try:
            reply = decode_payload(payload, Reply)
            if reply.error is not None:
                error_type = SchemaError if reply.is_schema_error else TrainingError
                raise error_type(f"Worker {quote_text(name)}: {escape_message(reply.error)}")
            message = decode_value(reply.body, reply_type)
        except ProtocolError as error:
            raise TrainingError(f"Worker {quote_text(name)}: {error}") from None
        self._rows_sent_by_name[name] = reply.rows_sent
        return message
