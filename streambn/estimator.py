"""Exact parameter learning in one process."""

import os
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from streambn.events.accumulator import EventAccumulator
from streambn.events.em.rounding import round_counts
from streambn.events.em.stored import StoringCounter
from streambn.model import Model, read_network_source, read_source_counts
from streambn.networks.counts import Counts
from streambn.networks.cpds import compute_cpds, compute_pseudo_counts
from streambn.networks.network import FloatArray, Network
from streambn.tables.read_options import ReadOptions, collect_names


class Estimator:
    """Keeps exact counts of events, and derives a model from them at any time.

    Args:
        network: A `Network`, a `Model`, a bundled network's name, a network file's path or a pgmpy model. A count
            file's path or `Counts` also gives the initial counts and the default prior, unless `prior_events` is set.
        prior: The pseudo-count of every cell, or "auto" for 1 / J in a variable with J states.
        prior_events: The weight, in events per CPD row, of the CPDs that come with `network`.
        unobserved: The variables that events may lack.
        incomplete: For a family with a missing value, add its expected counts ("em") or "skip" it.
        format: The format of event files, if their extension does not give it.
        encoding: The text encoding of event files.
        duplicates: For a file that repeats a counted one, "count" all of it or "skip" the shared bytes.
    """

    def __init__(
        self,
        network: Network | Model | Counts | str | os.PathLike[str],
        prior: float | Literal["auto"] = 0,
        *,
        prior_events: float = 0,
        unobserved: Iterable[str] = (),
        incomplete: str = "em",
        format: str | None = None,
        encoding: str = "utf-8",
        duplicates: str | None = None,
    ) -> None:
        initial_counts = read_source_counts(network)
        self.network, file_cpds = read_network_source(initial_counts or network)
        self._pseudo_counts = compute_pseudo_counts(self.network, prior, prior_events, file_cpds)
        options = ReadOptions(format, encoding, collect_names(unobserved), duplicates=duplicates, incomplete=incomplete)
        self._options = options
        self._counter = StoringCounter(self.network, options)
        self._accumulator = EventAccumulator(self.network, options, self._counter)
        # The imputed counts by cell and by variable, until more events are added.
        self._imputation: tuple[FloatArray, FloatArray] | None = None
        self._counts = np.zeros(self.network.cell_count, dtype=np.int64)
        self._imputed_totals = np.zeros(self.network.variable_count, dtype=np.int64)
        self._drained_event_count = 0
        if initial_counts and not prior_events:
            self._counts += initial_counts.cell_counts
            self._imputed_totals += initial_counts.imputed_totals
            self._drained_event_count = initial_counts.event_count
            if not prior:
                self._pseudo_counts = initial_counts.pseudo_counts

    def __getstate__(self) -> dict[str, Any]:
        # The accumulator holds caches that cannot be pickled, so its events move to the counts.
        self._drain_events()
        state = self.__dict__ | {"_rows": self._counter.rows}
        return {name: value for name, value in state.items() if name not in ("_accumulator", "_counter")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._counts = self._counts.copy()  # joblib may supply a read-only memory map.
        self._counter = StoringCounter(self.network, self._options)
        self._counter.rows = self.__dict__.pop("_rows")
        self._accumulator = EventAccumulator(self.network, self._options, self._counter)

    @property
    def event_count(self) -> int:
        """The number of events added so far."""
        return self._drained_event_count + self._accumulator.event_count

    def add_events(self, events: object) -> None:
        """Add a dict, dicts, a pandas, polars or Arrow table, one or more paths, or an array of state codes.

        A path may be a directory, or "-" for standard input. If this raises an error, none of `events` is added.
        """
        if isinstance(events, dict):
            self._accumulator.add_events(events)
        else:
            with self._counter.rows.roll_back_on_error():
                self._accumulator.add_events(events)

    def get_model(self) -> Model:
        """Return the model of the events added so far. Without a prior, it is their maximum likelihood estimate.

        >>> estimator = Estimator(Network({"coin": ["heads", "tails"]}))
        >>> estimator.add_events({"coin": side} for side in ["heads", "tails", "heads", "heads"])
        >>> estimator.get_model().get_probability({"coin": "heads"})
        0.75
        """
        imputed_counts, _ = self._update_counts()
        cpds = compute_cpds(self.network, self._counts + imputed_counts, self._pseudo_counts)
        return Model._from_estimate(self.network, cpds, self.event_count)

    def get_counts(self) -> Counts:
        """Return the counts of the events added so far, with the prior. `save_counts` writes them to a file.

        Imputed counts are rounded to integers.
        """
        imputed_counts, max_totals = self._update_counts()
        counts = round_counts(self.network, imputed_counts, max_totals, np.random.default_rng(self.event_count))
        imputed_totals = self._imputed_totals + np.add.reduceat(counts, self.network.cell_offsets[:-1])
        return Counts(self.network, self.event_count, self._counts + counts, imputed_totals, self._pseudo_counts)

    def _drain_events(self) -> None:
        if batch := self._accumulator.drain_batch():
            self._counts += batch.counts
            self._drained_event_count += batch.event_count
            self._imputation = None

    def _update_counts(self) -> tuple[FloatArray, FloatArray]:
        """Add the latest events to the counts of complete families, and return the imputation."""
        self._drain_events()
        if self._imputation is None:
            self._imputation = self._counter.compute_imputed_counts(self._counts, self._pseudo_counts)
        return self._imputation
