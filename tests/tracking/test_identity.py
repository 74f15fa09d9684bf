"""The identity rule's table, on real files: what a second run counts after each change, with each option."""

import gzip
import os
import random
import shutil
import time
from pathlib import Path

import pyarrow.parquet
import pytest

import streambn
from streambn.errors import SourceError
from tests.events.reference import HEADER, NETWORK, Store, draw_events, format_rows

EVENTS = draw_events(random.Random(1), 3000)
SMALL, LARGE, OTHER, TAIL = EVENTS[:3], EVENTS[:500], EVENTS[1000:1500], EVENTS[2000:2005]
REPEATS = "duplicates=count.*duplicates=skip"
REPLACED = "rotated=True.*replace=True"


class Directory:
    """Files whose modification times advance by a millisecond with each write, whatever the clock's resolution."""

    def __init__(self, path):
        self.path = path
        self._time_ns = 0

    def write(self, name, events):
        """Write in place, so that an existing file keeps its inode."""
        path = self.path / name
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(events), path)
        else:
            data = (HEADER + format_rows(events)).encode()
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        self._time_ns = max(self._time_ns + 10**6, path.stat().st_mtime_ns + 10**7)
        os.utime(path, ns=(self._time_ns, self._time_ns))

    def move(self, name, new_name):
        (self.path / new_name).parent.mkdir(exist_ok=True)
        (self.path / name).rename(self.path / new_name)

    def delete(self, name):
        """Keep the inode in use, so that no case depends on its reuse."""
        self.move(name, f".{name}-{self._time_ns}")

    def pause(self):
        """Wait for the clock of file times to pass the first run."""
        time.sleep(0.02)

    def apply_steps(self, steps):
        for method, *arguments in steps:
            getattr(self, method)(*arguments)


def define_case(name, first_events, steps, *, counted=(), hold=None, released=None, source=""):
    """`counted` is what the second run adds. `released` is what a third adds, by option."""
    files = first_events if isinstance(first_events, dict) else {"app.csv": first_events}
    return pytest.param(files, steps, list(counted), hold, released or {}, source, id=name)


def define_sized_cases(events, size):
    rotate = [("move", "app.csv", "app.csv.1"), ("write", "app.csv", events)]
    rotate_twice = [("move", "app.csv", "app.csv.2"), ("write", "app.csv.1", events), ("write", "app.csv", events)]
    compress = [("write", "app.csv-20270106.gz", events + TAIL), ("delete", "app.csv"), ("write", "app.csv", events)]
    copy_and_truncate = [("write", "app.csv.1", events), ("write", "app.csv", events)]
    backup = [("pause",), ("write", "app.csv.1", events), ("write", "app.csv", events + TAIL)]
    for source in ("", "app.csv"):
        for name, steps, counted in [
            ("unchanged", [], []),
            ("appended", [("write", "app.csv", events + TAIL)], TAIL),
            ("replaced-by-longer", [("delete", "app.csv"), ("write", "app.csv", events + TAIL)], TAIL),
            ("rotated-to-equal", rotate, events),
            ("rotated-with-unread-rows", [("write", "app.csv", events + TAIL), *rotate], TAIL + events),
            ("rotated-to-dated-stem", [("move", "app.csv", "app-2027-01-06.csv"), rotate[1]], events),
            ("rotated-twice", rotate_twice, events * 2),
            ("rotated-and-compressed", compress, TAIL + events),
            ("copytruncate-to-equal", copy_and_truncate, events),
            ("copytruncate-to-other", [copy_and_truncate[0], ("write", "app.csv", OTHER)], OTHER),
        ]:
            yield define_case(f"{name}-{size}-{source}", events, steps, counted=counted, source=source)
        released = {"count": events, "skip": []}
        yield define_case(
            f"backup-{size}-{source}", events, backup, counted=TAIL, hold=REPEATS, released=released, source=source
        )
    for name, steps, counted in [
        ("renamed", [("move", "app.csv", "b.csv")], []),
        ("moved-to-a-directory", [("move", "app.csv", "old/app.csv")], []),
        ("compressed", [("write", "app.csv.gz", events), ("delete", "app.csv")], []),
        ("emptied", [("write", "app.csv", [])], []),
        ("other-file", [("write", "b.csv", OTHER)], OTHER),
    ]:
        yield define_case(f"{name}-{size}", events, steps, counted=counted)
    for name, new_events in [("other", OTHER), ("edited", events[1:]), ("shortened", events[:-1])]:
        steps = [("write", "app.csv", new_events), ("write", "b.csv", TAIL)]
        released = {"rotated": new_events}
        yield define_case(f"replaced-by-{name}-{size}", events, steps, counted=TAIL, hold=REPLACED, released=released)
    steps = [("write", "app.csv", events + TAIL), ("move", "app.csv", "b.csv")]
    released = {"count": events + TAIL, "skip": TAIL}
    yield define_case(f"appended-and-renamed-{size}", events, steps, hold=REPEATS, released=released)
    steps, released = [("write", "app.csv.gz", events)], {"count": events, "skip": []}
    yield define_case(f"compressed-and-kept-{size}", events, steps, hold=REPEATS, released=released)


