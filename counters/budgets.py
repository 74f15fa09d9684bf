"""The variance that each variable's counters may have, and the error bound that follows (docs/guarantee.md)."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from streambn.networks.network import FloatArray, Network

VariableSelection: TypeAlias = list[int] | slice

# The parts of `delta` to try for the event that some cell's relative error is extreme.
_EXTREME_SHARES = (0.01, 0.1)
# Beyond this relative error, the floor on the estimates could take effect.
_MAX_CELL_ERROR = 0.5


@dataclass(frozen=True, eq=False)
class Budgets:
    """`deviations` holds each variable's `nu`, which bounds the relative standard deviation of its cells' estimates."""

    network: Network
    deviations: FloatArray
    delta: float

    @property
    def row_variances(self) -> FloatArray:
        """Each variable's `sigma**2`: the most variance that tracking adds to the log of one of its CPD entries."""
        return 2 * np.square(self.deviations)

    def compute_error_bound(self, variables: VariableSelection = slice(None)) -> float:
        """Return the log error that a sum of products of these variables' CPDs exceeds with probability `delta`."""
        squares = np.square(self.deviations[variables])
        max_square, total_square = float(squares.max(initial=0)), float(squares.sum())
        if not max_square:
            return 0.0
        total_variance = float(self.row_variances[variables].sum())
        cell_count = int(np.diff(self.network.cell_offsets)[variables].sum())
        bound = math.inf
        for share in _EXTREME_SHARES:
            query_exponent = math.log(2 / (1 - share)) - math.log(self.delta)
            cell_exponent = math.log(2 * cell_count / share) - math.log(self.delta)
            max_cell_error = math.sqrt(2 * cell_exponent * max_square)
            if max_cell_error <= _MAX_CELL_ERROR:
                remainder = min(
                    cell_exponent * total_square, 2 * query_exponent * max_square + math.log(2) * total_square
                )
                bound = min(bound, math.sqrt(2 * query_exponent * total_variance) + remainder / (1 - max_cell_error))
        return bound
