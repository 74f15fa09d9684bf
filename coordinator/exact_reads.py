"""Reads of the sites' committed counts. A read changes no record, level or epoch, so it adds nothing to later reports.

Requests are numbered on arrival. A `Read` carries the latest number and the variables of all pending requests, so its
reply serves every request up to that number. A site has one `Read` outstanding, and only its latest reading is kept:
traffic and memory do not grow with the number of requests, and a stalled site delays no reading of another.
"""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streambn.coordinator.instructions import Instruction
from streambn.coordinator.records import Epoch
from streambn.coordinator.registry import Registry
from streambn.counters.coordinator_counter import read_share
from streambn.counters.readings import Reading
from streambn.errors import ProtocolError
from streambn.networks.network import IntArray
from streambn.protocol.codec import encode_message
from streambn.protocol.integer_codec import decode_indices, decode_sparse_values, encode_indices
from streambn.protocol.read_bases import ReadBase
from streambn.protocol.reports import SNAPSHOT_SEQUENCE, Read, ReadReply
from streambn.protocol.requests import MAX_PENDING_REQUESTS

_MAX_REQUEST_COUNT = 8 * MAX_PENDING_REQUESTS
_RETRY_INTERVAL = 2.0
# Thousands of sends in one step of the event loop would delay queries.
_SEND_BATCH_SIZE = 64
_SEND_BATCH_INTERVAL = 0.005


@dataclass(frozen=True)
class ReadResult:
    """The counts of every site that has a record. Nothing in it changes later.

    Attributes:
        cells: The cells of the requested variables, in increasing order.
        readings: By site name. An open site's has every event that it had counted when the request arrived. A closed,
            retired or unanswered site's is its record, which has `corrections` unless it is exact.
        unanswered_sites: The open sites that did not reply before the deadline, sorted.
    """

    cells: IntArray
    readings: dict[str, Reading]
    unanswered_sites: list[str]


@dataclass(eq=False)
class _Request:
    number: int
    variables: frozenset[int]
    deadline: float
    handle_result: Callable[[ReadResult, float], list[Instruction]]
    route: bytes | None
    awaited_names: set[str]
    excluded_names: Set[str]


class _StoredReading(NamedTuple):
    number: int
    cells: IntArray
    reading: Reading


