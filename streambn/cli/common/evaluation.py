"""What the commands in `scoring` share: their options, and the loop from a source's rows to the output's."""

import os
import signal
import stat
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from streambn.cli.common.model_refresh import CurrentModel, open_model
from streambn.cli.common.options import add_client_options, add_selection_options, add_source_options, combine_options
from streambn.cli.common.output import format_count
from streambn.cli.common.signals import STOP_SIGNALS
from streambn.errors import NetworkError, ParameterError
from streambn.events.batches import group_rows
from streambn.events.context import EventContext
from streambn.events.encoder import EventEncoder, create_encoder
from streambn.events.pipeline import read_rows
from streambn.events.results import Task, build_results
from streambn.networks.network import Network
from streambn.networks.states import NameMatcher
from streambn.protocol.selections import SelectionOptions
from streambn.tables.output.results import ResultBuilder, check_kept_names
from streambn.tables.output.writers import check_table_output, write_tables
from streambn.tables.read_options import FORMATS, ReadOptions
from streambn.tables.sources.interruption import request_stop
from streambn.tables.sources.validation import check_sources
from streambn.tables.values import fold_name

_Command = TypeVar("_Command", bound=Callable[..., Any])


def add_model_options(command: _Command) -> _Command:
    """Add SOURCE, and the options that say how to read it and where the model comes from."""
    return combine_options(
        click.argument("source"),
        click.option("--network", metavar="NETWORK", help="Use this network's own CPDs instead of a coordinator's."),
        add_source_options,
        add_selection_options,
        add_client_options,
    )(command)


def add_evaluation_options(command: _Command) -> _Command:
    return combine_options(
        click.option("--output", "-o", default="-", metavar="FILE", help="The result file, or - for standard output."),
        click.option(
            "--output-format",
            type=click.Choice(FORMATS, case_sensitive=False),
            help="The output's format, if its extension does not give it. Standard output defaults to CSV.",
        ),
        click.option("--keep", multiple=True, metavar="COLUMN", help="Copy an input column to the output. Repeatable."),
        click.option("--follow", is_flag=True, help="Keep reading, and refresh the model, until SIGINT or SIGTERM."),
        add_model_options,
    )(command)


def write_results(
    create_task: Callable[[Network], Task],
    filter_column: str | None = None,
    *,
    source: str,
    network: str | None,
    output: str,
    output_format: str | None,
    keep: tuple[str, ...],
    follow: bool,
    format: str | None,
    encoding: str,
    unobserved: tuple[str, ...],
    selection: SelectionOptions,
    **connection: Any,
) -> None:
    """Write a task's results for the rows of `source`, except those that are false in `filter_column`."""
    options = ReadOptions(format, encoding, unobserved, follow)
    check_sources([source], options)
    _check_distinct_output(source, output)
    output_format = check_table_output(output, output_format, follow)
    stop = threading.Event()
    with open_model(network, follow, stop, connection, selection) as current:
        # One for each version of the network.
        tasks: list[Task] = []

        def start_task(version: CurrentModel) -> tuple[Task, EventEncoder]:
            structure = version.model.network
            tasks.append(task := create_task(structure))
            if task.names != tasks[0].names:
                raise NetworkError("A migration has changed the columns of the output. Run the command again.")
            check_kept_names(keep, list(map(fold_name, task.names)))
            return task, create_encoder(structure, version.source_rules.convert_options(options), task.target, keep)

        task, encoder = start_task(current)
        context, builder = EventContext(encoder, options), ResultBuilder(keep, output_format)
        if follow:
            _stop_on_signal(stop)
        with closing(_generate_tables(context, source, stop, current, task, start_task, builder)) as tables:
            filtered_tables = (_filter_rows(table, filter_column) for table in tables)
            write_tables(filtered_tables, output, output_format, is_live=follow)
    if output != "-" and filter_column is None:
        click.echo(f"Wrote {format_count(builder.row_count, 'row')} to {output}.", err=True)
    for summary in filter(None, (task.get_summary() for task in tasks)):
        click.echo(summary, err=True)
    if current.error:
        raise current.error
    if builder.error_count:
        raise click.ClickException(
            f"{builder.error_count:,} of {format_count(builder.row_count, 'row')} had an error; see the column "
            f"'error'. The first: {builder.first_error}"
        )


def _filter_rows(table: Any, column: str | None) -> Any:
    """Keep the rows that are true in `column`, and those with an error, where it is null."""
    return table if column is None else table.filter(table[column].fill_null(True))


def match_target(network: Network, target: str) -> int:
    """Return the variable named `target`, or else the only one whose `column` setting is `target`."""
    matcher = NameMatcher(network)
    names = [
        name
        for name, settings in network.settings.items()
        if settings.column and fold_name(settings.column) == fold_name(target)
    ]
    return matcher.match_variable(names[0] if len(names) == 1 and not matcher.find_variables(target) else target)


def _generate_tables(
    context: EventContext,
    source: str,
    stop: threading.Event,
    current: CurrentModel,
    task: Task,
    start_task: Callable[[CurrentModel], tuple[Task, EventEncoder]],
    builder: ResultBuilder,
) -> Generator[Any, None, None]:
    """Yield at least one table. When following, the first may be empty, so that the header is not delayed."""
    has_table = False
    with closing(read_rows(context, [source], stop)) as chunks:
        for group in group_rows(chunks, context.encoder.network, is_live=context.options.follow):
            if group or (context.options.follow and not has_table):
                has_table = True
                yield build_results(builder, context.encoder, task, current.evaluators, group)
            if current.successor and context.is_encoder_replaceable:
                current = current.get_latest()
                task, encoder = start_task(current)
                context.replace_encoder(encoder)
    if not has_table:
        yield build_results(builder, context.encoder, task, current.evaluators, [])


def _stop_on_signal(stop: threading.Event) -> None:
    """Let the first stop signal set `stop`, and a second one interrupt the command."""
    request_stop.set(stop)

    def handle_first_signal(*_: object) -> None:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.default_int_handler)
        stop.set()

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_first_signal)


def _check_distinct_output(source: str, output: str) -> None:
    """Raise `ParameterError` if the output would overwrite the source, or be read as a part of it."""
    if "-" not in (source, output) and Path(os.path.realpath(source)) in Path(os.path.realpath(output)).parents:
        raise ParameterError(f"--output {output} is inside the source {source}, so it would be read as events.")
    with suppress(OSError):
        source_status = os.fstat(0) if source == "-" else Path(source).stat()
        output_status = os.fstat(1) if output == "-" else Path(output).stat()
        if stat.S_ISREG(source_status.st_mode) and os.path.samestat(source_status, output_status):
            raise ParameterError("The output is the same file as the source. Name another file with --output.")
