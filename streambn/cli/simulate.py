"""`streambn simulate`."""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click
from msgspec.structs import asdict

from streambn.cli.common.http_options import add_http_options
from streambn.cli.common.options import add_accuracy_options, add_json_option
from streambn.cli.common.output import format_count, print_json, print_table, show_progress
from streambn.cli.common.running import run_service, run_until_signal
from streambn.coordinator.dashboard.settings import HttpSettings
from streambn.model import load_model
from streambn.simulation.in_process import simulate_in_process
from streambn.simulation.metrics import QUERY_COUNT, Measurement
from streambn.simulation.processes import create_coordinator, run_site_processes, simulate_with_processes
from streambn.simulation.scenario import Scenario

_POSITIVE_INTEGER = click.IntRange(min=1)


def _parse_counts(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(","))) if text else ()
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of event counts, such as 5000,50000.") from None


@click.command("simulate")
@click.argument("network")
@click.option("--sites", "site_count", type=_POSITIVE_INTEGER, default=4, help="The number of sites.")
@click.option("--events", "event_count", type=_POSITIVE_INTEGER, default=1_000_000, help="The number of events.")
@click.option(
    "--batch-size", type=_POSITIVE_INTEGER, default=100, help="A site flushes after this many of its own events."
)
@click.option("--skew", default=0.0, metavar="S", help="Site j receives a share proportional to 1 / j**S.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed of the events.")
@click.option("--in-process", is_flag=True, help="Use no sockets or processes. The seed then fixes every message.")
@click.option(
    "--report-at",
    "report_counts",
    callback=_parse_counts,
    metavar="N[,N]...",
    help="Also measure at these event counts.",
)
@click.option(
    "--drift-at", "drift_count", type=_POSITIVE_INTEGER, metavar="N", help="Redraw the true CPDs after N events."
)
@click.option(
    "--half-life",
    type=_POSITIVE_INTEGER,
    metavar="N",
    help="Halve an event's weight after N more events. Implies --in-process.",
)
@add_accuracy_options
@add_json_option
@add_http_options
def run_simulate(network: str, in_process: bool, as_json: bool, http: HttpSettings | None, **options: Any) -> None:
    """Sample events from NETWORK, feed them through sites to a coordinator, and report traffic and error."""
    logging.getLogger("streambn").setLevel(logging.WARNING)
    logging.getLogger("streambn.coordinator.dashboard").setLevel(logging.INFO)
    scenario = Scenario(load_model(network), **options)
    in_process = in_process or scenario.half_life is not None
    print_results = partial(_print_results, network, scenario, in_process=in_process, as_json=as_json)
    if http is not None:
        if in_process:
            raise click.UsageError(
                "--http cannot be combined with --in-process, or with --half-life, which implies it."
            )
        run_service(_simulate_with_dashboard(scenario, http, print_results))
        return
    with show_progress("Simulating", scenario.event_count) as report_progress:
        if in_process:
            measurements = simulate_in_process(scenario, report_progress)
        else:
            measurements = run_service(simulate_with_processes(scenario, report_progress))
    print_results(measurements)


async def _simulate_with_dashboard(
    scenario: Scenario, http: HttpSettings, print_results: Callable[[list[Measurement]], None]
) -> None:
    async with create_coordinator(scenario, http) as coordinator:
        with show_progress("Simulating", scenario.event_count) as report_progress:
            measurements = await run_site_processes(scenario, coordinator, report_progress)
        print_results(measurements)
        _end_standard_output()
        click.echo(f"\nThe simulation has finished. Serving {coordinator.http_url} until Ctrl-C.", err=True)
        await run_until_signal(coordinator.serve_forever())


def _end_standard_output() -> None:
    """Give the reader of a pipe its end of file. `sys.stdout.close` would leave the descriptor open."""
    sys.stdout.flush()
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, sys.stdout.fileno())
    os.close(null_descriptor)


def _print_results(
    network: str, scenario: Scenario, measurements: list[Measurement], *, in_process: bool, as_json: bool
) -> None:
    if as_json:
        reports = [report for report in measurements if report.event_count in scenario.report_counts]
        print_json(asdict(measurements[-1]) | ({"reports": reports} if reports else {}))
        return
    mode = "in one process" if in_process else "as processes over ZeroMQ"
    click.echo(
        f"{network}: {format_count(scenario.truth.network.variable_count, 'variable')}, "
        f"{format_count(scenario.site_count, 'site')} {mode}, "
        f"a flush every {format_count(scenario.batch_size, 'event')}, allocation {scenario.allocation}"
    )
    if scenario.drift_count:
        click.echo(f"The true CPDs are redrawn after {format_count(scenario.drift_count, 'event')}.")
    if scenario.half_life:
        click.echo(f"The half-life is {scenario.half_life:,} events, and the exact model is weighted.")
    click.echo()
    _print_measurements(scenario, measurements)


def _print_measurements(scenario: Scenario, measurements: list[Measurement]) -> None:
    variable_count = scenario.truth.network.variable_count

    def compare_updates(m: Measurement, exact_updates: int) -> str:
        return f"{(m.updates_up + m.updates_down) / exact_updates:.1%} of {exact_updates:,}"

    formatters: dict[str, Callable[[Measurement], str]] = {
        "Events": lambda m: f"{m.event_count:,}",
        "Events per second": lambda m: f"{m.events_per_second:,.0f}",
        "": lambda m: "",
        "Updates, up and down": lambda m: f"{m.updates_up + m.updates_down:,}",
        "  against exact counting of each event": lambda m: compare_updates(m, variable_count * m.event_count),
        "  against exact counting of each flush": lambda m: compare_updates(m, m.exact_updates),
        "Bytes, up and down": lambda m: f"{m.bytes_up + m.bytes_down:,}",
        "Frames": lambda m: f"{m.frame_count:,}",
        " ": lambda m: "",
        f"Log error of {QUERY_COUNT:,} joint queries": lambda m: "",
        f"  largest, against epsilon = {scenario.epsilon:g}": lambda m: (
            f"{m.max_log_error:.4f} ({'within' if m.max_log_error <= scenario.epsilon else 'above'})"
        ),
        "  mean, to the exact model": lambda m: f"{m.mean_log_error:.4f}",
        "  mean, to the true network": lambda m: (
            "-" if m.mean_log_error_to_truth is None else f"{m.mean_log_error_to_truth:.4f}"
        ),
    }
    if any(measurement.unseen_query_count for measurement in measurements):
        formatters["  left out, as both models give 0"] = lambda m: f"{m.unseen_query_count:,}"
    print_table([[label, *map(format_value, measurements)] for label, format_value in formatters.items()])