class ExactReads:
    def __init__(self, registry: Registry, send_frame: Callable[[bytes, bytes, str], list[Instruction]]) -> None:
        """`send_frame` returns the instructions that send a frame to a route, for the site with a name."""
        # The number of the latest request.
        self.number = 0
        self._registry = registry
        self._send_frame = send_frame
        self._requests: list[_Request] = []
        self._readings: dict[str, _StoredReading] = {}
        # Each awaited site is in one of these two, in the order in which its `Read` is due.
        self._unsent_names: OrderedDict[str, None] = OrderedDict()
        self._retry_times: OrderedDict[str, float] = OrderedDict()
        self._batch_time = -math.inf
        self._select_cells = functools.lru_cache(4)(registry.network.select_cells)

    def request_counts(
        self,
        variables: Iterable[int] | None,
        deadline: float,
        handle_result: Callable[[ReadResult, float], list[Instruction]],
        now: float,
        route: bytes | None = None,
        excluded_names: Set[str] = frozenset(),
    ) -> list[Instruction]:
        """Read the cells of `variables`, or of all if that is None, from every open site.

        `handle_result` gets the result and the time, once all have replied or at `deadline`. Its instructions are
        returned by the handler that is then running. `route` identifies a client, whose requests are limited.
        The sites in `excluded_names` are neither read nor part of the result.
        """
        routes = [request.route for request in self._requests]
        if route is not None and (len(routes) >= _MAX_REQUEST_COUNT or routes.count(route) >= MAX_PENDING_REQUESTS):
            raise ProtocolError("The coordinator has too many exact queries waiting. Try again later.", "busy")
        self.number += 1
        variable_set = frozenset(range(self._registry.network.variable_count) if variables is None else variables)
        names = [name for name in self._registry.get_open_names() if name not in excluded_names]
        self._requests.append(
            _Request(self.number, variable_set, deadline, handle_result, route, set(names), excluded_names)
        )
        self._unsent_names.update((name, None) for name in names if name not in self._retry_times)
        return self.handle_timer(now)

    def handle_reply(self, epoch: Epoch, reply: ReadReply, now: float) -> list[Instruction]:
        name = epoch.hello.name
        if epoch.sequence < SNAPSHOT_SEQUENCE or reply.number > self.number:
            raise ProtocolError(f"Invalid reply: read {reply.number} was not sent in this epoch.")
        record, previous = self._registry.records[name], self._readings.get(name)
        requests = [request for request in self._requests if request.number <= reply.number]
        is_superseded = reply.event_count < record.event_count or (previous and reply.number <= previous.number)
        if epoch.is_closed or not requests or is_superseded:
            return []
        variables = frozenset(decode_indices(reply.variables, self._registry.network.variable_count).tolist())
        if not all(request.variables <= variables for request in requests):
            raise ProtocolError(f"Invalid reply: it lacks variables of read {reply.number}.")
        cells = self._select_cells(variables)
        is_complete, base = len(cells) == self._registry.network.cell_count, epoch.read_base
        if not reply.base_serial:
            counts = decode_sparse_values(reply.counts, len(cells))
        elif is_complete and base and base.serial == reply.base_serial:
            counts = base.decode_counts(reply.counts, reply.event_count)
        else:
            return []  # Another reply has replaced its base. The `Read` is repeated if it is still needed.
        reading = self._registry.create_reading(name, cells, counts, reply.event_count)
        if reply.imputed_totals is not None:
            totals = decode_sparse_values(reply.imputed_totals, self._registry.network.variable_count)
            reading = replace(reading, imputed_totals=totals)
        if is_complete:
            epoch.read_base = ReadBase.create(reply.serial, reply.event_count, counts)
        return self._store_reading(name, _StoredReading(reply.number, cells, reading), now)

    def handle_snapshot(self, epoch: Epoch, now: float) -> list[Instruction]:
        """Take the snapshot just applied as the reply to the requests that preceded its hello.

        It supersedes any earlier reading, which may be of counts that the snapshot has replaced.
        """
        if not self._requests:
            return []
        record = self._registry.records[epoch.hello.name]
        cells = self._select_cells(self._collect_variables())
        reading = self._registry.create_reading(record.name, cells, record.share.counts[cells], record.event_count)
        return self._store_reading(record.name, _StoredReading(epoch.read_number, cells, reading), now)

    def release_site(self, name: str, now: float) -> list[Instruction]:
        """Stop waiting for a site that is no longer open."""
        self._readings.pop(name, None)
        self._stop_waiting(name, self.number)
        return self.handle_timer(now)

    def list_pending_numbers(self) -> list[int]:
        return [request.number for request in self._requests]

    def get_deadline(self) -> float:
        if not self._requests:
            return math.inf
        send_time = self._batch_time if self._unsent_names else next(iter(self._retry_times.values()), math.inf)
        return min(send_time, *(request.deadline for request in self._requests))

    def handle_timer(self, now: float) -> list[Instruction]:
        """Finish the requests that are complete or have expired, and send the reads that are due."""
        instructions: list[Instruction] = []
        while request := next((one for one in self._requests if not one.awaited_names or now >= one.deadline), None):
            self._requests.remove(request)
            instructions += request.handle_result(self._create_result(request), now)
        if not self._requests:
            self._readings.clear()
            self._unsent_names.clear()
            self._retry_times.clear()
            self._batch_time = -math.inf
        while now >= next(iter(self._retry_times.values()), math.inf):
            self._unsent_names[self._retry_times.popitem(last=False)[0]] = None
        if self._unsent_names and now >= self._batch_time:
            instructions += self._send_reads(now)
        return instructions

    def _collect_variables(self) -> frozenset[int]:
        return frozenset().union(*(request.variables for request in self._requests))

    def _send_reads(self, now: float) -> list[Instruction]:
        variables = encode_indices(np.array(sorted(self._collect_variables()), np.int64))
        instructions: list[Instruction] = []
        for _ in range(min(len(self._unsent_names), _SEND_BATCH_SIZE)):
            name, _ = self._unsent_names.popitem(last=False)
            self._retry_times[name] = now + _RETRY_INTERVAL
            epoch = self._registry.epochs_by_name.get(name)
            if epoch and epoch.sequence >= SNAPSHOT_SEQUENCE:
                read = Read(epoch.id, self.number, variables, epoch.read_base.serial if epoch.read_base else 0)
                instructions += self._send_frame(epoch.route, encode_message(read), name)
        if self._unsent_names:
            self._batch_time = now + _SEND_BATCH_INTERVAL
        return instructions

    def _store_reading(self, name: str, stored: _StoredReading, now: float) -> list[Instruction]:
        self._readings[name] = stored
        self._stop_waiting(name, stored.number)
        return self.handle_timer(now)

    def _stop_waiting(self, name: str, number: int) -> None:
        """Release a site from the requests up to `number`, and queue another `Read` if a later one awaits it."""
        self._unsent_names.pop(name, None)
        self._retry_times.pop(name, None)
        for request in self._requests:
            if request.number <= number:
                request.awaited_names.discard(name)
            elif name in request.awaited_names:
                self._unsent_names[name] = None

    def _create_result(self, request: _Request) -> ReadResult:
        cells = self._select_cells(request.variables)
        readings = {}
        for name, record in self._registry.records.items():
            if name in request.excluded_names:
                continue
            stored = self._readings.get(name)
            if stored is None or name in request.awaited_names:
                readings[name] = read_share(record.share, cells, record.event_count)
            elif len(stored.cells) == len(cells):
                readings[name] = stored.reading
            else:
                readings[name] = stored.reading.select_cells(stored.cells.searchsorted(cells))
        return ReadResult(cells, readings, sorted(request.awaited_names))
