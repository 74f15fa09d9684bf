"""`streambn query`."""

import math
from collections.abc import Sequence
from typing import Any

import click

from streambn.answers import (
    Answer,
    AnswerContext,
    BoundedProbability,
    MostProbableAnswer,
    Posterior,
    QueryResult,
    describe_window,
)
from streambn.cli.common.options import add_client_options, add_json_option, add_selection_options
from streambn.cli.common.output import escape_text, format_count, print_json, print_table
from streambn.cli.common.query_arguments import QueryArguments
from streambn.cli.common.running import call_coordinator
from streambn.client import Client
from streambn.errors import format_names
from streambn.protocol.selections import SelectionOptions

_MIN_SUPPORT_COUNT = 30


@click.command("query")
@click.argument("terms", metavar="[VAR=STATE... | VAR...]", nargs=-1)
@click.option("--all", "is_all", is_flag=True, help="Print the distribution of every variable.")
@click.option(
    "--most-probable",
    "is_most_probable",
    is_flag=True,
    help="Print the jointly most probable states of the bare VARs, or of all variables.",
)
@click.option("--given", multiple=True, metavar="VAR=STATE", help="Evidence. Repeat the option for each variable.")
@click.option("--given-any", multiple=True, metavar="VAR=STATE", help="VAR has one of the states given this way.")
@click.option(
    "--likelihood",
    multiple=True,
    metavar="VAR=STATE:WEIGHT",
    help="Uncertain evidence. Repeat the option for each state; omitted states have the weight 0.",
)
@click.option("--do", multiple=True, metavar="VAR=STATE", help="An intervention. It needs causal arcs. Repeatable.")
@click.option("--network", metavar="NETWORK", help="Ask this network's own CPDs instead of a coordinator.")
@click.option("--exact", is_flag=True, help="First collect every open site's exact counts.")
@add_selection_options
@add_json_option
@add_client_options
def run_query(network: str | None, exact: bool, selection: SelectionOptions, as_json: bool, **options: Any) -> None:
    """Print the probability that every VAR has its STATE, or the distribution of each bare VAR.

    \b
    streambn query HR=HIGH CO=LOW
    streambn query HR --given BP=LOW --given CVP=HIGH
    streambn query --all --given-any HR=LOW --given-any HR=NORMAL
    streambn query --most-probable HR CO --do BP=LOW
    """
    arguments = QueryArguments(**{name: options.pop(name) for name in QueryArguments._fields})
    arguments.check_syntax()

    async def send_query(client: Client) -> QueryResult:
        names = [variable.name for variable in (await client.get_status()).variables]
        subject, given, do = arguments.parse_terms(names)
        if isinstance(subject, dict):
            return await client.get_probability(subject, given, do, exact=exact, **selection)
        if isinstance(subject, str):
            return await client.get_posterior(subject, given, do, exact=exact, **selection)
        if arguments.is_most_probable:
            return await client.get_most_probable(subject, given, do, exact=exact, **selection)
        return await client.get_marginals(given, do, variables=subject, exact=exact, **selection)

    result = call_coordinator(send_query, **options) if network is None else _ask_file(network, arguments)
    answers: list[Answer | Posterior] = [*result.values()] if isinstance(result, dict) else [result]
    if exact and any(answer.epsilon != 0 for answer in answers):
        click.echo("The answer is not exact, because a retired site never sent its exact counts.", err=True)
    if as_json:
        print_json(result)
    else:
        _print_answers(answers, arguments)


def _ask_file(network: str, arguments: QueryArguments) -> QueryResult:
    from streambn.model import load_model, read_source_counts
    from streambn.queries import ModelView, QueryEngine, create_count_view

    counts = read_source_counts(network)
    model = load_model(counts or network)
    engine = QueryEngine(model.network)
    terms = arguments.parse_terms(model.network.variables)
    query = engine.parse_query(*terms, is_most_probable=arguments.is_most_probable)
    return engine.answer_query(query, create_count_view(counts) if counts else ModelView(model.cpds))


