"""`streambn classifier predict`."""

import click

from streambn.cli.classifier.learner_options import check_distinct_output
from streambn.cli.common.options import add_format_options, add_json_option
from streambn.cli.common.output import format_count, print_json
from streambn.errors import ParameterError
from streambn.tables.read_options import FORMATS, ReadOptions


@click.command("predict")
@click.argument("model_path", metavar="MODEL.json")
@click.argument("file")
@click.option("--output", "-o", default="-", metavar="FILE", help="The result file, or - for standard output.")
@click.option(
    "--output-format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The output's format, if its extension does not give it. Standard output defaults to CSV.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy an input column to the output. Repeatable.")
@add_format_options
@add_json_option
def run_predict(
    model_path: str,
    file: str,
    output: str,
    output_format: str | None,
    keep: tuple[str, ...],
    format: str | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Write the prediction for each row of FILE.

    The accuracy is printed if FILE has the target column. An invalid row gets a message in the column error, and the
    exit status is then 1.
    """
    from streambn.learners.loading import load_classifier
    from streambn.learners.prediction import RESULT_NAMES, PredictionBuilder
    from streambn.tables.output.results import check_kept_names
    from streambn.tables.output.writers import check_table_output, write_tables

    if as_json and output == "-":
        raise ParameterError("--json prints to standard output, so the predictions need --output FILE.")
    check_kept_names(keep, RESULT_NAMES)
    check_distinct_output(output, [model_path, file])
    output_format = check_table_output(output, output_format)
    builder = PredictionBuilder(load_classifier(model_path), keep, output_format)
    write_tables(builder.iterate_tables(file, ReadOptions(format, encoding)), output, output_format)
    accuracy = builder.correct_count / builder.labelled_count if builder.labelled_count else None
    if output != "-":
        click.echo(f"Wrote {format_count(builder.row_count, 'row')} to {output}.", err=True)
    if as_json:
        names = "row_count", "error_count", "labelled_count", "correct_count"
        print_json({name: getattr(builder, name) for name in names} | {"accuracy": accuracy})
    elif accuracy is not None:
        counts = f"{builder.correct_count:,} of {format_count(builder.labelled_count, 'row')}"
        click.echo(f"Accuracy: {accuracy:.4f} ({counts})", err=output == "-")
    if builder.error_count:
        raise click.ClickException(
            f"{builder.error_count:,} of {format_count(builder.row_count, 'row')} had an error; see the column "
            f"'error'. The first: {builder.first_error}"
        )
