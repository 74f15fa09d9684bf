"""The conventions of other tools, and the ordinary data that resembles them."""

import json
from datetime import datetime

import pyarrow
import pyarrow.parquet
import pytest

from streambn import Estimator, Network, VariableSettings, learn_network, train_classifier
from streambn.errors import NameMatchError, SourceError
from streambn.networks.states import StateMatcher
from streambn.tables.timestamps import extract_time_field
from tests.events.reference import HEADER, BackgroundReader, Store, append_text
from tests.events.test_csv_parser import DRY, WET, read_text

SALES = Network(
    {"region": ["north", "south", "rare"], "units": ["[0,10)", "[10,inf)"]},
    settings={"region": VariableSettings(other="rare")},
)
CHUNK_SIZES = pytest.mark.parametrize("chunk_size", [1, 10_000])


@pytest.mark.parametrize(
    ("states", "token", "expected_code"),
    [
        (["false", "true"], "t", 1),
        (["0", "1"], "F", 0),
        (["t", "f"], True, 0),
        (["f", "m", "rare"], 0, 2),
        (["0", "1", "2", "rare"], "f", 3),
        (["a", "rare"], r"\N", -1),
        (["a", "rare"], r"\n", 1),
        ([r"\N", "rare"], r"\N", 0),
    ],
)
def test_nulls_and_booleans(states, token, expected_code):
    assert StateMatcher("x", states, VariableSettings(other=states[-1])).match_token(token) == expected_code


@pytest.mark.parametrize("token", ["B00017", "A00017x", "A000017"])
def test_unknown_value_gets_a_suggestion_among_many_states(token):
    with pytest.raises(NameMatchError, match=r"Did you mean 'A00\d*17\d*'"):
        StateMatcher("sku", [f"A{index:05}" for index in range(2000)]).match_token(token)


@pytest.mark.parametrize("text", ["1709508600123", "1709508600123.0", "1709508600123456789", "1.709508600123e+15"])
def test_unix_time_in_smaller_units(text):
    assert extract_time_field(text, "hour") == 23


@pytest.mark.parametrize("is_nested", [False, True])
def test_int96_timestamps_are_utc(is_nested, tmp_path):
    row = {"time": datetime(2024, 3, 4, 0, 30)}
    table = pyarrow.Table.from_pylist([{"request": row} if is_nested else row])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    settings = VariableSettings(column="request." * is_nested + "time", extract="hour", timezone="Asia/Tokyo")
    network = Network({"hour": ["0", "9"]}, settings={"hour": settings})
    assert Store(network).read_sources(tmp_path / "a.parquet").counts.tolist() == [0, 1]


@CHUNK_SIZES
@pytest.mark.parametrize(
    "note", [r'"a \"b\", c"', r'"5\""', '"a\nsay \\"b\\",\nc"', r'"C:\temp\"', '"C:\\\nD:\\"', r"a\,b", "a\\\nb"]
)
def test_backslash_escapes_only_in_a_record_that_is_otherwise_malformed(note, chunk_size):
    store = read_text(f"rain,note,traffic,delay\nno,{note},light,5\nyes,{note},heavy,10\n", chunk_size)
    assert store.rejected_rows == []
    store.assert_counts([DRY, WET])


