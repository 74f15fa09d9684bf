"""Splitting and merging without a cluster, against the sequential reader of `site`."""

import gzip
import json
import random
import shutil
import tempfile
import threading
from pathlib import Path

import msgspec
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambn import Estimator
from streambn.backfill import splitting, worker
from streambn.backfill.pipeline import count_stored_sources
from streambn.backfill.tasks import ByteRange, ClusterError, Counted, Request, Result, RowGroups, WholeText
from streambn.errors import ParameterError, SourceError
from streambn.networks.cpds import compute_cpds
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources import text
from streambn.tables.tracking.positions import Position
from tests.events.reference import HEADER, Store, append_text, draw_events, format_rows
from tests.events.s3_server import run_s3_server

EVENTS = draw_events(random.Random(1), 1500)
CSV_FRAGMENTS = [
    "no,light,5,x\n" * 9,
    'yes,heavy,"über ""1h""",é\n' * 5,
    'no,light,5,"two\nlines"\n' * 4,
    'no,light,5,"a\nyes,heavy,20,x\nyes,heavy,20,x\nb, c"\n',
    'no,light,5,"' + "prose\n" * 40 + '"\n',
    'no,light,5,"stray\n',
    'no,light,5,stray"\n',
    "no,hevy,5,x\n",
    "no,light\n",
    "\n,,,\n",
    "Report\n",
    "rain,traffic,delay,note\n",
    "\ufeffno,light,5,x\n" * 3,
]
JSON_FRAGMENTS = [
    '{"rain": "no", "traffic": "light", "delay": 5}\n' * 5,
    '{"traffic": "heavy"}\n' * 3,
    '{"rain": "hail"}\n',
    '{"rain":\n',
    "\n",
]


class InlineExecutor:
    """Runs each task when it is submitted. `paths` maps a path to the one that the worker opens instead."""

    def __init__(self, paths=None):
        self.paths = paths or {}
        self.results = []
        self.request_count = 0

    def get_thread_count(self):
        return 1

    def submit_task(self, payload):
        request = msgspec.msgpack.decode(payload, type=Request)
        for index, task in enumerate(request.tasks):
            if path := self.paths.get(Path(task.file_name)):
                request.tasks[index] = msgspec.structs.replace(task, path=bytes(path))
        result = worker.run_task(msgspec.msgpack.encode(request))
        parts = [task.part for task in request.tasks]
        self.results += zip(parts, msgspec.msgpack.decode(result, type=list[Result]), strict=True)
        self.request_count += 1
        return lambda stop: ("worker-1", result)

    def sum_event_counts(self, part_type):
        return sum(r.event_count for part, r in self.results if isinstance(part, part_type) and isinstance(r, Counted))


class BackfillStore(Store):
    def __init__(self, split_size=2000, paths=None):
        super().__init__(is_tracking=True)
        self.split_size = split_size
        self.executor = InlineExecutor(paths)

    def create_batches(self, sources, stop=None, **options):
        return count_stored_sources(
            self.network,
            list(map(str, sources)),
            ReadOptions(**options),
            positions=dict(self.positions),
            stop=stop or threading.Event(),
            executor=self.executor,
            split_size=self.split_size,
        )


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(text, "CHUNK_SIZE", 300)
        monkeypatch.setattr(splitting, "_PROBE_SIZE", 130)
        yield


def write_csv(path, events):
    content = (HEADER + format_rows(events)).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def write_parquet(path, events):
    table = pyarrow.Table.from_pylist([event | {"id": index**4} for index, event in enumerate(events)])
    pyarrow.parquet.write_table(table, path, row_group_size=200)
    return path


def describe_run(store, path, **options):
    """Return everything that a run leaves behind, except for random ids and times."""
    try:
        store.read_sources(path, **options)
        message = None
    except SourceError as error:
        message = str(error)
    positions = [msgspec.msgpack.decode(value, type=Position) for value in store.positions.values()]
    positions = [(position.path, position.get_progress()) for position in positions]
    return message, store.counts.tolist(), store.event_count, store.rejected_rows, positions


