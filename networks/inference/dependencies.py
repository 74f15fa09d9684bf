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
    constants = {variable for variable, count in enumerate(network.state_counts) if count == 1}.union(intervened)
    evidence = set(evidence_variables) - constants
    observed = constants | evidence
    evidence.update(likelihood_variables)
    targets = set(event_variables) - observed
    # For each unobserved variable, the CPDs in which it occurs.
    occurrences = defaultdict(list)
    for child in network.find_ancestors(targets | evidence, constants):
        for member in network.family_indices[child]:
            if member not in observed:
                occurrences[member].append(child)
    required: set[int] = set()
    pending = list(targets)
    while pending:
        for child in occurrences.pop(pending.pop(), ()):
            required.add(child)
            pending += network.family_indices[child]
    return sorted(required), sorted(required & network.find_ancestors(required & evidence, constants))
