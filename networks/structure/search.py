"""The graph of each structure, and the choice of the structure that predicts a target best."""

import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streambn.networks.network import Codes
from streambn.networks.structure.constraints import Arc, Constraints, Parents, list_arcs
from streambn.networks.structure.hill_climbing import HillClimber
from streambn.networks.structure.holdout import Holdout
from streambn.networks.structure.names import CLASSIFIER_STRUCTURES, SEARCHED_STRUCTURES
from streambn.networks.structure.trees import find_forest

logger = logging.getLogger(__name__)

_FOLD_COUNT = 5
# Further folds are skipped once this many events have been held out.
_ENOUGH_HELD_OUT_EVENTS = 4000


@dataclass(frozen=True)
class StructureSearch:
    """A sample and the settings of a search on it. Hill climbing begins with the `start` arcs.

    A variable keeps its parents in `start` unless others gain more than `change_penalty` nats.

    >>> codes = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 5)
    >>> StructureSearch(codes, [2, 2, 2]).learn_graph("hill-climb")
    [(1,), (), ()]
    """

    codes: Codes
    state_counts: Sequence[int]
    constraints: Constraints = field(default_factory=Constraints)
    score: str = "loo"
    target: int | None = None
    start: Sequence[Arc] = ()
    change_penalty: float = 0.0

    def learn_graph(self, structure: str, is_trial: bool = False) -> Parents:
        """Return each variable's parents. Some structures need a target. A trial has no restarts or warnings."""
        constraints, state_counts = self.constraints, self.state_counts
        class_variable = self.target if structure in CLASSIFIER_STRUCTURES else None
        arcs = [] if class_variable is None else [(class_variable, child) for child in range(len(state_counts))]
        if structure in SEARCHED_STRUCTURES:
            constraints = replace(constraints, required=tuple(list_arcs(constraints.build_graph(arcs, state_counts))))
            start = constraints.build_graph(self.start, state_counts)
            climber = HillClimber(self.codes, state_counts, self.score, constraints, start, self.change_penalty)
            graph = climber.search_graph(not is_trial)
            # Arcs of the start keep their order, so that an unchanged family keeps the layout of its CPD.
            arcs = [*(arc for arc in self.start if arc[0] in graph[arc[1]]), *list_arcs(graph)]
            return replace(constraints, required=()).build_graph([*constraints.required, *arcs], state_counts)
        if structure != "naive-bayes":
            root = (self.target or 0) if class_variable is None else 0
            arcs += find_forest(self.codes, state_counts, constraints.forbidden, root, class_variable)
        graph = constraints.build_graph(arcs, state_counts)
        if not is_trial and graph != replace(constraints, max_cells=sys.maxsize).build_graph(arcs, state_counts):
            logger.warning(
                "The weakest arcs do not fit in %s cells. To keep them, raise `max_cells=`, or lower `max_states=` or "
                "`bins=`.",
                f"{constraints.max_cells:,}",
            )
        return graph

    def compare_structures(self, structures: Sequence[str], seed: int) -> dict[str, float]:
        """Return each structure's cross-validated log loss on the target. The sample needs two events."""
        assert self.target is not None
        event_count = len(self.codes)
        folds = np.random.default_rng(seed).permutation(event_count) % _FOLD_COUNT
        fold_count = min(_FOLD_COUNT, event_count, math.ceil(_ENOUGH_HELD_OUT_EVENTS * _FOLD_COUNT / event_count))
        losses = dict.fromkeys(structures, 0.0)
        for fold in range(fold_count):
            search = replace(self, codes=self.codes[folds != fold])
            holdout = Holdout(self.codes, self.state_counts, folds == fold)
            for structure in structures:
                graph = search.learn_graph(structure, is_trial=True)
                losses[structure] += holdout.compute_target_loss(graph, self.target)
        return {structure: loss / int((folds < fold_count).sum()) for structure, loss in losses.items()}
