"""The `linear` algorithm: it checks that the protocol fits the schema, runs it, and reports the training error."""

import logging
from collections.abc import Callable

from streambn.errors import format_names
from streambn.learners.errors import TrainingError
from streambn.learners.learner import Handler, Learner
from streambn.learners.linear import messages, proposals, sampling
from streambn.learners.linear.boxes import run_bounding_boxes
from streambn.learners.linear.model import LinearClassifier, LinearParameters
from streambn.learners.linear.search import LinearOptions, ProtocolName, Search
from streambn.learners.linear.space import FeatureSpace
from streambn.learners.linear.worker import LinearHandler
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import CategoricalColumn, Schema
from streambn.learners.schema.fragment import Fragment
from streambn.limits import check_limit

logger = logging.getLogger(__name__)

MAX_CLASSES = 100
MAX_COEFFICIENTS = 2**22

_PROTOCOLS: dict[ProtocolName, Callable[[Search], None]] = {
    "weights": sampling.run_multiplicative_weights,
    "max-margin": proposals.run_max_margin,
    "median": proposals.run_median,
    "random": sampling.run_random_sample,
    "voting": proposals.run_voting,
    "send-all": sampling.run_send_all,
    "threshold": run_bounding_boxes,
    "interval": run_bounding_boxes,
    "box": run_bounding_boxes,
}
# The protocols for two classes and numeric columns, with the number of columns that each requires.
_REQUIRED_COLUMN_COUNTS = {"median": 2, "threshold": 1, "interval": 1, "box": None}


class LinearLearner(Learner[LinearOptions]):
    """A linear classifier from a few rows that the sites select and send."""

    options_type = LinearOptions
    model_type = LinearClassifier
    request_types = (
        messages.CountErrors,
        messages.DrawSample,
        messages.ProposeHyperplanes,
        messages.ProposeDirection,
        messages.FindExtremes,
        messages.FindBounds,
    )
    uses_bins = False

    def discloses_rows(self, is_vertical: bool) -> bool:
        """Bounds are values of single rows, and even a voter's hyperplane is a combination of as few as two rows."""
        return True

    def train_model(self, rounds: Rounds, schema: Schema) -> LinearClassifier:
        protocol, space = self.options.protocol, FeatureSpace(schema)
        _check_schema(protocol, schema)
        search = Search(rounds, space, self.options)
        voter_count = len(search.workers) if protocol == "voting" else 1
        check_limit(schema.class_count, MAX_CLASSES, "number of classes of a linear classifier")
        coefficient_count = voter_count * space.pair_count * (space.dimension + 1)
        check_limit(coefficient_count, MAX_COEFFICIENTS, "number of coefficients of the linear classifier")
        if space.pair_count:
            _PROTOCOLS[protocol](search)
        training_error = search.best_error_count / search.row_count
        rounds.details.update(
            protocol=protocol,
            iteration_count=search.iteration_count,
            training_error=training_error,
            epsilon=search.epsilon,
            reached_epsilon=search.has_reached_epsilon,
            found_inseparable=not search.is_separable,
        )
        if not search.has_reached_epsilon:
            if not search.is_separable:
                cause = "No classifier of this kind separates the classes"
            elif protocol == "voting":
                cause = "The sites' classifiers disagree"
            else:
                cause = f"The search ended after {search.iteration_count} iterations"
            message = "%s. The best classifier found has a training error of %.4g, above `epsilon=%g`."
            logger.warning(message, cause, training_error, search.epsilon)
        return LinearClassifier(schema, LinearParameters(search.best_hypothesis))

    def create_handler(self, fragment: Fragment) -> Handler:
        return LinearHandler(fragment, self.options.seed)


def _check_schema(protocol: ProtocolName, schema: Schema) -> None:
    if protocol not in _REQUIRED_COLUMN_COUNTS:
        return
    column_count = _REQUIRED_COLUMN_COUNTS[protocol]
    categorical_names = [column.name for column in schema.columns if isinstance(column, CategoricalColumn)]
    advice = "Leave columns out with `exclude=`, or use `protocol=weights`."
    if schema.class_count > 2:
        problem, advice = f"two classes, but there are {schema.class_count}", "Use `protocol=weights`."
    elif categorical_names:
        problem = f"numeric columns, but these are categorical: {format_names(categorical_names)}"
    elif column_count not in (None, len(schema.columns)):
        problem = f"a column count of {column_count} besides the target, but it is {len(schema.columns)}"
    else:
        return
    raise TrainingError(f"`protocol={protocol}` requires {problem}. {advice}")


LEARNER = LinearLearner