@pytest.mark.system
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**16),
    is_json=st.sampled_from([False, False, False, True]),
    line_break=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16", "gb18030"]),
    split_size=st.integers(40, 600),
    first_share=st.sampled_from([1, 1, 0.3, 0.6]),
)
def test_any_text_gives_the_result_of_a_site(seed, is_json, line_break, encoding, split_size, first_share):
    rng = random.Random(seed)
    fragments = JSON_FRAGMENTS if is_json else [*CSV_FRAGMENTS[:2], *rng.sample(CSV_FRAGMENTS, 5)]
    header = JSON_FRAGMENTS[0] if is_json else "Report\n\nrain,traffic,delay,note\n"
    content = (header + "".join(rng.choices(fragments, k=30)))[: -rng.randint(1, 2)].replace("\n", line_break)
    stores = Store(is_tracking=True), BackfillStore(split_size)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "events.log")
        for length in (int(first_share * len(content)), len(content)):
            path.write_bytes(content[:length].encode(encoding, "replace"))
            # Imputed counts are random and depend on the split, so only skipping can give equal counts.
            expected, actual = (describe_run(store, path, encoding=encoding, incomplete="skip") for store in stores)
            assert actual == expected


def test_imputed_counts_of_many_tasks_agree_with_fit(tmp_path):
    path = tmp_path / "events.csv"
    events = [
        event | {"rain": " "} if event["traffic"] == "heavy" and index % 5 else event
        for index, event in enumerate(draw_events(random.Random(2), 6000))
    ]
    store = BackfillStore(split_size=10_000).read_sources(write_csv(path, events))
    estimator = Estimator(store.network)
    estimator.add_events(path)
    assert store.executor.request_count > 3
    assert store.event_count == len(events)
    # A task with only a few events skips its incomplete families.
    totals = np.add.reduceat(store.counts, store.network.cell_offsets[:-1])
    assert len(events) - 10 <= totals.min() <= totals.max() == len(events)
    assert compute_cpds(store.network, store.counts) == pytest.approx(estimator.get_model().cpds, abs=0.01)


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_workers_parse_nearly_all_of_a_file_with_quoted_line_breaks(tmp_path, line_break):
    path = tmp_path / "events.csv"
    path.write_text("rain,traffic,delay,note\n" + 'no,light,5,"a\nb\nc"\n' * 1000, newline=line_break)
    store = BackfillStore().read_sources(path)
    assert store.event_count == 1000
    assert all(isinstance(result, Counted) for _, result in store.executor.results)
    assert store.executor.sum_event_counts(ByteRange) > 950


@pytest.mark.parametrize("defect", [b"traffic,rain,delay\n", b"no,\xff,5\n"], ids=["header", "encoding"])
def test_source_error_has_its_true_line_and_keeps_earlier_rows(tmp_path, defect):
    path = tmp_path / "events.csv"
    path.write_bytes((HEADER + format_rows(EVENTS[:700])).encode() + defect + format_rows(EVENTS[700:]).encode())
    store = BackfillStore()
    with pytest.raises(SourceError, match=r"events\.csv, line 702: "):
        store.read_sources(path)
    store.assert_counts(EVENTS[:700])


@pytest.mark.parametrize("name", ["events.csv", "events.csv.gz", "events.parquet"])
@pytest.mark.parametrize("max_rejected_size", [1000, 10**6])
def test_invalid_rows_keep_their_line_numbers_in_bounded_results(tmp_path, monkeypatch, name, max_rejected_size):
    monkeypatch.setattr(worker, "_MAX_REJECTED_SIZE", max_rejected_size)
    invalid_indices = [3, *range(500, 600), 1499]
    events = [event | {"rain": "hail"} if index in invalid_indices else event for index, event in enumerate(EVENTS)]
    is_parquet = name.endswith("parquet")
    store = BackfillStore(500).read_sources((write_parquet if is_parquet else write_csv)(tmp_path / name, events))
    store.assert_counts([event for event in events if event["rain"] != "hail"])
    assert store.rejected_lines == [index + (1 if is_parquet else 2) for index in invalid_indices]
    row_counts = [len(result.rejected_rows) for _, result in store.executor.results if isinstance(result, Counted)]
    assert (max(row_counts, default=0) < 5) == (max_rejected_size == 1000)


def test_copies_repeats_appends_and_a_later_site_recount_nothing(tmp_path):
    path = write_csv(tmp_path / "b.csv", EVENTS[:500])
    write_csv(tmp_path / "a.csv.gz", EVENTS[:300])
    shutil.copy(path, tmp_path / "c.csv")
    write_csv(tmp_path / "d.csv.gz", EVENTS[:700])
    shutil.copy(write_parquet(tmp_path / "e.parquet", EVENTS[1100:1400]), tmp_path / "f.parquet")
    (tmp_path / "g.jsonl").write_text("\n".join(map(json.dumps, EVENTS[1400:])))
    (tmp_path / "h.csv").write_text(HEADER)
    store = BackfillStore().read_sources(tmp_path, path, duplicates="skip")
    store.assert_counts(EVENTS[:700] + EVENTS[1100:])
    (tmp_path / "h.csv").unlink()
    store.executor.results.clear()
    store.read_sources(tmp_path).assert_counts(EVENTS[:700] + EVENTS[1100:])
    assert store.executor.results == []
    append_text(path, format_rows(EVENTS[500:1100]))
    store.read_sources(tmp_path).assert_counts(EVENTS)
    assert 350 < store.executor.sum_event_counts(ByteRange) <= 400
    site_store = Store()
    site_store.positions = store.positions
    assert site_store.read_sources(tmp_path).event_count == 0


