"""`streambn fit`."""

from typing import Any

import click

from streambn.cli.common.incomplete_option import add_incomplete_option
from streambn.cli.common.options import (
    add_duplicates_option,
    add_model_output_option,
    add_prior_options,
    add_source_options,
)
from streambn.cli.common.output import format_count
from streambn.count_files import check_model_output_path, is_count_file, save_counts
from streambn.estimator import Estimator


@click.command("fit")
@click.argument("network")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@add_model_output_option
@add_prior_options
@add_duplicates_option
@add_incomplete_option
@add_source_options
def run_fit(network: str, sources: tuple[str, ...], output: str, **options: Any) -> None:
    """Learn NETWORK's exact CPDs from each SOURCE, without a coordinator.

    A SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input. If
    NETWORK is a count file, the events are added to its counts.

    The first invalid row stops the command, and so does a file that repeats another. Nothing is written then.
    """
    check_model_output_path(output)
    estimator = Estimator(network, **options)
    initial_event_count = estimator.event_count
    estimator.add_events(list(sources))
    if estimator.event_count == initial_event_count:
        raise click.ClickException(f"There are no events in {', '.join(sources)}, so {output} was not written.")
    if is_count_file(output):
        save_counts(estimator.get_counts(), output)
    else:
        estimator.get_model().save(output)
    remark = f", of which {network} had {initial_event_count:,}" if initial_event_count else ""
    click.echo(f"Wrote {output} from {format_count(estimator.event_count, 'event')}{remark}.")
