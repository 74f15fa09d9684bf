import gzip
import os
import random
import threading
import time
from pathlib import Path

import pytest

from streambn.tables.tracking import following, holds
from tests.events.reference import HEADER, BackgroundReader, Store, append_text, draw_events, format_rows, wait_until
from tests.tracking.logs import LARGE_EVENT_COUNT, Log, list_seeds

EVENTS = draw_events(random.Random(1), 1000)


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(following, "_SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(holds, "STABLE_SECONDS", 0.3)


@pytest.fixture
def store():
    return Store(is_tracking=True)


def wait_for_settling():
    """Give the follower the time to count something that it should not."""
    time.sleep(0.2)


@pytest.mark.parametrize("seed", list_seeds(6))
def test_random_schedule_counts_every_event_once(tmp_path, store, seed):
    rng = random.Random(seed)
    log = Log(tmp_path, rng, has_ids=seed % 3 < 2)
    source = tmp_path if seed % 2 else log.path
    for _ in range(3):
        with BackgroundReader(store, source, follow=True) as reader:
            for _ in range(4):
                log.append_events(rng.choice([1, 30, LARGE_EVENT_COUNT]))
                reader.wait_for_events(len(log.events))
                log.append_events(rng.choice([0, 1, LARGE_EVENT_COUNT]))
                log.run_random_maintenance()
    with BackgroundReader(store, source, follow=True) as reader:
        reader.wait_for_events(len(log.events))
        wait_for_settling()
    store.assert_counts(log.events)
    assert store.rejected_rows == []


@pytest.mark.parametrize("event_count", [0, 3])
def test_copytruncate_between_two_reads_of_a_named_log_is_counted(tmp_path, store, event_count):
    """The log has no counted rows, or starts with them again, so only the rotated file shows the rotation."""
    path, stop = tmp_path / "a.csv", threading.Event()
    path.write_text(HEADER + format_rows(EVENTS[:event_count]))
    batches = store.create_batches([path], stop, follow=True)
    store.commit_batch(next(batches))
    wait_for_settling()
    (tmp_path / "a.csv.1").write_text(HEADER + format_rows(EVENTS[:5]))
    time.sleep(0.02)
    path.write_text(HEADER + format_rows(EVENTS[:4]))
    timer = threading.Timer(10, stop.set)
    timer.start()
    for batch in batches:
        store.commit_batch(batch)
        if store.event_count >= 9:
            stop.set()
    timer.cancel()
    store.assert_counts(EVENTS[:5] + EVENTS[:4])


@pytest.mark.parametrize("first_text", ["", HEADER])
def test_copytruncate_of_an_unread_log_between_two_listings_is_counted(tmp_path, store, monkeypatch, first_text):
    monkeypatch.setattr(following, "POLL_SECONDS", 1)
    path = tmp_path / "a.csv"
    path.write_text(first_text)
    with BackgroundReader(store, path, follow=True) as reader:
        wait_until(lambda: reader.commit_batches() or store.positions)
        wait_for_settling()
        (tmp_path / "a.csv.1").write_text(HEADER + format_rows(EVENTS[:5]))
        time.sleep(0.02)
        path.write_text(HEADER + format_rows(EVENTS[5:7]))
        reader.wait_for_events(7)
    store.assert_counts(EVENTS[:7])


def test_line_waits_for_its_line_break_across_a_restart(tmp_path, store):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + "no,light,5\nno,light,1")
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(1)
    with BackgroundReader(store, path, follow=True) as reader:
        append_text(path, "5\n")
        reader.wait_for_events(2)
    store.assert_counts([{"rain": "no", "traffic": "light", "delay": delay} for delay in ("[0,10)", "[10,60)")])


@pytest.mark.parametrize("rotated_name", ["a.csv.1", "yesterday.csv", ".elsewhere"])
@pytest.mark.parametrize("reads_directory", [False, True])
def test_renamed_file_is_read_until_its_writer_switches(tmp_path, store, rotated_name, reads_directory):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + format_rows(EVENTS[:1]))
    with BackgroundReader(store, tmp_path if reads_directory else path, follow=True) as reader:
        reader.wait_for_events(1)
        path.rename(tmp_path / rotated_name)
        path.touch()
        wait_for_settling()
        append_text(tmp_path / rotated_name, format_rows(EVENTS[1:3]).removesuffix("\n"))
        reader.wait_for_events(2)
        append_text(path, HEADER + format_rows(EVENTS[3:4]))
        reader.wait_for_events(4)
        wait_for_settling()
    store.read_sources(tmp_path).assert_counts(EVENTS[:4])


@pytest.mark.parametrize(("event_count", "new_event_count"), [(1, 1), (2 * LARGE_EVENT_COUNT, LARGE_EVENT_COUNT)])
def test_rotation_to_a_file_with_equal_rows_is_counted(tmp_path, store, event_count, new_event_count):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + format_rows(EVENTS[:1] * event_count))
    with BackgroundReader(store, tmp_path, follow=True) as reader:
        reader.wait_for_events(event_count)
        path.rename(tmp_path / "a.csv.1")
        path.write_text(HEADER + format_rows(EVENTS[:1] * new_event_count))
        reader.wait_for_events(event_count + new_event_count)
    store.read_sources(tmp_path).assert_counts(EVENTS[:1] * (event_count + new_event_count))


def overwrite_file(path, text):
    with path.open("r+") as file:
        file.write(text)


def save_by_rename(path, text):
    path.with_name("temporary").write_text(text)
    path.with_name("temporary").rename(path)


def save_after_backup(path, text):
    path.rename(path.with_name("a.csv~"))
    path.write_text(text)


