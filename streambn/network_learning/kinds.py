"""The decision whether a column holds categories, measurements or timestamps, or is left out."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from itertools import pairwise

from streambn.errors import quote_text
from streambn.network_learning.learning_options import DEFAULT_MAX_STATES, LearnOptions
from streambn.network_learning.tokens import MAX_STATE_LENGTH, ColumnValues
from streambn.networks.timestamps import TIME_FIELD_NAMES, extract_time_field

# With fewer values than this, a column may be free of repeats by chance.
MIN_IDENTIFIER_COUNT = 20
_MIN_STATE_COVERAGE = 0.2
_MIN_FREE_TEXT_WORDS = 4
# From 2001 to 2039.
_PLAUSIBLE_UNIX_SECONDS = (10**9, 22 * 10**8)
IDENTIFIER_NAME = re.compile(r"(?:^|[\W_])(?i:id|key)$|[a-z](?:Id|ID)$")
_NAME_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIME_WORD = re.compile(r"(?:start|end|date|unix|[acm])?time(?:stamp)?|date|epoch|unix|ts|created|updated|modified")
_FINAL_TIME_WORDS = frozenset({"at", "day"})
# A number with such a word in its name is not in Unix seconds, whatever its range and order.
_QUANTITY_WORD = re.compile("[mun]s|(?:milli|micro|nano)(?:s|seconds)|duration|elapsed|latency|bytes|size|count|phone")
_MIN_ORDERED_VALUES = 10
_MIN_ORDERED_SHARE = 0.9
# The range of dates in the ISO 8601 basic format, such as 20240304.
_PLAUSIBLE_BASIC_DATES = (1900_01_01, 2099_12_31)
_PERIOD_GROUPED_NUMBER = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_UNGROUPED_INTEGER = re.compile("[+-]?[0-9]{1,3}")
_ZERO_PADDED_NUMBER = re.compile(r"\s*0[0-9]+\s*")
_CALENDAR_NAME = re.compile(r"(?i:(?:^|[\W_])(?:year|quarter|month|week|weekday|day|hour))$")
_MONTH_NAME = "(?:{})[a-z]*".format("|".join(name[:3].lower() for name in TIME_FIELD_NAMES["month"]))
_LOCAL_DATE = re.compile(
    r"(?:[0-9]{1,2}([.-])[0-9]{1,2}\1[0-9]{4}|[0-9]+/[0-9]{1,2}/[0-9]+"
    rf"|(?:[a-z]+,? )?(?:[0-9]+[ ./-]+{_MONTH_NAME}|{_MONTH_NAME} +[0-9]+)[ ,./-]+[0-9]+)\b.*"
)
LOCAL_NUMBER = re.compile(r"[+-]?[$€£]?\s?[+-]?[0-9]+(?:[,'\s][0-9]{3}|\.[0-9]{3}(?=.*,))*(?:[.,][0-9]+)?\s?[%€]?")


class ColumnKind(Enum):
    CATEGORIES = auto()
    MEASUREMENTS = auto()
    TIMESTAMPS = auto()


@dataclass(frozen=True)
class Verdict:
    """A column's kind. If there is an `objection`, the column is left out unless the user asked for it."""

    kind: ColumnKind
    objection: str | None = None


def classify_column(name: str, column: ColumnValues, options: LearnOptions, row_count: int) -> Verdict:
    """Judge a column that has at least one value. `row_count` counts the sources' rows, sampled or not."""
    if verdict := _classify_timestamps(name, column):
        return verdict
    value_counts, numbers = column.value_counts, column.number_counts
    # A new value in any other constant column is an anomaly worth scoring.
    if len(value_counts) == 1 and _CALENDAR_NAME.search(name):
        value = quote_text(min(column.values).strip())
        return Verdict(ColumnKind.CATEGORIES, f"it is a calendar field, and the sample has only the value {value}")
    texts = [value for value in value_counts if isinstance(value, str)]
    state_limit = max(options.max_states, DEFAULT_MAX_STATES)
    if objection := _find_format_objection(texts, len(value_counts) > state_limit):
        return Verdict(ColumnKind.CATEGORIES, objection)
    if len(numbers) > max(options.bins, len(texts)):
        if any(number != number.to_integral_value() for number in numbers):
            return Verdict(ColumnKind.MEASUREMENTS)
        is_code = IDENTIFIER_NAME.search(name) or _has_zero_padding(column)
        if not is_code and (len(numbers) > options.max_states or 2 * len(numbers) > column.present_count):
            is_serial = len(numbers) == column.present_count >= MIN_IDENTIFIER_COUNT
            is_serial = is_serial and max(numbers) - min(numbers) < 2 * row_count
            return Verdict(ColumnKind.MEASUREMENTS, "it is a serial number" if is_serial else None)
    return Verdict(ColumnKind.CATEGORIES, _find_identifier_objection(column, texts, state_limit))


def find_invalid_timestamp(tokens: Collection[str], has_hour: bool = False) -> str | None:
    """Return the first token that is no timestamp, or with `has_hour` is only a date."""
    return next((token for token in tokens if not _is_timestamp(token, has_hour)), None)


