"""Rounds that collect every open site's exact counts for exact queries.

A round ends the open sites' epochs and waits for their snapshots. No level is granted meanwhile, so the records stay
exact. A query that arrives during a round joins the next one, because the running round may predate its events.

An epoch that has no snapshot yet is ended only after that snapshot. Otherwise rounds that time out faster than a
site's round trip would keep it from reporting at all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streambn.coordinator.instructions import Instruction, SendFrame, encode_refusal
from streambn.coordinator.records import Epoch
from streambn.coordinator.registry import Registry
from streambn.errors import ProtocolError, ResponseTimeoutError, format_names
from streambn.protocol.requests import MAX_PENDING_REQUESTS

_MAX_WAITING_QUERIES = 8 * MAX_PENDING_REQUESTS


@dataclass(frozen=True)
class ExactQuery:
    route: bytes
    nonce: int
    deadline: float
    # Takes the time, and answers from the current counts.
    respond: Callable[[float], Instruction]


class ExactRounds:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._awaited_names: set[str] = set()
        # The epochs that lacked a snapshot when the round started. That snapshot may predate the queries.
        self._earlier_epochs: set[Epoch] = set()
        self._current_queries: list[ExactQuery] = []
        self._next_queries: list[ExactQuery] = []

    @property
    def is_running(self) -> bool:
        return bool(self._current_queries)

    def add_query(self, query: ExactQuery, now: float) -> list[Instruction]:
        waiting_queries = self._current_queries + self._next_queries
        own_query_count = sum(waiting.route == query.route for waiting in waiting_queries)
        if len(waiting_queries) >= _MAX_WAITING_QUERIES or own_query_count >= MAX_PENDING_REQUESTS:
            raise ProtocolError("The coordinator has too many exact queries waiting. Try again later.", "busy")
        self._next_queries.append(query)
        return self.handle_timer(now)

    def handle_snapshot(self, epoch: Epoch, now: float) -> list[Instruction]:
        """Release the site whose snapshot was just applied, or ask it for a more recent one."""
        if self.is_running and epoch in self._earlier_epochs and not epoch.is_closed:
            return self._registry.end_epochs([epoch.hello.name])
        return self.release_site(epoch.hello.name, now)

    def release_site(self, name: str, now: float) -> list[Instruction]:
        """Stop waiting for a site, which has sent its snapshot or is no longer open."""
        self._awaited_names.discard(name)
        return self.handle_timer(now)

    def get_deadline(self) -> float:
        if not self._current_queries:
            return math.inf
        return min(query.deadline for query in self._current_queries + self._next_queries)

    def handle_timer(self, now: float) -> list[Instruction]:
        """Answer or fail the queries that are due, and start the next round if one is needed."""
        instructions: list[Instruction] = []
        while self._current_queries or self._next_queries:
            if not self._current_queries:
                instructions += self._start_round()
            if not self._awaited_names:
                instructions += [query.respond(now) for query in self._current_queries]
                self._current_queries = []
            elif now >= self.get_deadline():
                instructions += self._expire_queries(self._current_queries, now)
                instructions += self._expire_queries(self._next_queries, now)
            else:
                break
        return instructions

    def _start_round(self) -> list[Instruction]:
        self._current_queries, self._next_queries = self._next_queries, []
        open_names = self._registry.get_open_names()
        self._awaited_names = set(open_names)
        epochs = [epoch for name in open_names if (epoch := self._registry.epochs_by_name.get(name))]
        self._earlier_epochs = {epoch for epoch in epochs if epoch.sequence == 0}
        return self._registry.end_epochs(epoch.hello.name for epoch in epochs if epoch not in self._earlier_epochs)

    def _expire_queries(self, queries: list[ExactQuery], now: float) -> list[Instruction]:
        error = ResponseTimeoutError(
            f"The exact query timed out waiting for the sites {format_names(sorted(self._awaited_names))}. "
            "Restart them, raise `timeout=`, or run `streambn sites retire NAME` for a site that will not return."
        )
        expired_queries = [query for query in queries if now >= query.deadline]
        queries[:] = [query for query in queries if now < query.deadline]
        return [SendFrame(query.route, encode_refusal(error, query.nonce)) for query in expired_queries]