def delete_and_create(path, text):
    path.unlink()
    path.write_text(text)


@pytest.mark.parametrize("save_file", [overwrite_file, save_by_rename, save_after_backup, delete_and_create])
def test_other_content_at_a_path_is_held_while_other_files_are_read(tmp_path, store, caplog, save_file):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + format_rows(EVENTS[:5]))
    with BackgroundReader(store, tmp_path, follow=True) as reader:
        reader.wait_for_events(5)
        save_file(path, HEADER + format_rows(EVENTS[5:50]))
        reader.wait_for_held_files(1)
        (tmp_path / "b.csv").write_text(HEADER + format_rows(EVENTS[50:60]))
        reader.wait_for_events(15)
    assert caplog.text.count(f"Held, not counted: {path}.") == 1
    with BackgroundReader(store, tmp_path, follow=True, rotated=True) as reader:
        reader.wait_for_events(60)
    store.assert_counts(EVENTS[:60])
    assert store.held_file_count == 0


@pytest.mark.parametrize("save_file", [Path.write_text, delete_and_create])
def test_file_that_stays_empty_is_rotated(tmp_path, store, save_file):
    path, text = tmp_path / "a.csv", HEADER + format_rows(EVENTS[:500])
    path.write_text(text)
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(500)
        save_file(path, "")
        wait_until(lambda: reader.commit_batches() or len(store.positions) == 2)
        append_text(path, text)
        reader.wait_for_events(1000)
    store.read_sources(path).assert_counts(EVENTS[:500] * 2)


def test_slow_copy_is_held_from_4_kib_until_it_diverges(tmp_path, store):
    (tmp_path / "a.csv").write_text(HEADER + format_rows(EVENTS[:600]))
    with BackgroundReader(store, tmp_path, follow=True) as reader:
        reader.wait_for_events(600)
        append_text(tmp_path / "b.csv", HEADER + format_rows(EVENTS[:10]))
        reader.wait_for_events(610)
        append_text(tmp_path / "b.csv", format_rows(EVENTS[10:]))
        reader.wait_for_held_files(1)
        assert store.event_count == 610
        append_text(tmp_path / "a.csv", format_rows(EVENTS[:1]))
        reader.wait_for_events(1601)
        reader.wait_for_held_files(0)
    store.assert_counts(EVENTS[:600] + EVENTS[:1] + EVENTS)


def test_replacement_by_a_longer_version_resumes(tmp_path, store):
    for event_count in (0, 5):
        (tmp_path / f".{event_count}").write_text(HEADER + format_rows(EVENTS[: event_count + 5]))
    (tmp_path / ".0").rename(tmp_path / "a.csv")
    with BackgroundReader(store, tmp_path, follow=True) as reader:
        reader.wait_for_events(5)
        (tmp_path / ".5").rename(tmp_path / "a.csv")
        reader.wait_for_events(10)
    store.assert_counts(EVENTS[:10])


def test_mirror_that_grows_with_its_original_is_counted_once(tmp_path, store):
    with BackgroundReader(store, tmp_path, follow=True, duplicates="skip") as reader:
        for start, stop in ((0, 500), (500, 600), (600, 1000)):
            for name in ("a.csv", "mirror.csv"):
                append_text(tmp_path / name, HEADER * (start == 0) + format_rows(EVENTS[start:stop]))
            reader.wait_for_events(stop)
            wait_for_settling()
    store.assert_counts(EVENTS)


def test_compressed_file_may_arrive_slowly(tmp_path, store, caplog):
    data = gzip.compress((HEADER + format_rows(EVENTS)).encode())
    with BackgroundReader(store, tmp_path, follow=True) as reader, (tmp_path / "a.csv.gz").open("wb", 0) as file:
        file.write(data[:-200])
        wait_until(lambda: "is truncated" in caplog.text)
        file.write(data[-200:])
        reader.wait_for_events(len(EVENTS))
    store.assert_counts(EVENTS)


def test_more_files_than_are_kept_open_and_a_pipe(tmp_path, store, monkeypatch):
    monkeypatch.setattr(following, "_MAX_OPEN_FILES", 3)
    os.mkfifo(tmp_path / "fifo")
    with BackgroundReader(store, tmp_path / "fifo", tmp_path, follow=True) as reader:
        for start in (0, 10):
            for index in range(10):
                append_text(tmp_path / f"{index}.csv", HEADER * (start == 0) + format_rows([EVENTS[start + index]]))
            reader.wait_for_events(start + 10)
        (tmp_path / "fifo").write_text(HEADER + format_rows(EVENTS[20:21]))
        reader.wait_for_events(21)
    store.assert_counts(EVENTS[:21])


def test_absent_json_key_is_reported_while_following(tmp_path, store, caplog):
    (tmp_path / "a.jsonl").write_text('{"rain": "no", "trafic": "light", "delay": 5}\n')
    with BackgroundReader(store, tmp_path, follow=True):
        wait_until(lambda: "misspelt as 'trafic'" in caplog.text)
    assert store.event_count == 1


@pytest.mark.parametrize(
    ("text", "is_counted_first", "warning_count"),
    [
        ("no,light,5", False, 1),
        ("no,light,5\nno,light,1", False, 1),
        ("no,light,5\n", False, 0),
        ("no,light,5\nno,light,1", True, 0),
    ],
)
def test_waiting_last_line_is_reported_once_at_stop(tmp_path, store, caplog, text, is_counted_first, warning_count):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + text)
    if is_counted_first:
        store.read_sources(path)
    with BackgroundReader(store, path, follow=True):
        wait_for_settling()
        assert "no line break" not in caplog.text
    assert caplog.text.count(f"The last line of {path} has no line break") == warning_count
