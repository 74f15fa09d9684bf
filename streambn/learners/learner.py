"""The contract of a learning algorithm. `streambn.learners.naive_bayes.learner` is a complete, short example.

The module that `streambn.learners.registry` names for an algorithm assigns its `Learner` subclass to `LEARNER`. It is
imported to show `--help`, so it loads scikit-learn and SciPy only inside functions, through `import_extra`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from streambn.learners.model import Classifier
from streambn.learners.protocol.codec import Message
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Fragment

# The counts or sums of fewer rows than this give the values of those rows, so they count as a disclosure.
MIN_AGGREGATED_ROWS = 3


class LearnerOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base class of an algorithm's options. Each field has a default.

    The field `max_depth` becomes the Python keyword `max_depth` and the option `--max-depth`. Its type is bool, int,
    float, str or a `Literal` of strings, optionally `| None`; a path is a str. `Annotated[int, Meta(ge=1,
    description="...")]` gives bounds and the help text, and `Meta(extra={"metavar": "FILE"})` the placeholder.
    `__post_init__` may raise `ValueError`. These names are taken: target, id_column, categorical, exclude, bins,
    output, format, encoding, duplicates, json, bind, workers, keys, timeout.
    """


_Options = TypeVar("_Options", bound=LearnerOptions)


class Handler(ABC):
    """The worker's side of one training run. It may keep state between requests."""

    @abstractmethod
    def handle_request(self, request: Any) -> Message:
        """Answer an instance of one of `Learner.request_types`. A `StreambnError` ends the run with its message."""


class Learner(ABC, Generic[_Options]):
    """One algorithm with its options. The driver and each worker construct their own, so `__init__` reads no files.

    The first line of a subclass's docstring is the summary in `--help`.
    """

    options_type: ClassVar[type[LearnerOptions]] = LearnerOptions
    model_type: ClassVar[type[Classifier[Any]]]
    request_types: ClassVar[tuple[type[Message], ...]]
    # Whether numeric columns need `edges`, which cost at least one more round.
    uses_bins: ClassVar[bool] = True
    supports_vertical_split: ClassVar[bool] = False

    def __init__(self, options: _Options) -> None:
        self.options = options

    def discloses_rows(self, is_vertical: bool) -> bool:
        """Return whether replies disclose rows for ordinary tables. A remote worker then requires `--allow-rows`.

        Without that option, a worker also refuses any single reply whose `count_rows` is above 0.
        """
        return False

    def declare_values(self) -> Mapping[str, Sequence[str]]:
        """Return, by column name, values that the schema must list even if no row has them. Runs on the driver only.

        Each named column becomes categorical. A name that no table has is a `SchemaError`.
        """
        return {}

    @abstractmethod
    def train_model(self, rounds: Rounds, schema: Schema) -> Classifier[Any]:
        """Run the driver's side. At least one worker has a row. Raise `TrainingError` if the data is unsuitable."""

    @abstractmethod
    def create_handler(self, fragment: Fragment) -> Handler:
        """Return the worker's side."""
