"""Turns selections and requests for records into exact reads, without I/O."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from streambn.answers import Comparison, HistoryRecord, Window, format_time
from streambn.coordinator.exact_reads import ExactReads, ReadResult
from streambn.coordinator.history.store import HistoryStore, convert_to_datetime, convert_to_milliseconds
from streambn.coordinator.history.vectors import convert_to_counts
from streambn.coordinator.instructions import CommitHistoryRecord, Instruction
from streambn.coordinator.registry import Registry
from streambn.counters.coordinator_counter import read_share
from streambn.errors import QueryError
from streambn.networks.change_tests import compare_counts
from streambn.networks.counts import Counts
from streambn.networks.network import FloatArray, IntArray
from streambn.protocol.reports import STALE_TIMEOUT
from streambn.protocol.selections import Selection, Time
from streambn.queries import ModelView, create_count_view

_NO_READINGS = ReadResult(np.zeros(0, np.int64), {}, [])


class SelectedCounts(NamedTuple):
    """`stale_sites` had earlier counts at an end of the window. `rest` has all other events, if it was requested."""

    counts: Counts
    window: Window
    stale_sites: list[str]
    rest: Counts | None

    def create_view(self) -> ModelView:
        return replace(create_count_view(self.counts), stale_sites=self.stale_sites, window=self.window)

    def compare_with_rest(self, min_divergence: float) -> Comparison:
        assert self.rest is not None
        if self.counts.event_count and not self.rest.event_count:
            raise QueryError(
                "The selection has all events, and it is compared with the other events. Narrow it with `since=`, or "
                "name fewer sites: `site=` with one of two sites compares them with each other."
            )
        comparison = compare_counts(self.rest, self.counts, min_divergence=min_divergence)
        return structs.replace(comparison, window=self.window, stale_sites=self.stale_sites)


# It gets a function that may be slow and may run in any thread, and the open sites that did not reply.
SelectionHandler: TypeAlias = Callable[[Callable[[], SelectedCounts], list[str]], list[Instruction]]


class HistoryReader:
    """`get_wall_time` returns the seconds since 1970. `start_time` is the coordinator's, on the clock of `now`."""

    def __init__(
        self,
        store: HistoryStore,
        registry: Registry,
        reads: ExactReads,
        pseudo_counts: FloatArray,
        get_wall_time: Callable[[], float],
        start_time: float,
    ) -> None:
        self.store = store
        self._registry = registry
        self._reads = reads
        self._get_wall_time = get_wall_time
        self._start_time = start_time
        self.convert_to_counts = partial(convert_to_counts, registry.network, pseudo_counts=pseudo_counts)

    def request_record(
        self, timeout: float, now: float, wall_time: float | None = None, route: bytes | None = None, nonce: int = 0
    ) -> list[Instruction]:
        """Read all sites and commit a record with `wall_time`. A client's `route` gets it as the response."""
        time = int(1000 * self._get_wall_time()) if wall_time is None else round(1000 * wall_time)

        def commit_record(result: ReadResult) -> list[Instruction]:
            add_record = partial(self.store.add_record, time, result.readings, _collect_inexact_sites(result))
            return [CommitHistoryRecord(add_record, route, nonce)]

        return self._read_sites(None, timeout, commit_record, now, route)

    def request_selection(
        self,
        selection: Selection,
        handle_selection: SelectionHandler,
        now: float,
        route: bytes,
        *,
        needs_rest: bool = False,
    ) -> list[Instruction]:
        """Call `handle_selection` once the sites have been read, or raise `StreambnError` for an invalid selection."""
        names = selection.sites
        select_counts = self._resolve_selection(names, selection.since, selection.until, needs_rest=needs_rest)

        def handle_result(result: ReadResult) -> list[Instruction]:
            return handle_selection(partial(select_counts, result), result.unanswered_sites)

        if selection.until is not None and not needs_rest:
            return handle_result(_NO_READINGS)
        return self._read_sites(None if needs_rest else names, selection.timeout, handle_result, now, route)

    def select_records(self, since: Time | None, until: Time | None) -> Callable[[], SelectedCounts]:
        """Return a slow function that selects from all sites and reads none. `until` defaults to the last record."""
        return partial(self._resolve_selection(None, since, 0.0 if until is None else until), _NO_READINGS)

    def find_record(self, parameter: str, time: Time | None) -> HistoryRecord | None:
        if time is None:
            return None
        if isinstance(time, datetime):
            return self.store.find_record(parameter, convert_to_milliseconds(time))
        return self.store.find_record(parameter, 1000 * (self._get_wall_time() - time))

    def _resolve_selection(
        self, names: list[str] | None, since: Time | None, until: Time | None, *, needs_rest: bool = False
    ) -> Callable[[ReadResult], SelectedCounts]:
        """Find the records now, so that they precede the readings."""
        version, wall_time = self.store.version, int(1000 * self._get_wall_time())
        for name in names or ():
            self._registry.get_record(name)
        first, last = self.find_record("since", since), self.find_record("until", until)
        if first and last and first.time >= last.time:
            raise QueryError(
                f"The window is empty: `since=` means the history record {format_time(first.time)}, and `until=` "
                f"{format_time(last.time)}. `streambn history list` shows the records."
            )
        window = Window(names, first.time if first else None, last.time if last else convert_to_datetime(wall_time))

        def select_counts(result: ReadResult) -> SelectedCounts:
            stale_sites = _collect_inexact_sites(result)

            def sum_readings(names: list[str] | None) -> IntArray:
                readings = {name: result.readings[name] for name in names or result.readings if name in result.readings}
                return self.store.sum_readings(readings, stale_sites)

            with self.store.hold_version(version):
                vector = self.store.read_vector(last.time, names) if last else sum_readings(names)
                total = None if not needs_rest else sum_readings(None) if last or names else vector
                if first:
                    vector = vector - self.store.read_vector(first.time, names)
            for record in filter(None, (first, last)):
                stale_sites |= set(record.unanswered_sites).intersection(names or record.unanswered_sites)
            rest = None if total is None else self.convert_to_counts(total - vector)
            return SelectedCounts(self.convert_to_counts(vector), window, sorted(stale_sites), rest)

        return select_counts

    def _read_sites(
        self,
        names: list[str] | None,
        timeout: float,
        handle_result: Callable[[ReadResult], list[Instruction]],
        now: float,
        route: bytes | None,
    ) -> list[Instruction]:
        """Read these sites, or all. One without a report within the stale timeout is not awaited."""
        records = self._registry.records
        unreported_sites = {
            name
            for name in self._registry.get_open_names()
            if now >= (records[name].report_time or self._start_time) + STALE_TIMEOUT
        }

        def add_other_sites(result: ReadResult, _: float) -> list[Instruction]:
            readings, unanswered_sites = dict(result.readings), list(result.unanswered_sites)
            for name in (records.keys() if names is None else records.keys() & names) - readings.keys():
                readings[name] = read_share(records[name].share, result.cells, records[name].event_count)
                if records[name].share.is_open:
                    unanswered_sites.append(name)
            for name, reading in readings.items():
                if reading.imputed_totals is None and (totals := records[name].imputed_totals) is not None:
                    readings[name] = replace(reading, imputed_totals=totals)
            return handle_result(ReadResult(result.cells, readings, sorted(unanswered_sites)))

        excluded_names = unreported_sites | (records.keys() - (names or records))
        return self._reads.request_counts(None, now + timeout, add_other_sites, now, route, excluded_names)


def _collect_inexact_sites(result: ReadResult) -> set[str]:
    """Return the sites whose present counts are unknown. A retired site may never have sent exact ones."""
    names = {name for name, reading in result.readings.items() if reading.corrections is not None}
    return names.union(result.unanswered_sites)
