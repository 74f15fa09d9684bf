"""A sample as state codes, with variables that are inferred from its columns or given by a network."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from itertools import chain, islice

import numpy as np
from msgspec import structs

from streambn.errors import EventError, NameMatchError, ParameterError, format_suggestion, quote_text
from streambn.events.column_names import NameIndex
from streambn.limits import MAX_VARIABLES, check_limit
from streambn.network_learning.drift import (
    SECONDS_PER_YEAR,
    explain_variable_drift,
    find_determining_variable,
    hold_out_latest_rows,
    select_event_times,
)
from streambn.network_learning.learning_options import DEFAULT_MAX_STATES, MAX_STATE_LENGTH, LearnOptions
from streambn.network_learning.sample import Sample
from streambn.network_learning.variables import Variable, create_variables
from streambn.networks.counting.code_columns import select_code_dtype, select_integer_dtype
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, Network
from streambn.networks.states import NameMatcher
from streambn.networks.variable_settings import VariableSettings
from streambn.tables.column_kinds import ColumnKind, infer_kind, summarize_values
from streambn.tables.column_registry import is_listed
from streambn.tables.timestamps import is_timestamp, parse_timestamp
from streambn.tables.values import count_values, fold_name

# The reader of network files limits the size of a block of comments.
_MAX_LISTED_OMISSIONS = 500
_KEEP_ADVICE = "To keep a column, name it in `categorical=` or `include=`."
# Times that span this much have a row in every month, if their month can be any.
_MIN_MONTH_FEATURE_SECONDS = SECONDS_PER_YEAR * 11 / 12


@dataclass
class EncodedSample:
    """`times` has each row's Unix seconds, if timestamps give the order. `omissions` maps a name to the reason."""

    network: Network
    codes: Codes
    target: int | None
    times: FloatArray | None
    omissions: dict[str, str] = field(default_factory=dict)
    variable_comments: dict[str, str] = field(default_factory=dict)


def describe_omissions(omissions: dict[str, str]) -> list[str]:
    """Return one line for each omission, up to a limit."""
    lines = [
        f"Left out {quote_text(name)}: {reason}." for name, reason in islice(omissions.items(), _MAX_LISTED_OMISSIONS)
    ]
    return lines if len(lines) == len(omissions) else [*lines, f"Left out {len(omissions) - len(lines):,} more."]


def infer_variables(sample: Sample, options: LearnOptions, unobserved: Sequence[str]) -> EncodedSample:
    """Return the variables that the columns of the compacted `sample` give, in a network without arcs."""
    registry, target = sample.registry, options.target
    if target is not None:
        sample.check_names([target])
        if target not in registry.names:
            target = next((name for name in registry.names if fold_name(name) == fold_name(str(target))), target)
    optional_names = registry.mark_absent_columns(unobserved)
    collector = _VariableCollector(sample, options, target)
    for name in registry.names:
        collector.add_column(name, name in optional_names)
    if target is not None and collector.target_variable is None:
        reason = collector.omissions.get(target, "it holds timestamps or objects")
        raise ParameterError(f"The column {quote_text(target)} cannot be the target: {reason}.")
    times = select_event_times(collector.timestamp_columns)
    collector.remove_drifting_variables(times)
    collector.remove_repeated_hours()
    if not collector.states:
        reasons = describe_omissions(collector.omissions)[:3]
        raise EventError(" ".join(["The input has no usable column.", *reasons, *([_KEEP_ADVICE] if reasons else [])]))
    check_limit(len(collector.states), MAX_VARIABLES, "number of variables")
    network = Network(collector.states, settings=collector.settings)
    codes = np.stack(list(collector.codes.values())).T
    target_index = None if collector.target_variable is None else network.variable_indices[collector.target_variable]
    return EncodedSample(network, codes, target_index, times, collector.omissions, collector.comments)


