"""The options that the classifier commands share, and those that each algorithm declares."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec.inspect

from streambn.cli.common.options import add_keys_option, combine_options
from streambn.errors import ParameterError
from streambn.learners.table_options import DEFAULT_START_TIMEOUT, DEFAULT_TIMEOUT

_Command = TypeVar("_Command", bound=Callable[..., Any])

_CLICK_TYPES: dict[type, type] = {msgspec.inspect.IntType: int, msgspec.inspect.FloatType: float}


def add_transport_options(command: _Command) -> _Command:
    return combine_options(
        add_keys_option,
        click.option(
            "--timeout",
            default=DEFAULT_TIMEOUT,
            callback=_validate_duration,
            metavar="SECONDS",
            help="The time without a heartbeat after which a peer counts as dead. It does not limit computation.",
        ),
        click.option(
            "--start-timeout",
            default=DEFAULT_START_TIMEOUT,
            callback=_validate_duration,
            metavar="SECONDS",
            help="How long the driver and the workers wait for each other to start.",
        ),
    )(command)


def create_learner_options(options_type: type) -> list[click.Option]:
    """Return an option for each field of a `LearnerOptions` class."""
    struct_type = msgspec.inspect.type_info(options_type)
    assert isinstance(struct_type, msgspec.inspect.StructType)
    return [_create_option(field) for field in struct_type.fields]


def check_distinct_output(output: str | Path, inputs: Iterable[str | Path]) -> None:
    """Raise `ParameterError` if writing `output` would replace one of `inputs`, or add to one that is a directory."""
    for path in inputs if output != "-" else ():
        with suppress(OSError):
            if Path(os.path.realpath(path)) in Path(os.path.realpath(output)).parents or (
                Path(output).is_file() and Path(output).samefile(path)
            ):
                raise ParameterError(f"--output {output} would overwrite or alter the input {path}. Name another file.")


def _validate_duration(context: click.Context, parameter: click.Parameter, seconds: float) -> float:
    from streambn.protocol.dealer import validate_duration

    return validate_duration(parameter.opts[0], seconds)


def _create_option(field: msgspec.inspect.Field) -> click.Option:
    field_type, settings = field.type, dict[str, Any]()
    while isinstance(field_type, msgspec.inspect.Metadata | msgspec.inspect.UnionType):
        if isinstance(field_type, msgspec.inspect.UnionType):
            field_type = next(item for item in field_type.types if not isinstance(item, msgspec.inspect.NoneType))
        else:
            settings |= {"help": (field_type.extra_json_schema or {}).get("description"), **(field_type.extra or {})}
            field_type = field_type.type
    name = field.name.replace("_", "-")
    if isinstance(field_type, msgspec.inspect.BoolType):
        declaration = f"--{name}/--no-{name}" if field.default is not False else f"--{name}"
        return click.Option([declaration], is_flag=True, default=field.default, **settings)
    if isinstance(field_type, msgspec.inspect.LiteralType):
        settings["type"] = click.Choice(field_type.values, case_sensitive=False)
    else:
        settings["type"] = _CLICK_TYPES.get(type(field_type), str)
    return click.Option([f"--{name}"], default=field.default, **settings)
