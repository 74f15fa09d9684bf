"""One column's totals over the workers' descriptions, from which the driver decides how to use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from streambn.errors import quote_text
from streambn.learners.errors import SchemaError
from streambn.learners.protocol.messages import ColumnDescription
from streambn.learners.schema.statistics import estimate_distinct_count
from streambn.tables.column_kinds import MAX_CATEGORICAL_NUMBERS, ColumnKind, ColumnSummary, infer_kind

MAX_VALUES = 4096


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
    def total(self) -> float:
        """The sum of the numbers, if there is no text."""
        return math.fsum(term for part in self.parts.values() for term in part.sum_terms)

    @cached_property
    def summary(self) -> ColumnSummary:
        parts = self.parts.values()
        return ColumnSummary(
            self.name,
            self.number_count + self.text_count,
            estimate_distinct_count(sketch for part in parts for sketch in (part.number_sketch, part.text_sketch)),
            estimate_distinct_count(part.number_sketch for part in parts),
            self.text_count > 0 or self.total.is_integer(),
            self.text_count > 0 and all(part.has_formatted_numbers for part in parts),
        )

    def check_value_count(self, subject: str) -> None:
        if (value_count := self.summary.distinct_count) > MAX_VALUES:
            raise SchemaError(
                f"{subject} {quote_text(self.name)} has about {value_count:,.0f} distinct values, above the limit of "
                f"{MAX_VALUES:,}."
            )

    def find_exclusion_reason(self, worker_names: Sequence[str]) -> str | None:
        """Return why the column is left out, or None. Raise `SchemaError` if it mixes measurements and text."""
        summary = self.summary
        if not summary.present_count:
            return "it has no values"
        kind, reason = infer_kind(summary)
        has_many_numbers = summary.distinct_number_count > MAX_CATEGORICAL_NUMBERS
        is_measurement = kind is not ColumnKind.CATEGORIES and summary.is_identifying
        if self.text_count and (
            kind is ColumnKind.FORMATTED_NUMBERS or is_measurement or (has_many_numbers and not reason)
        ):
            raise SchemaError(self._describe_mixture(worker_names))
        is_too_varied = self.text_count and summary.distinct_count > MAX_VALUES
        return reason or (f"it has over {MAX_VALUES:,} values" if is_too_varied else None)

    def _describe_mixture(self, worker_names: Sequence[str]) -> str:
        parts = self.parts
        worker = max(parts, key=lambda worker: parts[worker].text_count)
        return (
            f"The column {quote_text(self.name)} looks numeric, but the worker {quote_text(worker_names[worker])} "
            f"has text in {parts[worker].text_count:,} of its cells. Write finite numbers like -1234.5, without units "
            "or digit grouping, and leave unknown cells empty; or name the column in `categorical=` or `exclude=`."
        )
