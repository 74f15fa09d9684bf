"""EM for `Estimator`, which keeps its incomplete events and imputes them anew for each estimate."""

import logging
from collections import deque
from collections.abc import Iterable
from itertools import islice

import numpy as np

from streambn.events.batches import BatchCounter, CountedBatch
from streambn.events.em.fitting import Fitter, has_missing_value, select_imputable_variables, select_incomplete_rows
from streambn.events.em.row_store import RowStore
from streambn.networks.counting.code_columns import select_code_dtype
from streambn.networks.inference.expected_counts import compute_expected_counts
from streambn.networks.network import Codes, FloatArray, IntArray, Network
from streambn.networks.states import NameMatcher
from streambn.tables.read_options import ReadOptions

logger = logging.getLogger(__name__)

_TOLERANCE_PER_EVENT = 1e-7
_MAX_ITERATIONS = 300


class StoringCounter(BatchCounter):
    """Counts complete families, and adds the incomplete events to `rows` unless `options` say to skip them."""

    def __init__(self, network: Network, options: ReadOptions) -> None:
        super().__init__(network)
        self.rows = RowStore()
        self._is_enabled = options.incomplete == "em"
        self._unobserved = frozenset(map(NameMatcher(network).match_variable, options.unobserved))

    def count_codes(self, codes: Codes) -> CountedBatch:
        if self._is_enabled and len(incomplete_codes := select_incomplete_rows(codes)):
            self.rows.add_rows(incomplete_codes.astype(select_code_dtype(self.network), copy=False))
        return super().count_codes(codes)

    def compute_imputed_counts(self, counts: IntArray, pseudo_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Run EM, and return what `rows` add to the complete families' `counts`, by cell and by variable."""
        network = self.network
        imputed_counts, imputed_totals = np.zeros(network.cell_count), np.zeros(network.variable_count)
        totals = np.add.reduceat(counts, network.cell_offsets[:-1])
        skipped_variables = self._unobserved.union(self._find_hidden_variables(totals))
        variables = select_imputable_variables(network, skipped_variables)
        if not any(has_missing_value(codes, variables) for codes, _ in self.rows.iterate_rows()):
            return imputed_counts, imputed_totals
        fitter = Fitter(network, counts, self.rows.iterate_rows, pseudo_counts)
        event_count = sum(weights.sum() for _, weights in self.rows.iterate_rows())
        iterates = fitter.iterate_cpds(fitter.create_initial_cpds(), _TOLERANCE_PER_EVENT * event_count)
        [cpds] = deque(islice(iterates, _MAX_ITERATIONS), maxlen=1)
        if next(iterates, None) is not None:
            logger.warning(
                "EM has not converged in %d iterations: the events hardly determine some CPDs.", _MAX_ITERATIONS
            )
        for codes, weights in self.rows.iterate_rows():
            expected = compute_expected_counts(network, cpds, codes, weights, skipped_variables, skips_barren=True)
            imputed_counts += expected.imputed_counts
            imputed_totals += expected.imputed_totals
        return imputed_counts, imputed_totals

    def _find_hidden_variables(self, totals: IntArray) -> Iterable[int]:
        """Return the variables that no event has. `totals` is each variable's number of complete families."""
        is_hidden = totals == 0
        for codes, _ in self.rows.iterate_rows():
            is_hidden &= codes.max(axis=0) < 0
        variables: list[int] = np.flatnonzero(is_hidden).tolist()
        return variables
