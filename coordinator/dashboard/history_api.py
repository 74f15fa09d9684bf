"""HTTP handlers for the history records and their change tests. No request reads a site or returns its counts."""

import asyncio
import itertools
from datetime import datetime
from functools import partial
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from streambn.answers import HistoryRecord
from streambn.coordinator.dashboard.middleware import create_json_response
from streambn.coordinator.dashboard.parameters import get_client_route, read_parameters
from streambn.coordinator.history.divergences import (
    MAX_INTERVAL_COUNT,
    DivergenceCalculator,
    IntervalChanges,
    SiteChanges,
)
from streambn.coordinator.history.reader import HistoryReader
from streambn.coordinator.slow_requests import FairExecutor
from streambn.protocol.requests import Token
from streambn.protocol.selections import parse_time

# This bounds the time of one request for a large network.
_MAX_COMPARED_CELLS = 2**21
_SCRAPE_TIMEOUT = 2.0


class LatestChanges(Struct, frozen=True):
    """The interval between the last two records, or None with fewer."""

    variables: tuple[str, ...]
    interval: IntervalChanges | None
    sites: list[SiteChanges]


class _IntervalParameters(Struct, forbid_unknown_fields=True):
    until: Token | None = None


class _ChangeParameters(_IntervalParameters):
    limit: Annotated[int, Meta(ge=1, le=MAX_INTERVAL_COUNT)] = MAX_INTERVAL_COUNT


class HistoryApi:
    """`executor` serves nothing else, because testing thousands of sites takes seconds."""

    def __init__(self, history: HistoryReader, executor: FairExecutor) -> None:
        self._history = history
        self._store = history.store
        self._executor = executor
        self._calculator = DivergenceCalculator(history)
        self._latest_changes = LatestChanges(self._store.network.variables, None, [])
        self._latest_key: tuple[list[datetime], int] = ([], 0)
        self._update: asyncio.Future[None] | None = None

    async def get_history(self, request: web.Request) -> web.Response:
        return create_json_response(self._store.describe_history())

    async def get_changes(self, request: web.Request) -> web.Response:
        """List the latest intervals up to `until`, oldest first."""
        parameters = await read_parameters(request, _ChangeParameters)
        network, version, records = self._store.network, self._store.version, self._list_records(parameters.until)
        limit = min(parameters.limit, max(1, _MAX_COMPARED_CELLS // network.cell_count))
        compare_interval = partial(self._calculator.compare_interval, version=version)
        changes = itertools.starmap(compare_interval, itertools.pairwise(records[-limit - 1 :]))
        intervals = await self._executor.submit_job(get_client_route(request), lambda: list(changes))
        return create_json_response({"variables": network.variables, "intervals": intervals})

    async def get_latest_changes(self, request: web.Request) -> web.Response:
        """Test the variables and sites in the latest interval up to `until`."""
        records = self._list_records((await read_parameters(request, _IntervalParameters)).until)[-2:]
        version = self._store.version
        if records == self._store.records[-2:]:
            changes = await self.load_latest_changes(timeout=None)
            if self._latest_key == ([record.time for record in records], version):
                return create_json_response(changes)
        compare_records = partial(self._compare_records, records, version)
        return create_json_response(await self._executor.submit_job(get_client_route(request), compare_records))

    async def load_latest_changes(self, timeout: float | None = _SCRAPE_TIMEOUT) -> LatestChanges:
        """Return the latest interval's tests, or the previous result if they fail or take longer than `timeout`."""
        version, records = self._store.version, self._store.records[-2:]
        key = [record.time for record in records], version

        def update_changes() -> None:
            self._latest_changes, self._latest_key = self._compare_records(records, version), key

        if key != self._latest_key and (self._update is None or self._update.done()):
            self._update = self._executor.submit_job(None, update_changes)
            # The next request retries an update that a deletion of records has interrupted.
            self._update.add_done_callback(lambda update: update.cancelled() or update.exception())
        if self._update:
            await asyncio.wait([self._update], timeout=timeout)
        return self._latest_changes

    def _list_records(self, until: str | None) -> list[HistoryRecord]:
        last = self._history.find_record("until", parse_time("until", until))
        return [record for record in self._store.records if last is None or record.time <= last.time]

    def _compare_records(self, records: list[HistoryRecord], version: int) -> LatestChanges:
        interval, sites = None, []
        if len(records) == 2:
            interval = self._calculator.compare_interval(records[0], records[1], version)
            sites = self._calculator.compare_sites(records[0], records[1], version)
        return LatestChanges(self._store.network.variables, interval, sites)
