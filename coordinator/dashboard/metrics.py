"""A coordinator's status and latest changes as Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streambn.answers import SiteState, SiteStatus, Status
from streambn.coordinator.dashboard.history_api import LatestChanges
from streambn.coordinator.history.divergences import SiteChanges

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SITE_GAUGES: list[tuple[str, str, Callable[[SiteStatus], float | None]]] = [
    ("events", "Events reported by the site.", lambda site: site.event_count),
    ("rejected_rows", "Rows rejected by the site.", lambda site: site.rejected_count),
    ("held_files", "Files that the site does not count until they are declared.", lambda site: site.held_file_count),
    ("stale", "1 if the site is stale, else 0.", lambda site: site.state == "stale"),
    ("report_age_seconds", "Time since the site's last report.", lambda site: site.seconds_since_report),
]
_SITE_CHANGE_GAUGES: list[tuple[str, str, Callable[[SiteChanges], float | None]]] = [
    (
        "divergence",
        "Divergence of the site's latest interval from all other events.",
        lambda site: site.rest.divergence if site.rest else None,
    ),
    (
        "changed",
        "1 if a CPD of the site's latest interval differs from its own earlier events, else 0.",
        lambda site: site.own_past.is_changed if site.own_past else None,
    ),
]


def count_site_states(status: Status) -> dict[str, int]:
    counts = Counter(site.state for site in status.sites)
    return {state: counts[state] for state in get_args(SiteState)}


def format_metrics(status: Status, changes: LatestChanges) -> bytes:
    return generate_latest(_StatusCollector(status, changes))


class _StatusCollector(Collector):
    """Event totals are gauges, because removing or replacing a site lowers them."""

    def __init__(self, status: Status, changes: LatestChanges) -> None:
        self._changes = changes
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_totals()
        yield from self._collect_sites()
        yield from self._collect_changes()

    def _collect_totals(self) -> Iterator[Metric]:
        status = self._status
        for name, description, value in [
            ("events", "Events reported by all sites.", status.event_count),
            ("rejected_rows", "Rows rejected by all sites.", status.rejected_count),
            ("half_life_seconds", "The half-life of an event's weight.", status.half_life),
            ("weighted_events", "The sum of the events' weights.", status.weighted_event_count),
        ]:
            if value is not None:
                yield GaugeMetricFamily(f"streambn_{name}", description, value)
        yield CounterMetricFamily("streambn_frames", "Messages from and to sites.", status.frame_count)
        for name, description, up, down in [
            ("updates", "Cells in reports (up) and acknowledgements (down).", status.updates_up, status.updates_down),
            ("traffic_bytes", "Bytes from (up) and to (down) sites.", status.bytes_up, status.bytes_down),
        ]:
            counter = CounterMetricFamily(f"streambn_{name}", description, labels=["direction"])
            counter.add_metric(["up"], up)
            counter.add_metric(["down"], down)
            yield counter

    def _collect_sites(self) -> Iterator[Metric]:
        states = GaugeMetricFamily("streambn_sites", "Sites in each state.", labels=["state"])
        for state, site_count in count_site_states(self._status).items():
            states.add_metric([state], site_count)
        yield states
        for name, description, get_value in _SITE_GAUGES:
            values = ((site.name, get_value(site)) for site in self._status.sites)
            yield _create_gauge("site", name, description, values)

    def _collect_changes(self) -> Iterator[Metric]:
        if not (interval := self._changes.interval):
            return
        description = "The time of the history record that ends the latest interval."
        yield GaugeMetricFamily("streambn_interval_end_timestamp_seconds", description, interval.until.timestamp())
        gauges: list[tuple[str, str, Iterable[float]]] = [
            ("divergence", "Divergence of the latest interval from all earlier events.", interval.divergences),
            ("changed", "1 if the CPD changed in the latest interval, else 0.", interval.is_changed),
        ]
        for name, description, values in gauges:
            yield _create_gauge("variable", name, description, zip(self._changes.variables, values, strict=True))
        for name, description, get_value in _SITE_CHANGE_GAUGES:
            yield _create_gauge(
                "site", name, description, ((site.name, get_value(site)) for site in self._changes.sites)
            )


def _create_gauge(label: str, name: str, description: str, values: Iterable[tuple[str, float | None]]) -> Metric:
    gauge = GaugeMetricFamily(f"streambn_{label}_{name}", description, labels=[label])
    for label_value, value in values:
        if value is not None:
            gauge.add_metric([label_value], value)
    return gauge
