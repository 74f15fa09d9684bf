"""The states and settings of the variables that one column gives."""

import heapq
import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from streambn.errors import NameMatchError
from streambn.network_learning.bins import add_fences, compute_edges, format_intervals
from streambn.network_learning.learning_options import MAX_STATE_LENGTH, LearnOptions
from streambn.networks.states import StateMatcher
from streambn.networks.variable_settings import TIME_FIELDS, TimeField, VariableSettings
from streambn.tables.column_kinds import ColumnKind
from streambn.tables.timestamps import TIME_FIELD_NAMES, is_timestamp
from streambn.tables.values import ColumnValues, ValueKey, fold_name

_CALENDAR_RANGES = {"hour": range(24), "day": range(1, 32), "month": range(1, 13)}
_HOUR_NAMES = list(map(str, _CALENDAR_RANGES["hour"]))
_DIGITS = re.compile("[0-9]+")
_ZERO_FRACTION = re.compile(r"(?<=[0-9])\.0*$")


@dataclass
class Variable:
    """A variable, with the state code of each distinct token in its column's sample."""

    states: list[str]
    settings: VariableSettings
    codes: dict[str, int]
    comment: str | None = None


def create_variables(name: str, column: ColumnValues, kind: ColumnKind, options: LearnOptions) -> list[Variable]:
    """Return the time features of a timestamp column, or the one variable of any other column."""
    if kind is ColumnKind.TIMESTAMPS:
        has_hours = all(is_timestamp(token, has_hour=True) for token in column.values)
        return [
            _create_variable(name, column, TIME_FIELD_NAMES.get(field, _HOUR_NAMES), field, options.timezone)
            for field in TIME_FIELDS
            if has_hours or field != "hour"
        ]
    numbers = column.numbers if kind is ColumnKind.NUMBERS else []
    # Integers with few values, most of them repeated, get a state each.
    is_varied = len(numbers) > options.max_states or 2 * len(numbers) > column.value_counts.total()
    if len(numbers) > options.bins and (is_varied or any(number != number.to_integral_value() for number in numbers)):
        return [_create_binned_variable(name, column, options)]
    # A table with separate calendar columns soon has values that a short sample lacks.
    cycle = _CALENDAR_RANGES.get(fold_name(name), ())
    if len(cycle) <= options.max_states and all(value in cycle for value in column.value_counts):
        return [_create_variable(name, column, list(map(str, cycle)))]
    return [_create_categorical_variable(name, column, options.max_states)]


def _create_categorical_variable(name: str, column: ColumnValues, max_states: int) -> Variable:
    states = _select_states(column, column.value_counts, max_states)
    try:
        variable = _create_variable(name, column, states)
    except NameMatchError:
        # Values named like overlapping intervals make a number ambiguous.
        states = [state for state in states if not state.startswith(("[", "("))]
        variable = _create_variable(name, column, states)
    if len(states) < len(column.value_counts):
        other_count = sum(count for token, count in column.token_counts.items() if variable.codes[token] == len(states))
        variable.comment = (
            f"The {len(states):,} most frequent of {len(column.value_counts):,} values. "
            f"The others are in {other_count / column.token_counts.total():.1%} of the sampled rows."
        )
    elif len(column.value_counts) == 1 and not column.has_gaps:
        variable.comment = "Constant in the sample."
    return variable


def _create_binned_variable(name: str, column: ColumnValues, options: LearnOptions) -> Variable:
    all_numbers = {token: float(value) for token, value in column.values.items() if isinstance(value, Decimal)}
    tokens = [token for token, number in all_numbers.items() if abs(number) < np.inf]
    numbers, indices = np.unique([all_numbers[token] for token in tokens], return_inverse=True)
    counts = np.bincount(indices, [column.token_counts[token] for token in tokens]).astype(np.int64)
    edges = add_fences(compute_edges(numbers, counts, options.bins), numbers, counts)
    codes = dict(zip(tokens, np.searchsorted(edges, numbers, side="right")[indices].tolist(), strict=True))
    # Words among the numbers, such as "timeout", are states too, unless they could be taken for a bin.
    words = [value for value in column.value_counts if isinstance(value, str) and value[0] not in "[("]
    states = [*format_intervals(edges), *_select_states(column, words, options.max_states)]
    return _create_variable(name, column, states, known_codes=codes)


def _select_states(column: ColumnValues, values: Collection[ValueKey], max_states: int) -> list[str]:
    """Return the usual spelling of each of the most frequent `values`: numbers in order, then text alphabetically."""
    candidates = (value for value in values if len(str(value)) <= MAX_STATE_LENGTH)
    selected = heapq.nsmallest(
        max_states, candidates, lambda value: (-column.value_counts[value], _get_sort_key(value))
    )
    tokens_by_value: dict[ValueKey, list[str]] = {value: [] for value in sorted(selected, key=_get_sort_key)}
    for token, value in column.values.items():
        if value in tokens_by_value:
            tokens_by_value[value].append(token)
    states = []
    for value, tokens in tokens_by_value.items():
        state = min(tokens, key=lambda token: (-column.token_counts[token], token.strip())).strip()
        states.append(_ZERO_FRACTION.sub("", state) if isinstance(value, Decimal) else state)
    return states


def _get_sort_key(value: ValueKey) -> tuple[bool, ValueKey, ValueKey]:
    """Pad the numbers inside text, so that "5-9" precedes "10-14"."""
    if isinstance(value, str):
        return True, _DIGITS.sub(lambda match: match[0].zfill(20), value), value
    return False, value, value


def _create_variable(
    name: str,
    column: ColumnValues,
    states: list[str],
    extract: TimeField | None = None,
    timezone: str | None = None,
    known_codes: dict[str, int] | None = None,
) -> Variable:
    """Append the states for other and missing values, and match the tokens that `known_codes` lacks."""
    other = _name_reserved_state("other", column)
    missing = _name_reserved_state("missing", column) if column.has_gaps else None
    states = [*states, other, missing] if missing else [*states, other]
    settings = VariableSettings(other, missing, extract=extract, timezone=timezone)
    matcher = StateMatcher(name, states, settings)
    codes = known_codes or {}
    codes |= {token: matcher.match_token(token) for token in column.token_counts if token not in codes}
    return Variable(states, settings, codes)


def _name_reserved_state(word: str, column: ColumnValues) -> str:
    state = f"({word})"
    while state in column.value_counts:
        state = f"({state})"
    return state
