import gzip
import hashlib
import os
import random
import shutil
from itertools import islice

import msgpack
import pyarrow.parquet
import pytest
import xxhash

from streambn.errors import SourceError, StorageError
from streambn.tables import parquet, text_reader
from streambn.tables.sources import text
from tests.events.reference import HEADER, Store, append_text, draw_events, format_rows
from tests.tracking.logs import LARGE_EVENT_COUNT, Log, list_seeds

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
        if len(batches) < batch_count or not any(batch.positions for batch in batches):
            return


@pytest.mark.parametrize("seed", list_seeds(30))
@pytest.mark.usefixtures("small_batches")
def test_random_schedule_counts_every_event_once(tmp_path, store, monkeypatch, seed):
    monkeypatch.setattr(text, "CHUNK_SIZE", 6000)
    rng = random.Random(seed)
    log = Log(tmp_path, rng, has_ids=seed % 3 < 2)
    for _ in range(6):
        log.append_events(rng.choice([1, 1, 2, 30, LARGE_EVENT_COUNT]))
        read_with_crashes(store, rng, tmp_path if seed % 2 else log.path)
        store.assert_counts(log.events)
        for _ in range(rng.randint(1, 3)):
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


def test_declared_copies_that_grow_in_turns_are_counted_once(tmp_path, store):
    for name, event_count in [("a.csv", 500), ("b.csv", 700), ("a.csv", 600), ("a.csv", 900), ("b.csv", 1000)]:
        write_events(tmp_path / name, EVENTS[:event_count])
        store.read_sources(tmp_path, duplicates="skip" if event_count == 700 else None)
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress((tmp_path / "b.csv").read_bytes().replace(b"\n", b"\r\n")))
    store.read_sources(tmp_path, duplicates="skip").assert_counts(EVENTS[:1000])
    assert not any(batch.positions for batch in store.create_batches([tmp_path]))


def encode_format_1_position(path, lineage, is_rotated=False):
    data = path.read_bytes()
    digest = hashlib.sha256(data[: len(HEADER) + 4096]).digest()[:16]
    fields = [len(data), xxhash.xxh3_64_intdigest(data), len(HEADER), digest, False, 0, is_rotated, b"sample", ""]
    return msgpack.packb([bytes(path), lineage, *fields])


@pytest.mark.parametrize("event_count", [3, 500])
def test_positions_of_format_1_resume(tmp_path, store, event_count):
    events = EVENTS[:event_count]
    for name, lineage in [("app.csv", b"a"), ("copy.csv", b"a"), ("log.csv", b"b"), ("old.csv", b"c")]:
        path = write_events(tmp_path / name, events if lineage == b"a" else EVENTS[lineage[0] :][:event_count])
        store.positions[str(path)] = encode_format_1_position(path, lineage, is_rotated=name == "old.csv")
    append_text(tmp_path / "app.csv", format_rows(EVENTS[1000:1002]))
    append_text(tmp_path / "copy.csv", format_rows(EVENTS[1000:1001]))
    append_text(tmp_path / "log.csv", format_rows(EVENTS[1002:1003]))
    (tmp_path / "log.csv").rename(tmp_path / "log.csv.1")
    write_events(tmp_path / "log.csv", EVENTS[1003:1004])
    write_events(tmp_path / "old.csv", EVENTS[1004:1005])
    store.read_sources(tmp_path).read_sources(tmp_path).assert_counts(EVENTS[1000:1005])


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


def test_large_copy_of_a_file_that_was_small_is_compared_with_all_of_it(tmp_path, store):
    store.read_sources(write_events(tmp_path / "z.csv", EVENTS[:3]))
    write_events(tmp_path / "z.csv", EVENTS)
    write_events(tmp_path / "a.csv", EVENTS[:700])
    store.read_sources(tmp_path, duplicates="skip").assert_counts(EVENTS)


def test_small_position_follows_its_file_past_a_large_one_with_the_same_first_row(tmp_path, store):
    write_events(tmp_path / "a.csv.1", EVENTS[:1])
    store.read_sources(tmp_path / "a.csv.1", write_events(tmp_path / "a.csv", EVENTS))
    (tmp_path / "a.csv.1").rename(tmp_path / "a.csv.2")
    (tmp_path / "a.csv").rename(tmp_path / "a.csv.1")
    store.read_sources(tmp_path).assert_counts(EVENTS + EVENTS[:1])


@pytest.mark.usefixtures("small_batches")
def test_parquet_file_is_counted_once_or_refused(tmp_path, store, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 200)
    table = pyarrow.Table.from_pylist([{"id": index} | event for index, event in enumerate(EVENTS)])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    shutil.copy(tmp_path / "a.parquet", tmp_path / "b.parquet")
    read_with_crashes(store, random.Random(1), tmp_path, duplicates="skip")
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


def test_files_that_share_their_beginning_are_not_compared_in_pairs(tmp_path, store, monkeypatch):
    for index in range(100):
        write_events(tmp_path / f"{index}.csv", EVENTS[:200] + EVENTS[200 + index :][: 200 - index])
    read_bytes, calls = os.pread, []
    monkeypatch.setattr(os, "pread", lambda *arguments: calls.append(arguments) or read_bytes(*arguments))
    assert store.read_sources(tmp_path).event_count == sum(range(301, 401))
    assert len(calls) < 60 * 100


def test_corrupt_position_is_a_clear_error(tmp_path, store):
    store.positions["/a.csv"] = b"\x01"
    with pytest.raises(StorageError, match="corrupt"):
        store.read_sources(write_events(tmp_path / "a.csv", EVENTS[:1]))
