"""The type inference of `network learn` and the classifiers: what a column holds, and whether it is usable."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from streambn.errors import quote_text
from streambn.tables.timestamps import TIME_FIELD_NAMES, is_timestamp
from streambn.tables.values import ColumnValues

# With more distinct values than this, numbers are measurements, and text among them is more likely a fault.
MAX_CATEGORICAL_NUMBERS = 32
FORMATTED_NUMBER = re.compile(r"[+-]?[$€£]?\s?[+-]?[0-9]+(?:[,'\s][0-9]{3}|\.[0-9]{3}(?=.*,))*(?:[.,][0-9]+)?\s?[%€]?")

# With fewer cells than this, a column may be free of repeats by chance.
_MIN_IDENTIFIER_COUNT = 20
# This is over three standard errors of an estimated distinct count below 1.
_MIN_UNIQUE_SHARE = 0.55
_MIN_FREQUENT_SHARE = 0.2
# So many values with so few rows each name individuals, such as patients with several visits.
_MIN_INDIVIDUAL_COUNT, _MAX_ROWS_PER_INDIVIDUAL = 100, 10
_IDENTIFIER_NAME = re.compile(r"(?:^|[\W_])(?i:id|key)$|[a-z](?:Id|ID)$")
_ROW_NUMBER_NAME = re.compile(
    r"(?i)index|idx|level_0|(?:row|record|serial)?[\W_]?(?:number|num|no|nr|#)\.?|row|(?:row|user)id"
)
_ZERO_PADDED_NUMBER = re.compile(r"\s*0[0-9]+\s*")
# Unix seconds from 2001 to 2039, and dates in the ISO 8601 basic format, such as 20240304.
_PLAUSIBLE_UNIX_SECONDS, _PLAUSIBLE_BASIC_DATES = (10**9, 22 * 10**8), (1900_01_01, 2099_12_31)
_NAME_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIME_WORD = re.compile(r"(?:start|end|date|unix|[acm])?time(?:stamp)?|date|epoch|unix|ts|created|updated|modified")
# A number with such a word in its name is not in Unix seconds, whatever its range and order.
_QUANTITY_WORD = re.compile("[mun]s|(?:milli|micro|nano)(?:s|seconds)|duration|elapsed|latency|bytes|size|count|phone")
_MIN_ORDERED_VALUES, _MIN_ORDERED_SHARE = 10, 0.9
_CALENDAR_NAME = re.compile(r"(?i:(?:^|[\W_])(?:year|quarter|month|week|weekday|day|hour))$")
_MONTH_NAME = "(?:{})[a-z]*".format("|".join(name[:3].lower() for name in TIME_FIELD_NAMES["month"]))
_LOCAL_DATE = re.compile(
    r"(?:[0-9]{1,2}([.-])[0-9]{1,2}\1[0-9]{4}|[0-9]+/[0-9]{1,2}/[0-9]+"
    rf"|(?:[a-z]+,? )?(?:[0-9]+[ ./-]+{_MONTH_NAME}|{_MONTH_NAME} +[0-9]+)[ ,./-]+[0-9]+)\b.*"
)


class ColumnKind(Enum):
    CATEGORIES = auto()
    NUMBERS = auto()
    FORMATTED_NUMBERS = auto()
    TIMESTAMPS = auto()


class Inference(NamedTuple):
    """A column's kind. With an `exclusion_reason`, the column is used only if the user asks for it."""

    kind: ColumnKind
    exclusion_reason: str | None = None


@dataclass(frozen=True)
class ColumnSummary:
    """Totals over the `present_count` cells that are not missing. The distinct counts may be estimates.

    The last three fields need the values themselves, which a classifier's workers do not disclose. `frequent_share` is
    the share of cells that have one of the most frequent values, and `is_dense` says that the numbers fill their range.
    """

    name: str
    present_count: int
    distinct_count: float
    distinct_number_count: float
    has_only_integers: bool
    has_formatted_numbers: bool
    values: ColumnValues | None = None
    frequent_share: float | None = None
    is_dense: bool = False

    @property
    def is_mostly_unique(self) -> bool:
        is_long = self.present_count >= _MIN_IDENTIFIER_COUNT
        return is_long and self.distinct_count > _MIN_UNIQUE_SHARE * self.present_count

    @property
    def is_identifying(self) -> bool:
        """Whether the values name individual rows, or a few rows each."""
        if self.frequent_share is not None:
            return self.is_mostly_unique or self.frequent_share < _MIN_FREQUENT_SHARE
        max_count = max(_MIN_INDIVIDUAL_COUNT, self.present_count / _MAX_ROWS_PER_INDIVIDUAL)
        max_count = MAX_CATEGORICAL_NUMBERS if _IDENTIFIER_NAME.search(self.name) else max_count
        return self.is_mostly_unique or self.distinct_count > max_count


