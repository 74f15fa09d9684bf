"""The HTTP server's routes and life cycle."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from importlib.resources import files
from pathlib import PurePath
from typing import TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from streambn.coordinator.dashboard.history_api import HistoryApi
from streambn.coordinator.dashboard.middleware import (
    add_security_headers,
    convert_errors,
    create_access_check,
    create_failure_check,
)
from streambn.coordinator.dashboard.model_api import ModelApi
from streambn.coordinator.dashboard.parameters import read_body
from streambn.coordinator.dashboard.settings import HttpSettings
from streambn.coordinator.dashboard.status_api import StatusApi
from streambn.coordinator.slow_requests import FairExecutor
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.errors import EndpointError
from streambn.protocol.lifecycle import Progress

logger = logging.getLogger(__name__)
# aiohttp would log a traceback for each malformed request, such as TLS on a plain port. The client gets status 400.
_CLIENT_ERRORS = (HttpProcessingError, web.RequestPayloadError)
logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _CLIENT_ERRORS)))

_Api = TypeVar("_Api")

_MAX_BODY_BYTES = 2**20
_SHUTDOWN_TIMEOUT = 0.5
_KEEPALIVE_TIMEOUT = 75.0
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@contextlib.asynccontextmanager
async def serve_http(
    settings: HttpSettings, machine: CoordinatorStateMachine, query_executor: FairExecutor, progress: Progress
) -> AsyncIterator[str]:
    """Serve the dashboard of `machine`, and yield its URL."""
    tls_context = settings.create_tls_context()
    async with contextlib.AsyncExitStack() as resources:
        listener = resources.enter_context(_create_listener(settings))
        page_executor = resources.enter_context(contextlib.closing(FairExecutor("streambn-http")))
        history_executor = resources.enter_context(contextlib.closing(FairExecutor("streambn-changes")))
        get_history_api = _cache_by_version(machine, lambda: HistoryApi(machine.history, history_executor))
        get_model_api = _cache_by_version(machine, lambda: ModelApi(machine, query_executor, page_executor))
        status_api = StatusApi(machine, page_executor, get_history_api)
        resources.callback(asyncio.create_task(status_api.record_history()).cancel)
        runner = web.AppRunner(
            _create_application(settings, progress, status_api, get_history_api, get_model_api),
            access_log=None,
            logger=logger,
            handler_cancellation=True,
            keepalive_timeout=_KEEPALIVE_TIMEOUT,
            shutdown_timeout=_SHUTDOWN_TIMEOUT,
        )
        await runner.setup()
        resources.push_async_callback(runner.cleanup)
        site = web.SockSite(runner, listener, ssl_context=tls_context)
        await site.start()
        host, port = listener.getsockname()[:2]
        url = f"{'https' if tls_context else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
        logger.info("Dashboard at %s", url)
        yield url


def _cache_by_version(machine: CoordinatorStateMachine, create_api: Callable[[], _Api]) -> Callable[[], _Api]:
    """Return a function that calls `create_api` once for each version of the network."""
    get_api = lru_cache(1)(lambda _version: create_api())
    return lambda: get_api(machine.settings.lineage.version)


def _bind_handler(
    get_api: Callable[[], _Api], method: Callable[[_Api, web.Request], Awaitable[web.Response]]
) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        # A migration during a slow upload must precede the choice of the version.
        await read_body(request)
        return await method(get_api(), request)

    return handle_request


def _create_listener(settings: HttpSettings) -> socket.socket:
    host, port = settings.parse_address()
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise EndpointError(f"Cannot bind the HTTP address {settings.address}: {reason}.") from None


def _create_application(
    settings: HttpSettings,
    progress: Progress,
    status_api: StatusApi,
    get_history_api: Callable[[], HistoryApi],
    get_model_api: Callable[[], ModelApi],
) -> web.Application:
    file_handlers = {
        "/" if file.name == "index.html" else f"/static/{file.name}": _create_file_handler(file.read_bytes(), mime_type)
        for file in files(__package__).joinpath("static").iterdir()
        if (mime_type := _CONTENT_TYPES.get(PurePath(file.name).suffix))
    }
    application = web.Application(
        middlewares=[convert_errors, create_access_check(settings, file_handlers), create_failure_check(progress)],
        client_max_size=_MAX_BODY_BYTES,
    )
    application.on_response_prepare.append(add_security_headers)
    application.add_routes(
        [
            *(web.get(path, handler) for path, handler in file_handlers.items()),
            web.get("/health", status_api.get_health),
            web.get("/metrics", status_api.get_metrics),
            web.get("/api/status", status_api.get_status),
            web.get("/api/overview", status_api.get_overview),
            web.get("/api/sites", status_api.get_site_page),
            web.get("/api/history", _bind_handler(get_history_api, HistoryApi.get_history)),
            web.get("/api/changes", _bind_handler(get_history_api, HistoryApi.get_changes)),
            web.get("/api/changes/latest", _bind_handler(get_history_api, HistoryApi.get_latest_changes)),
            web.get("/api/network", _bind_handler(get_model_api, ModelApi.get_network)),
            web.get("/api/graph", _bind_handler(get_model_api, ModelApi.get_graph)),
            web.post("/api/cpd", _bind_handler(get_model_api, ModelApi.get_cpd_page)),
            web.post("/api/query", _bind_handler(get_model_api, ModelApi.answer_query)),
        ]
    )
    return application


def _create_file_handler(content: bytes, content_type: str) -> Handler:
    async def get_file(request: web.Request) -> web.Response:
        return web.Response(body=content, content_type=content_type, charset="utf-8")

    return get_file