@pytest.mark.parametrize("batch_count", range(1, 10))
def test_site_and_backfill_continue_each_other(tmp_path, monkeypatch, batch_count):
    monkeypatch.setattr("streambn.events.batches._MAX_GROUP_SECONDS", 0)
    monkeypatch.setattr("streambn.tables.parquet._MAX_BATCH_ROWS", 130)
    events = EVENTS[:900] * 2 + EVENTS
    write_parquet(tmp_path / "a.parquet", events[:2700])
    write_csv(tmp_path / "b.csv", EVENTS[900:1200])
    write_csv(tmp_path / "c.csv.gz", EVENTS[1200:])
    store = BackfillStore(500)
    while store.event_count < len(events):
        for create_batches in (Store.create_batches, BackfillStore.create_batches):
            stop = threading.Event()
            for number, batch in enumerate(create_batches(store, [tmp_path], stop), 1):
                store.commit_batch(batch)
                if number >= batch_count and batch.event_count:
                    stop.set()
    store.read_sources(tmp_path).assert_counts(events)
    assert store.executor.sum_event_counts(RowGroups) > 0


@pytest.mark.parametrize("name", ["events.csv", "events.csv.gz", "events.parquet"])
def test_worker_with_another_or_no_file_is_an_error(tmp_path, name):
    write_file = write_parquet if name.endswith("parquet") else write_csv
    path, worker_path = write_file(tmp_path / name, EVENTS), tmp_path / f"other-{name}"
    store = BackfillStore(paths={path: worker_path})
    with pytest.raises(ClusterError, match=r"worker-1 cannot read a source.*No such file"):
        store.read_sources(path)
    write_file(worker_path, [*EVENTS[:700], EVENTS[701], EVENTS[700], *EVENTS[702:]])
    with pytest.raises(ClusterError, match="worker-1 sees other content at"):
        store.read_sources(path)
    store.executor.paths.clear()
    store.read_sources(path).assert_counts(EVENTS)


def test_small_files_share_requests_within_a_bounded_window(tmp_path, monkeypatch):
    monkeypatch.setattr("streambn.backfill.task_queue._MAX_BUNDLE_LENGTH", 10)
    for index in range(100):
        write_csv(tmp_path / f"{index}.csv.gz", EVENTS[15 * index : 15 * index + 15])
    store = BackfillStore(10**6)
    for number, batch in enumerate(store.create_batches([tmp_path])):
        store.commit_batch(batch)
        assert len(store.executor.results) <= number + 40
    store.assert_counts(EVENTS)
    assert (store.executor.request_count, store.executor.sum_event_counts(WholeText)) == (10, len(EVENTS))


def test_symbolic_link_gives_the_format(tmp_path):
    write_csv(tmp_path / "blob.gz", EVENTS).rename(tmp_path / "blob")
    (tmp_path / "events.csv.gz").symlink_to("blob")
    store = BackfillStore().read_sources(tmp_path / "events.csv.gz")
    assert store.event_count == store.executor.sum_event_counts(WholeText) == len(EVENTS)


def test_objects_are_counted_by_workers_and_not_downloaded_again(tmp_path):
    with run_s3_server() as server:
        for path in write_csv(tmp_path / "a.csv", EVENTS[:700]), write_parquet(tmp_path / "b.parquet", EVENTS[700:]):
            server.put_object(f"history/{path.name}", path.read_bytes())
        store = BackfillStore(500).read_sources("s3://events/history")
        assert (store.executor.sum_event_counts(WholeText), store.executor.sum_event_counts(RowGroups)) == (700, 800)
        server.requests.clear()
        store.read_sources("s3://events/history").assert_counts(EVENTS)
        assert server.list_downloads() == []


def test_pipe_is_refused():
    with pytest.raises(ParameterError, match="cannot read -"):
        BackfillStore().read_sources("-")
