"""The variance that each variable's counters may have, and the error bound that follows (docs/guarantee.md)."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from streambn.networks.network import FloatArray, Network

VariableSelection: TypeAlias = list[int] | slice

# Beyond this relative error, the floor on the estimates could take effect.
_MAX_CELL_ERROR = 0.5


@dataclass(frozen=True, eq=False)
class Budgets:
    """The budgets of all variables, and the probability `delta` with which a bound may fail.

    Attributes:
        deviations: Each variable's `nu`, which bounds the relative standard deviation of its cells' estimates.
        is_per_row: Whether the coordinator also holds each CPD row to `nu**2`. Otherwise a row may reach `2 * nu**2`.
    """

    network: Network
    deviations: FloatArray
    delta: float
    is_per_row: bool = False

    @property
    def row_variances(self) -> FloatArray:
        """Each variable's `sigma**2`: the most variance that tracking adds to the log of one of its CPD entries."""
        return (1 if self.is_per_row else 2) * np.square(self.deviations)

    def compute_error_bound(self, variables: VariableSelection = slice(None)) -> float:
        """Return the log error that a sum of products of these variables' CPDs exceeds with probability `delta`."""
        return min(self.compute_moment_bound(variables), self.compute_union_bound(variables))

    def compute_moment_bound(self, variables: VariableSelection = slice(None)) -> float:
        """Bound the remainder through its moment generating function. This is the better bound for many CPDs."""
        squares = np.square(self.deviations[variables])
        query_exponent, cell_exponent = self._compute_exponents(variables, cell_share=0.01)
        remainder = 2 * query_exponent * squares.max(initial=0) + math.log(2) * squares.sum()
        return self._add_terms(variables, query_exponent, cell_exponent, remainder)

    def compute_union_bound(self, variables: VariableSelection = slice(None)) -> float:
        """Bound the remainder by its value when all cells have their largest error at once."""
        query_exponent, cell_exponent = self._compute_exponents(variables, cell_share=0.1)
        remainder = cell_exponent * np.square(self.deviations[variables]).sum()
        return self._add_terms(variables, query_exponent, cell_exponent, remainder)

    def _compute_exponents(self, variables: VariableSelection, cell_share: float) -> tuple[float, float]:
        """Return `t` and `h`, which divide `delta` between the query's error and the event that a cell is extreme."""
        cell_count = max(1, np.diff(self.network.cell_offsets)[variables].sum())
        log_delta = math.log(self.delta)
        return math.log(2 / (1 - cell_share)) - log_delta, math.log(2 * cell_count / cell_share) - log_delta

    def _add_terms(
        self, variables: VariableSelection, query_exponent: float, cell_exponent: float, remainder: float
    ) -> float:
        max_cell_error = math.sqrt(2 * cell_exponent) * self.deviations[variables].max(initial=0)
        if max_cell_error > _MAX_CELL_ERROR:
            return math.inf
        first_order_term = math.sqrt(2 * query_exponent * self.row_variances[variables].sum())
        return float(first_order_term + remainder / (1 - max_cell_error))
