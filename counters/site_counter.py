"""The site's half of the dithered counter."""

import numpy as np

from streambn.counters.dither import BUCKET_WIDTHS, MAX_LEVEL, compute_bucket_positions, compute_dithers
from streambn.counters.interfaces import Grant, Update
from streambn.errors import ProtocolError
from streambn.networks.network import IntArray


class SiteCounter:
    """The `SiteTracker` that reports a count when it leaves its bucket.

    Every cell starts at level 0 with nothing reported, so the first call returns all non-zero counts.

    >>> counter = SiteCounter(cell_count=3, seed=1)
    >>> [array.tolist() for array in counter.collect_update(np.array([4, 0, 1]))]
    [[0, 2], [3, 0]]
    """

    def __init__(self, cell_count: int, seed: int) -> None:
        self._dithers = compute_dithers(seed, cell_count)
        self._reported_counts = np.zeros(cell_count, np.int64)
        self._widths = np.ones(cell_count, np.int64)
        # The lowest count outside the bucket of the reported count.
        self._thresholds = np.ones(cell_count, np.int64)
        self._updated_cells = Update().cells

    def collect_update(self, counts: IntArray, *, is_exact: bool = False) -> Update:
        thresholds = self._reported_counts + 1 if is_exact else self._thresholds
        (cells,) = (counts >= thresholds).nonzero()
        self._updated_cells = cells
        if not cells.size:
            return Update()
        self._reported_counts[cells] = new_counts = counts[cells]
        excesses = new_counts - thresholds[cells]
        self._update_thresholds(cells)
        return Update(cells, excesses)

    def apply_grant(self, grant: Grant) -> None:
        if len(grant.levels) != len(grant.indices) or grant.levels.max(initial=0) > MAX_LEVEL:
            raise ProtocolError(f"Invalid message: each index needs one level of at most {MAX_LEVEL}.")
        cells = self._updated_cells[grant.indices]
        self._widths[cells] = BUCKET_WIDTHS[grant.levels]
        self._update_thresholds(cells)

    def _update_thresholds(self, cells: IntArray) -> None:
        counts, widths = self._reported_counts[cells], self._widths[cells]
        self._thresholds[cells] = counts + widths - compute_bucket_positions(counts, self._dithers[cells], widths)
