"""Read-only summaries of the registry: the model with its guarantee, and the status."""

import dataclasses
import math

import numpy as np
from msgspec.structs import asdict

from streambn.answers import Status, Traffic, VariableStatus
from streambn.coordinator.registry import Registry
from streambn.coordinator.settings import Settings
from streambn.networks.cpds import compute_cpds, compute_empty_row_shares
from streambn.queries import ModelView

# A variable's estimated total may fall short of the event count by this many standard deviations by chance alone.
_SKIPPED_EVENT_DEVIATIONS = 5


class ViewBuilder:
    """Builds views on demand. The CPDs are rebuilt only when counts have changed."""

    def __init__(self, settings: Settings, registry: Registry, traffic: Traffic) -> None:
        self._settings = settings
        self._registry = registry
        self._traffic = traffic
        # The last `share_version` at which every cell was within its budget.
        self._checked_share_version = -1
        self._view = self._build_model_view()
        self._count_version = registry.count_version
        self._record_version = self._staleness_version = -1
        self._stale_sites: list[str] = []
        self._expiry_time = -math.inf

    def get_view(self, now: float) -> ModelView:
        registry = self._registry
        if self._count_version != registry.count_version:
            self._view, self._count_version = self._build_model_view(), registry.count_version
        if self._staleness_version != registry.staleness_version or now >= self._expiry_time:
            self._update_stale_sites(now)
        elif self._record_version == registry.record_version:
            return self._view
        self._view = dataclasses.replace(
            self._view,
            event_count=registry.event_count,
            weighted_event_count=self._registry.counter.get_weighted_event_count(),
            stale_sites=self._stale_sites,
        )
        self._record_version = registry.record_version
        return self._view

    def get_status(self, now: float) -> Status:
        records = self._registry.records
        return Status(
            **asdict(self._traffic),
            event_count=self._registry.event_count,
            rejected_count=sum(record.rejected_count for record in records.values()),
            sites=[records[name].get_status(now) for name in sorted(records)],
            variables=self._describe_variables(),
            half_life=self._settings.half_life,
            weighted_event_count=self._registry.counter.get_weighted_event_count(),
        )

    def _update_stale_sites(self, now: float) -> None:
        stale_times = {name: record.get_stale_time() for name, record in self._registry.records.items()}
        self._stale_sites = sorted(name for name, stale_time in stale_times.items() if now >= stale_time)
        self._expiry_time = min((time for time in stale_times.values() if time > now), default=math.inf)
        self._staleness_version = self._registry.staleness_version

    def _build_model_view(self) -> ModelView:
        settings, counter = self._settings, self._registry.counter
        cpds = compute_cpds(settings.network, counter.compute_estimates(), settings.pseudo_counts)
        if not counter.variances.any():
            return ModelView(cpds, epsilon=0.0, delta=0.0)
        share_version = self._registry.share_version
        if share_version == self._checked_share_version or not (cells := counter.find_cells_over_budget()).size:
            self._checked_share_version = share_version
            return ModelView(cpds, settings.epsilon, settings.delta, budgets=settings.budgets)
        awaited_sites = [name for name, record in self._registry.records.items() if record.share.levels[cells].any()]
        return ModelView(cpds, epsilon=None, delta=None, awaited_sites=sorted(awaited_sites))

    def _describe_variables(self) -> list[VariableStatus]:
        network, counter, event_count = self._settings.network, self._registry.counter, self._registry.event_count
        estimates = counter.compute_unweighted_estimates()
        skipped_counts = event_count - np.add.reduceat(estimates, network.cell_offsets[:-1])
        deviations = np.sqrt(np.add.reduceat(counter.variances / 12, network.cell_offsets[:-1]))
        skipped_counts[skipped_counts <= _SKIPPED_EVENT_DEVIATIONS * deviations] = 0
        skipped_shares = (skipped_counts / max(event_count, 1)).tolist()
        empty_row_shares = compute_empty_row_shares(network, estimates).tolist()
        return list(map(VariableStatus, network.variables, skipped_shares, empty_row_shares))
