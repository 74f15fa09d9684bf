"""`streambn classifier worker`."""

import logging

import click

from streambn.cli.classifier.learner_options import add_transport_options
from streambn.cli.common.options import add_duplicates_option, add_format_options
from streambn.cli.common.output import format_count
from streambn.errors import ParameterError
from streambn.tables.read_options import ReadOptions

logger = logging.getLogger(__name__)


@click.command("worker")
@click.argument("file")
@click.option("--name", required=True, help="This worker's name. With --keys, it is the name of its key.")
@click.option("--connect", "endpoint", required=True, metavar="ENDPOINT", help="The driver's --bind endpoint.")
@click.option("--allow-rows", is_flag=True, help="Permit algorithms that send rows or row-level values to the driver.")
@add_format_options
@add_duplicates_option
@add_transport_options
def run_worker(
    file: str,
    name: str,
    endpoint: str,
    allow_rows: bool,
    format: str | None,
    encoding: str,
    duplicates: str | None,
    keys: str | None,
    timeout: float,
    start_timeout: float,
) -> None:
    """Serve FILE to one run of `classifier train --bind`."""
    from streambn.cli.common.running import run_service
    from streambn.learners.schema.conversion import read_table
    from streambn.learners.session import WorkerSession
    from streambn.learners.transport.frames import MAX_NAME_LENGTH
    from streambn.learners.transport.worker import Worker
    from streambn.protocol.endpoints import resolve_endpoint

    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ParameterError(f"--name must have 1 to {MAX_NAME_LENGTH} printable characters.")
    endpoint = resolve_endpoint(endpoint, is_bind=False, has_keys=keys is not None)
    # The table is read first, so that a message that quotes the file never reaches the driver.
    table = read_table(file, ReadOptions(format, encoding, duplicates=duplicates))
    logger.info("Read %s. Connecting to %s.", format_count(table.row_count, "row"), endpoint)
    session = WorkerSession(table, allow_rows)
    del table
    run_service(Worker(name, lambda: session, timeout, start_timeout).serve_driver(endpoint, keys))
    logger.info("The model is complete. This worker sent %s.", format_count(session.rows_sent, "row"))
