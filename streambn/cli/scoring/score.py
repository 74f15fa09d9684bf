"""`streambn score`."""

from typing import Any

import click

from streambn.cli.common.evaluation import add_evaluation_options, write_results
from streambn.events.results import ScoreTask


@click.command("score")
@add_evaluation_options
def run_score(**options: Any) -> None:
    """Write log_probability and missing_count for each row of SOURCE, with missing variables summed out.

    SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input. An invalid
    row gets a message in the column error, and the exit status is then 1.
    """
    write_results(lambda network: ScoreTask(), **options)
