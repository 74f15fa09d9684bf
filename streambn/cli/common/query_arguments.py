"""The terms of `streambn query`. Both names and states may contain "=", so the network's variables decide the split."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import click


class QueryArguments(NamedTuple):
    terms: tuple[str, ...]
    is_all: bool
    is_most_probable: bool
    given: tuple[str, ...]
    given_any: tuple[str, ...]
    likelihood: tuple[str, ...]
    do: tuple[str, ...]

    def check_syntax(self) -> None:
        """Raise the usage errors that do not depend on the network."""
        if self.is_all and (self.terms or self.is_most_probable):
            raise click.UsageError("--all takes no VAR, and excludes --most-probable.")
        if not (self.terms or self.is_all or self.is_most_probable):
            raise click.UsageError("Name a VAR or VAR=STATE, or pass --all or --most-probable.")
        conditions = [*self.given, *self.given_any, *self.do, *(_split_weight(text)[0] for text in self.likelihood)]
        for term in conditions:
            _split_term(term, set())

    def parse_terms(
        self, variables: Iterable[str]
    ) -> tuple[dict[str, str] | str | list[str] | None, dict[str, Any], dict[str, str]]:
        """Return the subject, `given` and `do`."""
        names = {variable.casefold() for variable in variables}
        possible_states: dict[str, list[str]] = {}
        for variable, state in (_split_term(term, names) for term in self.given_any):
            possible_states.setdefault(variable, []).append(state)
        likelihoods: dict[str, dict[str, float]] = {}
        for term, weight in map(_split_weight, self.likelihood):
            variable, state = _split_term(term, names)
            if likelihoods.setdefault(variable, {}).setdefault(state, weight) is not weight:
                raise click.UsageError(f"--likelihood gives {term!r} twice.")
        given: dict[str, Any] = _parse_assignment(self.given, names)
        for variable, value in [*possible_states.items(), *likelihoods.items()]:
            if given.setdefault(variable, value) is not value:
                raise click.UsageError(f"Give {variable!r} with only one of --given, --given-any and --likelihood.")
        return self._parse_subject(names), given, _parse_assignment(self.do, names)

    def format_conditions(self) -> str:
        """Return the text that follows the event in P(...).

        >>> QueryArguments((), True, False, ("a=x",), ("b=x", "b=y"), (), ("c=x",)).format_conditions()
        ' | a=x, any(b=x, b=y), do(c=x)'
        """
        groups = {"any": self.given_any, "likelihood": self.likelihood, "do": self.do}
        conditions = [*self.given, *(f"{label}({', '.join(terms)})" for label, terms in groups.items() if terms)]
        return f" | {', '.join(conditions)}" if conditions else ""

    def _parse_subject(self, names: set[str]) -> dict[str, str] | str | list[str] | None:
        bare_terms = [
            term
            for term in self.terms
            if "=" not in term or (term.casefold() in names and not _find_separators(term, names))
        ]
        if len(bare_terms) == len(self.terms):
            return bare_terms[0] if len(bare_terms) == 1 and not self.is_most_probable else bare_terms or None
        if self.is_most_probable:
            raise click.UsageError("--most-probable takes bare variables. Pass evidence with --given.")
        if bare_terms:
            raise click.UsageError(
                f"Expected VAR=STATE, not {bare_terms[0]!r}. Give either only bare variables, with their evidence in "
                "--given, or only VAR=STATE."
            )
        return _parse_assignment(self.terms, names)


def _find_separators(term: str, folded_names: set[str]) -> list[int]:
    """Return the index of each "=" in `term` that follows a variable's name."""
    return [
        index for index, character in enumerate(term) if character == "=" and term[:index].casefold() in folded_names
    ]


def _split_term(term: str, folded_names: set[str]) -> tuple[str, str]:
    if "=" not in term:
        raise click.UsageError(f"Expected VAR=STATE, not {term!r}.")
    index = max(_find_separators(term, folded_names), default=term.index("="))
    return term[:index], term[index + 1 :]


def _split_weight(text: str) -> tuple[str, float]:
    term, _, weight = text.rpartition(":")
    try:
        return term, float(weight)
    except ValueError:
        raise click.UsageError(f"Expected VAR=STATE:WEIGHT with a number as the weight, not {text!r}.") from None


def _parse_assignment(terms: tuple[str, ...], folded_names: set[str]) -> dict[str, str]:
    assignment: dict[str, str] = {}
    for variable, state in (_split_term(term, folded_names) for term in terms):
        if assignment.setdefault(variable, state) != state:
            raise click.UsageError(
                f"Variable {variable!r} is given two states. Pass evidence with --given, and alternatives with "
                "--given-any."
            )
    return assignment