def match_variables(sample: Sample, network: Network, target: str | None, unobserved: Sequence[str]) -> EncodedSample:
    """Read the variables of `network` from the columns of the compacted `sample`."""
    registry, matcher = sample.registry, NameMatcher(network)
    column_names = list(registry.names)
    name_index = NameIndex(column_names)
    unobserved_variables = set(map(matcher.match_variable, unobserved))
    registry.mark_absent_columns(
        [matcher.state_matchers[index].settings.column or network.variables[index] for index in unobserved_variables]
    )
    codes = np.full((sample.compact_rows(), network.variable_count), MISSING_CODE, select_code_dtype(network), "F")
    timestamp_columns = []
    for variable, state_matcher in enumerate(matcher.state_matchers):
        name, settings = state_matcher.variable, state_matcher.settings
        column = name_index.find_column(settings.column or name)
        # Events that were sampled from the network have a column for each variable.
        column = name_index.find_column(name) if column is None else column
        if column is None and variable in unobserved_variables:
            continue
        if column is None:
            raise EventError(
                f"The input has no column {quote_text(settings.column or name)}, which the network in `start=` reads."
                f"{format_suggestion(settings.column or name, column_names)} List it in `unobserved=` to keep its arcs."
            )
        if problem := registry.problems.get(column_names[column]):
            raise EventError(f"The column {quote_text(column_names[column])} cannot be read: {problem}.")
        indices, tokens, _ = sample.factorize_column(column_names[column])
        try:
            codes[:, variable] = np.array(list(map(state_matcher.match_token, tokens)))[indices]
        except NameMatchError as error:
            raise EventError(f"The input does not suit the network in `start=`. {error}") from None
        if settings.extract:
            timestamp_columns.append(_parse_times(tokens)[indices])
    target_index = None if target is None else matcher.match_variable(target)
    return EncodedSample(network, codes, target_index, select_event_times(timestamp_columns))


def _parse_times(tokens: Sequence[str]) -> FloatArray:
    """Return Unix seconds, or NaN for a token that is no timestamp."""
    seconds = np.full(len(tokens), np.nan)
    for index, token in enumerate(tokens):
        with suppress(ValueError):
            seconds[index] = parse_timestamp(token).replace(tzinfo=UTC).timestamp()
    return seconds


