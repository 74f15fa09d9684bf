"""Matching of users' names and tokens to variables and states. Events and queries share these rules."""

import math
import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from streambn.errors import NameMatchError, ParameterError, format_names, format_suggestion, quote_text
from streambn.networks.network import MISSING_CODE, Network
from streambn.networks.variable_settings import NO_SETTINGS, TimeField, VariableSettings
from streambn.tables.timestamps import TIME_FIELD_NAMES, extract_time_field
from streambn.tables.values import NULL_TEXTS, NUMBER, NUMBER_PATTERN, fold_name, format_token, is_missing_token

_BOOLEAN_NUMBERS = {"false": Decimal(0), "true": Decimal(1)}
# PostgreSQL's notation. The letters have other meanings too, so they count only beside one another.
_LETTER_NUMBERS = {"f": Decimal(0), "t": Decimal(1)}
# Digits of any script with the marks that locales use in numbers, as in 1,234.5 and 0,5.
_LOCAL_NUMBER_PATTERN = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,'\u2019\uff0e\s]*+(?:e[+-]?\d++)?")
_INTERVAL_PATTERN = re.compile(rf"([\[\](])\s*({NUMBER})\s*[,;]\s*({NUMBER})\s*([\[\])])")

_Key = TypeVar("_Key", bound=Hashable)


def _parse_number(folded_text: str) -> Decimal | None:
    # Decimal keeps integers above 2**53 distinct.
    return Decimal(folded_text) if NUMBER_PATTERN.fullmatch(folded_text) else None


def _is_local_number(folded_text: str) -> bool:
    return _LOCAL_NUMBER_PATTERN.fullmatch(folded_text) is not None and not NUMBER_PATTERN.fullmatch(folded_text)