def define_copy_case(name, events, unshared_events, *first_steps):
    steps = [*first_steps, ("write", "a-copy.csv", events)]
    return define_case(name, LARGE, steps, hold=REPEATS, released={"count": events, "skip": unshared_events})


PARTS = {"1.parquet": EVENTS[:300], "2.parquet": EVENTS[300:500]}
DELETE_PARTS = [("delete", "1.parquet"), ("delete", "2.parquet")]
CASES = [
    *define_sized_cases(SMALL, "small"),
    *define_sized_cases(LARGE, "large"),
    define_copy_case("copy", LARGE, []),
    define_copy_case("extension", LARGE + TAIL, TAIL),
    define_copy_case("prefix", LARGE[:400], []),
    define_copy_case("prefix-of-a-deleted-file", LARGE[:400], [], ("delete", "app.csv")),
    define_case("small-copy", SMALL, [("write", "b.csv", SMALL)], counted=SMALL),
    define_case("diverging", LARGE, [("write", "b.csv", LARGE[:450] + OTHER)], counted=LARGE[:450] + OTHER),
    define_case("shorter-and-diverging", LARGE, [("write", "b.csv", LARGE[:450] + TAIL)], counted=LARGE[:450] + TAIL),
    define_case(
        "diverging-from-a-deleted-file",
        EVENTS,
        [("delete", "app.csv"), ("write", "b.csv", LARGE + OTHER)],
        counted=LARGE + OTHER,
    ),
    define_case(
        "small-copy-reaches-4-kib",
        {"app.csv": LARGE, "b.csv": SMALL},
        [("write", "b.csv", LARGE + TAIL)],
        hold=REPEATS,
        released={"count": LARGE[3:] + TAIL, "skip": TAIL},
    ),
    define_case(
        "copytruncate-missed-counted-rows",
        LARGE + TAIL,
        [("pause",), ("write", "app.csv.1", LARGE), ("write", "app.csv", OTHER)],
        counted=OTHER,
    ),
    define_case(
        "rotated-out-of-retention",
        LARGE,
        [("delete", "app.csv"), ("write", "app.csv.1", OTHER), ("write", "app.csv", TAIL)],
        hold=REPLACED,
        released={"rotated": OTHER + TAIL},
        source="app.csv",
    ),
    define_case(
        "earlier-rotation-is-no-source",
        {"app.csv.1": OTHER, "app.csv": LARGE},
        [("move", "app.csv.1", "app.csv.2"), ("move", "app.csv", "app.csv.1"), ("write", "app.csv", TAIL)],
        counted=TAIL,
        source="app.csv",
    ),
    define_case(
        "numbered-upwards",
        LARGE,
        [("move", "app.csv", "app.csv.7"), ("write", "app.csv.8", OTHER), ("write", "app.csv", TAIL)],
        counted=OTHER + TAIL,
        source="app.csv",
    ),
    define_case(
        "editor-backup", LARGE, [("move", "app.csv", "app.csv.bak"), ("write", "app.csv", LARGE[1:])], hold=REPLACED
    ),
    define_case("next-part", {"a.1.csv": SMALL}, [("write", "a.2.csv", SMALL), ("delete", "a.1.csv")], counted=SMALL),
    define_case(
        "parquet-copy-under-4-kib",
        PARTS,
        [("write", "3.parquet", PARTS["1.parquet"]), ("write", "4.parquet", PARTS["2.parquet"])],
        counted=PARTS["2.parquet"],
        hold=REPEATS,
        released={"count": PARTS["1.parquet"], "skip": []},
    ),
    define_case("parquet-renamed", PARTS, [("move", "1.parquet", "3.parquet")]),
    define_case("parquet-expired", PARTS, [DELETE_PARTS[0], ("write", "3.parquet", OTHER)], counted=OTHER),
    define_case(
        "parquet-rewritten", PARTS, [("write", "1.parquet", OTHER)], hold=REPLACED, released={"rotated": OTHER}
    ),
    define_case(
        "parquet-compacted",
        PARTS,
        [*DELETE_PARTS, ("write", "all.parquet", LARGE)],
        hold=REPEATS,
        released={"count": LARGE, "skip": []},
    ),
    define_case(
        "parquet-compacted-in-two-beside-a-new-file",
        PARTS,
        [
            *DELETE_PARTS,
            ("write", "3.parquet", TAIL),
            ("write", "a.parquet", LARGE[:9]),
            ("write", "b.parquet", LARGE[9:]),
        ],
        counted=TAIL,
        hold=REPEATS,
        released={"count": LARGE, "skip": []},
    ),
]


