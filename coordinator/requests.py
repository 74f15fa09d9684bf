"""The coordinator's handling of client requests, without I/O."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from streambn.coordinator.exact_reads import ExactReads, ReadResult
from streambn.coordinator.history.reader import HistoryReader, SelectedCounts
from streambn.coordinator.instructions import ComputeResponse, Instruction, SendFrame, encode_refusal
from streambn.coordinator.registry import Registry
from streambn.coordinator.settings import Settings
from streambn.coordinator.views import ViewBuilder
from streambn.errors import ResponseTimeoutError, StreambnError, format_names
from streambn.networks.cpds import compute_cpds
from streambn.networks.serialization import serialize_counts, serialize_cpds
from streambn.protocol.codec import encode_response
from streambn.protocol.requests import (
    CompareCall,
    CountsCall,
    HistoryCall,
    MigrateCall,
    MigrationsCall,
    ModelCall,
    MostProbableCall,
    RecordCall,
    RemoveCall,
    Request,
    RetireCall,
    SerializedCounts,
    SerializedMigrations,
    SerializedModel,
    StatusCall,
    get_subject,
)
from streambn.protocol.selections import Selection
from streambn.queries import ModelView, QueryEngine


class RequestHandler:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        views: ViewBuilder,
        reads: ExactReads,
        history: HistoryReader,
        network_bytes: bytes,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._views = views
        self._reads = reads
        self._history = history
        self._network_bytes = network_bytes
        self._engine = QueryEngine(registry.network)

    def handle_request(self, route: bytes, request: Request, now: float) -> list[Instruction]:
        """Answer a request, or raise `StreambnError` to refuse it."""
        call, nonce = request.call, request.nonce
        assert not isinstance(call, MigrateCall)
        if isinstance(call, MigrationsCall):
            migrations = SerializedMigrations(self._settings.lineage.root_bytes, self._settings.lineage.migration_bytes)
            return [SendFrame(route, encode_response(nonce, migrations))]
        if isinstance(call, StatusCall):
            return [SendFrame(route, encode_response(nonce, self._views.get_status(now)))]
        if isinstance(call, RetireCall | RemoveCall):
            record, traffic = self._registry.get_record(call.name), self._registry.site_traffic[call.name]
            change_site = self._registry.retire_site if isinstance(call, RetireCall) else self._registry.remove_site
            instructions = change_site(call.name)
            instructions.append(SendFrame(route, encode_response(nonce, record.get_status(now, traffic))))
            return instructions + self._reads.release_site(call.name, now)

        if isinstance(call, HistoryCall):
            return [SendFrame(route, encode_response(nonce, self._history.store.describe_history()))]
        if isinstance(call, RecordCall):
            return self._history.request_record(call.timeout, now, route=route, nonce=nonce)
        answer_selection = partial(self._answer_selection, route, nonce, now)
        if isinstance(call, CountsCall):
            return answer_selection(call.selection, _serialize_counts, is_exact=call.is_exact)
        if isinstance(call, CompareCall):
            compare = partial(SelectedCounts.compare_with_rest, min_divergence=call.min_divergence)
            return answer_selection(call.selection, compare, needs_rest=True)

        compute_result: Callable[[ModelView], object] = self._serialize_model
        query = None
        if not isinstance(call, ModelCall):
            is_most_probable = isinstance(call, MostProbableCall)
            query = self._engine.parse_query(get_subject(call), call.given, call.do, is_most_probable=is_most_probable)
            compute_result = partial(self._engine.answer_query, query)
            if call.selection:
                is_exact = call.exact_timeout is not None
                return answer_selection(
                    call.selection, lambda one: compute_result(one.create_view()), is_exact=is_exact
                )

        def respond(view: ModelView) -> list[Instruction]:
            compute_frame = partial(_compute_frame, nonce, partial(compute_result, view))
            if query and self._engine.is_cheap(query, view):
                return [SendFrame(route, compute_frame())]
            return [ComputeResponse(route, nonce, compute_frame)]

        def respond_exactly(result: ReadResult, response_time: float) -> list[Instruction]:
            if not result.unanswered_sites:
                return respond(self._create_exact_view(result, response_time))
            return [SendFrame(route, _encode_timeout(result.unanswered_sites, nonce))]

        if call.exact_timeout is None:
            return respond(self._views.get_view(now))
        variables = self._registry.network.find_ancestors(query.list_variables()) if query else None
        return self._reads.request_counts(variables, now + call.exact_timeout, respond_exactly, now, route)

    def _answer_selection(
        self,
        route: bytes,
        nonce: int,
        now: float,
        selection: Selection,
        compute_result: Callable[[SelectedCounts], object],
        *,
        is_exact: bool = False,
        needs_rest: bool = False,
    ) -> list[Instruction]:
        def respond(select_counts: Callable[[], SelectedCounts], unanswered_sites: list[str]) -> list[Instruction]:
            if is_exact and unanswered_sites:
                return [SendFrame(route, _encode_timeout(unanswered_sites, nonce))]
            compute_frame = partial(_compute_frame, nonce, lambda: compute_result(select_counts()))
            return [ComputeResponse(route, nonce, compute_frame)]

        return self._history.request_selection(selection, respond, now, route, needs_rest=needs_rest)

    def _create_exact_view(self, result: ReadResult, now: float) -> ModelView:
        """Return a view in which only the CPDs that were read are valid."""
        network, records, readings = self._registry.network, self._registry.records, result.readings.values()
        counts = np.zeros(network.cell_count)
        counts[result.cells], weighted_event_count = self._registry.counter.sum_readings(readings, len(result.cells))
        cpds = compute_cpds(network, counts, self._settings.pseudo_counts)
        # A retired site's estimates keep the current bounds, which hold for a sum with less variance too.
        is_exact = all(reading.corrections is None for reading in readings)
        return replace(
            ModelView(cpds) if is_exact else self._views.get_view(now),
            cpds=cpds,
            statistics=self._views.create_statistics(counts, is_exact=is_exact),
            event_count=sum(reading.event_count for reading in readings),
            weighted_event_count=weighted_event_count,
            stale_sites=sorted(name for name, record in records.items() if record.has_failed),
        )

    def _serialize_model(self, view: ModelView) -> SerializedModel:
        event_count = view.event_count if view.weighted_event_count is None else view.weighted_event_count
        cpds = serialize_cpds(view.cpds)
        return SerializedModel(self._network_bytes, cpds, view.epsilon, view.stale_sites, event_count)


def _serialize_counts(selected: SelectedCounts) -> SerializedCounts:
    return SerializedCounts(serialize_counts(selected.counts), selected.window, selected.stale_sites)


def _encode_timeout(names: list[str], nonce: int) -> bytes:
    error = ResponseTimeoutError(
        f"The exact query timed out waiting for the sites {format_names(names)}. "
        "Restart them, raise `timeout=`, or run `streambn sites retire NAME` for a site that will not return."
    )
    return encode_refusal(error, nonce)


def _compute_frame(nonce: int, compute_result: Callable[[], object]) -> bytes:
    try:
        return encode_response(nonce, compute_result())
    except StreambnError as error:
        return encode_refusal(error, nonce)
