"""Atomic replacement of output files."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streambn.errors import StreambnError


@contextmanager
def convert_write_errors(path: Path | str, error_type: type[StreambnError]) -> Iterator[None]:
    """Raise an `OSError` as `error_type`. A broken pipe passes through, because a command ends silently on it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise error_type(f"Cannot write {path}: {error.strerror or error}.") from None


def _is_special_file(path: Path) -> bool:
    return path.exists() and not path.is_file()


def check_output_path(path: Path, error_type: type[StreambnError]) -> None:
    """Raise `error_type` if a file cannot be written at `path`."""
    with convert_write_errors(path, error_type):
        directory = Path(os.path.realpath(path)).parent
        if path.is_dir():
            raise error_type(f"Cannot write {path}: it is a directory.")
        if _is_special_file(path):
            return
        if not directory.is_dir():
            raise error_type(f"Cannot write {path}: the directory {directory} does not exist.")
        if not os.access(directory, os.W_OK | os.X_OK):
            raise error_type(f"Cannot write {path}: the directory {directory} is not writable.")


@contextmanager
def open_output_file(path: Path, error_type: type[StreambnError]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds. An `OSError` is raised as `error_type`.

    A symbolic link is followed, and a pipe or device is written directly.
    """
    check_output_path(path, error_type)
    with convert_write_errors(path, error_type):
        if _is_special_file(path):
            with path.open("wb") as file:
                yield file
            return
        destination = Path(os.path.realpath(path))
        temporary_path = destination.with_name(f".streambn-{secrets.token_hex(8)}.tmp")
        try:
            with temporary_path.open("xb") as file:
                if destination.exists():
                    shutil.copymode(destination, temporary_path)
                yield file
            temporary_path.replace(destination)
        finally:
            temporary_path.unlink(missing_ok=True)