def summarize_values(name: str, column: ColumnValues, row_count: int, frequent_counts: list[int]) -> ColumnSummary:
    """Summarize a sample of `row_count` rows. `frequent_counts` are those of the values that could become states."""
    counts, numbers = column.value_counts, column.numbers
    return ColumnSummary(
        name,
        counts.total(),
        len(counts),
        len(numbers),
        all(number == number.to_integral_value() for number in numbers),
        _find_majority_example(FORMATTED_NUMBER, column) is not None,
        column,
        sum(frequent_counts) / counts.total(),
        len(numbers) == counts.total() and max(numbers) < min(numbers) + 2 * row_count,
    )


def infer_kind(summary: ColumnSummary) -> Inference:
    """Return the kind of a column that has at least one value."""
    name, values = summary.name, summary.values
    if values and (inference := _infer_time_kind(name, values)):
        return inference
    has_identifier_name = bool(_IDENTIFIER_NAME.search(name))
    has_many_values = summary.distinct_count > MAX_CATEGORICAL_NUMBERS or summary.is_mostly_unique
    if summary.has_formatted_numbers and has_many_values and not has_identifier_name:
        return Inference(ColumnKind.FORMATTED_NUMBERS, "its numbers have a decimal comma, digit grouping or a unit")
    is_code = has_identifier_name or (values and any(map(_ZERO_PADDED_NUMBER.fullmatch, values.values)))
    if 2 * summary.distinct_number_count > summary.distinct_count and not (is_code and summary.has_only_integers):
        is_serial = summary.is_dense or bool(_ROW_NUMBER_NAME.fullmatch(name))
        is_serial = is_serial and summary.has_only_integers and summary.is_mostly_unique
        return Inference(ColumnKind.NUMBERS, "it is a serial number" if is_serial else None)
    reason = "it looks like an identifier or free text" if summary.is_identifying else None
    return Inference(ColumnKind.CATEGORIES, reason)


def _infer_time_kind(name: str, column: ColumnValues) -> Inference | None:
    if 2 * len(column.numbers) <= len(column.value_counts) or _may_be_times(name, column.numbers):
        invalid_tokens = [token for token in column.values if not is_timestamp(token)]
        if not invalid_tokens:
            return Inference(ColumnKind.TIMESTAMPS)
        if 2 * len(invalid_tokens) < len(column.values):
            reason = f"it has timestamps, but {quote_text(invalid_tokens[0])} is not one"
            return Inference(ColumnKind.CATEGORIES, reason)
    # A new value in any other constant column is an anomaly worth scoring.
    if len(column.value_counts) == 1 and _CALENDAR_NAME.search(name):
        value = quote_text(min(column.values).strip())
        return Inference(ColumnKind.CATEGORIES, f"it is a calendar field, and the sample has only the value {value}")
    if date := _find_majority_example(_LOCAL_DATE, column):
        return Inference(ColumnKind.CATEGORIES, f"its dates, such as {quote_text(date)}, are not ISO 8601")
    return None


def _may_be_times(name: str, numbers: list[Decimal]) -> bool:
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    has_time_name = any(map(_TIME_WORD.fullmatch, words)) or words[-1:] in (["at"], ["day"])
    if _IDENTIFIER_NAME.search(name) or not (has_time_name or _is_nearly_sorted(numbers)):
        return False
    if any(_are_mostly_within(numbers, _PLAUSIBLE_UNIX_SECONDS, 1000**power) for power in (1, 2, 3)):
        return has_time_name or not any(map(_QUANTITY_WORD.fullmatch, words))
    is_date = has_time_name and _are_mostly_within(numbers, _PLAUSIBLE_BASIC_DATES)
    is_in_range = is_date or _are_mostly_within(numbers, _PLAUSIBLE_UNIX_SECONDS)
    return is_in_range and not any(map(_QUANTITY_WORD.fullmatch, words))


def _are_mostly_within(numbers: Collection[Decimal], bounds: tuple[int, int], scale: int = 1) -> bool:
    lower, upper = (bound * scale for bound in bounds)
    return 2 * sum(lower <= number <= upper for number in numbers) > len(numbers)


def _is_nearly_sorted(numbers: list[Decimal]) -> bool:
    """Return whether the distinct `numbers` nearly always ascend, or nearly always descend."""
    if len(numbers) < _MIN_ORDERED_VALUES:
        return False
    ascending_share = sum(first < second for first, second in pairwise(numbers)) / (len(numbers) - 1)
    return max(ascending_share, 1 - ascending_share) >= _MIN_ORDERED_SHARE


def _find_majority_example(pattern: re.Pattern[str], column: ColumnValues) -> str | None:
    """Return a value that matches `pattern`, if most of those that are not numbers do."""
    texts = [value for value in column.value_counts if isinstance(value, str)]
    matching_texts = list(filter(pattern.fullmatch, texts))
    return min(matching_texts) if 2 * len(matching_texts) > len(texts) else None
