"""The driver's part of prototype selection: it merges the sites' prototypes until no site adds one."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streambn.learners.errors import TrainingError
from streambn.learners.knn.embedding import Embedding, index_points
from streambn.learners.knn.model import KnnParameters, NearestNeighbors
from streambn.learners.knn.worker import (
    NON_REDUCING_SELECTIONS,
    ExtendPrototypes,
    KnnHandler,
    Prototypes,
    Selection,
    SelectPrototypes,
)
from streambn.learners.learner import Handler, Learner, LearnerOptions
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Fragment

_VOTING_SELECTIONS = (*NON_REDUCING_SELECTIONS, "drop3")


class KnnOptions(LearnerOptions, frozen=True):
    selection: Annotated[Selection, Meta(description="How each site selects the rows that it sends.")] = "fcnn"
    neighbors: Annotated[int, Meta(ge=1, le=1000, description="The number of nearest rows that vote.")] = 1
    single_round: Annotated[
        bool, Meta(description="Keep the union of the first selections, which is inaccurate if sites differ in class.")
    ] = False

    def __post_init__(self) -> None:
        if self.neighbors > 1 and self.selection not in _VOTING_SELECTIONS:
            raise ValueError(
                f"`selection={self.selection}` keeps only the rows that one neighbour needs. With "
                f"`neighbors={self.neighbors}`, set `selection=` to one of {', '.join(_VOTING_SELECTIONS)}"
            )


class KnnLearner(Learner[KnnOptions]):
    """Nearest neighbours among prototype rows that the sites select and send."""

    options_type = KnnOptions
    model_type = NearestNeighbors
    request_types = (SelectPrototypes, ExtendPrototypes)
    uses_bins = False

    def discloses_rows(self, is_vertical: bool) -> bool:
        return True

    def train_model(self, rounds: Rounds, schema: Schema) -> NearestNeighbors:
        """A site sends each point at most once, so the rounds end even if coinciding rows differ in class."""
        options = self.options
        workers = [worker for worker, row_count in enumerate(rounds.row_counts) if row_count]
        is_repeated = len(workers) > 1 and not options.single_round and options.selection not in NON_REDUCING_SELECTIONS
        embedding = Embedding(schema)
        known_indices: dict[bytes, int] = {}
        number_batches, code_batches = [], []
        class_counts = np.zeros((0, schema.class_count), dtype=np.int64)
        request: SelectPrototypes | ExtendPrototypes = SelectPrototypes()
        while True:
            replies = rounds.send_requests(dict.fromkeys(workers, request), Prototypes).values()
            numbers = np.concatenate([reply.numbers for reply in replies])
            codes = np.concatenate([reply.codes for reply in replies])
            indices, new_rows = index_points(embedding.compute_points(numbers, codes), known_indices)
            number_batches.append(numbers[new_rows])
            code_batches.append(codes[new_rows])
            class_counts = np.pad(class_counts, ((0, len(new_rows)), (0, 0)))
            np.add.at(class_counts, indices, np.concatenate([reply.class_counts for reply in replies]))
            if not is_repeated or not len(indices):
                break
            request = ExtendPrototypes(numbers[new_rows], codes[new_rows], class_counts.argmax(axis=1))
        if not known_indices:
            raise TrainingError(
                f"`selection={options.selection}` removed every row, because each is outvoted by its nearest "
                "neighbours at its site. Use `selection=fcnn` or none."
            )
        rounds.details["prototype_count"] = len(known_indices)
        numbers, codes = np.concatenate(number_batches), np.concatenate(code_batches)
        return NearestNeighbors(schema, KnnParameters(options.neighbors, numbers, codes, class_counts))

    def create_handler(self, fragment: Fragment) -> Handler:
        return KnnHandler(fragment, self.options.selection)


LEARNER = KnnLearner
