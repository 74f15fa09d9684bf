"""A network learned from a sample, with the notes that explain it to the person who edits it."""

import logging
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec import structs

from streambn.errors import EventError, NetworkError, ParameterError, quote_text
from streambn.limits import MAX_VARIABLES, check_limit
from streambn.network_learning.columns import Column, is_listed
from streambn.network_learning.kinds import ColumnKind, classify_column, describe_absent_hour, find_ambiguous_number
from streambn.network_learning.learning_options import LearnOptions
from streambn.network_learning.sample import Sample
from streambn.network_learning.tokens import count_values
from streambn.network_learning.variables import Variable, create_variables
from streambn.networks.counting.code_columns import select_integer_dtype
from streambn.networks.formats.output import check_output_path, open_output_file
from streambn.networks.formats.toml import format_toml
from streambn.networks.network import Codes, Network
from streambn.networks.states import fold_name
from streambn.networks.structure_learning import learn_arcs, select_structure
from streambn.networks.variable_settings import VariableSettings

logger = logging.getLogger(__name__)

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


def create_draft(sample: Sample, options: LearnOptions) -> Draft:
    """Learn a network from `sample`, which this empties."""
    row_count, sampled_row_count = sample.reservoir.offered_count, len(sample.reservoir)
    columns = sample.column_index.columns
    sample.column_index.finish_columns()
    if not row_count:
        raise EventError("The input has no rows.")
    target_index = sample.column_index.find_target()
    target = None if target_index is None else columns[target_index].name
    collector = _VariableCollector(options, row_count, target, columns)
    for column, tokens in zip(columns, sample.reservoir.drain_columns(len(columns)), strict=True):
        collector.add_column(column, tokens)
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

    def __init__(self, options: LearnOptions, row_count: int, target: str | None, columns: list[Column]) -> None:
        self.states: dict[str, list[str]] = {}
        self.settings: dict[str, VariableSettings] = {}
        self.codes: list[Codes] = []
        self.comments: dict[str, str] = {}
        self.omissions: dict[str, str] = {}
        self.target_index: int | None = None
        self._options = options
        self._row_count = row_count
        self._target = target
        self._folded_names = {fold_name(column.name) for column in columns}
        self._object_names = {column.name.rpartition(".")[0] for column in columns}

    def add_column(self, column: Column, tokens: list[str]) -> None:
        name, options = column.name, self._options
        values = count_values(tokens, has_gaps=column.is_optional_key)
        if column.has_collections and name in self._object_names and not values.values:
            return
        problem = "it holds lists or objects" if column.has_collections else column.problem
        if problem or not values.values:
            self.omissions[name] = problem or "it has no value in the sample"
            return
        is_requested = name == self._target or fold_name(name) in map(fold_name, options.include)
        kind = ColumnKind.CATEGORIES
        if not is_listed(name, options.categorical):
            verdict = classify_column(name, values, options, self._row_count)
            if verdict.objection and not is_requested:
                self.omissions[name] = verdict.objection
                return
            kind = verdict.kind
        if kind is ColumnKind.TIMESTAMPS and (reason := describe_absent_hour(values)):
            self.omissions[self._reserve_name(name, "hour")] = reason
        if column.has_semicolon_source and (number := find_ambiguous_number(values)):
            logger.warning(
                "The numbers in %s are ambiguous: %s is read as a decimal fraction. "
                "If the period separates thousands, remove it from the data.",
                quote_text(name),
                quote_text(number),
            )
        for variable in create_variables(name, values, kind, options):
            extract = variable.settings.extract
            variable_name = name
            if extract or column.is_nested:
                variable_name = self._reserve_name(name, extract)
                variable.settings = structs.replace(variable.settings, column=name)
            if name == self._target and not extract:
                self.target_index = len(self.states)
            observed_states = {variable.states[code] for code in variable.codes.values()} - {variable.settings.missing}
            if extract and len(observed_states) == 1:
                self.omissions[variable_name] = f"the sample has only one {extract}, {observed_states.pop()}"
            else:
                self._add_variable(variable_name, variable, tokens)

    def _reserve_name(self, column_name: str, extract: str | None) -> str:
        name = column_name.replace(".", "_") + (f"_{extract}" if extract else "")
        while fold_name(name) in self._folded_names:
            name += "_"
        self._folded_names.add(fold_name(name))
        return name

    def _add_variable(self, name: str, variable: Variable, tokens: list[str]) -> None:
        self.states[name], self.settings[name] = variable.states, variable.settings
        dtype = select_integer_dtype(len(variable.states))
        self.codes.append(np.fromiter(map(variable.codes.__getitem__, tokens), dtype, len(tokens)))
        if variable.comment:
            self.comments[name] = variable.comment
