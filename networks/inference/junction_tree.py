"""A junction tree that evaluates a batch of events at once, with the events on the last axis of every array.

There is one clique per hidden variable, in elimination order, and its first axis is that variable. The inward pass
gives P(evidence), and each variable's distribution conditional on the rest of its clique. The outward pass multiplies
those into the posterior of every clique, and so of every family and variable.

The inward pass runs in linear space, and again in log space if the processor reports an underflow. The outward pass
only handles posteriors, where an underflow is harmless.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from streambn.limits import MAX_FACTOR_ENTRIES, check_limit
from streambn.networks.inference.contraction import Scope, sum_log_probabilities
from streambn.networks.inference.ordering import find_elimination_order
from streambn.networks.network import Codes, FloatArray, IntArray, Network

# The cliques of one chunk of events have this many entries on average, which amortises NumPy's calls, and in total.
_CHUNK_ENTRIES_PER_CLIQUE = 2**14
_MAX_CHUNK_ENTRIES = 2**22
_SMALLEST_FLOAT = math.ulp(0.0)


class Evidence(NamedTuple):
    """The `events` of `columns`, which has a row of codes per variable, and the likelihoods of hidden variables.

    A likelihood has a row per state, a column per event or one for all, and no entry above 1.
    """

    columns: Codes
    events: IntArray
    likelihoods: Mapping[int, FloatArray]


class _Leaf(NamedTuple):
    """A CPD. `cells` has the axes of its clique, and assumes the code 0 for the `observed` members."""

    child: int
    cells: IntArray
    observed: IntArray
    strides: IntArray
    absent_axes: tuple[int, ...]

    def select_cells(self, evidence: Evidence) -> IntArray:
        if not len(self.strides):
            return self.cells
        cells: IntArray = self.cells + self.strides @ evidence.columns[self.observed, evidence.events]
        return cells


class _Message(NamedTuple):
    """The result of the clique of `variable`, with its shape among the axes of the clique that receives it."""

    variable: int
    shape: tuple[int, ...]
    absent_axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Clique:
    variable: int
    separator: Scope
    likelihood_shape: tuple[int, ...]
    leaves: list[_Leaf]
    messages: list[_Message]


class JunctionTree:
    """The product of the CPDs of `children`, summed over the variables `hidden`. Their other members are observed.

    Each family must have a hidden member, and each hidden variable at least two states. The variables in `deferred` are
    eliminated last. Raise `LimitError` if the tree is too large. Instances are immutable, and independent of the CPDs.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> evidence = Evidence(np.array([[-1, -1], [0, 1]]), np.arange(2), {})
    >>> posterior = JunctionTree(network, [0, 1], {0}).propagate(np.array([0.5, 0.5, 0.8, 0.2, 0.4, 0.6]), evidence)
    >>> np.exp(posterior.log_probabilities).round(6).tolist(), posterior.compute_marginal(0)[:, 1].round(6).tolist()
    ([0.6, 0.4], [0.25, 0.75])
    """

    def __init__(
        self, network: Network, children: Iterable[int], hidden: Set[int], deferred: Set[int] = frozenset()
    ) -> None:
        self.hidden, self.deferred = hidden, deferred
        state_counts = network.state_counts
        scopes = {child: [member for member in network.family_indices[child] if member in hidden] for child in children}
        order = find_elimination_order(list(scopes.values()), state_counts, deferred)
        get_rank = {variable: rank for rank, variable in enumerate(order)}.__getitem__
        assigned_children: dict[int, list[int]] = {variable: [] for variable in order}
        for child, scope in scopes.items():
            assigned_children[min(scope, key=get_rank)].append(child)
        senders: dict[int, list[_Clique]] = {variable: [] for variable in order}
        self.cliques: dict[int, _Clique] = {}
        self.entry_count = 0
        for variable in order:
            inputs = [scopes[child] for child in assigned_children[variable]]
            axes = sorted(set().union(*inputs, *(sender.separator for sender in senders[variable])), key=get_rank)
            self.entry_count += math.prod([state_counts[member] for member in axes])
            leaves = [_create_leaf(network, child, axes) for child in assigned_children[variable]]
            messages = [_create_message(state_counts, sender, axes) for sender in senders[variable]]
            messages.sort(key=lambda message: -math.prod(message.shape))
            likelihood_shape = (state_counts[variable], *[1] * (len(axes) - 1), -1)
            self.cliques[variable] = _Clique(variable, tuple(axes[1:]), likelihood_shape, leaves, messages)
            if len(axes) > 1:
                senders[axes[1]].append(self.cliques[variable])
        check_limit(self.entry_count, MAX_FACTOR_ENTRIES, "number of table entries for exact inference")
        self.cell_count = sum(leaf.cells.size for clique in self.cliques.values() for leaf in clique.leaves)
        chunk_entries = min(_MAX_CHUNK_ENTRIES, _CHUNK_ENTRIES_PER_CLIQUE * len(order))
        self.chunk_event_count = max(1, chunk_entries // max(1, self.entry_count))

    def compute_log_probabilities(self, cpds: FloatArray, evidence: Evidence) -> FloatArray:
        """Return ln P(evidence) for each event."""
        return self._sum_inward(cpds, evidence, frozenset())[0]

    def compute_last_marginal(self, cpds: FloatArray, evidence: Evidence) -> FloatArray:
        """Return the posterior of the only deferred variable, with a row per state and a column per event."""
        [conditional] = self._sum_inward(cpds, evidence, self.deferred)[1].values()
        return conditional

    def propagate(self, cpds: FloatArray, evidence: Evidence) -> "TreePosterior":
        """Run the inward and the outward pass."""
        log_probabilities, beliefs = self._sum_inward(cpds, evidence, self.hidden)
        for clique in reversed(self.cliques.values()):
            belief = beliefs[clique.variable]
            for variable, _, absent_axes in clique.messages:
                separator_belief = np.add.reduce(belief, absent_axes) if absent_axes else belief
                beliefs[variable] = beliefs[variable] * separator_belief
        return TreePosterior(log_probabilities, self.cliques, beliefs, evidence)

    def find_most_probable(
        self, cpds: FloatArray, evidence: Evidence, maximised: Set[int]
    ) -> tuple[FloatArray, dict[int, IntArray]]:
        """Return each event's ln P(codes, evidence) for the best codes of `maximised`, and those codes.

        `maximised` is either `hidden` or `deferred`. The other hidden variables are summed out.
        """
        log_probabilities, best_codes = np.zeros(len(evidence.events)), {}
        messages: dict[int, FloatArray] = {}
        for variable, clique in self.cliques.items():
            log_product = _multiply_inputs(clique, cpds, evidence, messages, is_logarithmic=True)
            if variable in maximised:
                best_codes[variable], messages[variable] = log_product.argmax(axis=0), log_product.max(axis=0)
            else:
                messages[variable] = sum_log_probabilities(log_product)
        codes: dict[int, IntArray] = {}
        for variable, table in reversed(best_codes.items()):
            event_indices = np.arange(len(log_probabilities)) % table.shape[-1]
            codes[variable] = table[*map(codes.get, self.cliques[variable].separator), event_indices]
        return sum(messages.values(), log_probabilities), codes

    def _sum_inward(
        self, cpds: FloatArray, evidence: Evidence, conditioned: Set[int]
    ) -> tuple[FloatArray, dict[int, FloatArray]]:
        """Return ln P(evidence), and the conditionals of the variables in `conditioned`. An undefined one is 0."""
        messages: dict[int, FloatArray] = {}
        conditionals = {}
        try:
            with np.errstate(under="raise", divide="ignore"):
                for variable, clique in self.cliques.items():
                    product = _multiply_inputs(clique, cpds, evidence, messages, is_logarithmic=False)
                    messages[variable] = message = np.add.reduce(product)
                    if variable in conditioned:
                        conditionals[variable] = product / np.maximum(message, _SMALLEST_FLOAT)
                return sum(map(np.log, messages.values()), np.zeros(len(evidence.events))), conditionals
        except FloatingPointError:
            messages.clear()
        for variable, clique in self.cliques.items():
            product = _multiply_inputs(clique, cpds, evidence, messages, is_logarithmic=True)
            messages[variable] = sum_log_probabilities(product)
            if variable in conditioned:
                # `product` now holds the scaled terms, of which the largest is 1 unless all are 0.
                conditionals[variable] = product / np.maximum(np.add.reduce(product), 1)
        return sum(messages.values(), np.zeros(len(evidence.events))), conditionals


@dataclass(frozen=True)
class TreePosterior:
    """ln P(evidence) and the posteriors for each event. Those of an impossible event have no meaning.

    The last axis of a posterior has length 1 if the events share it.
    """

    log_probabilities: FloatArray
    _cliques: dict[int, _Clique]
    _beliefs: dict[int, FloatArray]
    _evidence: Evidence

    def compute_marginal(self, variable: int) -> FloatArray:
        """Return the posterior of a hidden variable, with a row per state."""
        belief = self._beliefs[variable]
        marginal: FloatArray = np.add.reduce(belief.reshape(len(belief), -1, belief.shape[-1]), 1)
        return marginal

    def iterate_families(self) -> Iterator[tuple[int, IntArray, FloatArray]]:
        """Yield each family's child, the cells that agree with the observed codes, and the posterior of each cell.

        Both arrays have a row per cell. The cells have a single column if no member is observed.
        """
        for variable, clique in self._cliques.items():
            belief = self._beliefs[variable]
            for leaf in clique.leaves:
                posterior = np.add.reduce(belief, leaf.absent_axes) if leaf.absent_axes else belief
                cells = leaf.select_cells(self._evidence)
                yield leaf.child, cells.reshape(leaf.cells.size, -1), posterior.reshape(leaf.cells.size, -1)


def _multiply_inputs(
    clique: _Clique, cpds: FloatArray, evidence: Evidence, messages: dict[int, FloatArray], *, is_logarithmic: bool
) -> FloatArray:
    """Return the product of the clique's likelihood, CPDs and messages, and remove the latter from `messages`."""
    factors = [cpds[leaf.select_cells(evidence)] for leaf in clique.leaves]
    if (likelihood := evidence.likelihoods.get(clique.variable)) is not None:
        factors.append(likelihood.reshape(clique.likelihood_shape))
    if is_logarithmic:
        with np.errstate(divide="ignore"):
            factors = list(map(np.log, factors))
    for variable, shape, _ in clique.messages:
        factors.append(messages.pop(variable).reshape(shape))
    product: FloatArray = reduce(np.add if is_logarithmic else np.multiply, factors)
    return product


def _create_leaf(network: Network, child: int, axes: list[int]) -> _Leaf:
    cells = np.full([1] * (len(axes) + 1), network.cell_offsets.item(child))
    family, observed, strides, stride = network.family_indices[child], [], [], 1
    for member in reversed(family):
        state_count = network.state_counts[member]
        if member in axes:
            terms = np.arange(0, stride * state_count, stride)
            cells = cells + terms.reshape(-1, *[1] * (len(axes) - axes.index(member)))
        elif state_count > 1:
            observed.append(member)
            strides.append(stride)
        stride *= state_count
    absent_axes = tuple([axis for axis, variable in enumerate(axes) if variable not in family])
    return _Leaf(child, cells, np.array(observed, np.int64)[:, np.newaxis], np.array(strides, np.int64), absent_axes)


def _create_message(state_counts: tuple[int, ...], sender: _Clique, axes: list[int]) -> _Message:
    shape = [state_counts[variable] if variable in sender.separator else 1 for variable in axes]
    return _Message(sender.variable, (*shape, -1), tuple([axis for axis, size in enumerate(shape) if size == 1]))
