"""HTTP handlers for the coordinator's health, totals and sites."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from streambn.coordinator.dashboard import metrics
from streambn.coordinator.dashboard.history import SAMPLE_INTERVAL, History, Period
from streambn.coordinator.dashboard.history_api import HistoryApi
from streambn.coordinator.dashboard.middleware import create_json_response
from streambn.coordinator.dashboard.parameters import get_client_route, read_parameters
from streambn.coordinator.dashboard.throttling import ThrottledValue
from streambn.coordinator.slow_requests import FairExecutor
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.protocol.requests import Token

_SITE_PAGE_SIZE = 10
_STATE_RANKS = {"stale": 0, "open": 1, "closed": 2, "retired": 3}


class _OverviewParameters(Struct, forbid_unknown_fields=True):
    period: Period = "10m"


class _SiteParameters(Struct, forbid_unknown_fields=True):
    search: Token = ""
    page: Annotated[int, Meta(ge=0)] = 0


class StatusApi:
    def __init__(
        self, machine: CoordinatorStateMachine, page_executor: FairExecutor, get_history_api: Callable[[], HistoryApi]
    ) -> None:
        self._get_history_api = get_history_api
        self._machine = machine
        self._page_executor = page_executor
        self._start_time = time.monotonic()
        self._history = History()
        self._status = ThrottledValue(lambda: machine.views.get_status(time.monotonic()))

    async def record_history(self) -> None:
        while True:
            event_counts = {name: record.event_count for name, record in self._machine.registry.records.items()}
            self._history.add_sample(time.monotonic() - self._start_time, self._machine.traffic, event_counts)
            await asyncio.sleep(SAMPLE_INTERVAL)

    async def get_health(self, request: web.Request) -> web.Response:
        return create_json_response({"status": "ok"})

    async def get_status(self, request: web.Request) -> web.Response:
        return create_json_response(self._status.get_value())

    async def get_metrics(self, request: web.Request) -> web.Response:
        changes = await self._get_history_api().load_latest_changes()
        status = self._status.get_value()
        body = await self._page_executor.submit_job(
            get_client_route(request), lambda: metrics.format_metrics(status, changes)
        )
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def get_overview(self, request: web.Request) -> web.Response:
        parameters = await read_parameters(request, _OverviewParameters)
        status = self._status.get_value()
        store = self._machine.history.store
        totals = {name: value for name, value in asdict(status).items() if name not in ("sites", "variables")}
        return create_json_response(
            {
                **totals,
                "fingerprint": self._machine.registry.network.fingerprint,
                "site_counts": metrics.count_site_states(status),
                "history": self._history.list_samples(parameters.period),
                # This changes whenever a history record is added, is deleted or loses a site.
                "record_version": [store.version, len(store.records), store.records[-1:]],
            }
        )

    async def get_site_page(self, request: web.Request) -> web.Response:
        """List the sites whose name contains `search` or whose state equals it, stale ones first."""
        parameters = await read_parameters(request, _SiteParameters)
        search = parameters.search.strip().casefold()
        sites = self._status.get_value().sites
        if search:
            sites = [site for site in sites if search in site.name.casefold() or search == site.state]
        sites = sorted(sites, key=lambda site: _STATE_RANKS[site.state])
        page = min(parameters.page, max(len(sites) - 1, 0) // _SITE_PAGE_SIZE)
        rows = [
            {
                **asdict(site),
                "history": list(self._history.site_event_counts.get(site.name, ())),
                "event_rate": self._history.compute_site_rate(site.name),
            }
            for site in sites[page * _SITE_PAGE_SIZE : (page + 1) * _SITE_PAGE_SIZE]
        ]
        return create_json_response({"page": page, "page_size": _SITE_PAGE_SIZE, "row_count": len(sites), "rows": rows})
