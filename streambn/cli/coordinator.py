"""`streambn coordinator`."""

import resource
import sys
from pathlib import Path
from typing import Any

import click

from streambn.cli.common.http_options import add_http_options
from streambn.cli.common.options import add_accuracy_options, add_keys_option, add_prior_options
from streambn.cli.common.running import run_service, run_until_signal
from streambn.coordinator.history.settings import DEFAULT_INTERVAL, DEFAULT_SIZE
from streambn.coordinator.service import Coordinator
from streambn.protocol.endpoints import DEFAULT_ENDPOINT

_THREAD_SWITCH_INTERVAL = 0.0002
_MAX_OPEN_FILES = 2**16


@click.command("coordinator")
@click.argument("network")
@click.option("--bind", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="Where to listen. Port 0 picks a free port.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(".streambn/coordinator"),
    help="Where the sites' records and the history are stored.",
)
@add_keys_option
@add_accuracy_options
@add_prior_options
@click.option(
    "--half-life",
    metavar="DURATION",
    help="Halve an event's weight after this time: seconds, or with a unit such as 90m, 6h or 7d.",
)
@click.option(
    "--history-interval",
    default=DEFAULT_INTERVAL,
    metavar="DURATION|off",
    help="How often to record every site's exact counts.",
)
@click.option("--history-size", default=DEFAULT_SIZE, metavar="SIZE", help="Thin the history further past this size.")
@add_http_options
def run_coordinator(network: str, **options: Any) -> None:
    """Keep NETWORK's CPDs current from its sites' reports, and answer queries, until SIGINT or SIGTERM."""
    # While a slow query runs in its thread, the event loop waits this long for the GIL after every system call.
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL)
    _raise_open_file_limit()

    async def serve_sites() -> None:
        async with Coordinator(network, **options) as coordinator:
            await run_until_signal(coordinator.serve_forever())

    run_service(serve_sites())


def _raise_open_file_limit() -> None:
    """Each site and client takes a file descriptor, and the usual soft limit is 1,024."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < min(hard_limit, _MAX_OPEN_FILES):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MAX_OPEN_FILES), hard_limit))
