"""The CPDs on which a query depends."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from streambn.networks.network import Network


def find_required_cpds(
    network: Network,
    event_variables: Iterable[int],
    evidence_variables: Collection[int],
    likelihood_variables: Collection[int] = (),
    intervened: Collection[int] = (),
) -> tuple[list[int], list[int]]:
    """Return the variables whose CPDs remain in the numerator, and in the denominator, of P(event | evidence).

    Every other CPD sums to 1, or is a common factor of both. `likelihood_variables` have uncertain evidence, and the
    `intervened` variables are constants without a CPD.

    >>> network = Network({name: ["no", "yes"] for name in "abc"}, edges=[("a", "b"), ("b", "c")])
    >>> find_required_cpds(network, [2], [1]), find_required_cpds(network, [0], [1])
    (([2], []), ([0, 1], [0, 1]))
    """
    observed = {variable for variable, count in enumerate(network.state_counts) if count == 1}
    evidence = set(evidence_variables) - observed
    observed.update(evidence, intervened)
    evidence.update(likelihood_variables)
    targets = set(event_variables) - observed
    # For each unobserved variable, the CPDs in which it occurs.
    occurrences = defaultdict(list)
    for child in find_ancestors(network, targets | evidence, intervened):
        for member in network.family_indices[child]:
            if member not in observed:
                occurrences[member].append(child)
    required: set[int] = set()
    pending = list(targets)
    while pending:
        for child in occurrences.pop(pending.pop(), ()):
            required.add(child)
            pending += network.family_indices[child]
    return sorted(required), sorted(required & find_ancestors(network, required & evidence, intervened))


def find_ancestors(network: Network, variables: Iterable[int], intervened: Collection[int]) -> set[int]:
    """Return `variables` and their ancestors. One that is `intervened` or has one state is a constant, and left out."""
    ancestors: set[int] = set()
    pending = list(variables)
    while pending:
        variable = pending.pop()
        if variable not in ancestors and variable not in intervened and network.state_counts[variable] > 1:
            ancestors.add(variable)
            pending += network.parent_indices[variable]
    return ancestors
