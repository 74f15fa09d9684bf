"""The command group. It imports a command's module only to run it, and turns errors into messages."""

import logging
import signal
import sys
from importlib import import_module
from typing import Any

import click

from streambn.cli.common.flags import FlagFormatter, convert_parameters_to_flags
from streambn.cli.common.signals import STOP_SIGNALS
from streambn.errors import ParameterError, StreambnError, format_suggestion

_INTERRUPTED_STATUS = 130
_COMMAND_SUMMARIES = {
    "simulate": "Run sites and a coordinator on sampled events; report traffic and error.",
    "coordinator": "Keep a network's CPDs current and answer queries.",
    "site": "Count events and report them to a coordinator.",
    "backfill": "Count stored history on Dask and deliver it as one closed site.",
    "query": "Ask for a probability or a distribution.",
    "status": "Show a coordinator's events, sites and traffic.",
    "export": "Write a coordinator's model, or its exact counts, to a file.",
    "history": "List or add records of the sites' exact counts.",
    "compare": "Show what changed in a time window, at a site, or between two count files.",
    "sites": "Retire or remove a site.",
    "backup": "Copy the state directory of a running coordinator or site.",
    "keys": "Create the keys that connections beyond loopback require.",
    "sample": "Write events sampled from a network.",
    "fit": "Learn the exact CPDs from files, without a coordinator.",
    "score": "Write each event's log-probability.",
    "detect": "Find anomalous events, each with a p-value and a reason.",
    "evaluate": "Show how well a model predicts held-out events.",
    "predict": "Write each event's most probable state of one variable.",
    "network": "Show, convert, learn or compare networks, or migrate to another.",
    "classifier": "Train a classifier on tables that stay at their sites, and apply it.",
    "aws": "Deploy a coordinator and sites to EC2, watch them, and remove them.",
}
_MODULE_BY_COMMAND = {
    "sites": "site_records",
    **{name: f"scoring.{name}" for name in ("score", "detect", "evaluate", "predict")},
    "network": "network.group",
    "classifier": "classifier.group",
    "aws": "aws.group",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_SUMMARIES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{format_suggestion(cmd_name, _COMMAND_SUMMARIES)}")
        module = import_module(f"streambn.cli.{_MODULE_BY_COMMAND.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, f"run_{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreambnError as error:
            failure = click.UsageError if isinstance(error, ParameterError) else click.ClickException
            raise failure(convert_parameters_to_flags(str(error))) from None
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            # Python would otherwise fail again at exit, on the output that is still buffered.
            sys.stdout = sys.stderr
            raise click.ClickException(f"{error.filename or 'Input or output failed'}: {error.strerror}.") from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED_STATUS)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="streambn", prog_name="streambn")
def run_cli() -> None:
    """Keep a Bayesian network current from event streams at many sites.

    NETWORK is a file or a bundled name: cancer, asia, alarm, hepar2, link or munin.
    """
    # Every stop signal then runs the same clean-up, such as deleting a half-written file.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    handler = logging.StreamHandler()
    handler.setFormatter(FlagFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("streambn").setLevel(logging.INFO)
