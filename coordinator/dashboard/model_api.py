"""HTTP handlers for the network, its CPDs and queries."""

import asyncio
import time
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from streambn.coordinator.dashboard.cpd_pages import describe_cpd_page
from streambn.coordinator.dashboard.graphs import describe_graph, describe_neighbourhood
from streambn.coordinator.dashboard.middleware import create_json_response
from streambn.coordinator.dashboard.parameters import get_client_route, read_parameters
from streambn.coordinator.dashboard.throttling import ThrottledValue
from streambn.coordinator.history.reader import SelectedCounts
from streambn.coordinator.slow_requests import FairExecutor
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.errors import ProtocolError
from streambn.protocol.requests import Assignment, Evidence, Token, Variables
from streambn.protocol.selections import parse_time
from streambn.queries import QueryEngine, Subject


class _WindowParameters(Struct, forbid_unknown_fields=True, kw_only=True):
    """There is no `site`, which needs the role `analyst`."""

    since: Token | None = None
    until: Token | None = None


class _QueryParameters(_WindowParameters):
    event: Assignment | None = None
    variable: Token | None = None
    variables: Variables | None = None
    all: bool = False
    most_probable: bool = False
    given: Evidence = msgspec.field(default_factory=dict)
    do: Assignment | None = None

    def get_subject(self) -> Subject:
        subjects = [subject for subject in (self.event, self.variable, self.variables) if subject is not None]
        if self.most_probable and (self.event is not None or self.all):
            raise ProtocolError("Invalid request: `most_probable` excludes the fields `event` and `all`.")
        if len(subjects) + self.all > 1 or not (subjects or self.all or self.most_probable):
            raise ProtocolError("Invalid request: expected exactly one of `event`, `variable`, `variables` and `all`.")
        return subjects[0] if subjects else None


class _CpdParameters(_WindowParameters):
    variable: Token
    given: Assignment = msgspec.field(default_factory=dict)
    page: Annotated[int, Meta(ge=0)] = 0


class _GraphParameters(Struct, forbid_unknown_fields=True):
    around: Token | None = None


class ModelApi:
    """`query_executor` is the socket's. Layouts use `page_executor`, so that they never wait in front of a query."""

    def __init__(
        self, machine: CoordinatorStateMachine, query_executor: FairExecutor, page_executor: FairExecutor
    ) -> None:
        self._network = network = machine.registry.network
        self._views = machine.views
        self._history = machine.history
        self._query_executor = query_executor
        self._page_executor = page_executor
        self._engine = QueryEngine(network)
        self._matcher = self._engine.matcher
        self._cpds_and_counts = ThrottledValue(
            lambda: (machine.views.get_view(time.monotonic()).cpds, machine.registry.counter.compute_estimates())
        )
        self._variables = ThrottledValue(machine.views.describe_variables)
        self._graph: asyncio.Future[msgspec.Raw] | None = None
        variables = [
            {"name": name, "states": network.states[name], "parents": network.parents[name]}
            for name in network.variables
        ]
        self._description = _encode_json({"fingerprint": network.fingerprint, "variables": variables})

    async def answer_query(self, request: web.Request) -> web.Response:
        parameters = await read_parameters(request, _QueryParameters)
        query = self._engine.parse_query(
            parameters.get_subject(), parameters.given, parameters.do, is_most_probable=parameters.most_probable
        )
        if selected := await self._select_counts(request, parameters):
            view = selected.create_view()
        else:
            view = self._views.get_view(time.monotonic())
        compute_answer = partial(self._engine.answer_query, query, view)
        if self._engine.is_cheap(query, view):
            return create_json_response(compute_answer())
        return create_json_response(await self._query_executor.submit_job(get_client_route(request), compute_answer))

    async def get_network(self, request: web.Request) -> web.Response:
        return create_json_response(self._description)

    async def get_cpd_page(self, request: web.Request) -> web.Response:
        parameters = await read_parameters(request, _CpdParameters)
        variable = self._matcher.match_variable(parameters.variable)
        fixed_codes = self._matcher.encode_assignment(parameters.given)
        if selected := await self._select_counts(request, parameters):
            cpds, counts = selected.counts.compute_cpds(), selected.counts.cell_counts.astype(float)
            imputed_share = float(selected.counts.imputed_totals[variable] / max(selected.counts.event_count, 1))
        else:
            cpds, counts = self._cpds_and_counts.get_value()
            imputed_share = self._variables.get_value()[variable].imputed_share
        page = describe_cpd_page(self._network, variable, cpds, counts, fixed_codes, parameters.page)
        page["imputed_share"] = imputed_share
        return create_json_response(page | {"window": selected.window} if selected else page)

    async def get_graph(self, request: web.Request) -> web.Response:
        parameters = await read_parameters(request, _GraphParameters)
        route = get_client_route(request)
        if parameters.around is not None:
            variable = self._network.variables[self._matcher.match_variable(parameters.around)]
            compute_graph = partial(describe_neighbourhood, self._network, variable)
            return create_json_response(await self._page_executor.submit_job(route, compute_graph))
        if self._graph is None:
            self._graph = self._page_executor.submit_job(route, lambda: _encode_json(describe_graph(self._network)))
        return create_json_response(await asyncio.shield(self._graph))

    async def _select_counts(self, request: web.Request, parameters: _WindowParameters) -> SelectedCounts | None:
        if parameters.since is None and parameters.until is None:
            return None
        times = parse_time("since", parameters.since), parse_time("until", parameters.until)
        return await self._query_executor.submit_job(get_client_route(request), self._history.select_records(*times))


def _encode_json(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
