import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
import sys
import threading

import pyarrow
import pyarrow.parquet
import pytest

from streambn.errors import ParameterError, SourceError
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources.validation import check_sources
from tests.events.reference import HEADER, BackgroundReader, Store, draw_events, format_rows

EVENTS = draw_events(random.Random(1), 20_000)
CSV_BYTES = (HEADER + format_rows(EVENTS)).encode()
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compressed_file_with_two_members(tmp_path, extension):
    path = tmp_path / f"events.csv.{extension}"
    path.write_bytes(COMPRESSORS[extension](CSV_BYTES[:999]) + COMPRESSORS[extension](CSV_BYTES[999:]))
    Store().read_sources(path).assert_counts(EVENTS)


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_truncated_file_yields_its_whole_rows_and_then_fails(tmp_path, extension):
    path = tmp_path / f"events.csv.{extension}"
    path.write_bytes(COMPRESSORS[extension](CSV_BYTES)[:-2000])
    store = Store()
    with pytest.raises(SourceError, match="is truncated"):
        store.read_sources(path)
    assert store.event_count > 0
    assert store.rejected_rows == []
    store.assert_counts(EVENTS[: store.event_count])


@pytest.mark.parametrize("extension", [*COMPRESSORS, "parquet"])
def test_wrong_content_for_the_extension(tmp_path, extension):
    path = tmp_path / f"events.{extension}"
    path.write_bytes(CSV_BYTES)
    with pytest.raises(SourceError, match=path.name):
        Store().read_sources(path)


def test_undecodable_bytes_name_the_line_and_the_option(tmp_path):
    path = tmp_path / "events.csv"
    path.write_bytes(CSV_BYTES + b"no,light,\xfc\n")
    store = Store()
    with pytest.raises(SourceError, match=r"line 20002: .*encoding="):
        store.read_sources(path)
    store.assert_counts(EVENTS)


def test_parquet_with_nulls_and_an_invalid_row(tmp_path):
    events = [*EVENTS[:500], EVENTS[0] | {"rain": None}]
    table = pyarrow.Table.from_pylist([*events[:300], EVENTS[0] | {"rain": "maybe"}, *events[300:]])
    pyarrow.parquet.write_table(table.rename_columns(["Rain", "traffic", "delay"]), tmp_path / "a.parquet", 200)
    store = Store().read_sources(tmp_path / "a.parquet")
    store.assert_counts(events)
    assert store.rejected_lines == [301]
    assert json.loads(store.rejected_rows[0].record)["Rain"] == "maybe"


def test_directory_counts_each_event_file_once(tmp_path):
    for name in ("a.csv", "day/b.CSV.1", ".hidden.csv", ".streambn/c.csv", "notes.txt", "a.csv.bak"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(HEADER + format_rows(EVENTS[:3]))
    (tmp_path / "empty.csv").touch()
    (tmp_path / "link.csv").symlink_to("a.csv")
    Store().read_sources(tmp_path / "a.csv", tmp_path, tmp_path / "day/../a.csv").assert_counts(EVENTS[:3] * 2)


@pytest.mark.parametrize(
    ("name", "options", "error_class", "message"),
    [
        ("event.csv", {}, SourceError, "does not exist. Did you mean 'events.csv'"),
        ("events.csv/x", {}, SourceError, "Not a directory"),
        ("empty", {}, SourceError, "has no event files"),
        ("events.csv", {"encoding": "utf-9"}, ParameterError, "no text encoding 'utf-9'"),
        ("events.csv", {"encoding": "hex"}, ParameterError, "no text encoding 'hex'"),
        ("events.csv", {"format": "json"}, ParameterError, "Did you mean 'jsonl'"),
    ],
)
def test_check_sources(tmp_path, name, options, error_class, message):
    (tmp_path / "events.csv").touch()
    (tmp_path / "empty").mkdir()
    with pytest.raises(error_class, match=message):
        check_sources([str(tmp_path / name)], ReadOptions(**options))


@pytest.fixture
def fifo_path(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def test_slow_pipe_is_counted_line_by_line_and_stops_while_idle(fifo_path):
    store = Store()
    with BackgroundReader(store, fifo_path) as reader:
        writer = fifo_path.open("wb", buffering=0)
        writer.write(HEADER.encode())
        for index in range(2):
            writer.write(format_rows([EVENTS[index]]).encode())
            reader.wait_for_events(index + 1)
        writer.write(format_rows([EVENTS[2]]).encode() + b"no,lig")
        reader.wait_for_events(3)
    writer.close()
    store.assert_counts(EVENTS[:3])
    assert [(row.line, row.record) for row in store.rejected_rows] == [(5, "no,lig")]


def test_fast_pipe_is_read_in_large_batches(fifo_path):
    writer = threading.Thread(target=fifo_path.write_bytes, args=[CSV_BYTES])
    writer.start()
    store = Store()
    batches = list(store.create_batches([fifo_path, fifo_path]))
    writer.join()
    for batch in batches:
        store.commit_batch(batch)
    store.assert_counts(EVENTS)
    assert len(batches) < 50


def test_followed_fifo_outlives_its_writers(fifo_path):
    with BackgroundReader(Store(), fifo_path, follow=True) as reader:
        for index in range(2):
            fifo_path.write_text(HEADER + format_rows([EVENTS[index]]))
            reader.wait_for_events(index + 1)
    reader.store.assert_counts(EVENTS[:2])


@pytest.mark.parametrize("event_format", ["csv", "jsonl", "parquet"])
def test_standard_input_loads_only_the_libraries_that_it_needs(event_format):
    parquet_buffer = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"rain": ["no", "yes", None]}), parquet_buffer)
    data = {"csv": b"rain\nno\nyes\nNA", "jsonl": b'\n{"rain": "no"}\n{}\n{}', "parquet": parquet_buffer.getvalue()}
    program = f"""
import sys, streambn
given_format = {"parquet" if event_format == "parquet" else None!r}
estimator = streambn.Estimator(streambn.Network({{"rain": ["no", "yes"]}}), format=given_format)
estimator.add_events("-")
print(estimator.event_count, "pyarrow" in sys.modules, "pandas" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], input=bytes(data[event_format]), capture_output=True)
    assert result.stdout.decode().split() == ["3", str(event_format == "parquet"), "False"], result.stderr
