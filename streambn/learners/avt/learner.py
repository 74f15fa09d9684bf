"""AVT-NBL across sites: one round of counts, then one round for each step of a greedy search over the cuts."""

import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, structs

from streambn.errors import ParameterError, quote_text
from streambn.learners.avt.likelihood import GAIN_SCALE, LikelihoodEvaluator
from streambn.learners.avt.model import (
    AvtNaiveBayes,
    AvtParameters,
    compute_log_prior,
    count_nodes,
    create_cuts,
    find_state_nodes,
    list_state_names,
)
from streambn.learners.avt.taxonomy import Taxonomy, learn_taxonomy
from streambn.learners.avt.taxonomy_file import read_taxonomies
from streambn.learners.learner import MIN_AGGREGATED_ROWS, Handler, Learner
from streambn.learners.naive_bayes.learner import CountValues, NaiveBayesHandler, NaiveBayesLearner, NaiveBayesOptions
from streambn.learners.protocol.codec import Message
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Fragment
from streambn.networks.network import IntArray
from streambn.tables.values import fold_name

_MIN_IMPROVEMENT = 1e-9


class AvtOptions(NaiveBayesOptions, frozen=True):
    taxonomies: Annotated[
        str | None,
        Meta(
            description="A TOML file that groups values. Other columns' groups are learned.", extra={"metavar": "FILE"}
        ),
    ] = None
    weight: Annotated[
        Literal["rows", "one"],
        Meta(description="The weight of the fit against the model's size: the row count, or 1 for a smaller model."),
    ] = "rows"


class StartSearch(Message, frozen=True):
    """Gives the pooled counts and the taxonomies, and asks for the gains of the first moves."""

    parameters: AvtParameters


class ApplyMove(Message, frozen=True):
    """Refines one cut, and asks for the gains of the next moves."""

    column: int
    node: int


class MoveGains(Message, frozen=True):
    gains: IntArray
    disclosed_row_count: int

    def count_rows(self) -> int:
        return self.disclosed_row_count


class AvtHandler(Handler):
    _evaluator: LikelihoodEvaluator

    def __init__(self, fragment: Fragment) -> None:
        self._fragment = fragment
        self._counts = NaiveBayesHandler(fragment).handle_request(CountValues())
        self._is_disclosed = (self._counts.class_counts < MIN_AGGREGATED_ROWS)[fragment.labels]

    def handle_request(self, request: CountValues | StartSearch | ApplyMove) -> Message:
        if isinstance(request, CountValues):
            return self._counts
        if isinstance(request, StartSearch):
            self._evaluator = self._create_evaluator(request.parameters)
        else:
            self._evaluator.apply_move(request.column, request.node)
        row_count = int(np.count_nonzero(self._evaluator.is_isolated & ~self._is_disclosed))
        self._is_disclosed |= self._evaluator.is_isolated
        return MoveGains(self._evaluator.compute_gains(), row_count)

    def _create_evaluator(self, parameters: AvtParameters) -> LikelihoodEvaluator:
        fragment, counts = self._fragment, self._counts
        cells, local_counts = [], []
        for index, taxonomy in enumerate(parameters.taxonomies):
            state_nodes = find_state_nodes(fragment.schema.columns[index], taxonomy)
            cells.append(state_nodes.take(fragment.codes[:, index]))
            local_counts.append(count_nodes(taxonomy, state_nodes, counts.value_counts[index], counts.class_counts))
        cuts = create_cuts(fragment.schema, parameters)
        return LikelihoodEvaluator(cuts, compute_log_prior(parameters), cells, local_counts, fragment.row_count)


class AvtLearner(Learner[AvtOptions]):
    """Naive Bayes that groups each column's values along a supplied or learned taxonomy."""

    options_type = AvtOptions
    model_type = AvtNaiveBayes
    request_types = (CountValues, StartSearch, ApplyMove)

    def declare_values(self) -> dict[str, list[str]]:
        return {
            column: [name for names in taxonomy.names for name in names]
            for column, taxonomy in self._supplied_taxonomies.items()
        }

    def train_model(self, rounds: Rounds, schema: Schema) -> AvtNaiveBayes:
        """Minimise (ln n / 2) * size - weight * CLL, starting from the roots and applying the best move each time."""
        if fold_name(schema.target) in map(fold_name, self._supplied_taxonomies):
            raise ParameterError(
                f"The target {quote_text(schema.target)} cannot have a taxonomy. Remove its table from "
                f"{self.options.taxonomies}."
            )
        counts = NaiveBayesLearner(self.options).train_model(rounds, schema).parameters
        taxonomies = self._build_taxonomies(schema, counts.value_counts)
        parameters = AvtParameters(counts.alpha, counts.class_counts, counts.value_counts, taxonomies, [])
        cuts = create_cuts(schema, parameters)
        row_count = sum(rounds.row_counts)
        weight = row_count if self.options.weight == "rows" else 1
        node_penalty = math.log(row_count) / 2 * schema.class_count
        workers = [worker for worker, count in enumerate(rounds.row_counts) if count]
        request: StartSearch | ApplyMove = StartSearch(parameters)
        moves = []
        while candidates := [(column, node) for column, cut in enumerate(cuts) for node in cut.list_moves()]:
            replies = rounds.send_requests(dict.fromkeys(workers, request), MoveGains).values()
            gains = np.sum([reply.gains for reply in replies], axis=0) / GAIN_SCALE
            added_counts = np.array([cuts[column].get_added_count(node) for column, node in candidates])
            improvements = weight * gains - node_penalty * added_counts
            if improvements.max() <= _MIN_IMPROVEMENT:
                break
            column, node = candidates[improvements.argmax()]
            cuts[column].apply_move(node)
            moves.append((column, node))
            request = ApplyMove(column, node)
        model = AvtNaiveBayes(schema, structs.replace(parameters, moves=moves))
        rounds.details["parameter_count"] = model.count_parameters()
        return model

    def create_handler(self, fragment: Fragment) -> Handler:
        return AvtHandler(fragment)

    @cached_property
    def _supplied_taxonomies(self) -> dict[str, Taxonomy]:
        return {} if self.options.taxonomies is None else read_taxonomies(Path(self.options.taxonomies))

    def _build_taxonomies(self, schema: Schema, value_counts: list[IntArray]) -> list[Taxonomy]:
        taxonomies = {schema.find_column(name): taxonomy for name, taxonomy in self._supplied_taxonomies.items()}
        for index, column in enumerate(schema.columns):
            if index not in taxonomies:
                taxonomies[index] = learn_taxonomy(list_state_names(column), value_counts[index].T)
        return [taxonomies[index] for index in range(len(schema.columns))]


LEARNER = AvtLearner