@pytest.mark.parametrize(("files", "steps", "counted", "hold", "released", "source"), CASES)
def test_identity_rule(tmp_path, files, steps, counted, hold, released, source):
    directory, store, source_path = Directory(tmp_path), Store(is_tracking=True), tmp_path / source
    directory.apply_steps(("write", *item) for item in files.items())
    expected = [event for name, events in files.items() if source in ("", name) for event in events]
    store.read_sources(source_path).assert_counts(expected)
    directory.apply_steps(steps)
    expected += counted
    for _ in range(2):
        if hold:
            with pytest.raises(SourceError, match=f"Held, not counted: {tmp_path}.*{hold}"):
                store.read_sources(source_path)
        else:
            store.read_sources(source_path)
        store.assert_counts(expected)
        assert bool(store.held_file_count) == bool(hold)
    for option, events in released.items():
        copy = store.copy()
        copy.read_sources(source_path, **({"rotated": True} if option == "rotated" else {"duplicates": option}))
        copy.read_sources(source_path).assert_counts(expected + events)
        assert copy.held_file_count == 0


@pytest.mark.parametrize("events", [SMALL, LARGE])
def test_equal_days_stay_apart_through_logrotate_with_compression(tmp_path, events):
    directory, store = Directory(tmp_path), Store(is_tracking=True)
    for day in range(1, 8):
        directory.write("app.csv", events)
        if day != 4:
            store.read_sources(tmp_path / "app.csv").assert_counts(events * day)
        for number in (3, 2):
            if (tmp_path / f"app.csv.{number}.gz").exists():
                directory.move(f"app.csv.{number}.gz", f"app.csv.{number + 1}.gz")
        if (path := tmp_path / "app.csv.1").exists():
            directory.write("app.csv.2.gz", events)
            shutil.copystat(path, tmp_path / "app.csv.2.gz")
            path.unlink()
        directory.move("app.csv", "app.csv.1")


@pytest.mark.parametrize("events", [SMALL, LARGE])
@pytest.mark.parametrize("source", ["", "app.csv"])
@pytest.mark.parametrize("later_rotation_count", [0, 1])
def test_compressed_copy_with_the_time_of_the_log_is_counted_once(tmp_path, events, source, later_rotation_count):
    """With copytruncate and compress, logrotate gives the compressed file an earlier time than the plain copy has."""
    directory, store = Directory(tmp_path), Store(is_tracking=True)
    directory.write("app.csv", events)
    store.read_sources(tmp_path / source)
    time_ns = (tmp_path / "app.csv").stat().st_mtime_ns
    directory.apply_steps([("write", "app.csv.1", events), ("write", "app.csv", [])])
    store.read_sources(tmp_path / source).assert_counts(events)
    directory.apply_steps([("write", "app.csv.1.gz", events), ("delete", "app.csv.1"), ("write", "app.csv", OTHER)])
    os.utime(tmp_path / "app.csv.1.gz", ns=(time_ns, time_ns))
    if later_rotation_count:
        directory.apply_steps(
            [("move", "app.csv.1.gz", "app.csv.2.gz"), ("write", "app.csv.1", OTHER), ("write", "app.csv", [])]
        )
    store.read_sources(tmp_path / source).assert_counts(events + OTHER)


def test_link_to_a_dated_file_includes_its_targets_since_the_first_run(tmp_path):
    directory, store, link = Directory(tmp_path), Store(is_tracking=True), tmp_path / "current.csv"
    directory.apply_steps([("write", "app-2027-01-05.csv", EVENTS[2500:]), ("write", "app-2027-01-06.csv", LARGE)])
    link.symlink_to("app-2027-01-06.csv")
    store.read_sources(link).assert_counts(LARGE)
    for day, events in {6: LARGE + TAIL, 7: OTHER, 8: SMALL}.items():
        directory.write(f"app-2027-01-0{day}.csv", events)
    link.unlink()
    link.symlink_to("app-2027-01-08.csv")
    for _ in range(2):
        store.read_sources(link).assert_counts(LARGE + TAIL + OTHER + SMALL)


@pytest.mark.parametrize(("duplicates", "day_count"), [("count", 3), ("skip", 1)])
def test_estimator_stops_at_equal_files_until_told_what_they_are(tmp_path, duplicates, day_count):
    for day in range(1, 4):
        Directory(tmp_path).write(f"2027-01-0{day}.csv", LARGE)
    estimator = streambn.Estimator(NETWORK)
    with pytest.raises(SourceError, match=rf"01-02.csv \(compare .*01-01.csv\), .*01-03.csv.*{REPEATS}"):
        estimator.add_events(tmp_path)
    assert estimator.event_count == 0
    estimator = streambn.Estimator(NETWORK, duplicates=duplicates)
    estimator.add_events(tmp_path)
    assert estimator.event_count == day_count * len(LARGE)


def test_status_and_exit_code_show_a_held_file(coin_workspace, coin_coordinator):
    workspace, text = coin_workspace, "coin\n" + "heads\n" * 1000
    logs = Path(workspace.directory, "logs")
    logs.mkdir()
    for name, content in {"a.csv": text, "b.csv": text, "c.csv": "coin\ntails\n"}.items():
        (logs / name).write_text(content)
    message = workspace.get_error("site", "logs", "--name", "east")
    assert "logs/b.csv" in message
    assert "--duplicates count" in message
    assert "'east' holds 1 file" in workspace.run("status").stdout
    workspace.run("site", "logs", "--name", "east", "--duplicates", "count")
    [site] = workspace.get_json("status")["sites"]
    assert (site["event_count"], site["held_file_count"]) == (2001, 0)
