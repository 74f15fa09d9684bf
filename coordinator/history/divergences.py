"""Change tests of the intervals between consecutive history records, for the page and the metrics."""

from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from streambn.answers import HistoryRecord
from streambn.coordinator.history.reader import HistoryReader
from streambn.networks.change_tests import ChangeScores, score_changes
from streambn.networks.network import IntArray

MAX_INTERVAL_COUNT = 200


class IntervalChanges(Struct, frozen=True):
    """The events of an interval against all earlier ones. The lists have an entry for each variable."""

    since: datetime
    until: datetime
    event_count: int
    divergences: list[float]
    is_changed: list[bool]


class LargestChange(Struct, frozen=True):
    """The variable that `compare` would list first. `is_changed` allows for the number of sites."""

    variable: str
    divergence: float
    is_changed: bool


class SiteChanges(Struct, frozen=True):
    """A site's events of an interval, against all other events up to its end and against the site's own earlier ones.

    Either comparison is None if it has no such events.
    """

    name: str
    event_count: int
    rest: LargestChange | None
    own_past: LargestChange | None


class DivergenceCalculator:
    """Its methods are slow, and may run in any thread. `version` is the store's, from when the records were listed."""

    def __init__(self, history: HistoryReader) -> None:
        self._store = history.store
        self._convert_to_counts = history.convert_to_counts
        self._compare_times = lru_cache(2 * MAX_INTERVAL_COUNT)(self._compute_interval_changes)

    def compare_interval(self, first: HistoryRecord, last: HistoryRecord, version: int) -> IntervalChanges:
        return self._compare_times(first.time, last.time, version)

    def compare_sites(self, first: HistoryRecord, last: HistoryRecord, version: int) -> list[SiteChanges]:
        """Return the sites that have events in the interval, by decreasing divergence from the rest."""
        names, sites = self._store.list_sites(), []
        _, total = self._read_vectors(first.time, last.time, None, version)
        for name in names:
            past, present = self._read_vectors(first.time, last.time, [name], version)
            if (recent := present - past)[0]:
                changes = (self._find_largest_change(other, recent, len(names)) for other in (total - recent, past))
                sites.append(SiteChanges(name, int(recent[0]), *changes))
        return sorted(sites, key=lambda site: -site.rest.divergence if site.rest else 0)

    def _compute_interval_changes(self, since: datetime, until: datetime, version: int) -> IntervalChanges:
        past, present = self._read_vectors(since, until, None, version)
        scores = self._score_vectors(past, present - past, 1)
        event_count = int(present[0] - past[0])
        return IntervalChanges(since, until, event_count, scores.divergences.tolist(), scores.is_changed.tolist())

    def _find_largest_change(self, before: IntArray, after: IntArray, site_count: int) -> LargestChange | None:
        if not before[0]:
            return None
        scores = self._score_vectors(before, after, site_count)
        index = scores.rank_variables()[0]
        name = self._store.network.variables[index]
        return LargestChange(name, float(scores.divergences[index]), bool(scores.is_changed[index]))

    def _score_vectors(self, before: IntArray, after: IntArray, comparison_count: int) -> ChangeScores:
        counts = self._convert_to_counts(before), self._convert_to_counts(after)
        return score_changes(*counts, comparison_count=comparison_count)

    def _read_vectors(
        self, since: datetime, until: datetime, names: list[str] | None, version: int
    ) -> tuple[IntArray, IntArray]:
        with self._store.hold_version(version):
            return self._store.read_vector(since, names), self._store.read_vector(until, names)
