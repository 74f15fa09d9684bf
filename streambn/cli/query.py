"""`streambn query`."""

import math
from collections.abc import Iterable
from typing import Any

import click

from streambn.answers import Answer, BoundedProbability, Posterior
from streambn.cli.common.options import add_client_options, add_json_option
from streambn.cli.common.output import escape_text, format_count, print_json, print_table
from streambn.cli.common.running import call_coordinator
from streambn.client import Client
from streambn.errors import format_names

# Smaller probabilities are printed from their logarithms.
_MIN_PRINTED_FLOAT = 1e-300
_MIN_SUPPORT_COUNT = 30


@click.command("query")
@click.argument("terms", metavar="VAR=STATE...", nargs=-1, required=True)
@click.option("--given", multiple=True, metavar="VAR=STATE", help="Evidence. Repeat the option for each variable.")
@click.option("--network", metavar="NETWORK", help="Ask this network's own CPDs instead of a coordinator.")
@click.option("--exact", is_flag=True, help="First collect every open site's exact counts.")
@add_json_option
@add_client_options
def run_query(
    terms: tuple[str, ...], given: tuple[str, ...], network: str | None, exact: bool, as_json: bool, **connection: Any
) -> None:
    """Print the probability that every VAR has its STATE, or the distribution of one bare VAR.

    \b
    streambn query HR=HIGH CO=LOW
    streambn query HR --given BP=LOW --given CVP=HIGH
    """
    for term in (*terms, *given) if len(terms) > 1 else given:
        if "=" not in term:
            raise click.UsageError(
                f"Expected VAR=STATE, not {term!r}. A bare VAR must stand alone, with its evidence in --given."
            )

    async def send_query(client: Client) -> Answer | Posterior:
        status = await client.get_status()
        subject, evidence = _parse_query(terms, given, [variable.name for variable in status.variables])
        if isinstance(subject, str):
            return await client.get_posterior(subject, evidence, exact=exact)
        return await client.get_probability(subject, evidence, exact=exact)

    answer = call_coordinator(send_query, **connection) if network is None else _ask_file(network, terms, given)
    if exact and answer.epsilon != 0:
        click.echo("The answer is not exact, because a retired site never sent its exact counts.", err=True)
    if as_json:
        print_json(answer)
        return
    condition = f" | {', '.join(given)}" if given else ""
    if isinstance(answer, Answer):
        probabilities: dict[str, BoundedProbability] = {", ".join(terms): answer}
    else:
        probabilities = {f"{answer.variable}={state}": value for state, value in answer.distribution.items()}
    rows = [
        [
            f"P({escape_text(event + condition)})",
            f"= {_format_log(value.log_probability)}",
            _format_bounds(value, answer),
        ]
        for event, value in probabilities.items()
    ]
    if isinstance(answer, Answer):
        click.echo(" ".join(rows[0]).rstrip())
    else:
        print_table(rows, text_column_count=3)
    for remark in _list_remarks(answer, has_evidence=bool(given)):
        click.echo(remark)


def _parse_query(
    terms: tuple[str, ...], given: tuple[str, ...], variables: Iterable[str]
) -> tuple[str | dict[str, str], dict[str, str]]:
    """Return the subject and the evidence. Both names and states may contain "=", so `variables` decides the split."""
    names = {variable.casefold() for variable in variables}
    is_bare = "=" not in terms[0] or (terms[0].casefold() in names and not _find_separators(terms[0], names))
    subject = terms[0] if len(terms) == 1 and is_bare else _parse_assignment(terms, names)
    return subject, _parse_assignment(given, names)


def _find_separators(term: str, folded_names: set[str]) -> list[int]:
    """Return the index of each "=" in `term` that follows a variable's name."""
    return [
        index for index, character in enumerate(term) if character == "=" and term[:index].casefold() in folded_names
    ]


def _parse_assignment(terms: tuple[str, ...], folded_names: set[str]) -> dict[str, str]:
    assignment: dict[str, str] = {}
    for term in terms:
        index = max(_find_separators(term, folded_names), default=term.index("="))
        variable, state = term[:index], term[index + 1 :]
        if assignment.setdefault(variable, state) != state:
            raise click.UsageError(f"Variable {variable!r} is given two states. Pass evidence with --given.")
    return assignment


def _ask_file(network: str, terms: tuple[str, ...], given: tuple[str, ...]) -> Answer | Posterior:
    from streambn.model import load_model
    from streambn.queries import ModelView, QueryEngine

    model = load_model(network)
    engine = QueryEngine(model.network)
    query = engine.parse_query(*_parse_query(terms, given, model.network.variables))
    return engine.answer_query(query, ModelView(model.cpds))


def _format_log(log_probability: float | None) -> str:
    """Format a probability from its logarithm, so that one below the range of a float does not print as 0.

    >>> _format_log(math.log(0.25)), _format_log(-1000)
    ('0.25', '5.07596e-435')
    """
    if log_probability is None or log_probability > -700:
        return "0" if log_probability is None else f"{math.exp(log_probability):.6g}"
    exponent, fraction = divmod(log_probability / math.log(10), 1)
    return f"{10**fraction:.6g}e{exponent:.0f}"


def _format_bounds(value: BoundedProbability, answer: Answer | Posterior) -> str:
    if not answer.epsilon or value.log_probability is None:
        return ""
    if value.probability > _MIN_PRINTED_FLOAT:
        return f"[{value.lower:.6g}, {value.upper:.6g}]"
    lower, upper = value.log_probability - answer.epsilon, value.log_probability + answer.epsilon
    return f"[{_format_log(lower)}, {_format_log(upper)}]"


def _list_remarks(answer: Answer | Posterior, *, has_evidence: bool) -> list[str]:
    if answer.event_count is None or answer.support_count is None:
        return []
    events = format_count(answer.event_count, "event")
    is_weighted = answer.weighted_event_count is not None
    if is_weighted:
        events += f" weighted by age (total weight {answer.weighted_event_count:,.1f})"
    if not answer.event_count:
        remarks = ["No events have been reported, so this comes from the prior alone, or else is uniform."]
    elif answer.epsilon is None:
        sites = format_names(answer.awaited_sites)
        remarks = [f"From {events}. There are no bounds until these sites report again or are removed: {sites}."]
    elif answer.epsilon:
        remarks = [
            f"From {events}, with epsilon {answer.epsilon:g} and delta {answer.delta:g}.",
            "The bounds cover the tracking error only. They are not a confidence interval for the true probability.",
        ]
    else:
        remarks = [f"From the exact counts of {events}: no tracking error, but the usual sampling error."]
    if answer.event_count and answer.support_count < _MIN_SUPPORT_COUNT:
        noun = "weighted events" if is_weighted else "events"
        support = (
            f"About {answer.support_count:.3g} {noun} match the evidence" if has_evidence else f"There are few {noun}"
        )
        remarks.append(f"{support}, so this answer may be far from the true probability.")
    if answer.stale_sites:
        remarks.append(f"Recent events may be missing from the stale sites {format_names(answer.stale_sites)}.")
    return remarks