def _group_indices(keys: Iterable[_Key]) -> dict[_Key, list[int]]:
    groups: dict[_Key, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups


@dataclass(frozen=True)
class _Interval:
    lower: Decimal
    upper: Decimal
    includes_lower: bool
    includes_upper: bool

    def __contains__(self, number: Decimal) -> bool:
        return (
            self.lower < number < self.upper
            or (self.includes_lower and number == self.lower)
            or (self.includes_upper and number == self.upper)
        )


class StateMatcher:
    """Converts the tokens of one variable to state codes.

    The first rule that matches decides: the exact name; the name ignoring case and surrounding spaces, which also
    covers Booleans; an equal number; true as 1 and false as 0, or the reverse; an interval that contains the number.
    With `rejects_local_numbers`, a variable with intervals does not give a number such as 0,5 to its state for other
    tokens.

    >>> matcher = StateMatcher("size", ["None", "1", "[10,20)"])
    >>> [matcher.match_token(token) for token in (" none", 1.0, "12.5", "N/A", None)]
    [0, 1, 2, -1, -1]
    """

    def __init__(
        self,
        variable: str,
        states: Sequence[str],
        settings: VariableSettings = NO_SETTINGS,
        rejects_local_numbers: bool = False,
    ) -> None:
        self.variable = variable
        self.states = states
        self.settings = settings
        self.exact_codes = {state: code for code, state in enumerate(states)}
        self.missing_code = MISSING_CODE if settings.missing is None else self.exact_codes[settings.missing]
        self._rejects_local_numbers = rejects_local_numbers and not settings.extract
        self._codes_by_range: dict[int, list[int]] = {}
        self._timezone = ZoneInfo(settings.timezone) if settings.timezone else UTC

    def match_token(self, token: object) -> int:
        """Return the state code of an event's token under the variable's settings, or `MISSING_CODE`.

        Raise `NameMatchError` if the token is ambiguous, or is unknown and the variable has no state for others.
        """
        # A null or a floating-point NaN is missing even if a state is named "None" or "nan".
        text = token if type(token) is str else "" if token is None else format_token(token)
        if not isinstance(token, str) and text in NULL_TEXTS:
            return self.missing_code
        if text in self.exact_codes:
            return self.exact_codes[text]  # Also with `extract`, so that sampled events can be read back.
        folded_text = fold_name(text)
        if is_missing_token(text, folded_text) and folded_text not in self._codes_by_folded_name:
            return self.missing_code
        if self.settings.extract:
            code = self._find_time_state(text, self.settings.extract)
        else:
            code = self._find_folded_state(text, folded_text)
        if code is None and self.settings.other is None:
            raise self._create_unknown_state_error(text, self._find_similar_states(folded_text))
        if code is None and self._rejects_local_numbers and self.intervals and _is_local_number(folded_text):
            raise NameMatchError(
                f"Variable {quote_text(self.variable)} cannot read the number {quote_text(text)}. Write numbers with "
                "the digits 0 to 9, a decimal point and no thousands separators, such as -1234.5."
            )
        return self.exact_codes[self.settings.other or ""] if code is None else code

    def match_state(self, token: object) -> int:
        """Return the code of a state named in a query, to which no setting applies."""
        code = None if token is None else self._find_state(format_token(token))
        if code is None:
            raise self._create_unknown_state_error(str(token), self.states)
        return code

    @cached_property
    def breakpoints(self) -> list[float]:
        """Ascending numbers that end with infinity. All the numbers strictly between two match the same states."""
        bounds = [bound for interval in self.intervals.values() for bound in (interval.lower, interval.upper)]
        return sorted(
            {math.inf, *(float(number) for number in (*bounds, *self._codes_by_number) if number is not None)}
        )

    def is_recognised(self, token: str) -> bool:
        """Return whether a token gives a state without the settings `other` and `missing`. Raise like `match_token`."""
        if self.match_token(token) == MISSING_CODE:
            return False
        return self._find_state(token) is not None or (
            self.settings.extract is not None and not is_missing_token(token, fold_name(token))
        )

    def _find_state(self, text: str) -> int | None:
        return self.exact_codes[text] if text in self.exact_codes else self._find_folded_state(text, fold_name(text))

    def _find_folded_state(self, text: str, folded_text: str) -> int | None:
        codes = self._codes_by_folded_name.get(folded_text) or self._match_number(folded_text)
        if len(codes) > 1:
            raise NameMatchError(
                f"Value {quote_text(text)} of variable {quote_text(self.variable)} is ambiguous: "
                f"it matches the states {format_names([self.states[code] for code in codes])}."
            )
        return codes[0] if codes else None

    def _find_time_state(self, text: str, field: TimeField) -> int | None:
        try:
            number = extract_time_field(text, field, self._timezone)
        except ValueError:
            raise NameMatchError(
                f"Variable {quote_text(self.variable)} needs the {field} of a timestamp, but {quote_text(text)} is "
                "neither ISO 8601, such as 2024-03-04T15:30:00Z, nor Unix time."
            ) from None
        return self._time_codes[number]

    @cached_property
    def _time_codes(self) -> list[int | None]:
        """The code for each value of `extract_time_field`: by English name, its first three letters, or number."""
        names = TIME_FIELD_NAMES.get(self.settings.extract or "hour")
        if names is None:
            return [self._find_state(str(hour)) for hour in range(24)]
        # States that include 0 count from 0, as Python's weekdays do.
        numbered_names = enumerate(names, 0 if "0" in self.exact_codes else 1)
        candidates = [map(self._find_state, (name, name[:3], str(number))) for number, name in numbered_names]
        return [None, *(next((code for code in codes if code is not None), None) for codes in candidates)]

    def _find_similar_states(self, folded_text: str) -> list[str]:
        """Return the few states that share the longest start or end with a text, since a source may have many texts."""
        states = []
        for key, entries in zip((folded_text, folded_text[::-1]), self._sorted_states, strict=True):
            index = bisect_left(entries, (key,))
            states += [state for _, state in entries[max(0, index - 1) : index + 1]]
        return states

    @cached_property
    def _sorted_states(self) -> list[list[tuple[str, str]]]:
        return [sorted((fold_name(state)[::step], state) for state in self.states) for step in (1, -1)]

    def _create_unknown_state_error(self, text: str, candidates: Sequence[str]) -> NameMatchError:
        return NameMatchError(
            f"Variable {quote_text(self.variable)} has no state {quote_text(text)}."
            f"{format_suggestion(text, candidates)} Its states are {format_names(self.states)}."
        )

    def _match_number(self, folded_text: str) -> list[int]:
        if not NUMBER_PATTERN.fullmatch(folded_text):
            is_binary = self._codes_by_number.keys() - {None} == {0, 1} and not self.intervals
            number = (_LETTER_NUMBERS if is_binary and len(folded_text) == 1 else _BOOLEAN_NUMBERS).get(folded_text)
            return [] if number is None else self._codes_by_number.get(number, [])
        # Rounding to a float keeps the order, so only a number that rounds to a breakpoint needs all its digits.
        value = float(folded_text)
        index = bisect_left(self.breakpoints, value)
        if self.breakpoints[index] == value:
            return self._match_decimal(Decimal(folded_text))
        if index not in self._codes_by_range:
            self._codes_by_range[index] = self._match_decimal(Decimal(folded_text))
        return self._codes_by_range[index]

    def _match_decimal(self, number: Decimal) -> list[int]:
        return self._codes_by_number.get(number) or [
            code for code, interval in self.intervals.items() if number in interval
        ]

    @cached_property
    def _codes_by_folded_name(self) -> dict[str, list[int]]:
        return _group_indices(map(fold_name, self.states))

    @cached_property
    def _codes_by_number(self) -> dict[Decimal | None, list[int]]:
        names = list(map(fold_name, self.states))
        has_letters = {name for name in names if len(name) == 1} == _LETTER_NUMBERS.keys()
        numbers = _BOOLEAN_NUMBERS | _LETTER_NUMBERS if has_letters else _BOOLEAN_NUMBERS
        return _group_indices(map(numbers.get, names)) | _group_indices(map(_parse_number, names))

    @cached_property
    def intervals(self) -> dict[int, _Interval]:
        """The bounds of each state that is named like an interval, by its code."""
        matches = [_INTERVAL_PATTERN.fullmatch(fold_name(state)) for state in self.states]
        # pyAgrum excludes an end by reversing its bracket, as in [0;5[. Beside that, a parenthesis is an unbounded end.
        is_empirical = any(match and match[1] + match[4] == "([" for match in matches)
        return {
            code: _Interval(
                Decimal("-inf" if is_empirical and match[1] == "(" else match[2]),
                Decimal("inf" if is_empirical and match[4] == ")" else match[3]),
                match[1] == "[",
                match[4] == "]",
            )
            for code, match in enumerate(matches)
            if match
        }


class NameMatcher:
    """Converts the variable and state names of one network to indices and codes."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.state_matchers = [
            StateMatcher(
                name, network.states[name], network.settings.get(name, NO_SETTINGS), rejects_local_numbers=True
            )
            for name in network.variables
        ]
        self._exact_codes: dict[str, Mapping[Any, int]] = {
            matcher.variable: matcher.exact_codes for matcher in self.state_matchers
        }
        self._indices_by_folded_name = _group_indices(map(fold_name, network.variables))

    def find_variables(self, name: str) -> list[int]:
        """Return the index of the variable with exactly this name, else of all that match it when folded."""
        index = self.network.variable_indices.get(name)
        return [index] if index is not None else self._indices_by_folded_name.get(fold_name(name), [])

    def match_variable(self, name: str) -> int:
        """Return a variable's index. Raise `NameMatchError` unless exactly one variable matches."""
        name = str(name)
        indices = self.find_variables(name)
        if len(indices) == 1:
            return indices[0]
        variables = self.network.variables
        if indices:
            matches = format_names([variables[index] for index in indices])
            raise NameMatchError(f"Variable name {quote_text(name)} is ambiguous: it matches {matches}.")
        advice = format_suggestion(name, variables) or f" Its variables are {format_names(variables)}."
        raise NameMatchError(f"The network has no variable {quote_text(name)}.{advice}")

    def encode_exact_event(self, event: Mapping[str, object]) -> list[int] | None:
        """Return each variable's state code if `event` has exactly the network's variables and exact state names."""
        # A subclass of dict could supply absent keys.
        if type(event) is not dict or len(event) != self.network.variable_count:
            return None
        try:
            return [codes[event[name]] for name, codes in self._exact_codes.items()]
        except (KeyError, TypeError):
            return None

    def encode_assignment(self, assignment: Mapping[str, object]) -> dict[int, int]:
        """Convert {variable: state} to {variable index: state code}."""
        indices, exact_codes = self.network.variable_indices, self._exact_codes
        try:
            return {indices[name]: exact_codes[name][token] for name, token in assignment.items()}
        except (KeyError, TypeError):
            return self._match_assignment(assignment)
        except AttributeError:
            raise ParameterError(
                f"An event or evidence must map variables to states, but is a {type(assignment).__name__}."
            ) from None

    def _match_assignment(self, assignment: Mapping[str, object]) -> dict[int, int]:
        codes: dict[int, int] = {}
        for name, token in assignment.items():
            index = self.match_variable(name)
            code = self.state_matchers[index].match_state(token)
            if codes.setdefault(index, code) != code:
                raise NameMatchError(f"Variable {quote_text(self.network.variables[index])} is given two states.")
        return codes
