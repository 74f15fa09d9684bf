import gzip
import logging
import os
import random
import shutil
from itertools import islice

import pyarrow.parquet
import pytest

from streambn.errors import SourceError, StorageError
from streambn.events import parquet_rows as parquet
from streambn.tables import text_reader
from streambn.tables.sources import text
from tests.events.logs import LARGE_EVENT_COUNT, Log, list_seeds
from tests.events.reference import HEADER, Store, append_text, draw_events, format_rows

EVENTS = draw_events(random.Random(1), 1500)


def write_events(path, events):
    path.write_text(HEADER + format_rows(events))
    return path


@pytest.fixture
def store():
    return Store(is_tracking=True)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("streambn.events.batches._MAX_GROUP_SECONDS", 0)


def read_with_crashes(store, rng, *sources, **options):
    """Restart after every few batches, until a run ends by itself."""
    while True:
        batch_count = rng.randint(1, 3)
        run = store.create_batches(sources, **options)
        batches = list(islice(run, batch_count))
        run.close()
        for batch in batches:
            store.commit_batch(batch)
        if len(batches) < batch_count:
            return


@pytest.mark.parametrize("seed", list_seeds(30))
@pytest.mark.usefixtures("small_batches")
def test_random_schedule_counts_every_event_once(tmp_path, store, monkeypatch, seed):
    monkeypatch.setattr(text, "CHUNK_SIZE", 6000)
    rng = random.Random(seed)
    reads_directory = seed % 3 > 0
    log = Log(tmp_path, rng, has_ids=seed % 3 < 2)
    for _ in range(6):
        log.append_events(rng.choice([1, 1, 2, 30, LARGE_EVENT_COUNT]))
        read_with_crashes(store, rng, tmp_path if reads_directory else log.path, rotated=True)
        store.assert_counts(log.events)
        # A file source is traced through one rotation between two runs, and a directory through any number.
        for _ in range(rng.randint(1, 3) if reads_directory else 1):
            log.append_events(rng.choice([0, 1, LARGE_EVENT_COUNT]))
            log.run_random_maintenance()
    assert store.rejected_rows == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.usefixtures("small_batches")
def test_crashes_keep_line_numbers_and_rejections(tmp_path, store, monkeypatch, encoding):
    monkeypatch.setattr(text, "CHUNK_SIZE", 23)
    monkeypatch.setattr(text_reader, "MAX_RECORD_BYTES", 60)
    path = tmp_path / "events.csv"
    rows = f'no,light,5,"a\r\nb"\r\n\r\nbad\r\n{"x" * 200}\r\nno,light,5,"open\r\nno,light,5,\r\nno,light,5,\r\n'
    path.write_bytes(("Title\r\nrain,traffic,delay,note\r\n" + rows * 3 + "no,light,5,").encode(encoding))
    read_with_crashes(store, random.Random(1), path, encoding=encoding)
    assert store.event_count == 10
    assert store.rejected_lines == [line + 8 * repetition for repetition in range(3) for line in (6, 7, 8)]


def test_renamed_copied_and_compressed_files_recount_nothing(tmp_path, store, caplog):
    caplog.set_level(logging.INFO)
    store.read_sources(write_events(tmp_path / "a.csv", EVENTS[:500]))
    (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    append_text(tmp_path / "b.csv", format_rows(EVENTS[500:]))
    shutil.copy(tmp_path / "b.csv", tmp_path / "c.csv")
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress((tmp_path / "b.csv").read_bytes().replace(b"\n", b"\r\n")))
    store.read_sources(tmp_path).assert_counts(EVENTS)
    assert f"already counted as {tmp_path / 'a.csv'}" in caplog.text
    assert list(store.create_batches([tmp_path])) == []


