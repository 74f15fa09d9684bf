"""`streambn predict`."""

from typing import Any

import click

from streambn.cli.common.evaluation import add_evaluation_options, match_target, write_results
from streambn.events.results import PredictTask


@click.command("predict")
@click.option("--target", required=True, metavar="VAR", help="The variable to predict. Its column is ignored.")
@click.option("--probabilities", is_flag=True, help="Add a column probability_STATE for each state of the target.")
@add_evaluation_options
def run_predict(target: str, probabilities: bool, **options: Any) -> None:
    """Write the most probable state of --target for each row of SOURCE, as prediction and probability.

    SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input. An invalid
    row gets a message in the column error, and the exit status is then 1.
    """
    write_results(
        lambda network: PredictTask(network, match_target(network, target), has_probabilities=probabilities), **options
    )