class _VariableCollector:
    """Turns columns into variables one at a time, keeping only their state codes."""

    def __init__(self, sample: Sample, options: LearnOptions, target: str | None) -> None:
        self.states: dict[str, list[str]] = {}
        self.settings: dict[str, VariableSettings] = {}
        self.codes: dict[str, Codes] = {}
        self.comments: dict[str, str] = {}
        self.omissions: dict[str, str] = {}
        self.target_variable: str | None = None
        self.timestamp_columns: list[FloatArray] = []
        self._options = options
        self._sample = sample
        self._target = target
        self._arc_names = set(map(fold_name, chain(*options.require_arc, *options.forbid_arc)))
        self._requested_names = self._arc_names.union(map(fold_name, (*options.include, *options.categorical)))
        self._folded_names = set(map(fold_name, sample.registry.names))
        self._object_names = {name.rpartition(".")[0] for name in sample.registry.nested_names}

    def add_column(self, name: str, is_optional: bool) -> None:
        options, registry = self._options, self._sample.registry
        if (problem := registry.problems.get(name)) and name not in self._object_names:
            self.omissions[name] = problem
            return
        indices, tokens, token_counts = self._sample.factorize_column(name)
        token_counts.update({"": 0} if is_optional else {})
        values = count_values(token_counts)
        if problem or not values.values:
            # An object whose fields are columns is reported only if it is a scalar in some row.
            if not problem or any(not token.startswith("{") for token in values.values):
                self.omissions[name] = problem or "it has no value in the sample"
            return
        kind = ColumnKind.CATEGORIES
        if not is_listed(name, options.categorical):
            counts = [count for value, count in values.value_counts.items() if len(str(value)) <= MAX_STATE_LENGTH]
            counts = sorted(counts, reverse=True)[: max(options.max_states, DEFAULT_MAX_STATES)]
            kind, reason = infer_kind(summarize_values(name, values, self._sample.row_count, counts))
            if reason and name != self._target and fold_name(name) not in self._requested_names:
                self.omissions[name] = reason
                return
        dates = [token for token in values.values if kind is ColumnKind.TIMESTAMPS and not is_timestamp(token, True)]
        if 0 < len(dates) < len(values.values):
            self.omissions[self._reserve_name(name, "hour")] = (
                f"the value {quote_text(dates[0])} is a date without a time"
            )
        if kind is ColumnKind.TIMESTAMPS:
            self.timestamp_columns.append(_parse_times(tokens)[indices])
        for variable in create_variables(name, values, kind, options):
            extract = variable.settings.extract
            variable_name = name
            if extract or name in registry.nested_names:
                variable_name = self._reserve_name(name, extract)
                variable.settings = structs.replace(variable.settings, column=name)
            if name == self._target and not extract:
                self.target_variable = variable_name
            observed_states = {variable.states[code] for code in variable.codes.values()} - {variable.settings.missing}
            is_optional_feature = extract and fold_name(variable_name) not in self._arc_names
            if is_optional_feature and len(observed_states) == 1:
                self.omissions[variable_name] = f"the sample has only one {extract}, {observed_states.pop()}"
            elif is_optional_feature and extract == "month" and self._get_last_span() < _MIN_MONTH_FEATURE_SECONDS:
                self.omissions[variable_name] = "the sample spans less than a year, so later months would be improbable"
            else:
                self._add_variable(variable_name, variable, indices, tokens)

    def remove_drifting_variables(self, times: FloatArray | None) -> None:
        """Leave out each variable that fits the latest rows badly, unless it is the target or an option names it."""
        listed_names = (*self._options.include, *self._options.categorical)
        for name, settings in list(self.settings.items()):
            is_named = not settings.extract and is_listed(settings.column or name, listed_names)
            if is_named or name == self.target_variable or fold_name(name) in self._arc_names:
                continue
            holdout = hold_out_latest_rows(self.codes[name][:, np.newaxis], [len(self.states[name])], times)
            if holdout and (reason := explain_variable_drift(holdout, 0)):
                self._remove_variable(name, reason)

    def remove_repeated_hours(self) -> None:
        """Leave out each UTC hour that a column determines. No sample of one season shows that their offset changes."""
        column_names = [name for name, settings in self.settings.items() if not settings.extract]
        for name, settings in list(self.settings.items()):
            if settings.extract == "hour" and not settings.timezone and fold_name(name) not in self._arc_names:
                codes = np.stack([self.codes[variable] for variable in (name, *column_names)]).T
                if index := find_determining_variable(codes):
                    self._remove_variable(
                        name,
                        f"it repeats {quote_text(column_names[index - 1])}, and would shift against it with daylight "
                        "saving time",
                    )

    def _remove_variable(self, name: str, reason: str) -> None:
        self.omissions[name] = reason
        del self.states[name], self.settings[name], self.codes[name]

    def _get_last_span(self) -> float:
        """Return the seconds between the first and the last time of the timestamp column that was added last."""
        return float(np.nanmax(self.timestamp_columns[-1]) - np.nanmin(self.timestamp_columns[-1]))

    def _reserve_name(self, column_name: str, extract: str | None) -> str:
        name = column_name.replace(".", "_") + (f"_{extract}" if extract else "")
        while fold_name(name) in self._folded_names:
            name += "_"
        self._folded_names.add(fold_name(name))
        return name

    def _add_variable(self, name: str, variable: Variable, indices: Codes, tokens: list[str]) -> None:
        self.states[name], self.settings[name] = variable.states, variable.settings
        dtype = select_integer_dtype(len(variable.states))
        self.codes[name] = np.fromiter(map(variable.codes.__getitem__, tokens), dtype, len(tokens))[indices]
        if variable.comment:
            self.comments[name] = variable.comment
