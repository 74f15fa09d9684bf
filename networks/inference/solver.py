"""Every kind of single query, on state codes. It chooses between variable elimination and junction trees."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streambn.errors import LimitError, QueryError
from streambn.networks.inference.conditions import Conditions
from streambn.networks.inference.elimination import ImpossibleEvidenceError, InferenceEngine, normalise_log_factor
from streambn.networks.inference.evaluation import MIN_ACCURATE_PROBABILITY
from streambn.networks.inference.tree_queries import TreeEngine
from streambn.networks.network import FloatArray, Network

_MAX_LISTED_TERMS = 12


class QuerySolver:
    """Answers queries on any CPDs of one network, each with ln P(evidence). It is thread-safe.

    Every method raises `QueryError` for evidence of probability 0, and `LimitError` for too large a query.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.elimination = InferenceEngine(network)
        self.trees = TreeEngine(network)

    def compute_log_probability(
        self, cpds: FloatArray, event: Mapping[int, int], conditions: Conditions
    ) -> tuple[float, float]:
        """Return ln P(event | conditions)."""
        if conditions.is_plain():
            try:
                return self.elimination.compute_log_probability(cpds, event, conditions.codes)
            except ImpossibleEvidenceError:
                raise self._create_evidence_error(cpds, conditions) from None
        log_evidence = self._check_evidence(cpds, conditions, self.compute_log_evidence(cpds, conditions))
        joint = conditions.add_event(event)
        log_joint = self.compute_log_evidence(cpds, joint) if joint else -math.inf
        return min(0.0, log_joint - log_evidence), log_evidence

    def compute_log_posterior(self, cpds: FloatArray, target: int, conditions: Conditions) -> tuple[list[float], float]:
        """Return ln P(state | conditions) for each state of `target`."""
        try:
            if conditions.is_plain():
                return self.elimination.compute_log_posterior(cpds, target, conditions.codes)
            if target in conditions.codes:
                log_factor = [-math.inf] * self.network.state_counts[target]
                log_factor[conditions.codes[target]] = 0.0
                return normalise_log_factor(log_factor, self.compute_log_evidence(cpds, conditions))
            return normalise_log_factor(self.trees.compute_log_probabilities(cpds, conditions, target).tolist(), 0.0)
        except ImpossibleEvidenceError:
            raise self._create_evidence_error(cpds, conditions) from None

    def compute_marginals(
        self, cpds: FloatArray, variables: Sequence[int], conditions: Conditions
    ) -> tuple[list[list[float]], float]:
        """Return the posterior of each of `variables`. Where one tree for all is too large, each gets its own plan."""
        try:
            marginals, log_evidence = self.trees.compute_marginals(cpds, conditions, variables)
        except LimitError:
            results = [self.compute_log_posterior(cpds, variable, conditions) for variable in variables]
            return [np.exp(log_posterior).tolist() for log_posterior, _ in results], results[0][1]
        log_evidence = self._check_evidence(cpds, conditions, log_evidence)
        for variable in variables:
            if variable in marginals:
                # Rounding must not take a probability above 1.
                total = sum(marginals[variable])
                marginals[variable] = [probability / total for probability in marginals[variable]]
            else:
                marginals[variable] = [0.0] * self.network.state_counts[variable]
                marginals[variable][conditions.codes.get(variable, 0)] = 1.0
        return [marginals[variable] for variable in variables], log_evidence

    def compute_log_marginals(
        self, cpds: FloatArray, variables: Sequence[int], conditions: Conditions
    ) -> tuple[list[list[float]], float]:
        """Return the logs of `compute_marginals`, which do not underflow."""
        if len(variables) == 1:
            log_posterior, log_evidence = self.compute_log_posterior(cpds, variables[0], conditions)
            return [log_posterior], log_evidence
        marginals, log_evidence = self.compute_marginals(cpds, variables, conditions)
        with np.errstate(divide="ignore"):
            log_marginals = [
                np.log(marginal).tolist()
                if min(marginal) >= MIN_ACCURATE_PROBABILITY or variable in conditions.codes
                else self.compute_log_posterior(cpds, variable, conditions)[0]
                for variable, marginal in zip(variables, marginals, strict=True)
            ]
        return log_marginals, log_evidence

    def find_most_probable(
        self, cpds: FloatArray, variables: Sequence[int], conditions: Conditions
    ) -> tuple[dict[int, int], float, float]:
        """Return the jointly most probable codes of `variables`, and ln P(codes | conditions)."""
        codes = self.trees.find_most_probable(cpds, conditions, variables)
        return codes, *self.compute_log_probability(cpds, codes, conditions)

    def compute_log_evidence(self, cpds: FloatArray, conditions: Conditions) -> float:
        """Return ln P(evidence), which may be -inf."""
        if conditions.is_plain():
            return self.elimination.compute_log_marginal(cpds, conditions.codes)
        return self.trees.compute_log_probabilities(cpds, conditions).item()

    def _check_evidence(self, cpds: FloatArray, conditions: Conditions, log_evidence: float) -> float:
        if log_evidence == -math.inf:
            raise self._create_evidence_error(cpds, conditions)
        return min(0.0, log_evidence) if conditions.list_evidence_variables() else 0.0

    def _create_evidence_error(self, cpds: FloatArray, conditions: Conditions) -> QueryError:
        variables = self._find_conflict(cpds, conditions, [], conditions.list_evidence_variables())
        terms = [conditions.describe_term(self.network, variable) for variable in variables[:_MAX_LISTED_TERMS]]
        if len(variables) > len(terms):
            terms.append(f"{len(variables) - len(terms)} more terms")
        return QueryError(
            f"The evidence has probability 0, because the model rules out {' together with '.join(terms)}"
            f"{' under the interventions' if conditions.intervened else ''}. "
            'If that was merely never seen in the events, learn the model with `prior="auto"`.'
        )

    def _find_conflict(
        self, cpds: FloatArray, conditions: Conditions, assumed: list[int], candidates: list[int]
    ) -> list[int]:
        """Return a minimal part of `candidates` whose evidence is impossible together with that on `assumed`.

        That holds for all of `candidates`, and not for none. Bisection takes O(log n) queries for each variable found.
        """

        def is_impossible(variables: list[int]) -> bool:
            try:
                return self.compute_log_evidence(cpds, conditions.select_evidence(variables)) == -math.inf
            except LimitError:
                return False

        if len(candidates) == 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        if is_impossible(assumed + first):
            return self._find_conflict(cpds, conditions, assumed, first)
        second = self._find_conflict(cpds, conditions, assumed + first, second)
        if is_impossible(assumed + second):
            return second
        return self._find_conflict(cpds, conditions, assumed + second, first) + second
