"""A consistent copy of a state directory, whether or not its service is running."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from streambn.errors import StorageError
from streambn.storage import COMMIT_COUNT_NAME, DATABASE_NAME, StateDirectory


def create_backup(state_dir: str | os.PathLike[str], output: str | os.PathLike[str]) -> datetime:
    """Copy `state_dir` to the new directory `output`, and return the time of the state that the copy holds.

    `output` appears only once the copy is complete, verified and on disk.
    """
    source, target = Path(state_dir).expanduser().resolve(), Path(output).expanduser().resolve()
    if not (source / DATABASE_NAME).is_file():
        raise StorageError(
            f"{source} has no {DATABASE_NAME}. Pass a coordinator's or site's directory as `state_dir=`."
        )
    if target.is_relative_to(source):
        raise StorageError(f"{target} is inside the state directory. Choose another `output=`.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise StorageError(f"{target} exists, and a backup overwrites nothing. Choose another `output=`.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".streambn-backup-", target.parent) as temporary_directory:
            copy = Path(temporary_directory, "copy")
            backup_time = _copy_directory(source, copy)
            # This fails if another process has filled `target` meanwhile.
            copy.rename(target)
        _sync_path(target.parent)
    except (OSError, sqlite3.Error, StorageError) as error:
        raise StorageError(f"The backup of {source} to {target} failed: {str(error).rstrip('.')}.") from None
    assert backup_time is not None
    return backup_time


def _copy_directory(source: Path, target: Path) -> datetime | None:
    """Copy the database first, so that the files to which it refers are at least as recent as it is."""
    target.mkdir(mode=0o700)
    has_database, start_time = (source / DATABASE_NAME).exists(), datetime.now(UTC)
    if has_database:
        _copy_database(source, target)
    for path in source.iterdir():
        if path.is_dir():
            _copy_directory(path, target / path.name)
        elif path.is_file() and not (has_database and path.name.startswith(DATABASE_NAME)):
            # The service may have renamed a temporary file since the listing.
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(path, target)
    backup_time = None
    if has_database:
        # Opening verifies every checksum and the commit count.
        with contextlib.closing(StateDirectory(target, None, is_logged=False)) as directory:
            backup_time = directory.mark_backup(start_time.replace(microsecond=0))
    for path in *target.iterdir(), target:
        _sync_path(path)
    return backup_time


def _copy_database(source: Path, target: Path) -> None:
    # A commit count that was read before the database cannot exceed the database's own, unless commits were lost.
    with contextlib.suppress(FileNotFoundError):
        shutil.copyfile(source / COMMIT_COUNT_NAME, target / COMMIT_COUNT_NAME)
    with (
        contextlib.closing(sqlite3.connect(f"{(source / DATABASE_NAME).as_uri()}?mode=ro", uri=True)) as reader,
        contextlib.closing(sqlite3.connect(target / DATABASE_NAME)) as writer,
    ):
        # `backup` would wait forever for a lock, whereas a query times out. The transaction blocks no commit.
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        reader.backup(writer)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
