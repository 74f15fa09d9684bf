"""The trained model: naive Bayes over one cut of each column's taxonomy."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streambn.errors import format_names, format_suggestion, quote_text
from streambn.learners.avt.cuts import Cut
from streambn.learners.avt.taxonomy import ROOT, Taxonomy
from streambn.learners.errors import SchemaError
from streambn.learners.naive_bayes.learner import NaiveBayes, NaiveBayesParameters
from streambn.learners.schema.definition import CategoricalColumn, Column, Schema
from streambn.networks.network import FloatArray, IntArray
from streambn.tables.values import get_value_key


class AvtParameters(NaiveBayesParameters, frozen=True, forbid_unknown_fields=True):
    """`moves` lists the refinements of the cuts, in order, as pairs of a column index and a node."""

    taxonomies: list[Taxonomy]
    moves: list[tuple[int, int]]


class AvtNaiveBayes(NaiveBayes):
    """A cell may name a group of its column's taxonomy. A missing or unseen value counts as the root."""

    algorithm = "avt-naive-bayes"
    parameters_type = AvtParameters  # type: ignore[assignment]
    parameters: AvtParameters

    def validate_parameters(self) -> None:
        super().validate_parameters()
        parameters = self.parameters
        if len(parameters.taxonomies) != len(self.schema.columns):
            raise ValueError("There must be one taxonomy for each column")
        if any((table.sum(axis=0) > parameters.class_counts).any() for table in parameters.value_counts):
            raise ValueError("A column's value_counts must not add up to more than class_counts")
        try:
            self._cuts = create_cuts(self.schema, parameters)
        except SchemaError as error:
            raise ValueError(str(error)) from None
        for column, node in parameters.moves:
            if column not in range(len(self._cuts)) or node not in self._cuts[column].list_moves():
                raise ValueError(f"The move [{column}, {node}] must name a column and an inner node of its cut")
            self._cuts[column].apply_move(node)

    def get_cuts(self) -> dict[str, list[list[str]]]:
        """Return, for each column, the groups of values that the model distinguishes. One group means no effect."""
        groups_by_column = {}
        for column, taxonomy, cut in zip(self.schema.columns, self.parameters.taxonomies, self._cuts, strict=True):
            groups: dict[int, list[str]] = {node: [] for node in sorted(cut.nodes)}
            for node, children in enumerate(taxonomy.list_children()):
                if not children:
                    groups[int(cut.sources[node])] += taxonomy.names[node][-1:]
            groups_by_column[column.name] = list(groups.values())
        return groups_by_column

    def count_parameters(self) -> int:
        """Return the size that the description length charges for: classes * (1 + nodes in all cuts)."""
        return self.schema.class_count * (1 + sum(len(cut.nodes) for cut in self._cuts))

    @cached_property
    def _log_tables(self) -> list[FloatArray]:
        tables = [np.append(compute_log_prior(self.parameters), 0)]
        for column, taxonomy, cut in zip(self.schema.columns, self.parameters.taxonomies, self._cuts, strict=True):
            tables.append(np.log(cut.compute_probabilities()).T[find_state_nodes(column, taxonomy)])
        return tables


def compute_log_prior(parameters: NaiveBayesParameters) -> FloatArray:
    smoothed_counts = parameters.class_counts + parameters.alpha
    return np.asarray(np.log(smoothed_counts / smoothed_counts.sum()))


def create_cuts(schema: Schema, parameters: AvtParameters) -> list[Cut]:
    """Return each column's cut before any move."""
    cuts = []
    for column, taxonomy, value_counts in zip(
        schema.columns, parameters.taxonomies, parameters.value_counts, strict=True
    ):
        counts = count_nodes(taxonomy, find_state_nodes(column, taxonomy), value_counts, parameters.class_counts)
        cuts.append(Cut(taxonomy, counts, parameters.alpha))
    return cuts


def count_nodes(
    taxonomy: Taxonomy, state_nodes: NDArray[np.intp], value_counts: IntArray, class_counts: IntArray
) -> IntArray:
    """Convert a (state, class) table to a (class, node) table, with the missing cells at the root."""
    counts = np.zeros((len(taxonomy.parents), len(class_counts)), dtype=np.int64)
    np.add.at(counts, state_nodes, np.vstack([value_counts, class_counts - value_counts.sum(axis=0)]))
    return np.ascontiguousarray(counts.T)


def list_state_names(column: Column) -> list[str]:
    """Return the values of a categorical column, or the intervals of a numeric column's bins."""
    if isinstance(column, CategoricalColumn):
        return list(column.values)
    return [f"[{lower},{upper})" for lower, upper in pairwise((-np.inf, *column.edges, np.inf))]


def find_state_nodes(column: Column, taxonomy: Taxonomy) -> NDArray[np.intp]:
    """Return the node of each state code. The last entry, which `MISSING_CODE` indexes, is the root."""
    nodes_by_name = {name: node for node, names in enumerate(taxonomy.names) for name in names}
    states = list_state_names(column)
    if not nodes_by_name.keys() >= set(states):  # The taxonomy may spell a value differently.
        nodes_by_key = {get_value_key(name): node for name, node in nodes_by_name.items()}
        if unlisted := [state for state in states if get_value_key(state) not in nodes_by_key]:
            raise SchemaError(
                f"Column {quote_text(column.name)} has values that its taxonomy lacks: {format_names(unlisted)}."
                f"{format_suggestion(unlisted[0], nodes_by_name)} List every value in a group."
            )
        nodes_by_name = {state: nodes_by_key[get_value_key(state)] for state in states}
    return np.array([*(nodes_by_name[state] for state in states), ROOT], dtype=np.intp)
