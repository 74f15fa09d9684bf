"""A site's part of prototype selection."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from streambn.learners.knn.condensing import Assignment, condense_cnn, condense_fcnn
from streambn.learners.knn.drop3 import reduce_drop3
from streambn.learners.knn.editing import edit_enn, reduce_icf
from streambn.learners.knn.embedding import Embedding, index_points
from streambn.learners.knn.search import Indices, find_neighbors
from streambn.learners.learner import Handler
from streambn.learners.protocol.codec import Message
from streambn.learners.schema.fragment import Fragment
from streambn.networks.network import FloatArray, IntArray

Selection = Literal["fcnn", "cnn", "enn", "repeated-enn", "enn-cnn", "enn-fcnn", "drop3", "icf", "none"]

# These send every row that editing leaves, so later rounds have nothing to add.
NON_REDUCING_SELECTIONS = ("enn", "repeated-enn", "none")
_UNEDITED_SELECTIONS = ("fcnn", "cnn", "none")
_REDUCERS = {"drop3": reduce_drop3, "icf": reduce_icf}


class SelectPrototypes(Message, frozen=True):
    """Asks for the selection from the worker's own rows."""


class ExtendPrototypes(Message, frozen=True):
    """Asks for the rows that the union still needs.

    `numbers` and `codes` hold the prototypes added since the last request. `labels` covers the whole union, because
    a prototype's label changes when coinciding rows of another class outvote it.
    """

    numbers: FloatArray
    codes: NDArray[np.int32]
    labels: IntArray


class Prototypes(Message, frozen=True):
    """Distinct points, with the worker's number of rows of each class at each."""

    numbers: FloatArray
    codes: NDArray[np.int32]
    class_counts: IntArray

    def count_rows(self) -> int:
        return int(np.count_nonzero(self.class_counts))


class KnnHandler(Handler):
    """Edits the rows if `selection` does, and merges those that coincide into one point of their majority class."""

    def __init__(self, fragment: Fragment, selection: Selection) -> None:
        self._selection = selection
        self._condense = condense_cnn if selection in ("cnn", "enn-cnn") else condense_fcnn
        self._class_count = fragment.schema.class_count
        self._embedding = Embedding(fragment.schema)
        self._numbers, self._codes = self._embedding.extract_cells(fragment)
        points = self._embedding.compute_points(self._numbers, self._codes)
        rows = np.arange(len(points))
        if selection not in _UNEDITED_SELECTIONS:
            rows = edit_enn(points, fragment.labels, repeat=selection == "repeated-enn")
            points = points[rows]
        self._row_labels = fragment.labels[rows]
        self._row_points, first_occurrences = index_points(points, {})
        self._first_rows, self._points = rows[first_occurrences], points[first_occurrences]
        self._labels = _find_majorities(self._row_points, self._row_labels, self._class_count)
        # The unsent points that the union must classify correctly.
        self._is_pending = np.ones(len(self._points), dtype=bool)
        self._assignment = Assignment.create_empty(len(self._points))

    def handle_request(self, request: SelectPrototypes | ExtendPrototypes) -> Prototypes:
        selected = self._select_points() if isinstance(request, SelectPrototypes) else self._extend_union(request)
        self._is_pending[selected] = False
        reply_indices = np.full(len(self._points), len(selected))  # The extra row collects the other points.
        reply_indices[selected] = np.arange(len(selected))
        class_counts = np.zeros((len(selected) + 1, self._class_count), dtype=np.int64)
        np.add.at(class_counts, (reply_indices[self._row_points], self._row_labels), 1)
        rows = self._first_rows[selected]
        return Prototypes(self._numbers[rows], self._codes[rows], class_counts[:-1])

    def _select_points(self) -> Indices:
        points, labels = self._points, self._labels
        if self._selection in NON_REDUCING_SELECTIONS or not len(points):
            return np.arange(len(points))
        if self._selection not in _REDUCERS:
            return self._condense(points, labels, Assignment.create_empty(len(points)), labels[:0])
        selected = _REDUCERS[self._selection](points, labels)
        # DROP3 and ICF accept some errors. Later rounds repair only the errors that other sites' prototypes cause.
        self._is_pending = labels[selected][find_neighbors(points, points[selected], 1)[1][:, 0]] == labels
        return selected

    def _extend_union(self, request: ExtendPrototypes) -> Indices:
        prototypes = self._embedding.compute_points(request.numbers, request.codes)
        self._assignment.add_prototypes(self._points, prototypes, len(request.labels) - len(prototypes))
        pending = np.flatnonzero(self._is_pending)
        assignment = self._assignment.select_points(pending)
        return pending[self._condense(self._points[pending], self._labels[pending], assignment, request.labels)]


def _find_majorities(groups: Indices, labels: IntArray, class_count: int) -> IntArray:
    """Return the most frequent label of each group, and the lowest on a tie."""
    keys, counts = np.unique(groups * class_count + labels, return_counts=True)
    keys = keys[np.argsort(-counts, kind="stable")]
    return keys[np.unique(keys // class_count, return_index=True)[1]] % class_count
