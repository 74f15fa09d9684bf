"""Encoding of a site's counts as their differences from what an earlier reply to a read predicts.

In a steady stream, a difference is about the square root of the cell's growth since then, whatever the count's size.
"""

from typing import NamedTuple

import numpy as np

from streambn.limits import MAX_SITE_EVENTS
from streambn.networks.network import Codes, IntArray
from streambn.protocol.integer_codec import decode_sparse_values, encode_sparse_values
from streambn.protocol.reports import Column


class ReadBase(NamedTuple):
    """The counts of all cells in the reply `serial` of an epoch."""

    serial: int
    event_count: int
    counts: Codes

    @classmethod
    def create(cls, serial: int, event_count: int, counts: IntArray) -> "ReadBase":
        """Copy `counts` into the narrowest sufficient type."""
        return cls(serial, event_count, counts.astype(np.min_scalar_type(-event_count - 1)))

    def encode_counts(self, counts: IntArray, event_count: int) -> Column | None:
        """Return None if a difference is too large for a column."""
        differences = counts - self._predict_counts(event_count)
        values = (differences << 1) ^ (differences >> 63)
        return encode_sparse_values(values) if values.max() <= MAX_SITE_EVENTS else None

    def decode_counts(self, column: Column, event_count: int) -> IntArray:
        values = decode_sparse_values(column, len(self.counts))
        counts: IntArray = self._predict_counts(event_count) + ((values >> 1) ^ -(values & 1))
        return counts

    def _predict_counts(self, event_count: int) -> IntArray:
        # IEEE 754 makes each step's result the same on both ends.
        return np.rint(self.counts.astype(np.float64) * (event_count / max(self.event_count, 1))).astype(np.int64)
