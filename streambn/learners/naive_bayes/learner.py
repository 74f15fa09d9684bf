"""Naive Bayes from counts that add up across workers, so that the model equals the centralised one."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streambn.learners.learner import MIN_AGGREGATED_ROWS, Handler, Learner, LearnerOptions
from streambn.learners.model import ProbabilisticClassifier
from streambn.learners.protocol.codec import Message
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Features, Fragment
from streambn.networks.network import FloatArray, IntArray

# Scores that differ by less than this are tied, whatever the rounding of their sums.
_TIE_TOLERANCE = 1e-10


class NaiveBayesOptions(LearnerOptions, frozen=True):
    alpha: Annotated[float, Meta(ge=1e-10, le=1e10, description="The pseudo-count of every class and value.")] = 1.0


class CountValues(Message, frozen=True):
    pass


class ValueCounts(Message, frozen=True):
    """`value_counts` has a (state, class) table for each column that the worker holds."""

    class_counts: IntArray
    value_counts: list[IntArray]

    def count_rows(self) -> int:
        return int(self.class_counts[self.class_counts < MIN_AGGREGATED_ROWS].sum())


class NaiveBayesParameters(Struct, frozen=True, forbid_unknown_fields=True):
    """The unsmoothed counts. `value_counts` has a (state, class) table for each column."""

    alpha: float
    class_counts: IntArray
    value_counts: list[IntArray]


class NaiveBayes(ProbabilisticClassifier[NaiveBayesParameters]):
    """A missing or unseen value is skipped."""

    algorithm = "naive-bayes"
    parameters_type = NaiveBayesParameters

    def validate_parameters(self) -> None:
        parameters, class_count = self.parameters, self.schema.class_count
        tables = [parameters.class_counts, *parameters.value_counts]
        shapes = [(class_count,), *((state_count, class_count) for state_count in self.schema.state_counts)]
        if [table.shape for table in tables] != shapes or any((table < 0).any() for table in tables):
            raise ValueError("The counts must have the shapes that the schema gives, and must not be negative")
        if not 1e-10 <= parameters.alpha <= 1e10:
            raise ValueError("alpha must be from 1e-10 to 1e10")

    def predict_labels(self, features: Features) -> IntArray:
        labels: IntArray = (self._compute_scores(features) >= -_TIE_TOLERANCE).argmax(axis=1)
        return labels

    def compute_probabilities(self, features: Features) -> FloatArray:
        weights = np.exp(self._compute_scores(features))
        probabilities: FloatArray = weights / weights.sum(axis=1, keepdims=True)
        return probabilities

    def _compute_scores(self, features: Features) -> FloatArray:
        """Return the log of each class's joint probability, relative to the row's most probable class."""
        log_prior, *log_tables = self._log_tables
        scores = np.tile(log_prior[:-1], (features.row_count, 1))
        for log_table, codes in zip(log_tables, features.codes.T, strict=True):
            scores += log_table.take(codes, axis=0)
        scores -= scores.max(axis=1, keepdims=True)
        return scores

    @cached_property
    def _log_tables(self) -> list[FloatArray]:
        """The prior and each column's table. A final entry of 0 is what `MISSING_CODE` indexes."""
        tables = [self.parameters.class_counts, *self.parameters.value_counts]
        smoothed_tables = (table + self.parameters.alpha for table in tables)
        return [np.insert(np.log(table / table.sum(axis=0)), len(table), 0, axis=0) for table in smoothed_tables]


class NaiveBayesHandler(Handler):
    def __init__(self, fragment: Fragment) -> None:
        self._fragment = fragment

    def handle_request(self, request: CountValues) -> ValueCounts:
        fragment, schema = self._fragment, self._fragment.schema
        class_count, tables = schema.class_count, []
        for index in fragment.column_indices:
            cells = (fragment.codes[:, index] + 1) * np.int64(class_count) + fragment.labels
            counts = np.bincount(cells, minlength=(schema.columns[index].state_count + 1) * class_count)
            tables.append(counts.reshape(-1, class_count)[1:])
        return ValueCounts(np.bincount(fragment.labels, minlength=class_count), tables)


class NaiveBayesLearner(Learner[NaiveBayesOptions]):
    """Naive Bayes from each site's counts, equal to the centralised model."""

    options_type = NaiveBayesOptions
    model_type = NaiveBayes
    request_types = (CountValues,)
    supports_vertical_split = True

    def train_model(self, rounds: Rounds, schema: Schema) -> NaiveBayes:
        replies = rounds.broadcast_request(CountValues(), ValueCounts)
        tables = [np.zeros((state_count, schema.class_count), np.int64) for state_count in schema.state_counts]
        for reply, column_indices in zip(replies, rounds.column_indices, strict=True):
            for index, table in zip(column_indices, reply.value_counts, strict=True):
                tables[index] += table
        # The workers of a vertical split all count the same rows.
        class_counts = np.sum([reply.class_counts for reply in replies[: 1 if rounds.is_vertical else None]], axis=0)
        return NaiveBayes(schema, NaiveBayesParameters(self.options.alpha, class_counts, tables))

    def create_handler(self, fragment: Fragment) -> Handler:
        return NaiveBayesHandler(fragment)


LEARNER = NaiveBayesLearner
