"""`streambn detect`."""

from typing import Any

import click

from streambn.cli.common.evaluation import add_evaluation_options, write_results
from streambn.events.results import DetectTask
from streambn.limits import DEFAULT_ALERT_RATE


@click.command("detect")
@click.option("--alert-rate", default=DEFAULT_ALERT_RATE, help="The share of the model's own events that are alerts.")
@click.option("--alerts-only", is_flag=True, help="Write only the anomalies, and the rows with an error.")
@click.option("--reasons", default=1, metavar="N", help="The number of variables to give as reasons.")
@add_evaluation_options
def run_detect(alert_rate: float, alerts_only: bool, reasons: int, **options: Any) -> None:
    """Write anomaly_score, p_value and is_anomaly for each row of SOURCE, with variable, state and expected_state.

    SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input. An invalid
    row gets a message in the column error, and the exit status is then 1.
    """
    write_results(
        lambda network: DetectTask(network, alert_rate, reasons), "is_anomaly" if alerts_only else None, **options
    )
