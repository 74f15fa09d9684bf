"""The algorithms by name. A learner's module is imported only when it is used."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from streambn.errors import ParameterError, format_names, format_suggestion, quote_text

if TYPE_CHECKING:
    from streambn.learners.learner import Learner

LEARNER_MODULES = {
    "naive-bayes": "streambn.learners.naive_bayes.learner",
    "decision-tree": "streambn.learners.tree.learner",
    "avt-naive-bayes": "streambn.learners.avt.learner",
    "linear": "streambn.learners.linear.learner",
    "knn": "streambn.learners.knn.learner",
}


def get_learner_type(algorithm: str) -> "type[Learner[Any]]":
    """Return the `LEARNER` of the algorithm's module, or raise `ParameterError` if there is no such algorithm."""
    if algorithm not in LEARNER_MODULES:
        advice = format_suggestion(algorithm, LEARNER_MODULES) or f" Choose from {format_names(LEARNER_MODULES)}."
        raise ParameterError(f"There is no algorithm {quote_text(algorithm)}.{advice}")
    learner_type: type[Learner[Any]] = import_module(LEARNER_MODULES[algorithm]).LEARNER
    return learner_type


def create_learner(algorithm: str, options: Mapping[str, object]) -> "Learner[Any]":
    """Return a learner with validated options, or raise `ParameterError`."""
    learner_type = get_learner_type(algorithm)
    names = learner_type.options_type.__struct_fields__
    for name in options:
        if name not in names:
            raise ParameterError(f"{algorithm} has no option {quote_text(name)}.{format_suggestion(name, names)}")
    try:
        values = {name: _convert_option(value) for name, value in options.items()}
        return learner_type(msgspec.convert(values, learner_type.options_type))
    except msgspec.ValidationError as error:
        problem, _, name = str(error).removesuffix("`").partition(" - at `$.")
        subject = f"value for `{name}=`" if name else f"options for {algorithm}"
        raise ParameterError(f"Invalid {subject}: {problem.rstrip('.')}{'`' * (problem.count('`') % 2)}.") from None


def _convert_option(value: Any) -> object:
    """Return a path as a string, and a NumPy scalar as a Python one."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "shape", None) == () else value
