"""The arcs of a draft: the user's constraints by name, the choice of a structure, and the removal of drifting arcs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from streambn.errors import LimitError, NameMatchError, NetworkError, ParameterError, quote_text
from streambn.limits import MAX_CELLS, MAX_VARIABLES
from streambn.network_learning.drift import find_drifting_arcs, hold_out_latest_rows
from streambn.network_learning.encoding import EncodedSample
from streambn.network_learning.learning_options import DEFAULT_CELLS_PER_VARIABLE, DEFAULT_MAX_CELLS, LearnOptions
from streambn.networks.network import MISSING_CODE, Network
from streambn.networks.states import NameMatcher
from streambn.networks.structure.constraints import Arc, Constraints, Parents, list_arcs
from streambn.networks.structure.search import StructureSearch

# The search may replace a drifting arc by another. After this many repetitions, drifting arcs are only deleted.
_MAX_REPEATED_SEARCHES = 8
# Changing a variable's parents in `start=` needs a likelihood ratio of the variable count divided by this. Without that
# margin, the search fits the sample's noise, and a migration would discard the counts of correct families.
_FALSE_CHANGE_RATE = 0.01


@dataclass
class LearnedArcs:
    """`losses` has the target's log loss for each structure that was tried, and `omissions` is keyed by "A -> B"."""

    network: Network
    structure: str
    losses: dict[str, float] = field(default_factory=dict)
    omissions: dict[str, str] = field(default_factory=dict)


def learn_arcs(sample: EncodedSample, options: LearnOptions) -> LearnedArcs:
    """Return the network of `sample` with learned arcs. Its own arcs are the start of the search."""
    network, names = sample.network, sample.network.variables
    search = StructureSearch(
        sample.codes,
        network.state_counts,
        _create_constraints(sample, options),
        options.score or "loo",
        sample.target,
        list_arcs(network.parent_indices),
        change_penalty=0.0 if options.start is None else math.log(len(names) / _FALSE_CHANGE_RATE),
    )
    structures = options.list_structures()
    has_choice = len(structures) > 1 and len(sample.codes) > 1
    losses = search.compare_structures(structures, options.seed) if has_choice else {}
    structure = min(structures, key=lambda name: round(losses.get(name, 0), 6))
    graph, reasons = _learn_stable_graph(search, structure, sample)
    parents = {name: [names[parent] for parent in indices] for name, indices in zip(names, graph, strict=True)}
    omissions = {f"{names[parent]} -> {names[child]}": reason for (parent, child), reason in reasons.items()}
    return LearnedArcs(Network(network.states, parents, settings=network.settings), structure, losses, omissions)


def _learn_stable_graph(
    search: StructureSearch, structure: str, sample: EncodedSample
) -> tuple[Parents, dict[Arc, str]]:
    """Return a graph without drifting arcs, and the reason for each arc that was left out."""
    graph = search.learn_graph(structure)
    holdout = hold_out_latest_rows(search.codes, search.state_counts, sample.times)
    required_arcs = set(search.constraints.required)
    reasons: dict[Arc, str] = {}
    search_count = 0
    while holdout and (
        new_reasons := {
            arc: reason
            for arc, reason in find_drifting_arcs(holdout, graph)
            if arc not in required_arcs and search.target not in arc
        }
    ):
        reasons |= new_reasons
        forbidden_arcs = search.constraints.forbidden.union(new_reasons, (arc[::-1] for arc in new_reasons))
        search = replace(search, constraints=replace(search.constraints, forbidden=forbidden_arcs))
        if (search_count := search_count + 1) <= _MAX_REPEATED_SEARCHES:
            graph = replace(search, start=list_arcs(graph)).learn_graph(structure, is_trial=True)
        else:
            graph = search.constraints.build_graph(list_arcs(graph), search.state_counts)
    return graph, reasons


def _create_constraints(sample: EncodedSample, options: LearnOptions) -> Constraints:
    network, names = sample.network, sample.network.variables
    forbidden_arcs = frozenset(_match_arcs(sample, options.forbid_arc, "forbid_arc"))
    # The sample says nothing about the arcs of a variable that it never observes.
    is_unobserved = (sample.codes == MISSING_CODE).all(axis=0)
    kept_arcs = [arc for arc in list_arcs(network.parent_indices) if is_unobserved[list(arc)].any()]
    required_arcs = _match_arcs(sample, options.require_arc, "require_arc")
    required_arcs = list(dict.fromkeys([*required_arcs, *(arc for arc in kept_arcs if arc not in forbidden_arcs)]))
    for parent, child in sorted(forbidden_arcs.intersection(required_arcs)):
        raise ParameterError(
            f"The arc from {quote_text(names[parent])} to {quote_text(names[child])} is in both `require_arc=` and "
            "`forbid_arc=`."
        )
    try:
        minimal = Network(network.states, edges=[(names[parent], names[child]) for parent, child in required_arcs])
    except (NetworkError, LimitError) as error:
        raise ParameterError(f"`require_arc=` cannot be satisfied. {error}") from None
    max_parents = MAX_VARIABLES if options.max_parents is None else options.max_parents
    for name, parents in minimal.parents.items():
        if len(parents) > max_parents:
            raise ParameterError(
                f"The required arcs give {quote_text(name)} more parents than `max_parents={max_parents}`."
            )
    max_cells = options.max_cells or max(
        DEFAULT_MAX_CELLS, DEFAULT_CELLS_PER_VARIABLE * len(names), 2 * minimal.cell_count, network.cell_count
    )
    if max_cells < minimal.cell_count:
        raise ParameterError(
            f"The variables and required arcs need {minimal.cell_count:,} cells, more than `max_cells={max_cells}`."
        )
    return Constraints(min(max_cells, MAX_CELLS), max_parents, tuple(required_arcs), forbidden_arcs)


def _match_arcs(sample: EncodedSample, arcs: Iterable[tuple[str, str]], parameter: str) -> list[Arc]:
    matcher = NameMatcher(sample.network)
    try:
        return [(matcher.match_variable(parent), matcher.match_variable(child)) for parent, child in arcs]
    except NameMatchError as error:
        raise ParameterError(f"`{parameter}=` must name variables. {error}") from None
