"""`streambn site`, and what `streambn backfill` shares with it."""

import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from streambn.cli.common.incomplete_option import add_incomplete_option
from streambn.cli.common.options import (
    add_connection_options,
    add_duplicates_option,
    add_source_options,
    combine_options,
)
from streambn.cli.common.output import format_count, print_json
from streambn.cli.common.running import run_service, run_until_signal
from streambn.errors import ProtocolError, SourceError
from streambn.sites.checkpoint import get_default_state_directory, has_checkpoint
from streambn.sites.service import DEFAULT_CLOSE_TIMEOUT, Site
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.listing import classify_sources
from streambn.tables.sources.validation import check_sources

logger = logging.getLogger(__name__)

_Command = TypeVar("_Command", bound=Callable[..., Any])


class Outcome(NamedTuple):
    """What one run added to a site. Unless `is_complete`, a signal ended the reading."""

    new_event_count: int
    new_rejected_count: int
    is_complete: bool


def add_site_options(command: _Command) -> _Command:
    return combine_options(
        click.option("--name", required=True, help="The site's name, unique at its coordinator."),
        click.option(
            "--state-dir",
            type=click.Path(file_okay=False, path_type=Path),
            show_default=".streambn/sites/NAME",
            help="Where counts, source positions and rejected rows are stored.",
        ),
        click.option("--rotated", is_flag=True, help="Count a file whose counted bytes have changed as new events."),
        click.option("--replace", is_flag=True, help="Overwrite what the coordinator holds under this name."),
        click.option(
            "--close-timeout",
            default=DEFAULT_CLOSE_TIMEOUT,
            metavar="SECONDS",
            help="How long to wait for the final acknowledgement.",
        ),
        add_duplicates_option,
        add_incomplete_option,
        add_source_options,
        add_connection_options,
    )(command)


@click.command("site")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--follow", is_flag=True, help="Keep reading as files grow, until SIGINT or SIGTERM.")
@click.option(
    "--flush-interval",
    type=float,
    metavar="SECONDS",
    help="The minimum time between reports. By default, new combinations and rows after an idle time are reported "
    "within 0.1 s, and a steady stream every 5 s.",
)
@add_site_options
def run_site(
    sources: tuple[str, ...], name: str, state_dir: Path | None, follow: bool, rotated: bool, **options: Any
) -> None:
    """Count the events in each SOURCE and report them to a coordinator, which supplies the network.

    A SOURCE is a file, a directory, s3://BUCKET/KEY-OR-PREFIX, kafka://BROKERS/TOPIC, or - for standard input.
    Without one, the stored counts are delivered.
    """
    state_dir = state_dir or get_default_state_directory(name)
    site = Site(name=name, state_dir=state_dir, **options)
    check_sources(sources, ReadOptions(options["format"], options["encoding"], options["unobserved"], follow, rotated))
    if not sources and not has_checkpoint(state_dir):
        raise click.ClickException(
            f"There is no SOURCE, and {state_dir.absolute()} has no stored counts to deliver. Name a file, or - for "
            "standard input, or correct --name or --state-dir."
        )

    async def read_sources() -> None:
        logger.info("Site %r is reading %s.", name, format_count(len(sources), "source"))
        await site.read_sources(sources, follow=follow, rotated=rotated)

    outcome = run_reading_phase(site, read_sources if sources else None)
    # A signal is the normal way to end a followed source or a pipe.
    is_interrupted = not outcome.is_complete and not follow and len(classify_sources(sources).pipes) < len(sources)
    report_outcome(site, outcome, is_interrupted=is_interrupted, follow=follow)


def run_reading_phase(site: Site, read_sources: Callable[[], Coroutine[Any, Any, None]] | None) -> Outcome:
    """Open `site`, run `read_sources` until it ends or a signal arrives, and close `site`."""
    initial_totals: list[int] = []

    async def count_events() -> bool:
        async with site:
            initial_totals.extend([site.event_count, site.rejected_count])
            return read_sources is None or await run_until_signal(read_sources())

    try:
        is_complete = run_service(count_events())
    except (ProtocolError, SourceError):
        if initial_totals and (stored_count := site.event_count - initial_totals[0]):
            logger.warning("This run has stored %s. Do not send them again.", format_count(stored_count, "new event"))
        raise
    return Outcome(site.event_count - initial_totals[0], site.rejected_count - initial_totals[1], is_complete)


def report_outcome(
    site: Site, outcome: Outcome, *, is_interrupted: bool, follow: bool = False, as_json: bool = False
) -> None:
    """Print the totals, and raise the exception that gives the exit status."""
    if as_json:
        totals = {"name": site.name, "event_count": site.event_count, "rejected_count": site.rejected_count}
        print_json(totals | outcome._asdict())
    else:
        new_events = format_count(outcome.new_event_count, "new event")
        click.echo(f"Site {site.name!r} counted {new_events}, {site.event_count:,} in total.")
    if outcome.new_rejected_count:
        invalid_rows = format_count(outcome.new_rejected_count, "invalid row")
        message = f"Rejected {invalid_rows}. See {site.rejected_path}."
        if not follow and not is_interrupted:
            raise click.ClickException(message)
        logger.warning("%s", message)
    if is_interrupted:
        logger.warning("The sources were not read to their end. Run the same command to continue.")
        raise KeyboardInterrupt
