"""EM for a site, which counts each event once and cannot revise a count.

An incomplete family adds its expected counts under a local model. That model is refitted by EM on a window of recent
events, at each doubling of their number and at least once per window. The window includes the events at hand, so none
waits for a model. While the window has all events of this run, a refit also revises their expected counts, and the
difference is applied to later imputations. It is not stored, so a restart loses a correction but never an event.

Where a site has seen too little, it skips instead: its expected counts would repeat its own errors, and dilute the
other sites' data.
"""

import threading
import time

import numpy as np

from streambn.events.batches import BatchCounter, CountedBatch
from streambn.events.em.corrections import CountCorrector
from streambn.events.em.fitting import (
    Fitter,
    has_missing_value,
    merge_rows,
    select_imputable_variables,
    select_incomplete_rows,
)
from streambn.events.em.rounding import StreamRounder
from streambn.events.em.window import EventWindow
from streambn.networks.cpds import compute_cpds, compute_pseudo_counts, compute_row_totals, get_row_layout
from streambn.networks.inference.expected_counts import ExpectedCounts, compute_expected_counts
from streambn.networks.network import Codes, FloatArray, IntArray, Network
from streambn.networks.states import NameMatcher
from streambn.tables.read_options import ReadOptions

# A variable is imputed if this share of the window has its value, and a CPD row once it has this many events.
_MIN_OBSERVED_SHARE = 0.05
_MIN_ROW_EVENTS = 3
# The local model's prior, in events per CPD row. The site's own counts inform the rows that the window lacks.
_UNIFORM_PRIOR_EVENTS = 0.002
_COUNT_PRIOR_EVENTS = 2
# The last iterations of a refit halve a cell that is absent from this many complete events of its CPD row.
_PENALTY_ROW_EVENTS = 50
_PENALIZED_ITERATIONS = 3
# A refit ends at this gain in log-posterior per cell, or after this CPU time. The next one continues from its result.
_TOLERANCE_PER_CELL = 0.005
_MAX_FIT_SECONDS = 2.0


