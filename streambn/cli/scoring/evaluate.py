"""`streambn evaluate`."""

import threading
from typing import Any

import click

from streambn.cli.common.evaluation import add_model_options, match_target
from streambn.cli.common.model_refresh import open_model
from streambn.cli.common.output import escape_text, format_count, print_json, print_table
from streambn.events.encoder import create_encoder
from streambn.events.inputs import InputEncoder
from streambn.networks.held_out import Evaluation, Fit, HeldOutTotals
from streambn.protocol.selections import SelectionOptions
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.validation import check_sources


@click.command("evaluate")
@click.option("--target", metavar="VAR", help="Also predict this variable, and give the accuracy and the log loss.")
@click.option("--json", "is_json", is_flag=True, help="Print one JSON object.")
@add_model_options
def run_evaluate(
    source: str,
    target: str | None,
    is_json: bool,
    network: str | None,
    format: str | None,
    encoding: str,
    unobserved: tuple[str, ...],
    selection: SelectionOptions,
    **connection: Any,
) -> None:
    """Show how well the model predicts the held-out events in SOURCE, beside a model without arcs.

    SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input. The first
    invalid row stops the command.
    """
    options = ReadOptions(format, encoding, unobserved)
    check_sources([source], options)
    with open_model(network, False, threading.Event(), connection, selection) as current:
        structure, smoothed = current.evaluators.network, current.evaluators.smoothed
    totals = HeldOutTotals(structure, smoothed, None if target is None else match_target(structure, target))
    for codes in InputEncoder(
        create_encoder(structure, current.source_rules.convert_options(options)), options
    ).iterate_codes(source):
        totals.add_codes(codes)
    if totals.intractable_count:
        raise click.ClickException(
            f"Too many variables are missing for exact inference in {format_count(totals.intractable_count, 'row')}."
        )
    evaluation = totals.get_evaluation()
    if not evaluation.event_count:
        raise click.ClickException(f"There are no events in {source}.")
    (print_json if is_json else _print_evaluation)(evaluation)


def _print_evaluation(evaluation: Evaluation) -> None:
    rows = [_format_fit(name, fit) for name, fit in [*evaluation.variables.items(), ("(all)", evaluation)]]
    print_table([("variable", "events", "mean log-probability", "without arcs"), *rows])
    if fit := evaluation.target:
        click.echo(f"\nPredictions of {escape_text(fit.variable)} for {format_count(fit.event_count, 'event')}:")
        print_table(
            [
                ("", "accuracy", "log loss"),
                ("model", *_format_means(fit.accuracy, fit.log_loss)),
                (f"majority ({fit.majority_state})", *_format_means(fit.baseline_accuracy, fit.baseline_log_loss)),
            ]
        )


def _format_fit(name: str, fit: Fit) -> tuple[str, ...]:
    return name, f"{fit.event_count:,}", *_format_means(fit.log_probability, fit.baseline_log_probability)


def _format_means(*means: float | None) -> list[str]:
    return ["-" if mean is None else f"{mean:.4f}" for mean in means]
