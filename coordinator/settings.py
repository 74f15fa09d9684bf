"""The parameters of one run of a coordinator."""

from typing import Literal

import numpy as np

from streambn.coordinator.half_life import parse_half_life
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
from streambn.networks.network import FloatArray, Network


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
        self.budgets = compute_budgets(network, allocation, epsilon, delta, has_decay=half_life is not None)
        self.epsilon = float(epsilon)
        self.delta = float(delta)
        self.pseudo_counts = compute_pseudo_counts(network, prior, prior_events, file_cpds)
        self.half_life = None if half_life is None else parse_half_life(half_life)

    def create_counter(self, tick: int) -> Aggregator:
        """Return a counter without shares. `tick` is the number of the current tick, if there is a half-life."""
        cell_deviations = np.repeat(self.budgets.deviations, np.diff(self.network.cell_offsets))
        if self.half_life:
            return DecayingCounter(cell_deviations, tick)
        return CoordinatorCounter(
            cell_deviations, get_row_layout(self.network).lengths if self.budgets.is_per_row else None
        )
