"""Formatting of results and progress."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

if TYPE_CHECKING:
    from rich.progress import ProgressColumn


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value))


def escape_text(text: str) -> str:
    """Return a user's name in a form that cannot control the terminal."""
    return text if text.isprintable() else repr(text)


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun.

    >>> format_count(1, "site"), format_count(1200, "event")
    ('1 site', '1,200 events')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_table(rows: Sequence[Sequence[str]], text_column_count: int = 1) -> None:
    """Print aligned columns: the first `text_column_count` to the left, and the rest to the right."""
    escaped_rows = [[escape_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        cells = (
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        click.echo("  ".join(cells).rstrip())


@contextlib.contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the completed count. It draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed: None
        return
    from rich.progress import TextColumn

    with draw_progress_bar(description, TextColumn("{task.completed:,} of {task.total:,} events"), total) as update_bar:
        yield lambda completed: update_bar(completed, total)


@contextlib.contextmanager
def draw_progress_bar(
    description: str, amount_column: "ProgressColumn", total: int | None
) -> Iterator[Callable[[int, int], None]]:
    """Draw a transient bar on standard error. Yield a function that takes the completed and the total amount."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = description, BarColumn(), amount_column, TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)
