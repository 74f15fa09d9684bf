"""`streambn backfill`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from streambn.backfill.cluster import DaskExecutor
from streambn.backfill.pipeline import ProgressCallback, list_stored_files
from streambn.backfill.service import count_on_cluster
from streambn.cli.common.options import add_json_option
from streambn.cli.common.output import draw_progress_bar
from streambn.cli.site import add_site_options, report_outcome, run_reading_phase
from streambn.sites.checkpoint import get_default_state_directory
from streambn.sites.service import Site
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.validation import check_sources

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 5.0


@click.command("backfill")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler. Without it, a local cluster starts.")
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", show_default="one per core", help="The local cluster's processes."
)
@add_site_options
@add_json_option
def run_backfill(
    sources: tuple[str, ...],
    scheduler: str | None,
    workers: int | None,
    name: str,
    state_dir: Path | None,
    rotated: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Count the stored events in each SOURCE on Dask, and deliver them to a coordinator as one closed site.

    A SOURCE is a file, a directory or s3://BUCKET/KEY-OR-PREFIX, which every worker must be able to read.
    Repeating the command counts only what is new.
    """
    site = Site(name=name, state_dir=state_dir or get_default_state_directory(name), **options)
    executor = DaskExecutor(scheduler, workers, options["timeout"])
    # Dask logs each connection, and a traceback for each problem that the executor reports as an error.
    dask_logger = logging.getLogger("distributed")
    dask_logger.handlers, dask_logger.propagate = [logging.NullHandler()], False
    read_options = ReadOptions(options["format"], options["encoding"], options["unobserved"], rotated=rotated)
    list_stored_files(sources, read_options)
    check_sources(sources, read_options)

    async def count_events() -> None:
        with _show_progress() as report_progress:
            await count_on_cluster(site, sources, executor, rotated=rotated, report_progress=report_progress)

    outcome = run_reading_phase(site, count_events)
    report_outcome(site, outcome, is_interrupted=not outcome.is_complete, as_json=as_json)


@contextmanager
def _show_progress() -> Iterator[ProgressCallback]:
    """Draw a bar if standard error is a terminal, and otherwise log a line at intervals."""
    if sys.stderr.isatty():
        from rich.progress import DownloadColumn

        with draw_progress_bar("Counting", DownloadColumn(), None) as update_bar:
            yield update_bar
        return
    next_log_time = 0.0

    def log_progress(done_size: int, total_size: int) -> None:
        nonlocal next_log_time
        if time.monotonic() >= next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            logger.info("Read %s of %s bytes.", f"{done_size:,}", f"{total_size:,}")

    yield log_progress