def test_small_file_matches_only_its_own_path(tmp_path, store):
    store.read_sources(write_events(tmp_path / "day.csv", EVENTS[:3])).read_sources(tmp_path).assert_counts(EVENTS[:3])
    (tmp_path / "day.csv").rename(tmp_path / "day-2.csv")
    store.read_sources(tmp_path).assert_counts(EVENTS[:3] * 2)


@pytest.mark.parametrize("event_count", [3, 500])
def test_changed_file_is_refused_unless_rotated(tmp_path, store, event_count):
    path = write_events(tmp_path / "a.csv", EVENTS[:event_count])
    store.read_sources(path)
    write_events(path, EVENTS[event_count : 2 * event_count])
    with pytest.raises(SourceError, match=r"no longer starts with.*rotated=.*replace="):
        store.read_sources(path)
    store.read_sources(path, rotated=True).assert_counts(EVENTS[: 2 * event_count])


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_common_prefix_with_another_ending_is_refused(tmp_path, store, name):
    store.read_sources(write_events(tmp_path / "a.csv", EVENTS[:500]))
    with pytest.raises(SourceError, match=r"and then differs.*replace=.*rotated="):
        store.read_sources(write_events(tmp_path / name, EVENTS[:450] + EVENTS[600:]))
    store.assert_counts(EVENTS[:500])


def test_copy_that_diverges_after_its_position_is_refused(tmp_path, store):
    store.read_sources(write_events(tmp_path / "a.csv", EVENTS[:500]))
    store.read_sources(write_events(tmp_path / "b.csv", EVENTS[:700]))
    append_text(tmp_path / "a.csv", format_rows(EVENTS[700:800]))
    with pytest.raises(SourceError, match="and then differs"):
        store.read_sources(tmp_path)
    store.read_sources(tmp_path, rotated=True).read_sources(tmp_path).assert_counts(EVENTS[:800])


@pytest.mark.parametrize("rotated", [False, True])
def test_earlier_copy_is_skipped_if_the_original_proves_it(tmp_path, store, rotated):
    original_path = write_events(tmp_path / "a.csv", EVENTS)
    store.read_sources(original_path).read_sources(write_events(tmp_path / "b.csv", EVENTS[:500]), rotated=rotated)
    original_path.unlink()
    store.read_sources(tmp_path / "b.csv", rotated=rotated)
    with pytest.raises(SourceError, match="earlier copy"):
        store.read_sources(write_events(tmp_path / "c.csv", EVENTS[:600]), rotated=rotated)
    store.assert_counts(EVENTS)


@pytest.mark.parametrize(
    ("first_text", "second_text", "event_count", "reasons"),
    [
        ("no,light,1", "", 2, []),
        ("no,light,1", "\nno,light,2\nbad\n", 3, [(5, "field count")]),
        ("no,light,1", "5\nno,light,2\n", 3, [(3, "was counted when it had only 10 bytes")]),
        ("no,lig", "", 1, [(3, "field count")]),
        ("no,lig", "ht,1\n", 2, [(3, "field count")]),
    ],
)
def test_last_line_without_a_line_break(tmp_path, store, first_text, second_text, event_count, reasons):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + "no,light,1\n" + first_text)
    store.read_sources(path)
    append_text(path, second_text)
    store.read_sources(path).read_sources(path)
    store.assert_counts([{"rain": "no", "traffic": "light", "delay": "[0,10)"}] * event_count)
    assert store.rejected_lines == [line for line, _ in reasons]
    assert all(reason in row.reason for row, (_, reason) in zip(store.rejected_rows, reasons, strict=True))


def test_large_copy_of_a_file_that_was_small_resumes(tmp_path, store):
    store.read_sources(write_events(tmp_path / "z.csv", EVENTS[:3]))
    write_events(tmp_path / "z.csv", EVENTS)
    write_events(tmp_path / "a.csv", EVENTS[:700])
    store.read_sources(tmp_path).assert_counts(EVENTS)