@pytest.mark.parametrize(("field", "state"), [(r"Paris\, {}", "Paris, {}"), (r'"\"Paris\", {}"', '"Paris", {}')])
def test_escaped_separator_in_every_row_adds_no_column(field, state, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("ok,city\n" + f"1,{field.format('TX')}\n0,{field.format('KY')}\n" * 10)
    states = {"ok": ["0", "1"], "city": [state.format("KY"), state.format("TX")]}
    assert Store(Network(states)).read_sources(path).counts.tolist() == [10] * 4
    assert Store(Network(states)).read_sources(path).rejected_rows == []
    assert set(train_classifier("naive-bayes", path, "city").predict(path)) == set(states["city"])


def test_escaped_value_matches_its_state():
    network = Network({"path": ["C:\\temp", "a\tb"], "n": ["1"]})
    assert read_text("path\tn\nC:\\\\temp\t1\nC:\\temp\t1\na\\tb\t1\n", network=network).counts.tolist() == [2, 1, 3]


@CHUNK_SIZES
@pytest.mark.parametrize(
    ("rows", "rejected_line"),
    [
        ("no,light,5,x\nno,light,5\nyes,heavy,10\n", 2),
        ("no,light,5,\nno,light,5,x\nyes,heavy,10\n", 3),
        ("1,no,light,5\nno,light,5\n3,yes,heavy,10\n", 3),
    ],
    ids=["long first row", "value after the trailing separator", "no row name"],
)
def test_row_that_breaks_the_layout_is_rejected(rows, rejected_line, chunk_size):
    store = read_text(HEADER + rows, chunk_size)
    store.assert_counts([DRY, WET])
    assert store.rejected_lines == [rejected_line]


@pytest.mark.parametrize(
    ("rows", "event_count", "is_skipped"),
    [
        ("north,3\nsouth,4\nGrand Total,7", 2, True),
        ('north,3\nsouth,4\n"TOTAL","1,207"\n,\n\n', 2, True),
        ("north,3\nTotal,3\nsouth,4\n", 3, False),
        ("north,3\ntotal,3\ntotal,4\n", 3, False),
        ("north,3\nTotal,\n", 2, False),
    ],
)
@CHUNK_SIZES
def test_only_a_last_row_of_totals_is_skipped(rows, event_count, is_skipped, chunk_size, caplog):
    store = read_text("region,units\n" + rows, chunk_size, SALES)
    assert (store.event_count, store.rejected_rows) == (event_count, [])
    assert ("line 4: The last row" in caplog.text) == is_skipped


def test_state_named_total_is_counted():
    network = Network({"loss": ["partial", "total"], "n": ["1"]})
    assert read_text("loss,n\npartial,1\nTotal,1\n", network=network).counts.tolist() == [1, 1, 2]


def test_decimal_commas_are_numbers_in_every_command(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("kind;size\n" + "".join(f"{'ab'[index % 2]};{index},5\n" for index in range(100)))
    estimator = Estimator(learn_network(path, bins=2))
    estimator.add_events(path)
    assert estimator.get_model().get_probability({"size": "[0,50)"}) == 0.5
    assert train_classifier("naive-bayes", path, "kind").schema.columns[0].mean == 50


@pytest.mark.parametrize("name", ["0.csv", "0.jsonl", "0.parquet"])
def test_partition_value_without_a_state_rejects_its_rows(name, tmp_path):
    row = {"traffic": "light", "delay": 5}
    for rain in ("no", "n%2Fo"):
        (path := tmp_path / f"rain={rain}" / "traffic=ignored" / name).parent.mkdir(parents=True)
        path.write_text("traffic,delay\nlight,5\n" if name == "0.csv" else json.dumps(row))
        if name == "0.parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    store = Store().read_sources(tmp_path)
    store.assert_counts([DRY])
    assert ["has no state 'n/o'" in row.reason for row in store.rejected_rows] == [True]


@pytest.mark.parametrize(
    ("kind", "metadata_name", "source"),
    [
        ("a Delta", "_delta_log/0.json", "day=1/hour=2"),
        ("a Hudi", ".hoodie/hoodie.properties", ""),
        ("an Iceberg", "metadata/v1.metadata.json", "data/day=1"),
    ],
)
def test_directory_within_a_table_with_superseded_rows_is_refused(kind, metadata_name, source, tmp_path):
    for path in (tmp_path / metadata_name, data_path := tmp_path / source / "0.parquet"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([DRY]), data_path)
    with pytest.raises(SourceError, match=f"{tmp_path} is {kind} table"):
        Store().read_sources(data_path.parent)
    Store().read_sources(data_path).assert_counts([DRY])


@pytest.mark.parametrize(("first_key", "second_key"), [("note", "note"), ("rian", "rain")])
def test_key_that_no_part_has_or_that_one_misspells_is_an_error(first_key, second_key, tmp_path):
    for index, key in enumerate((first_key, second_key)):
        (tmp_path / f"{index}.jsonl").write_text(json.dumps({key: "no", "traffic": "light", "delay": index}))
    with pytest.raises(SourceError, match=r"0\.jsonl: There is no key for the variable 'rain'"):
        Store().read_sources(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", HEADER + "nö,light,5\nno,light,5\n"),
        ("a.jsonl", '\n{"rain": "no", "note": "ö"}\n' + json.dumps(DRY) + "\n"),
    ],
)
def test_undecodable_line_of_a_followed_log_is_one_rejected_row(name, text, tmp_path):
    path, store = tmp_path / name, Store(is_tracking=True)
    path.write_bytes(text.encode("latin-1"))
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(1)
    append_text(path, text.splitlines(keepends=True)[-1])
    store.read_sources(path).assert_counts([DRY, DRY])
    assert [(row.line, "`encoding=`" in row.reason) for row in store.rejected_rows] == [(2, True)]


def test_nul_bytes_beyond_the_record_limit_are_skipped_and_resumed(tmp_path):
    path, store = tmp_path / "a.jsonl", Store(is_tracking=True)
    path.write_bytes(bytes(2**24 + 1))
    for event in (DRY, WET):
        append_text(path, json.dumps(event) + "\n")
        store.read_sources(path)
    store.assert_counts([DRY, WET])
    assert store.rejected_rows == []
