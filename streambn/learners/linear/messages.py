"""The requests and replies of the linear protocols."""

from streambn.learners.linear.model import Box, Hyperplanes
from streambn.learners.linear.space import Rows
from streambn.learners.protocol.codec import Message
from streambn.networks.network import FloatArray, IntArray


class CountErrors(Message, frozen=True):
    """Asks for the `Errors` of `hyperplanes`, or else of each of `boxes`."""

    hyperplanes: Hyperplanes | None = None
    boxes: tuple[Box, ...] = ()


class Errors(Message, frozen=True):
    """An error count for each hypothesis. The weights are sums over the unsent rows, by the last one's result."""

    error_counts: IntArray
    class_counts: IntArray
    correct_weight: float
    misclassified_weight: float


class DrawSample(Message, frozen=True):
    """Asks for a `Sample` of `row_count` unsent rows, drawn by weight after the update that `RowWeights` describes."""

    row_count: int
    correct_factor: float = 1.0
    misclassified_factor: float = 1.0
    draw_count: int = 0


class SentRows(Message, frozen=True):
    rows: Rows

    def count_rows(self) -> int:
        return len(self.rows)


class Sample(SentRows, frozen=True):
    weights: FloatArray
    expected_draws: FloatArray


class ProposeHyperplanes(Message, frozen=True):
    """Asks for a `Proposal` fitted to the worker's rows and all that it has received, of which `rows` are new."""

    rows: Rows
    includes_supports: bool


class Proposal(SentRows, frozen=True):
    hyperplanes: Hyperplanes
    is_separable: bool


class ProposeDirection(Message, frozen=True):
    """Asks for the median `Direction` between two angles, in radians in the standardised plane."""

    lower_angle: float
    upper_angle: float


class Direction(Message, frozen=True):
    angle: float


class FindExtremes(Message, frozen=True):
    """Asks for the `SentRows` that reach furthest towards the other class along `angle`.

    `known_extents` has the extent of each class among the rows sent so far. Only a row beyond it is sent.
    """

    angle: float
    known_extents: tuple[float, ...]


class FindBounds(Message, frozen=True):
    """Asks for the `Bounds` of each class, or with `interval` for the nearest values below and above it."""

    interval: Box | None = None


class Bounds(Message, frozen=True):
    """Both arrays have a row for each class, or one row. `row_count` counts the newly disclosed rows with a bound."""

    lower_bounds: FloatArray
    upper_bounds: FloatArray
    row_count: int

    def count_rows(self) -> int:
        return self.row_count
