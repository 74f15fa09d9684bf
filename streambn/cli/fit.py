"""`streambn fit`."""

from typing import Any

import click

from streambn.cli.common.options import add_duplicates_option, add_prior_options, add_source_options
from streambn.cli.common.output import format_count
from streambn.estimator import Estimator
from streambn.networks.formats.files import check_network_output_path


@click.command("fit")
@click.argument("network")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--output", "-o", required=True, metavar="FILE", help="The network file. Its extension picks the format.")
@add_prior_options
@add_duplicates_option
@add_source_options
def run_fit(network: str, sources: tuple[str, ...], output: str, **options: Any) -> None:
    """Learn NETWORK's exact CPDs from each SOURCE, without a coordinator.

    A SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input.

    The first invalid row stops the command, and so does a file that repeats another. Nothing is written then.
    """
    check_network_output_path(output)
    estimator = Estimator(network, **options)
    estimator.add_events(list(sources))
    if not estimator.event_count:
        raise click.ClickException(f"There are no events in {', '.join(sources)}, so {output} was not written.")
    estimator.get_model().save(output)
    click.echo(f"Wrote {output} from {format_count(estimator.event_count, 'event')}.")
