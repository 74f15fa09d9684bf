import contextlib
import random
import shutil
import sqlite3

import numpy as np
import pytest

from streambn.errors import StorageError
from streambn.storage import (
    COMMIT_COUNT_NAME,
    DATABASE_NAME,
    FORMAT_VERSION,
    StateDirectory,
    pack_counts,
    unpack_counts,
)

ENTRIES = {"first": bytes(range(256)) * 40, "pa\udcffth": b"x"}


@pytest.fixture
def database_path(tmp_path):
    with contextlib.closing(StateDirectory(tmp_path, "site")) as directory:
        directory.commit_changes(("section", key, value) for key, value in ENTRIES.items())
    return tmp_path / DATABASE_NAME


def read_entries(path, kind="site"):
    with contextlib.closing(StateDirectory(path, kind)) as directory:
        return dict(directory.read_section("section", bytes))


@pytest.mark.parametrize("largest", [0, 255, 256, 2**32, 2**48])
def test_counts_round_trip(largest):
    assert unpack_counts(pack_counts(np.array([largest, 0, 1])), 3).tolist() == [largest, 0, 1]


def test_interrupted_commit_changes_nothing(database_path):
    def generate_changes():
        yield "section", "first", None
        raise OSError(28, "No space left on device")

    directory = StateDirectory(database_path.parent, "site")
    with contextlib.closing(directory), pytest.raises(StorageError, match="No space left"):
        directory.commit_changes(generate_changes())
    assert read_entries(database_path.parent) == ENTRIES


def test_directory_is_locked_until_closed(database_path):
    with contextlib.closing(StateDirectory(database_path.parent, "site")), pytest.raises(StorageError, match="locked"):
        read_entries(database_path.parent)
    assert read_entries(database_path.parent) == ENTRIES


def test_other_kind_and_newer_version_are_refused_untouched(database_path):
    with contextlib.closing(sqlite3.connect(database_path)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    contents = {path: path.read_bytes() for path in database_path.parent.iterdir()}
    with pytest.raises(StorageError, match="not the state directory of a coordinator"):
        read_entries(database_path.parent, "coordinator")
    with pytest.raises(StorageError, match=f"version {FORMAT_VERSION + 1}.*Upgrade"):
        read_entries(database_path.parent)
    assert {path: path.read_bytes() for path in database_path.parent.iterdir()} == contents


@pytest.mark.parametrize("size", [0, 50, 4096, 10_000])
def test_truncated_database_is_refused(database_path, size):
    database_path.write_bytes(database_path.read_bytes()[:size])
    with pytest.raises(StorageError, match="is corrupt"):
        read_entries(database_path.parent)


def test_flipped_bit_is_refused_or_harmless(database_path):
    content, rng, refusal_count = database_path.read_bytes(), random.Random(0), 0
    positions = [index for index, byte in enumerate(content) if byte]
    for position in positions[:150] + rng.sample(positions, 100):
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.randrange(8)
        database_path.write_bytes(damaged)
        try:
            assert read_entries(database_path.parent) == ENTRIES
        except StorageError:
            refusal_count += 1
    assert refusal_count > 100


@pytest.fixture(params=["site", "coordinator"])
def kind(request):
    return request.param


@pytest.fixture
def killed_path(tmp_path, kind):
    """Return a directory as a killed process leaves it, with one commit for each of `ENTRIES` in the log."""
    with contextlib.closing(StateDirectory(tmp_path / "running", kind)) as directory:
        for key, value in ENTRIES.items():
            directory.commit_changes([("section", key, value)])
        return shutil.copytree(directory.path, tmp_path / "killed")


@pytest.mark.parametrize("offset", [0, 20, 3000, -5000, -1, None])
def test_corrupt_or_deleted_log_is_refused_at_every_start(killed_path, kind, offset):
    log_path = killed_path / f"{DATABASE_NAME}-wal"
    content = bytearray(log_path.read_bytes())
    log_path.unlink()
    if offset is not None:
        content[offset] ^= 1
        log_path.write_bytes(content)
    for _ in range(2):
        with pytest.raises(StorageError, match=r"is corrupt: it has only [01] of its 2 commits"):
            read_entries(killed_path, kind)


@pytest.mark.parametrize("content", [b"", bytes(12), b"\xff" * 12])
def test_torn_commit_count_is_harmless(killed_path, kind, content):
    (killed_path / COMMIT_COUNT_NAME).write_bytes(content)
    assert read_entries(killed_path, kind) == ENTRIES


def test_commit_count_may_lag_after_a_crash(database_path):
    count_path = database_path.with_name(COMMIT_COUNT_NAME)
    earlier_content = count_path.read_bytes()
    with contextlib.closing(StateDirectory(database_path.parent, "site")) as directory:
        directory.commit_changes([("section", "last", b"y")])
    count_path.write_bytes(earlier_content)
    assert read_entries(database_path.parent) == ENTRIES | {"last": b"y"}


def test_deleted_database_is_refused(database_path):
    database_path.unlink()
    with pytest.raises(StorageError, match=r"is corrupt.*is missing"):
        read_entries(database_path.parent)


def test_commits_flush_the_drive_cache(database_path, monkeypatch):
    connection = sqlite3.connect(database_path)
    monkeypatch.setattr(sqlite3, "connect", lambda *arguments, **options: connection)
    with contextlib.closing(StateDirectory(database_path.parent, "site")):
        assert [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "fullfsync")] == [2, 1]


def test_file_in_place_of_the_directory_is_refused(database_path):
    with pytest.raises(StorageError, match="Cannot open the state directory"):
        read_entries(database_path)
