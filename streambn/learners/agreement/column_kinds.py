"""The driver's decision, from the workers' descriptions alone, whether a column is numeric, categorical or left out."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from streambn.errors import quote_text
from streambn.learners.errors import SchemaError
from streambn.learners.protocol.messages import ColumnDescription
from streambn.learners.schema.statistics import estimate_distinct_count
from streambn.network_learning.kinds import IDENTIFIER_NAME, MIN_IDENTIFIER_COUNT

MAX_VALUES = 4096

_ROW_NUMBER_NAME = re.compile(
    r"(?i)index|idx|level_0|(?:row|record|serial)?[\W_]?(?:number|num|no|nr|#)\.?|row|(?:row|user)id"
)
# With more distinct numbers than this, a column's text is more likely a fault than a category.
MAX_CATEGORICAL_NUMBERS = 32
# This is over three standard errors of the distinct count below 1.
_MIN_UNIQUE_SHARE = 0.55
# So many values with so few rows each name individuals, such as patients with several visits.
_MIN_INDIVIDUAL_COUNT = 100
_MAX_ROWS_PER_INDIVIDUAL = 10


@dataclass
class MergedColumn:
    """One column's description at each worker that holds it."""

    parts: dict[int, ColumnDescription] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return min(part.name for part in self.parts.values())

    @property
    def number_count(self) -> int:
        return sum(part.number_count for part in self.parts.values())

    @property
    def text_count(self) -> int:
        return sum(part.text_count for part in self.parts.values())

    @property
    def mean(self) -> float:
        return math.fsum(term for part in self.parts.values() for term in part.sum_terms) / self.number_count

    def estimate_value_count(self) -> float:
        return estimate_distinct_count(
            s for part in self.parts.values() for s in (part.number_sketch, part.text_sketch)
        )

    def is_mostly_unique(self) -> bool:
        present_count = self.number_count + self.text_count
        return present_count >= MIN_IDENTIFIER_COUNT and (
            self.estimate_value_count() > _MIN_UNIQUE_SHARE * present_count
        )

    def is_identifying(self) -> bool:
        """Return whether a list of the column's values would name individual rows, or a few rows each."""
        value_count, present_count = self.estimate_value_count(), self.number_count + self.text_count
        if IDENTIFIER_NAME.search(self.name) and value_count > MAX_CATEGORICAL_NUMBERS:
            return True
        return self.is_mostly_unique() or value_count > max(
            _MIN_INDIVIDUAL_COUNT, present_count / _MAX_ROWS_PER_INDIVIDUAL
        )

    def check_value_count(self, subject: str) -> None:
        if (value_count := self.estimate_value_count()) > MAX_VALUES:
            raise SchemaError(
                f"{subject} {quote_text(self.name)} has about {value_count:,.0f} distinct values, above the limit of "
                f"{MAX_VALUES:,}."
            )

    def find_exclusion_reason(self, worker_names: Sequence[str]) -> str | None:
        """Return why the column is left out, or None. Raise `SchemaError` if it mixes measurements and text."""
        if not self.number_count and not self.text_count:
            return "it has no values"
        if not self.text_count:
            is_identifier = self._is_row_number() or (IDENTIFIER_NAME.search(self.name) and self.is_identifying())
            return "it looks like an identifier" if is_identifier else None
        number_value_count = estimate_distinct_count(part.number_sketch for part in self.parts.values())
        is_like_numbers = self.number_count > self.text_count or all(
            p.has_formatted_numbers for p in self.parts.values()
        )
        is_measurement = number_value_count > MAX_CATEGORICAL_NUMBERS or (
            is_like_numbers and (self.is_identifying() or self.estimate_value_count() > MAX_CATEGORICAL_NUMBERS)
        )
        if is_measurement and not IDENTIFIER_NAME.search(self.name):
            raise SchemaError(self._describe_mixture(worker_names))
        if self.is_identifying():
            return "it looks like an identifier or free text"
        return f"it has over {MAX_VALUES:,} values" if self.estimate_value_count() > MAX_VALUES else None

    def _is_row_number(self) -> bool:
        """The names are ambiguous, so the numbers must also be mostly distinct and add up to an integer."""
        total = math.fsum(term for part in self.parts.values() for term in part.sum_terms)
        return bool(_ROW_NUMBER_NAME.fullmatch(self.name)) and total.is_integer() and self.is_mostly_unique()

    def _describe_mixture(self, worker_names: Sequence[str]) -> str:
        parts = self.parts
        worker = max(parts, key=lambda worker: parts[worker].text_count)
        return (
            f"The column {quote_text(self.name)} looks numeric, but the worker {quote_text(worker_names[worker])} "
            f"has text in {parts[worker].text_count:,} of its cells. Write finite numbers like -1234.5, without units "
            "or digit grouping, and leave unknown cells empty; or name the column in `categorical=` or `exclude=`."
        )
