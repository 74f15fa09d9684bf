import contextlib
import shutil
import signal
import sqlite3
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from streambn.backups import create_backup
from streambn.errors import StorageError
from streambn.storage import DATABASE_NAME, StateDirectory


def open_directory(path):
    return contextlib.closing(StateDirectory(path, "site"))


def list_names(path):
    return sorted(entry.name for entry in path.iterdir())


@pytest.fixture
def source(tmp_path):
    with open_directory(tmp_path / "state ?#%") as directory:
        directory.commit_changes([("section", "key", b"value" * 100)])
    return directory.path


def test_copies_during_commits_hold_one_commit_each(source, tmp_path):
    stop, committed_numbers = threading.Event(), []

    def commit_repeatedly():
        while not stop.is_set():
            number = len(committed_numbers)
            directory.commit_changes(("numbers", str(key), [number] * 3000) for key in range(20))
            committed_numbers.append(number)

    with open_directory(source) as directory:
        writer = threading.Thread(target=commit_repeatedly)
        writer.start()
        try:
            for index in range(15):
                min_number = len(committed_numbers) - 1
                create_backup(source, tmp_path / f"copy-{index}")
                with open_directory(tmp_path / f"copy-{index}") as copy:
                    [number] = {values[0] for _, values in copy.read_section("numbers", list[int])} or {-1}
                assert number >= min_number
        finally:
            stop.set()
            writer.join()
    assert len(committed_numbers) > 1


def test_other_files_are_copied_and_links_are_not_shared(source, tmp_path):
    (source / "notes").mkdir()
    (source / "notes/today").write_text("text")
    (tmp_path / "rows").write_text("row\n")
    (source / "rejected.jsonl").symlink_to(tmp_path / "rows")
    create_backup(source, copy := tmp_path / "new/copy")
    assert [(copy / name).read_text() for name in ("notes/today", "rejected.jsonl")] == ["text", "row\n"]
    assert not (copy / "rejected.jsonl").is_symlink()
    assert (list_names(copy.parent), copy.stat().st_mode & 0o777) == (["copy"], 0o700)


@pytest.mark.parametrize(
    ("state_dir", "output", "message"),
    [
        ("{}", "full", "overwrites nothing"),
        ("{}", "full/file", "exists"),
        ("{}", "{}/x", "inside"),
        ("no", "x", "has no"),
    ],
)
def test_refusal_changes_nothing(source, tmp_path, state_dir, output, message):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/file").write_text("kept")
    paths = sorted(tmp_path.rglob("*"))
    with pytest.raises(StorageError, match=message):
        create_backup(tmp_path / state_dir.format(source), tmp_path / output.format(source))
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "full/file").read_text()) == (paths, "kept")


@pytest.mark.parametrize("fault", ["checksum", "commits"])
def test_corrupt_directory_leaves_no_backup(source, tmp_path, fault):
    content = (source / DATABASE_NAME).read_bytes()
    with open_directory(source) as directory:
        directory.commit_changes([])
    if fault == "checksum":
        content = (source / DATABASE_NAME).read_bytes().replace(b"valuevalue", b"valuevalve")
    (source / DATABASE_NAME).write_bytes(content)
    with pytest.raises(StorageError, match=f"is corrupt.*{fault}"):
        create_backup(source, tmp_path / "copy")
    assert list_names(tmp_path) == [source.name]


def test_copy_of_a_backup_keeps_its_time_until_a_commit(source, tmp_path):
    earlier_time = datetime(2020, 1, 1, tzinfo=UTC)
    with open_directory(source) as directory:
        assert directory.backup_time is None
        directory.mark_backup(earlier_time)
        assert create_backup(source, tmp_path / "first") == earlier_time
        directory.commit_changes([])
        assert datetime.now(UTC) - create_backup(source, tmp_path / "second") < timedelta(minutes=1)


def test_backup_of_a_released_directory_keeps_its_format(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/format-1-half-life/coordinator", tmp_path / "state")
    create_backup(tmp_path / "state", tmp_path / "copy")
    with contextlib.closing(sqlite3.connect(tmp_path / "copy" / DATABASE_NAME)) as connection:
        assert connection.execute("PRAGMA user_version").fetchall() == [(1,)]


@pytest.mark.system
def test_services_start_on_backups_that_were_taken_while_they_ran(workspace):
    (workspace.directory / "coin.toml").write_text('[variables.coin]\nstates = ["heads", "tails"]\n')
    coordinator = workspace.start_coordinator("coin.toml")
    site = workspace.start("site", "-", "--name", "east", "--format", "csv", stdin=subprocess.PIPE)
    site.stdin.write(b"coin\n" + b"heads\n" * 50 + b"edge\n")
    site.stdin.flush()
    workspace.wait_for_event_count(50)
    workspace.run("history", "record")
    workspace.run("backup", "--state-dir", ".streambn/sites/east", "--output", "site-copy")
    output = workspace.run("backup", "--state-dir", ".streambn/coordinator", "--output", "copy").stdout
    backup_time = output.split()[-1].rstrip(".")
    assert "--output" in workspace.get_error("backup", "--state-dir", ".streambn/coordinator", "--output", "copy")
    assert workspace.get_json("status")["restored_time"] is None
    for process in site, coordinator:
        process.send_signal(signal.SIGKILL)

    coordinator = workspace.start_coordinator("coin.toml", "--state-dir", "copy")
    assert backup_time in coordinator.log_path.read_text()
    assert backup_time in workspace.run("status").stdout
    assert workspace.get_json("history", "list")["records"][-1]["event_count"] == 50
    workspace.run("site", "--name", "east", "--state-dir", "site-copy")
    status = workspace.get_json("status")
    assert (status["restored_time"], status["event_count"], status["rejected_count"]) == (backup_time, 50, 1)
    assert "edge" in (workspace.directory / "site-copy/rejected.jsonl").read_text()
