"""The parameters of one run of a coordinator."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from streambn.coordinator.half_life import parse_half_life
from streambn.coordinator.migration.lineage import Lineage
from streambn.counters.allocations import (
    DEFAULT_ALLOCATION,
    DEFAULT_DELTA,
    DEFAULT_EPSILON,
    Allocation,
    compute_budgets,
)
from streambn.counters.coordinator_counter import CoordinatorCounter
from streambn.counters.decay import DecayingCounter
from streambn.counters.interfaces import Aggregator
from streambn.durations import Duration
from streambn.networks.cpds import compute_pseudo_counts, get_row_layout
from streambn.networks.migration.priors import project_cpds
from streambn.networks.network import FloatArray, Network
from streambn.networks.states import NameMatcher


class Settings:
    """Validated parameters. All but the network and the half-life may differ between runs on one state directory."""

    def __init__(
        self,
        network: Network,
        allocation: Allocation = DEFAULT_ALLOCATION,
        epsilon: float = DEFAULT_EPSILON,
        delta: float = DEFAULT_DELTA,
        *,
        prior: float | Literal["auto"] = 0,
        prior_events: float = 0,
        file_cpds: FloatArray | None = None,
        half_life: Duration | None = None,
    ) -> None:
        self.network = network
        self.lineage = Lineage(network)
        self.prior_events, self.file_cpds = prior_events, file_cpds
        self._allocation, self._prior = allocation, prior
        self.budgets = compute_budgets(network, allocation, epsilon, delta, has_decay=half_life is not None)
        self.epsilon = float(epsilon)
        self.delta = float(delta)
        self.pseudo_counts = compute_pseudo_counts(network, prior, prior_events, file_cpds)
        self.half_life = None if half_life is None else parse_half_life(half_life)

    def follow_lineage(self, lineage: Lineage, version: int, prior_events: float | None = None) -> "Settings":
        """Return the settings for the last version of `lineage`, in which this network is `version`."""
        allocation, file_cpds, migrations = self._allocation, self.file_cpds, lineage.migrations[version:]
        prior_events = self.prior_events if prior_events is None else prior_events
        if lineage.file_cpds is not None and (migrations or file_cpds is None):
            file_cpds = lineage.file_cpds
        else:
            for migration in migrations:
                file_cpds = project_cpds(migration, file_cpds) if prior_events and file_cpds is not None else None
        for migration in migrations:
            if isinstance(allocation, Mapping):
                matcher = NameMatcher(migration.old)
                deviations = {matcher.match_variable(name): value for name, value in allocation.items()}
                pairs = zip(migration.new.variables, migration.origins, strict=True)
                allocation = {
                    name: deviations[one.variable] if one else min(deviations.values()) for name, one in pairs
                }
        settings = Settings(
            lineage.networks[-1],
            allocation,
            self.epsilon,
            self.delta,
            prior=self._prior,
            prior_events=prior_events,
            file_cpds=file_cpds,
            half_life=self.half_life,
        )
        settings.lineage = lineage
        if lineage.prior is not None:
            settings.pseudo_counts += lineage.prior
        return settings

    def create_counter(self, tick: int) -> Aggregator:
        """Return a counter without shares. `tick` is the number of the current tick, if there is a half-life."""
        cell_deviations = np.repeat(self.budgets.deviations, np.diff(self.network.cell_offsets))
        if self.half_life:
            return DecayingCounter(cell_deviations, tick)
        return CoordinatorCounter(
            cell_deviations, get_row_layout(self.network).lengths if self.budgets.is_per_row else None
        )