def _print_answers(answers: list[Answer | Posterior], arguments: QueryArguments) -> None:
    condition, rows = arguments.format_conditions(), []
    for answer in answers:
        values: dict[str, BoundedProbability]
        if isinstance(answer, MostProbableAnswer):
            print_table([["Variable", "Most probable state"], *answer.assignment.items()], text_column_count=2)
            values = {"these states": answer}
        elif isinstance(answer, Answer):
            values = {", ".join(arguments.terms): answer}
        else:
            values = {f"{answer.variable}={state}": value for state, value in answer.distribution.items()}
        for event, value in values.items():
            label, probability = f"P({escape_text(event + condition)})", f"= {_format_log(value.log_probability)}"
            rows.append([label, probability, *_format_intervals(value, answer.epsilon)])
    if isinstance(answers[0], Answer):
        click.echo(" ".join(filter(None, rows[0])))
    else:
        print_table(rows, text_column_count=4)
    for remark in _list_remarks(answers, has_evidence=bool(condition)):
        click.echo(remark)


def _format_log(log_probability: float | None) -> str:
    """Format a probability from its logarithm, so that one below the range of a float does not print as 0.

    >>> _format_log(math.log(0.25)), _format_log(-1000)
    ('0.25', '5.07596e-435')
    """
    if log_probability is None or log_probability > -700:
        return "0" if log_probability is None else f"{math.exp(log_probability):.6g}"
    exponent, fraction = divmod(log_probability / math.log(10), 1)
    return f"{10**fraction:.6g}e{exponent:.0f}"


def _format_intervals(value: BoundedProbability, epsilon: float | None) -> tuple[str, str]:
    """Return the credible interval and the tracking bounds. Either may be empty."""
    interval = bounds = ""
    if value.credible_lower is not None and value.credible_upper is not None:
        interval = f"[{value.credible_lower:.6g}, {value.credible_upper:.6g}]"
    if epsilon and value.lower:
        bounds = f"tracking [{value.lower:.6g}, {value.upper:.6g}]"
    elif epsilon and (log_probability := value.log_probability):
        bounds = f"tracking [{_format_log(log_probability - epsilon)}, {_format_log(log_probability + epsilon)}]"
    return interval, bounds


def _list_remarks(answers: Sequence[AnswerContext], *, has_evidence: bool) -> list[str]:
    answer = max(answers, key=lambda answer: answer.epsilon or 0)
    if answer.event_count is None:
        return []
    events = format_count(answer.event_count, "event")
    if answer.window:
        events += f" {describe_window(answer.window)}"
    is_weighted = answer.weighted_event_count is not None
    if is_weighted:
        events += f" weighted by age (total weight {answer.weighted_event_count:,.1f})"
    remarks = ["The 95% credible intervals assume the network's structure, and include any tracking error."]
    if not answer.event_count:
        reason = f"There are {events}" if answer.window else "No events have been reported"
        remarks.append(f"{reason}, so this comes from the prior alone, or else is uniform.")
    elif answer.awaited_sites:
        sites = format_names(answer.awaited_sites)
        remarks.append(f"From {events}. There are no bounds until these sites report again or are removed: {sites}.")
    elif answer.epsilon:
        epsilon = f"{'at most ' * (len(answers) > 1)}{answer.epsilon:g}"
        remarks.append(
            f"From {events}. Exact counts would give a value within the tracking bounds, "
            f"with epsilon {epsilon} and delta {answer.delta:g}."
        )
    else:
        remarks.append(f"From {'' if answer.epsilon is None else 'the exact counts of '}{events}.")
    support_count = min(math.inf if other.support_count is None else other.support_count for other in answers)
    if answer.event_count and support_count < _MIN_SUPPORT_COUNT:
        noun = "weighted events" if is_weighted else "events"
        count = f"{support_count:.3g}"
        matches = f"{noun[:-1]} matches" if count == "1" else f"{noun} match"
        support = f"About {count} {matches} the evidence" if has_evidence else f"There are few {noun}"
        remarks.append(f"{support}, so this answer may be far from the true probability.")
    if answer.stale_sites and answer.window:
        remarks.append(f"Events of the sites {format_names(answer.stale_sites)} may be missing or counted late.")
    elif answer.stale_sites:
        remarks.append(f"Recent events may be missing from the stale sites {format_names(answer.stale_sites)}.")
    return remarks
