"""A network learned from a sample, with the notes that explain it to the person who edits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec import structs

from streambn.errors import EventError, NetworkError, ParameterError, quote_text
from streambn.limits import MAX_VARIABLES, check_limit
from streambn.network_learning.learning_options import DEFAULT_MAX_STATES, MAX_STATE_LENGTH, LearnOptions
from streambn.network_learning.sample import Sample
from streambn.network_learning.variables import Variable, create_variables
from streambn.networks.counting.code_columns import select_integer_dtype
from streambn.networks.formats.toml import format_toml
from streambn.networks.network import Codes, Network
from streambn.networks.structure_learning import learn_arcs, select_structure
from streambn.networks.variable_settings import VariableSettings
from streambn.tables.column_kinds import ColumnKind, infer_kind, summarize_values
from streambn.tables.column_registry import is_listed
from streambn.tables.output.files import check_output_path, open_output_file
from streambn.tables.timestamps import is_timestamp
from streambn.tables.values import count_values, fold_name

# The reader of network files limits the size of a block of comments.
_MAX_LISTED_OMISSIONS = 500
_KEEP_ADVICE = "To keep a column, name it in `categorical=` or `include=`."


@dataclass
class Draft:
    """`omissions` maps each column or time feature that was left out to the reason."""

    network: Network
    structure: str
    row_count: int
    sampled_row_count: int
    omissions: dict[str, str]
    variable_comments: dict[str, str]

    def write_toml(self, path: Path) -> None:
        comments = [
            f"Learned from {self.sampled_row_count:,} of {self.row_count:,} rows, with the structure {self.structure}.",
            "Edit the states and parents as you see fit. `streambn fit` or a coordinator then learns the CPDs.",
        ]
        if self.omissions:
            comments += ["", *describe_omissions(self.omissions)]
        with open_output_file(path, NetworkError) as file:
            file.write(format_toml(self.network, None, comments, self.variable_comments).encode())


def check_draft_path(path: Path) -> None:
    """Raise an error unless `Draft.write_toml` can write a file that reads back."""
    if path.suffix.lower() != ".toml":
        raise ParameterError(f"The output {path} must end in .toml, the only format that stores how columns are read.")
    check_output_path(path, NetworkError)


def describe_omissions(omissions: dict[str, str]) -> list[str]:
    """Return one line for each omission, up to a limit."""
    lines = [
        f"Left out {quote_text(name)}: {reason}." for name, reason in islice(omissions.items(), _MAX_LISTED_OMISSIONS)
    ]
    return lines if len(lines) == len(omissions) else [*lines, f"Left out {len(omissions) - len(lines):,} more."]


def create_draft(sample: Sample, options: LearnOptions, unobserved: Sequence[str]) -> Draft:
    """Learn a network from `sample`."""
    targets = [] if options.target is None else [options.target]
    sample.check_names([*options.include, *options.exclude, *options.categorical, *unobserved])
    if not sample.row_count:
        raise EventError("The input has no rows.")
    sample.check_names(targets)
    row_count, sampled_row_count, registry = sample.row_count, sample.compact_rows(), sample.registry
    target = options.target
    if targets and target not in registry.names:
        target = next((name for name in registry.names if fold_name(name) == fold_name(targets[0])), target)
    optional_names = registry.mark_absent_columns(unobserved)
    collector = _VariableCollector(sample, options, target)
    for name in registry.names:
        collector.add_column(name, name in optional_names)
    names = list(collector.states)
    if target is not None and collector.target_index is None:
        reason = collector.omissions.get(target, "it holds timestamps or objects")
        raise ParameterError(f"The column {quote_text(target)} cannot be the target: {reason}.")
    if not names:
        reasons = describe_omissions(collector.omissions)[:3]
        raise EventError(" ".join(["The input has no usable column.", *reasons, *([_KEEP_ADVICE] if reasons else [])]))
    check_limit(len(names), MAX_VARIABLES, "number of variables")

    structure = select_structure(options.structure, target is not None)
    state_counts = [len(states) for states in collector.states.values()]
    codes = np.stack(collector.codes, axis=1)
    arcs = learn_arcs(codes, state_counts, structure, collector.target_index)
    edges = [(names[parent], names[child]) for parent, child in arcs]
    network = Network(collector.states, edges=edges, settings=collector.settings)
    return Draft(network, structure, row_count, sampled_row_count, collector.omissions, collector.comments)


class _VariableCollector:
    """Turns columns into variables one at a time, keeping only their state codes."""

    def __init__(self, sample: Sample, options: LearnOptions, target: str | None) -> None:
        self.states: dict[str, list[str]] = {}
        self.settings: dict[str, VariableSettings] = {}
        self.codes: list[Codes] = []
        self.comments: dict[str, str] = {}
        self.omissions: dict[str, str] = {}
        self.target_index: int | None = None
        self._options = options
        self._sample = sample
        self._target = target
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
            if reason and name != self._target and fold_name(name) not in map(fold_name, options.include):
                self.omissions[name] = reason
                return
        dates = [token for token in values.values if kind is ColumnKind.TIMESTAMPS and not is_timestamp(token, True)]
        if 0 < len(dates) < len(values.values):
            self.omissions[self._reserve_name(name, "hour")] = (
                f"the value {quote_text(dates[0])} is a date without a time"
            )
        for variable in create_variables(name, values, kind, options):
            extract = variable.settings.extract
            variable_name = name
            if extract or name in registry.nested_names:
                variable_name = self._reserve_name(name, extract)
                variable.settings = structs.replace(variable.settings, column=name)
            if name == self._target and not extract:
                self.target_index = len(self.states)
            observed_states = {variable.states[code] for code in variable.codes.values()} - {variable.settings.missing}
            if extract and len(observed_states) == 1:
                self.omissions[variable_name] = f"the sample has only one {extract}, {observed_states.pop()}"
            else:
                self._add_variable(variable_name, variable, indices, tokens)

    def _reserve_name(self, column_name: str, extract: str | None) -> str:
        name = column_name.replace(".", "_") + (f"_{extract}" if extract else "")
        while fold_name(name) in self._folded_names:
            name += "_"
        self._folded_names.add(fold_name(name))
        return name

    def _add_variable(self, name: str, variable: Variable, indices: Codes, tokens: list[str]) -> None:
        self.states[name], self.settings[name] = variable.states, variable.settings
        dtype = select_integer_dtype(len(variable.states))
        self.codes.append(np.fromiter(map(variable.codes.__getitem__, tokens), dtype, len(tokens))[indices])
        if variable.comment:
            self.comments[name] = variable.comment