class StreamCounter(BatchCounter):
    """Counts a stream's events, and imputes their incomplete families as `options` say. It is thread-safe.

    Args:
        network: The events' network.
        options: These give `incomplete` and `unobserved`.
        counts: The stream's earlier counts.
        window: The `window` of the stream's latest batch that had one.
        seed: For the rounding. By default it is random, so that the rounding errors of sites are independent.
    """

    def __init__(
        self,
        network: Network,
        options: ReadOptions,
        counts: IntArray | None = None,
        window: bytes = b"",
        seed: int | None = None,
    ) -> None:
        super().__init__(network)
        self._is_enabled = options.incomplete == "em"
        self._unobserved = frozenset(map(NameMatcher(network).match_variable, options.unobserved))
        self._imputable_variables = select_imputable_variables(network, self._unobserved)
        self._counts = np.zeros(network.cell_count, np.int64) if counts is None else counts.copy()
        # It stays empty until the first event that could be imputed, so complete streams pay nothing for it.
        self._window = EventWindow(network, window)
        self._packed_event_count = self._restored_event_count = self._window.event_count
        self._refit_event_count = 0
        self._cpds: FloatArray | None = None
        self._sparse_cpds: FloatArray | None = None
        self._corrector = CountCorrector(network)
        self._skipped_variables = self._unobserved
        self._rounder = StreamRounder(network, np.random.default_rng(seed))
        self._lock = threading.Lock()

    def count_codes(self, codes: Codes) -> CountedBatch:
        batch = super().count_codes(codes)
        if not self._is_enabled:
            return batch
        with self._lock:
            self._counts += batch.counts
            if not has_missing_value(codes, self._imputable_variables):
                if self._window.event_count:
                    self._window.append_events(codes)
                return batch
        for chunk in np.array_split(codes, -(-len(codes) // self._window.capacity)):
            with self._lock:
                self._impute_chunk(chunk, batch)
        return batch

    def may_block(self, codes: Codes) -> bool:
        return self._is_enabled and (
            self._window.event_count > 0 or has_missing_value(codes, self._imputable_variables)
        )

    def drain_window(self) -> bytes | None:
        """Return the window for a later run, unless it is unchanged since it was last returned."""
        with self._lock:
            return self._pack_window() if self._window.event_count != self._packed_event_count else None

    def _pack_window(self) -> bytes:
        self._packed_event_count = self._window.event_count
        return self._window.pack_codes()

    def _impute_chunk(self, codes: Codes, batch: CountedBatch) -> None:
        network, window = self.network, self._window
        window.append_events(codes)
        if window.event_count >= self._refit_event_count and has_missing_value(codes, self._imputable_variables):
            self._refit_model()
            self._refit_event_count = window.event_count + min(window.event_count, window.capacity)
            batch.window = self._pack_window()
            run_event_count = window.event_count - self._restored_event_count
            if run_event_count <= window.capacity and (
                revised := self._compute_expected_counts(window.copy_codes()[-run_event_count : -len(codes)])
            ):
                self._corrector.revise_counts(revised.imputed_counts)
        if not (expected := self._compute_expected_counts(codes)):
            return
        is_selected = (compute_row_totals(network, self._counts) >= _MIN_ROW_EVENTS)[get_row_layout(network).cell_rows]
        corrected_counts = self._corrector.correct_counts(expected.imputed_counts, expected.imputed_totals, is_selected)
        counts = self._rounder.round_counts(corrected_counts, expected.imputed_totals)
        self._counts += counts
        batch.add_counts(CountedBatch(counts, 0, imputed_totals=np.add.reduceat(counts, network.cell_offsets[:-1])))

    def _compute_expected_counts(self, codes: Codes) -> ExpectedCounts | None:
        """Return None if no event of `codes` can be imputed."""
        variables = select_imputable_variables(self.network, self._skipped_variables)
        codes = codes[codes[:, variables].min(axis=1, initial=0) < 0]
        if self._sparse_cpds is None or not len(codes):
            return None
        return compute_expected_counts(
            self.network, self._sparse_cpds, *merge_rows(codes), self._skipped_variables, skips_barren=True
        )

    def _refit_model(self) -> None:
        network, codes = self.network, self._window.copy_codes()
        is_rare = (codes >= 0).mean(axis=0) < _MIN_OBSERVED_SHARE
        self._skipped_variables = self._unobserved.union(np.flatnonzero(is_rare).tolist())
        scales = _COUNT_PRIOR_EVENTS / np.maximum(compute_row_totals(network, self._counts), _COUNT_PRIOR_EVENTS)
        pseudo_counts = self._counts * scales.repeat(get_row_layout(network).lengths)
        pseudo_counts += _UNIFORM_PRIOR_EVENTS * compute_pseudo_counts(network, "auto")
        # Skipped variables stay in the local model as hidden ones, or their children could not inform other variables.
        rows = [merge_rows(select_incomplete_rows(codes))]
        observed_counts = super().count_codes(codes).counts
        fitter = Fitter(network, observed_counts, lambda: rows, pseudo_counts)
        initial_cpds = fitter.create_initial_cpds() if self._cpds is None else self._cpds
        deadline = time.thread_time() + _MAX_FIT_SECONDS
        for cpds in fitter.iterate_cpds(initial_cpds, _TOLERANCE_PER_CELL * network.cell_count):
            self._cpds = cpds
            if time.thread_time() >= deadline:
                break
        # On few events, EM explains chance patterns with cells that are truly 0, and those errors add up over sites.
        row_totals = compute_row_totals(network, observed_counts)[get_row_layout(network).cell_rows]
        penalties = np.where(observed_counts, 1, 1 + row_totals / _PENALTY_ROW_EVENTS)
        self._sparse_cpds = compute_cpds(network, cpds / penalties)
        for _ in range(_PENALIZED_ITERATIONS):
            if time.thread_time() < deadline:
                self._sparse_cpds = compute_cpds(network, fitter.update_cpds(self._sparse_cpds).cpds / penalties)
