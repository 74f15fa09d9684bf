"""The `--http` options of `coordinator` and `simulate`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streambn.cli.common.options import combine_options
from streambn.coordinator.dashboard.settings import TOKEN_VARIABLE, HttpSettings, read_token

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def add_http_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options. The command receives them as one argument, `http`, which is an `HttpSettings` or None."""

    @functools.wraps(command)
    def run_command(
        http: str | None, http_token_file: Path | None, http_cert: Path | None, http_key: Path | None, **options: Any
    ) -> None:
        settings = None
        if http is not None:
            settings = HttpSettings(
                http, token=read_token(http_token_file), certificate=http_cert, private_key=http_key
            )
        elif http_token_file or http_cert or http_key:
            raise click.UsageError("--http-token-file, --http-cert and --http-key require --http.")
        command(http=settings, **options)

    return combine_options(
        click.option(
            "--http",
            metavar="HOST:PORT",
            help="Serve the dashboard, metrics and JSON queries. A host other than loopback requires a token and TLS.",
        ),
        click.option(
            "--http-token-file", type=_FILE, help=f"A file with the bearer token. The default is ${TOKEN_VARIABLE}."
        ),
        click.option("--http-cert", type=_FILE, help="The TLS certificate chain, in PEM format."),
        click.option("--http-key", type=_FILE, help="The TLS private key, unless --http-cert contains it."),
    )(run_command)
