"""Read-only summaries of the registry: the model with its guarantee, and the status."""

import dataclasses
import math
from datetime import datetime

import numpy as np
from msgspec.structs import asdict

from streambn.answers import Status, Traffic, VariableStatus
from streambn.coordinator.registry import Registry
from streambn.coordinator.settings import Settings
from streambn.networks.cpd_posterior import CountStatistics
from streambn.networks.cpds import compute_cpds, compute_empty_row_shares
from streambn.networks.network import FloatArray
from streambn.queries import ModelView


class ViewBuilder:
    """Builds views on demand. The CPDs are rebuilt only when counts have changed."""

    def __init__(
        self, settings: Settings, registry: Registry, traffic: Traffic, restored_time: datetime | None
    ) -> None:
        self._restored_time = restored_time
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
            sites=[records[name].get_status(now, self._registry.site_traffic[name]) for name in sorted(records)],
            variables=self.describe_variables(),
            half_life=self._settings.half_life,
            restored_time=self._restored_time,
            network_version=self._settings.lineage.version,
            weighted_event_count=self._registry.counter.get_weighted_event_count(),
        )

    def create_statistics(self, counts: FloatArray, *, is_exact: bool) -> CountStatistics:
        """Describe the counter's estimates, or `counts` that were read from the sites, for credible intervals."""
        network, counter = self._settings.network, self._registry.counter
        variances = None if is_exact else counter.compute_variances()
        effective_counts = is_complete = None
        if self._settings.half_life:
            effective_counts = np.add.reduceat(counts, network.cell_offsets[:-1]) / counter.get_mean_weight()
            estimates = counter.compute_unweighted_estimates()
            is_complete = self._count_skipped_events(estimates) == 0
            if restarts := self._settings.lineage.restarts:
                # A restarted family has only recent events, whose mean weight exceeds that of all events.
                limits = np.where(
                    list(map(bool, restarts)), np.add.reduceat(estimates, network.cell_offsets[:-1]), np.inf
                )
                effective_counts = np.minimum(effective_counts, limits)
        if self._registry.imputed_totals.any():
            if effective_counts is None:
                effective_counts = np.add.reduceat(counts, network.cell_offsets[:-1])
            effective_counts = effective_counts * self._compute_observed_shares()
        return CountStatistics(network, counts, self._settings.pseudo_counts, variances, effective_counts, is_complete)

    def _compute_observed_shares(self) -> FloatArray:
        """Return the share of each variable's unweighted counts that is not imputed."""
        estimates = self._registry.counter.compute_unweighted_estimates()
        totals = np.maximum(np.add.reduceat(estimates, self._settings.network.cell_offsets[:-1]), 1)
        observed_shares: FloatArray = np.maximum(totals - self._registry.imputed_totals, 1) / totals
        return observed_shares

    def _count_skipped_events(self, estimates: FloatArray) -> FloatArray:
        """Return, for each variable, the events that its unweighted `estimates` lack."""
        statistics = CountStatistics(self._settings.network, estimates, variances=self._registry.counter.variances / 12)
        return statistics.compute_skipped_totals(self._registry.event_count)

    def _update_stale_sites(self, now: float) -> None:
        stale_times = {name: record.get_stale_time() for name, record in self._registry.records.items()}
        self._stale_sites = sorted(name for name, stale_time in stale_times.items() if now >= stale_time)
        self._expiry_time = min((time for time in stale_times.values() if time > now), default=math.inf)
        self._staleness_version = self._registry.staleness_version

    def _build_model_view(self) -> ModelView:
        settings, counter = self._settings, self._registry.counter
        counts = counter.compute_estimates()
        statistics = self.create_statistics(counts, is_exact=not counter.variances.any())
        view = ModelView(compute_cpds(settings.network, counts, settings.pseudo_counts), statistics=statistics)
        if statistics.variances is None:
            return view
        share_version = self._registry.share_version
        if share_version == self._checked_share_version or not (cells := counter.find_cells_over_budget()).size:
            self._checked_share_version = share_version
            return dataclasses.replace(view, epsilon=settings.epsilon, delta=settings.delta, budgets=settings.budgets)
        awaited_sites = [name for name, record in self._registry.records.items() if record.share.is_estimated(cells)]
        return dataclasses.replace(view, epsilon=None, delta=None, awaited_sites=sorted(awaited_sites))

    def describe_variables(self) -> list[VariableStatus]:
        network, counter, event_count = self._settings.network, self._registry.counter, self._registry.event_count
        estimates = counter.compute_unweighted_estimates()
        restarts = self._settings.lineage.restarts or (None,) * network.variable_count
        earlier_counts = np.array([restart.event_count if restart else 0 for restart in restarts])
        skipped_counts = np.maximum(self._count_skipped_events(estimates) - earlier_counts, 0)
        event_counts = np.maximum(event_count - earlier_counts, 1)
        skipped_shares = (skipped_counts / event_counts).tolist()
        imputed_shares = (self._registry.imputed_totals / event_counts).tolist()
        start_times = [restart.time if restart else None for restart in restarts]
        empty_row_shares = compute_empty_row_shares(network, estimates).tolist()
        return list(
            map(VariableStatus, network.variables, skipped_shares, empty_row_shares, start_times, imputed_shares)
        )
