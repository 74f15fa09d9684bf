"""A coordinator's status as Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streambn.answers import SiteState, SiteStatus, Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SITE_GAUGES: list[tuple[str, str, Callable[[SiteStatus], float | None]]] = [
    ("events", "Events reported by the site.", lambda site: site.event_count),
    ("rejected_rows", "Rows rejected by the site.", lambda site: site.rejected_count),
    ("held_files", "Files that the site does not count until they are declared.", lambda site: site.held_file_count),
    ("stale", "1 if the site is stale, else 0.", lambda site: site.state == "stale"),
    ("report_age_seconds", "Time since the site's last report.", lambda site: site.seconds_since_report),
]


def count_site_states(status: Status) -> dict[str, int]:
    counts = Counter(site.state for site in status.sites)
    return {state: counts[state] for state in get_args(SiteState)}


def format_metrics(status: Status) -> bytes:
    return generate_latest(_StatusCollector(status))


class _StatusCollector(Collector):
    """Event totals are gauges, because removing or replacing a site lowers them."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_totals()
        yield from self._collect_sites()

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
            gauge = GaugeMetricFamily(f"streambn_site_{name}", description, labels=["site"])
            for site in self._status.sites:
                if (value := get_value(site)) is not None:
                    gauge.add_metric([site.name], value)
            yield gauge