def describe_absent_hour(column: ColumnValues) -> str | None:
    """Return why a timestamp column gives no hour, if only some of its values are dates without a time."""
    date = find_invalid_timestamp(column.values, has_hour=True)
    if date is None or not any(_is_timestamp(token, has_hour=True) for token in column.values):
        return None
    return f"the value {quote_text(date)} is a date without a time"


def find_ambiguous_number(column: ColumnValues) -> str | None:
    """Return a token such as 1.234, if every number in `column` could be an integer with periods between thousands."""
    tokens = (token.strip() for token, value in column.values.items() if isinstance(value, Decimal))
    long_tokens = [token for token in tokens if not _UNGROUPED_INTEGER.fullmatch(token)]
    return long_tokens[0] if long_tokens and all(map(_PERIOD_GROUPED_NUMBER.fullmatch, long_tokens)) else None


def _is_timestamp(token: str, has_hour: bool = False) -> bool:
    try:
        extract_time_field(token, "hour" if has_hour else "month")
    except ValueError:
        return False
    return True


def _classify_timestamps(name: str, column: ColumnValues) -> Verdict | None:
    numbers = list(column.number_counts)
    if 2 * len(numbers) > len(column.value_counts):
        if IDENTIFIER_NAME.search(name):
            return None
        words = [word.lower() for word in _NAME_WORD.findall(name)]
        has_time_name = any(map(_TIME_WORD.fullmatch, words)) or not _FINAL_TIME_WORDS.isdisjoint(words[-1:])
        if not has_time_name and not _is_nearly_sorted(numbers):
            return None
        if any(_are_mostly_within(numbers, _PLAUSIBLE_UNIX_SECONDS, 1000**power) for power in (1, 2, 3)):
            return Verdict(ColumnKind.MEASUREMENTS, "it looks like Unix time in units smaller than seconds")
        is_seconds = _are_mostly_within(numbers, _PLAUSIBLE_UNIX_SECONDS)
        is_date = has_time_name and _are_mostly_within(numbers, _PLAUSIBLE_BASIC_DATES)
        is_date = is_date and _are_mostly_timestamps(column)
        if not (is_seconds or is_date) or any(map(_QUANTITY_WORD.fullmatch, words)):
            return None
    invalid_token = find_invalid_timestamp(column.values)
    if invalid_token is None:
        return Verdict(ColumnKind.TIMESTAMPS)
    if _are_mostly_timestamps(column):
        return Verdict(ColumnKind.CATEGORIES, f"it has timestamps, but {quote_text(invalid_token)} is not one")
    return None


def _are_mostly_timestamps(column: ColumnValues) -> bool:
    return 2 * sum(map(_is_timestamp, column.values)) > len(column.values)


def _are_mostly_within(numbers: Collection[Decimal], bounds: tuple[int, int], scale: int = 1) -> bool:
    lower, upper = (bound * scale for bound in bounds)
    return 2 * sum(lower <= number <= upper for number in numbers) > len(numbers)


def _is_nearly_sorted(numbers: list[Decimal]) -> bool:
    """Return whether the distinct `numbers` nearly always ascend, or nearly always descend."""
    if len(numbers) < _MIN_ORDERED_VALUES:
        return False
    ascending_share = sum(first < second for first, second in pairwise(numbers)) / (len(numbers) - 1)
    return max(ascending_share, 1 - ascending_share) >= _MIN_ORDERED_SHARE


def _has_zero_padding(column: ColumnValues) -> bool:
    return any(map(_ZERO_PADDED_NUMBER.fullmatch, column.values))


def _find_format_objection(texts: list[str], has_many_values: bool) -> str | None:
    if date := _find_majority_example(_LOCAL_DATE, texts):
        return f"its dates, such as {quote_text(date)}, are not ISO 8601"
    if has_many_values and (number := _find_majority_example(LOCAL_NUMBER, texts)):
        return f"its numbers, such as {quote_text(number)}, have a decimal comma, digit grouping or a unit"
    return None


def _find_majority_example(pattern: re.Pattern[str], texts: list[str]) -> str | None:
    matching_texts = list(filter(pattern.fullmatch, texts))
    return min(matching_texts) if 2 * len(matching_texts) > len(texts) else None


def _find_identifier_objection(column: ColumnValues, texts: list[str], state_limit: int) -> str | None:
    counts = [count for value, count in column.value_counts.most_common() if len(str(value)) <= MAX_STATE_LENGTH]
    coverage = sum(counts[:state_limit]) / column.present_count
    is_mostly_unique = column.present_count >= MIN_IDENTIFIER_COUNT and 2 * counts.count(1) > column.present_count
    if coverage >= _MIN_STATE_COVERAGE and not is_mostly_unique:
        return None
    is_free_text = sum(text.count(" ") + 1 for text in texts) >= _MIN_FREE_TEXT_WORDS * len(column.value_counts)
    return (
        f"it looks like {'free text' if is_free_text else 'an identifier'}, "
        f"with {len(column.value_counts):,} distinct values in {column.present_count:,} rows"
    )
