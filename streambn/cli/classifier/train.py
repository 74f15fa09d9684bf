"""`streambn classifier train`, which has a subcommand for each algorithm."""

import inspect
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streambn.cli.classifier.learner_options import (
    add_transport_options,
    check_distinct_output,
    create_learner_options,
)
from streambn.cli.common.options import (
    add_duplicates_option,
    add_format_options,
    add_json_option,
    create_columns_option,
)
from streambn.cli.common.output import format_count, print_json, print_table
from streambn.errors import ParameterError
from streambn.learners.errors import ModelFileError
from streambn.learners.registry import LEARNER_MODULES, create_learner, get_learner_type
from streambn.learners.table_options import DEFAULT_BINS, TableOptions
from streambn.limits import MAX_SITES
from streambn.tables.read_options import ReadOptions

if TYPE_CHECKING:
    from streambn.learners.report import TrainingReport

logger = logging.getLogger(__name__)


class _AlgorithmGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(LEARNER_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if ctx.resilient_parsing and cmd_name not in LEARNER_MODULES:
            return None
        learner_type = get_learner_type(cmd_name)
        description = inspect.getdoc(learner_type) or ""
        return click.Command(
            cmd_name,
            callback=_train_classifier.callback,
            params=[*_train_classifier.params, *create_learner_options(learner_type.options_type)],
            help=f"{description}\n\n{inspect.cleandoc(_train_classifier.help or '')}",
            short_help=description.partition("\n")[0],
        )


@click.group("train", cls=_AlgorithmGroup, subcommand_metavar="ALGORITHM FILE... --target COLUMN --output MODEL.json")
def run_train() -> None:
    """Train a model with local or remote workers.

    `streambn classifier train ALGORITHM --help` lists an algorithm's options.
    """


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--target", required=True, metavar="COLUMN", help="The column to be predicted.")
@click.option("--output", "-o", required=True, type=Path, metavar="MODEL.json", help="The model file to write.")
@click.option("--id-column", metavar="COLUMN", help="The tables hold different columns of the rows with these ids.")
@create_columns_option("--categorical", "Treat these columns as categories, even if they are numbers or identifiers.")
@create_columns_option("--exclude", "Ignore these columns.")
@click.option("--bins", default=DEFAULT_BINS, help="The maximum number of bins, where numbers are binned.")
@add_format_options
@add_duplicates_option
@click.option("--bind", metavar="ENDPOINT", help="Wait here for remote workers, instead of reading files.")
@click.option("--workers", type=click.IntRange(1, MAX_SITES), metavar="N", help="The number of remote workers.")
@add_transport_options
@add_json_option
def _train_classifier(
    files: tuple[str, ...],
    target: str,
    output: Path,
    id_column: str | None,
    categorical: tuple[str, ...],
    exclude: tuple[str, ...],
    bins: int,
    format: str | None,
    encoding: str,
    duplicates: str | None,
    bind: str | None,
    workers: int | None,
    keys: str | None,
    timeout: float,
    start_timeout: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Each FILE gets its own worker process. With --bind and --workers, each site runs `streambn classifier worker`."""
    from streambn.learners.training import run_training
    from streambn.learners.transport.processes import accept_remote_workers, start_local_workers
    from streambn.tables.output.files import check_output_path

    command = click.get_current_context().command
    learner = create_learner(command.name or "", options)
    table_options = TableOptions(target, id_column, categorical, exclude, bins)
    table_options.check_learner(learner)
    if bind is not None and workers is not None and not files:
        connection = accept_remote_workers(bind, keys, workers, timeout, start_timeout)
    elif files and bind is None and workers is None:
        if len(sources := list(dict.fromkeys(files))) < len(files):
            logger.warning("A file is listed more than once. Its rows are counted once.")
        connection = start_local_workers(
            sources, ReadOptions(format, encoding, duplicates=duplicates), timeout, start_timeout
        )
    else:
        raise ParameterError("Pass either one or more files, or both --bind ENDPOINT and --workers N.")
    option_paths = [options.get(parameter.name or "") for parameter in command.params if parameter.metavar == "FILE"]
    check_distinct_output(output, [*files, *filter(None, option_paths)])
    check_output_path(output, ModelFileError)
    with connection as rounds:
        model = run_training(rounds, learner, table_options)
        model.save(output)
    assert model.report is not None
    _print_report(model.report, output, as_json)


def _print_report(report: "TrainingReport", output: Path, as_json: bool) -> None:
    fields = {name: getattr(report, name) for name in report.__struct_fields__ if name != "details"}
    if as_json:
        print_json(fields | report.details)
        return
    rows, workers = format_count(report.row_count, "row"), format_count(report.worker_count, "worker")
    click.echo(f"Wrote {output}: {report.algorithm} from {rows} at {workers}.")
    print_table(
        [
            ["", "training", "shipping the data"],
            ["round_count", f"{report.round_count:,}", "1"],
            ["bytes_up", f"{report.bytes_up:,}", f"{report.data_bytes:,}"],
            ["bytes_down", f"{report.bytes_down:,}", "0"],
            ["rows_sent", f"{report.rows_sent:,}", f"{report.row_count:,}"],
            *(
                [name, f"{value:.6g}" if isinstance(value, float) else str(value), ""]
                for name, value in report.details.items()
            ),
        ]
    )
