"""Options that several commands share. Importing this module loads no numerical library."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from streambn.tables.read_options import DUPLICATES, FORMATS

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Decorator = Callable[[_Command], _Command]


def combine_options(*decorators: _Decorator[_Command]) -> _Decorator[_Command]:
    """Return one decorator that adds the options in the order given."""

    def decorate_command(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def _parse_prior(context: click.Context, parameter: click.Parameter, text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number nor 'auto'.") from None


def _split_names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def _parse_columns(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """Split each text like a CSV line, so that a name with a comma can be quoted."""
    from streambn.tables.csv.tokenizer import split_fields, unquote_field

    names = (unquote_field(field).strip() for text in texts for field in split_fields(text, ",") or [text])
    return tuple(filter(None, names))


def create_columns_option(name: str, description: str) -> Callable[[_Command], _Command]:
    """Return a decorator that adds a repeatable option whose value is a list of column names."""
    return click.option(name, multiple=True, callback=_parse_columns, metavar="COLUMN[,COLUMN]...", help=description)


def add_json_option(command: _Command) -> _Command:
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(command)


def add_model_output_option(command: _Command) -> _Command:
    description = "The network file, whose extension picks the format, or a count file (.parquet)."
    return click.option("--output", "-o", required=True, metavar="FILE", help=description)(command)


def add_keys_option(command: _Command) -> _Command:
    return click.option(
        "--keys",
        envvar="STREAMBN_KEYS",
        show_envvar=True,
        metavar="DIR",
        help="The key directory. An endpoint other than loopback or IPC requires it.",
    )(command)


def add_client_options(command: _Command) -> _Command:
    key_name_option = click.option(
        "--key-name",
        envvar="STREAMBN_KEY_NAME",
        show_envvar=True,
        metavar="NAME",
        help="The secret key to use, if the key directory has several.",
    )
    return add_connection_options(key_name_option(command))


def add_connection_options(command: _Command) -> _Command:
    from streambn.protocol.dealer import DEFAULT_TIMEOUT
    from streambn.protocol.endpoints import DEFAULT_ENDPOINT

    return combine_options(
        click.option(
            "--connect",
            "endpoint",
            default=DEFAULT_ENDPOINT,
            envvar="STREAMBN_CONNECT",
            show_envvar=True,
            metavar="ENDPOINT",
            help="The coordinator's endpoint.",
        ),
        click.option(
            "--timeout",
            default=DEFAULT_TIMEOUT,
            envvar="STREAMBN_TIMEOUT",
            show_envvar=True,
            metavar="SECONDS",
            help="How long to wait for the coordinator.",
        ),
        add_keys_option,
    )(command)


def add_selection_options(command: _Command) -> _Command:
    """Add --site, --since and --until. The command gets those that were given as one dict, `selection`."""

    @click.option("--site", multiple=True, metavar="NAME", help="Use only this site's events. Repeatable.")
    @click.option("--since", metavar="TIME", help="Use only events counted after TIME: ISO 8601, or an age such as 7d.")
    @click.option("--until", metavar="TIME", help="Use only events counted up to TIME.")
    @functools.wraps(command)
    def run_command(site: tuple[str, ...], since: str | None, until: str | None, **options: Any) -> None:
        values = {"site": site or None, "since": since, "until": until}
        selection = {name: value for name, value in values.items() if value is not None}
        if selection and options.get("network") is not None:
            raise click.UsageError("--site, --since and --until select from a coordinator, so they exclude --network.")
        command(selection=selection, **options)

    return cast(_Command, run_command)


def add_format_options(command: _Command) -> _Command:
    return combine_options(
        click.option(
            "--format",
            type=click.Choice(FORMATS, case_sensitive=False),
            help="The sources' format, if their names and first lines do not show it.",
        ),
        click.option("--encoding", default="utf-8", help="The sources' text encoding."),
    )(command)


def add_source_options(command: _Command) -> _Command:
    return combine_options(
        add_format_options,
        click.option(
            "--unobserved",
            multiple=True,
            callback=_split_names,
            metavar="VAR[,VAR]...",
            help="Variables that the sources may lack.",
        ),
    )(command)


def add_duplicates_option(command: _Command) -> _Command:
    return click.option(
        "--duplicates",
        type=click.Choice(DUPLICATES),
        help="For a file that repeats another: count all of it, or skip the shared bytes. By default it is held.",
    )(command)


def add_prior_options(command: _Command) -> _Command:
    return combine_options(
        click.option(
            "--prior",
            default="0",
            callback=_parse_prior,
            metavar="A|auto",
            help="The pseudo-count of every cell. 'auto' is 1/J for a variable with J states.",
        ),
        click.option(
            "--prior-events",
            default=0.0,
            metavar="N",
            help="Add N times the network file's own probability to every cell.",
        ),
    )(command)


def add_accuracy_options(command: _Command) -> _Command:
    from streambn.counters.allocations import ALLOCATION_NAMES, DEFAULT_ALLOCATION, DEFAULT_DELTA, DEFAULT_EPSILON

    return combine_options(
        click.option(
            "--allocation",
            type=click.Choice(ALLOCATION_NAMES, case_sensitive=False),
            default=DEFAULT_ALLOCATION,
            help="How the error bound is divided among the variables.",
        ),
        click.option("--epsilon", default=DEFAULT_EPSILON, help="The bound on a joint probability's log error."),
        click.option("--delta", default=DEFAULT_DELTA, help="The probability that one query exceeds the bound."),
    )(command)