def test_small_position_follows_its_file_past_a_large_one_with_the_same_first_row(tmp_path, store):
    write_events(tmp_path / "a.csv.1", EVENTS[:1])
    store.read_sources(tmp_path / "a.csv.1", write_events(tmp_path / "a.csv", EVENTS))
    (tmp_path / "a.csv.1").rename(tmp_path / "a.csv.2")
    (tmp_path / "a.csv").rename(tmp_path / "a.csv.1")
    store.read_sources(tmp_path, rotated=True).assert_counts(EVENTS + EVENTS[:1])


def test_rotated_file_that_was_never_seen_is_named(tmp_path, store, caplog):
    log = Log(tmp_path, random.Random(1))
    log.append_events(3)
    store.read_sources(log.path)
    for _ in range(2):
        log.rotate_file()
        log.append_events(3)
    store.read_sources(log.path, rotated=True)
    assert "were not counted: 'app.csv.1'." in caplog.text
    store.read_sources(tmp_path).assert_counts(log.events)


@pytest.mark.usefixtures("small_batches")
def test_parquet_file_is_counted_once_or_refused(tmp_path, store, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 200)
    table = pyarrow.Table.from_pylist([{"id": index} | event for index, event in enumerate(EVENTS)])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    shutil.copy(tmp_path / "a.parquet", tmp_path / "b.parquet")
    read_with_crashes(store, random.Random(1), tmp_path)
    store.assert_counts(EVENTS)
    pyarrow.parquet.write_table(pyarrow.concat_tables([table, table]), tmp_path / "a.parquet", len(table))
    with pytest.raises(SourceError, match="no longer starts with"):
        store.read_sources(tmp_path)


def test_reads_per_file_do_not_grow_with_the_file_count(tmp_path, store, monkeypatch):
    file_count = 150
    for index in range(file_count):
        name = f"app.csv-{index}" if index % 2 else f"part-{index}.csv"
        write_events(tmp_path / name, EVENTS[index : index + (LARGE_EVENT_COUNT if index % 3 == 0 else 5)])
    read_bytes, calls = os.pread, []
    monkeypatch.setattr(os, "pread", lambda *arguments: calls.append(arguments) or read_bytes(*arguments))
    event_count = store.read_sources(tmp_path).event_count
    assert store.read_sources(tmp_path).event_count == event_count == 50 * LARGE_EVENT_COUNT + 100 * 5
    assert len(calls) < 60 * file_count


def test_corrupt_position_is_a_clear_error(tmp_path, store):
    store.positions["/a.csv"] = b"\x01"
    with pytest.raises(StorageError, match="corrupt"):
        store.read_sources(write_events(tmp_path / "a.csv", EVENTS[:1]))


@pytest.mark.parametrize("event_count", [10, 12, 500])
def test_small_file_resumes_after_its_directory_is_moved(tmp_path, store, event_count):
    (tmp_path / "p").mkdir()
    store.read_sources(write_events(tmp_path / "p/s.csv", EVENTS[:10]))
    (tmp_path / "p").rename(tmp_path / "q")
    store.read_sources(write_events(tmp_path / "q/s.csv", EVENTS[:event_count])).assert_counts(EVENTS[:event_count])
    (tmp_path / "q").rename(tmp_path / "p")
    store.read_sources(tmp_path).assert_counts(EVENTS[:event_count])


@pytest.mark.parametrize("original_name", ["s.csv", "s.csv.1"])
def test_small_copy_of_an_existing_file_is_counted_with_a_warning(tmp_path, store, caplog, original_name):
    (tmp_path / "q").mkdir()
    store.read_sources(write_events(tmp_path / "s.csv", EVENTS[:10]))
    (tmp_path / "s.csv").rename(tmp_path / original_name)
    store.read_sources(write_events(tmp_path / "q/s.csv", EVENTS[:10])).read_sources(tmp_path)
    store.assert_counts(EVENTS[:10] * 2)
    assert caplog.text.count(f"equals {tmp_path / original_name}, which was already counted") == 1
