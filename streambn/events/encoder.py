"""Conversion of tokens and dicts to state codes."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import call, getitem, itemgetter
from struct import Struct
from typing import Any

import numpy as np

from streambn.errors import EventError, NameMatchError, quote_text
from streambn.events.column_names import ABSENT, ColumnMatcher, describe_absent_kept_column
from streambn.events.former_states import RenamedStateMatcher
from streambn.events.misspellings import describe_misspelt_keys
from streambn.events.nested_dicts import find_dict_value, flatten_dict, has_null_ancestor
from streambn.networks.counting.code_columns import select_code_dtype
from streambn.networks.network import MISSING_CODE, Codes, Network
from streambn.networks.states import NameMatcher, StateMatcher
from streambn.tables.read_options import NO_FORMER_NAMES, FormerNames, ReadOptions

logger = logging.getLogger(__name__)

INVALID_CODE = -2
MISSING_VALUE_ADVICE = " For a missing value, pass None."
INTRACTABLE_EVENT_REASON = "The row has too many missing variables to sum them out exactly."

_MIN_CHECKED_EVENT_COUNT = 100
_MAX_CACHED_TOKENS = 4096
_MAX_CACHED_ITEMS = 2**18
_MAX_CACHED_KEY_ORDERS = 64
_MAX_CACHED_TOKEN_LENGTH = 256


class EventEncoder:
    """Applies the matching rules of one network. Its methods may be called from several threads.

    `absent_tokens` has the token that stands for an absent key: a null, or `ABSENT` if the variable is unobserved.
    A table needs a column for each of `required_variables`, and dicts need a key for each of `keyed_variables`.
    The column of the variable `target` is never read. The readers of sources copy the columns in `kept_names`.
    """

    def __init__(
        self,
        network: Network,
        unobserved: Iterable[str] = (),
        target: int | None = None,
        kept_names: Iterable[str] = (),
        former_names: FormerNames = NO_FORMER_NAMES,
    ) -> None:
        self.network = network
        self.target = target
        self.kept_names = list(dict.fromkeys(kept_names))
        self.name_matcher = NameMatcher(network)
        variables, ignored_variables = range(network.variable_count), () if target is None else (target,)
        self.column_matcher = ColumnMatcher(network, ignored_variables, former_names.columns)
        unobserved_variables = map(self.name_matcher.match_variable, unobserved)
        self.required_variables = frozenset(variables).difference(unobserved_variables, ignored_variables)
        matchers = self.name_matcher.state_matchers
        for name, renames in former_names.states.items():
            variable = network.variable_indices[name]
            matchers[variable] = RenamedStateMatcher(matchers[variable], renames)
        self.keyed_variables = frozenset(v for v in self.required_variables if matchers[v].settings.missing is None)
        # A variable is removed from these two when its warning is logged.
        self._spell_checked_variables = self.required_variables - self.keyed_variables
        self._other_codes = {
            variable: matcher.exact_codes[matcher.settings.other]
            for variable, matcher in enumerate(matchers)
            if matcher.settings.other is not None
        }
        self.absent_tokens = [None if variable in self.required_variables else ABSENT for variable in variables]
        self.dtype = select_code_dtype(network)
        self._pack_codes = Struct(f"{network.variable_count}{self.dtype.char}").pack
        self._exact_codes = [
            {**matcher.exact_codes, None: matcher.missing_code, ABSENT: MISSING_CODE}
            for matcher in self.name_matcher.state_matchers
        ]
        # With one key, itemgetter returns no tuple. The repeated key is beyond the last variable, so it is not encoded.
        self._get_values = itemgetter(*network.variables, network.variables[0])
        self._uses_variable_names = self.column_matcher.uses_variable_names
        self.match_keys = lru_cache(_MAX_CACHED_KEY_ORDERS)(self._find_keys)

    def encode_event(self, event: Mapping[Any, object], allows_absent_keys: bool = False) -> bytes:
        """Return an event's packed codes. Raise `EventError` if it is invalid."""
        if self._uses_variable_names:
            try:
                return self.encode_values(self._get_values(event))
            except KeyError:
                pass
        event = self.flatten_event(event)
        keys, absent_variables = self.match_keys(tuple(event))
        if absent_variables and not allows_absent_keys:
            matcher, keyed_variables = self.column_matcher, absent_variables & self.keyed_variables
            if variables := [v for v in keyed_variables if not has_null_ancestor(event, matcher.get_name(v))]:
                raise EventError(matcher.describe_absent_variables(variables, event, "key") + MISSING_VALUE_ADVICE)
        if absent_variables and (optional_variables := absent_variables & self._spell_checked_variables):
            for variable, message in describe_misspelt_keys(self.column_matcher, event, optional_variables).items():
                self._spell_checked_variables -= {variable}
                logger.warning("%s The variable gets its `missing` state.", message)
        return self.encode_values(tuple(map(event.get, keys, self.absent_tokens)))

    def check_key_spelling(self, event: Mapping[Any, object]) -> None:
        """Raise `EventError` if `event` lacks a required variable, and has an unmatched key with a similar name."""
        if absent_variables := self.match_keys(tuple(self.flatten_event(event)))[1]:
            for message in describe_misspelt_keys(self.column_matcher, event, absent_variables).values():
                raise EventError(
                    f"{message}{MISSING_VALUE_ADVICE} List variables that are never recorded in `unobserved`."
                )

    def warn_of_other_states(self, codes: Codes) -> None:
        """Log a warning, once per variable, if most of the events in `codes` have its `other` state."""
        if len(codes) < _MIN_CHECKED_EVENT_COUNT:
            return
        for variable, code in self._other_codes.copy().items():
            other_count = np.count_nonzero(codes[:, variable] == code)
            if 2 * other_count > len(codes) and self._other_codes.pop(variable, None) is not None:
                name = self.network.variables[variable]
                logger.warning(
                    "Variable %s has its `other` state %s in %s of %s events. Check that its states match the values.",
                    quote_text(name),
                    quote_text(self.network.states[name][code]),
                    f"{other_count:,}",
                    f"{len(codes):,}",
                )

    def flatten_event(self, event: Mapping[Any, object]) -> Mapping[Any, object]:
        """Return `event` with a key for each nested field that a variable is read from."""
        return flatten_dict(event, self.column_matcher.paths) if self.column_matcher.paths else event

    def encode_values(self, values: Sequence[object]) -> bytes:
        """Like `encode_event`, for tokens in the order of the variables. Further items are ignored."""
        try:
            return self._pack_codes(*map(getitem, self._exact_codes, values))
        except (KeyError, TypeError):
            return self._encode_inexact_values(values)

    def unpack_codes(self, packed_codes: bytes | bytearray) -> Codes:
        """Return the concatenated codes from `encode_event` as an array, without copying them."""
        return np.frombuffer(packed_codes, self.dtype).reshape(-1, self.network.variable_count)

    @cached_property
    def _token_matchers(self) -> list[Callable[[object], int]]:
        cache_size = min(_MAX_CACHED_TOKENS, _MAX_CACHED_ITEMS // self.network.variable_count)
        return [_cache_matches(matcher, cache_size) for matcher in self.name_matcher.state_matchers]

    def _encode_inexact_values(self, values: Sequence[object]) -> bytes:
        try:
            return self._pack_codes(*map(call, self._token_matchers, values))
        except NameMatchError as error:
            raise EventError(str(error)) from None
        except TypeError:
            for name, value in zip(self.network.variables, values, strict=False):
                if isinstance(value, Collection) and not isinstance(value, str):
                    raise EventError(
                        f"Variable {quote_text(name)} needs one state, not the {type(value).__name__} "
                        f"{quote_text(str(value))}."
                    ) from None
            raise EventError("The event has a value that is not a string, number, Boolean or None.") from None

    def _find_keys(self, keys: tuple[object, ...]) -> tuple[list[object], frozenset[int]]:
        columns = self.column_matcher.match_columns(keys)
        variables = range(self.network.variable_count)
        ordered_keys = [keys[columns[variable]] if variable in columns else ABSENT for variable in variables]
        return ordered_keys, self.required_variables.difference(columns)


def create_encoder(
    network: Network, options: ReadOptions, target: int | None = None, kept_names: Iterable[str] = ()
) -> EventEncoder:
    unobserved = *options.unobserved, *options.optional_variables
    return EventEncoder(network, unobserved, target, kept_names, options.former_names)


def _cache_matches(matcher: StateMatcher, cache_size: int) -> Callable[[object], int]:
    # The cache is typed because 1, 1.0 and True are equal keys, but different tokens.
    @lru_cache(cache_size, typed=True)
    def match_token(token: object) -> int:
        if isinstance(token, str) and len(token) > _MAX_CACHED_TOKEN_LENGTH:
            match_token.cache_clear()  # The cache retains at most one long token.
        return MISSING_CODE if token is ABSENT else matcher.match_token(token)

    return match_token


class DictEncoder:
    """Buffers the codes of a sequence of dicts, and tracks the variables that none of them has a key for."""

    def __init__(self, encoder: EventEncoder) -> None:
        self.unseen_variables = encoder.keyed_variables
        self._unseen_kept_names = set(encoder.kept_names)
        self._encoder = encoder
        self._packed_codes = bytearray()
        self._first_keys: list[object] | None = None

    def add_event(self, event: Mapping[Any, object]) -> None:
        """Buffer an event, or raise `EventError` if it is invalid."""
        if self.unseen_variables:
            event = self._encoder.flatten_event(event)
            self.unseen_variables &= self._encoder.match_keys(tuple(event))[1]
            self._first_keys = self._first_keys or list(event)
        self._packed_codes += self._encoder.encode_event(event, True)

    def find_kept_values(self, event: Mapping[Any, object]) -> list[object]:
        """Return the event's value for each of the encoder's `kept_names`, or None where it has none."""
        values = {name: find_dict_value(event, name) for name in self._encoder.kept_names}
        if self._unseen_kept_names:
            self._unseen_kept_names = {name for name in self._unseen_kept_names if values[name] is ABSENT}
            self._first_keys = self._first_keys or list(event)
        return [None if value is ABSENT else value for value in values.values()]

    def add_values(self, values: Sequence[object]) -> None:
        """Like `add_event`, for the values of an event with the same keys as an earlier one."""
        self._packed_codes += self._encoder.encode_values(values)

    def drain_codes(self) -> Codes:
        """Return the codes buffered since the last call."""
        packed_codes, self._packed_codes = self._packed_codes, bytearray()
        return self._encoder.unpack_codes(packed_codes)

    def describe_unseen_variables(
        self, find_absent_variables: Callable[[], frozenset[int]] | None = None
    ) -> str | None:
        """Explain which required variables or kept keys have not appeared, if there has been an event.

        Writers omit nulls, so it suffices that other files have a key, unless it seems to be misspelt here.
        """
        if self._first_keys is None:
            return None
        matcher, variables = self._encoder.column_matcher, self.unseen_variables
        is_misspelt = describe_misspelt_keys(matcher, dict.fromkeys(self._first_keys), variables)
        if variables and find_absent_variables and not is_misspelt:
            variables &= find_absent_variables()
        if variables:
            return matcher.describe_absent_variables(variables, self._first_keys, "key")
        if self._unseen_kept_names:
            return describe_absent_kept_column(min(self._unseen_kept_names), self._first_keys)
        return None
