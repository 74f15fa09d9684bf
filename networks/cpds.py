"""Conditional probability distributions (CPDs) as one flat vector: estimation from counts, priors and validation.

A row is the cells of one variable under one parent configuration. Rows are numbered in the order of their cells.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streambn.errors import NetworkError, ParameterError, quote_text
from streambn.networks.network import FloatArray, IntArray, Network

ROW_SUM_TOLERANCE = 0.02
# Keeps row totals finite. Counts are 64-bit, so no data could outweigh a larger prior.
MAX_PRIOR = 1e18

_Number = TypeVar("_Number", np.int64, np.float64)


class InvalidRowError(NetworkError):
    """A CPD row is not a probability distribution. `variable` is the index of its variable."""

    def __init__(self, message: str, variable: int = 0) -> None:
        super().__init__(message)
        self.variable = variable


@dataclass(frozen=True)
class RowLayout:
    """Row r has `lengths[r]` cells from cell `starts[r]`. Variable i has the rows `offsets[i]` to `offsets[i + 1]`."""

    starts: IntArray
    lengths: IntArray
    offsets: IntArray

    @cached_property
    def cell_rows(self) -> IntArray:
        """The row of each cell."""
        return np.arange(len(self.lengths)).repeat(self.lengths)


@lru_cache(maxsize=8)
def get_row_layout(network: Network) -> RowLayout:
    """Return the positions of the network's CPD rows."""
    state_counts = np.array(network.state_counts, dtype=np.int64)
    row_counts = np.diff(network.cell_offsets) // state_counts
    lengths = np.repeat(state_counts, row_counts)
    return RowLayout(np.cumsum(lengths) - lengths, lengths, np.concatenate([[0], np.cumsum(row_counts)]))


def get_cpd_rows(network: Network, cpds: FloatArray, variable: int) -> FloatArray:
    """Return a view of one variable's CPD, with a row per parent configuration and a column per state."""
    start, stop = network.cell_offsets[variable : variable + 2]
    return cpds[start:stop].reshape(-1, network.state_counts[variable])


def compute_row_totals(network: Network, counts: NDArray[_Number]) -> NDArray[_Number]:
    """Return the sum of each row."""
    return np.add.reduceat(counts, get_row_layout(network).starts)


def compute_empty_row_shares(network: Network, counts: IntArray | FloatArray) -> FloatArray:
    """Return, for each variable, the fraction of its CPD rows whose counts are all 0."""
    offsets = get_row_layout(network).offsets
    is_empty = compute_row_totals(network, np.asarray(counts, dtype=np.float64)) == 0
    return np.add.reduceat(is_empty, offsets[:-1], dtype=np.float64) / np.diff(offsets)


def compute_cpds(
    network: Network, counts: IntArray | FloatArray, pseudo_counts: FloatArray | None = None
) -> FloatArray:
    """Return `counts` plus `pseudo_counts` with every row normalised, as a read-only array. An empty row is uniform.

    >>> compute_cpds(Network({"a": ["x", "y"], "b": ["x", "y"]}), np.array([1, 3, 0, 0])).tolist()
    [0.25, 0.75, 0.5, 0.5]
    """
    lengths = get_row_layout(network).lengths
    cpds: FloatArray = counts.astype(np.float64)
    if pseudo_counts is not None:
        cpds += pseudo_counts
    totals = compute_row_totals(network, cpds)
    is_empty = totals == 0
    if is_empty.any():
        cpds += np.repeat(is_empty, lengths)
        totals = np.where(is_empty, lengths, totals)
    cpds /= np.repeat(totals, lengths)
    cpds.flags.writeable = False
    return cpds


def compute_pseudo_counts(
    network: Network,
    prior: float | Literal["auto"] = 0,
    prior_events: float = 0,
    file_cpds: FloatArray | None = None,
) -> FloatArray:
    """Return each cell's pseudo-count: `prior`, plus `prior_events` times the cell's entry in `file_cpds`.

    A `prior` of "auto" is 1 / J for a variable with J states.
    """
    if isinstance(prior, str) and prior == "auto":
        lengths = get_row_layout(network).lengths
        pseudo_counts: FloatArray = np.repeat(1 / lengths, lengths)
    else:
        pseudo_counts = np.full(network.cell_count, _validate_weight(prior, "prior must be 'auto' or"))
    if _validate_weight(prior_events, "prior_events must be") > 0:
        if file_cpds is None:
            raise ParameterError("prior_events weights the network file's own CPDs, but this network has no CPDs.")
        pseudo_counts += float(prior_events) * file_cpds
    return pseudo_counts


def _validate_weight(weight: object, requirement: str) -> float:
    if not isinstance(weight, Real) or weight < 0 or not weight <= MAX_PRIOR:
        raise ParameterError(f"{requirement} a number from 0 to {MAX_PRIOR:g}, not {weight!r}.")
    return float(weight)


def validate_cpds(network: Network, values: ArrayLike) -> FloatArray:
    """Return a read-only copy of `values` in which every row sums to 1.

    A row within `ROW_SUM_TOLERANCE` of 1 is normalised, unless it differs only by rounding, so valid CPDs keep their
    exact floats. Any other row raises `InvalidRowError`.
    """
    try:
        cpds = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise NetworkError(f"The CPDs must be an array of numbers: {error}.") from None
    if cpds.shape != (network.cell_count,):
        raise NetworkError(f"The CPDs must have the shape ({network.cell_count},), one per cell, not {cpds.shape}.")
    layout = get_row_layout(network)
    is_probability = (cpds >= 0) & (cpds <= 1 + ROW_SUM_TOLERANCE)
    if not is_probability.all():
        cell = is_probability.argmin()
        row = int(np.searchsorted(layout.starts, cell, side="right")) - 1
        raise _create_row_error(network, row, f"has the entry {cpds[cell]:g}, which is not a probability")
    totals = compute_row_totals(network, cpds)
    excess = np.abs(totals - 1) - 2 * np.finfo(np.float64).eps * layout.lengths
    if excess.max() > ROW_SUM_TOLERANCE:
        row = int((excess > ROW_SUM_TOLERANCE).argmax())
        raise _create_row_error(network, row, f"sums to {totals[row]:g}, which is not within {ROW_SUM_TOLERANCE} of 1")
    cpds /= np.repeat(np.where(excess > 0, totals, 1), layout.lengths)
    cpds.flags.writeable = False
    return cpds


def describe_row(network: Network, variable: int, configuration: int) -> str:
    """Name the row of `variable` for its parent configuration number `configuration`, for an error message."""
    name = network.variables[variable]
    conditions = []
    for parent in reversed(network.parents[name]):
        configuration, code = divmod(configuration, len(network.states[parent]))
        conditions.append(f"{quote_text(parent)} = {quote_text(network.states[parent][code])}")
    return f"CPD row of {quote_text(name)}" + (f" for {', '.join(reversed(conditions))}" if conditions else "")


def _create_row_error(network: Network, row: int, problem: str) -> InvalidRowError:
    offsets = get_row_layout(network).offsets
    variable = int(np.searchsorted(offsets, row, side="right")) - 1
    return InvalidRowError(f"The {describe_row(network, variable, row - int(offsets[variable]))} {problem}.", variable)
