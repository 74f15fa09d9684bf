import csv
import json
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow
import pyarrow.parquet
import pytest

from streambn import Model, Network, VariableSettings
from streambn.errors import EventError, SourceError
from streambn.events.accumulator import EventAccumulator
from streambn.networks.cpds import compute_cpds, compute_pseudo_counts
from streambn.tables.output.writers import write_tables
from streambn.tables.read_options import ReadOptions
from tests.events.reference import count_reference
from tests.events.test_csv_parser import read_text

NETWORK = Network(
    {
        "time": ["[0,12)", "[12,24)"],
        "weekday": ["Mon", "Sun"],
        "status": ["200", "rest", "gap"],
        "agent": ["curl", "rest", "gap"],
    },
    edges=[("time", "status"), ("weekday", "agent"), ("status", "agent")],
    settings={
        "time": VariableSettings(extract="hour"),
        "weekday": VariableSettings(column="time", extract="weekday"),
        "status": VariableSettings("rest", "gap", "request.status"),
        "agent": VariableSettings("rest", "gap"),
    },
)
RAW_EVENTS = [
    {"time": "2024-03-04T01:00:00Z", "Request": {"Status": 200}, "agent": "curl"},
    {"time": "2024-03-03T13:00:00Z", "Request": {"Status": 404}, "agent": "wget"},
    {"time": "2024-03-04T13:00:00Z", "Request": {"Status": None}, "agent": None},
    {"time": None, "Request": None, "agent": "curl"},
    {"time": "2024-03-04T01:00:00Z", "Request": {}},
]
EVENTS = [
    dict(zip(NETWORK.variables, states, strict=True))
    for states in [
        ("[0,12)", "Mon", "200", "curl"),
        ("[12,24)", "Sun", "rest", "rest"),
        ("[12,24)", "Mon", "gap", "gap"),
        (None, None, "gap", "curl"),
        ("[0,12)", "Mon", "gap", "gap"),
    ]
]
FLAT_EVENTS = [
    {"time": event["time"], "REQUEST.status": (event["Request"] or {}).get("Status"), "agent": event.get("agent")}
    for event in RAW_EVENTS
]
LENIENT_NETWORK = Network(
    {"a": ["x", "a", "rest", "gap"], "b": ["y", "rest", "gap"]},
    settings=dict.fromkeys("ab", VariableSettings("rest", "gap")),
)


def write_json_lines(events, directory):
    (directory / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return directory / "events.jsonl"


def write_parquet(events, directory):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(events), directory / "events.parquet")
    return directory / "events.parquet"


def write_csv(events, directory):
    with (directory / "events.csv").open("w") as file:
        writer = csv.DictWriter(file, events[0])
        writer.writeheader()
        writer.writerows(events)
    return directory / "events.csv"


CONVERTERS = {
    "dicts": lambda events, _: events,
    "pandas": lambda events, _: pd.DataFrame(events),
    "polars": lambda events, _: pl.from_arrow(pyarrow.Table.from_pylist(events)),
    "arrow": lambda events, _: pyarrow.Table.from_pylist(events),
    "jsonl": write_json_lines,
    "parquet": write_parquet,
}
FLAT_CONVERTERS = CONVERTERS | {
    "csv": write_csv,
    "pandas category": lambda events, _: pd.DataFrame(events).astype("category"),
}


def count_events(events, network=NETWORK, **options):
    return EventAccumulator(network, ReadOptions(**options)).count_events(events).counts.tolist()


@pytest.mark.parametrize("kind", CONVERTERS)
def test_nested_fields_are_read(kind, tmp_path):
    assert count_events(CONVERTERS[kind](RAW_EVENTS, tmp_path)) == count_reference(EVENTS, NETWORK)


@pytest.mark.parametrize("kind", FLAT_CONVERTERS)
def test_column_named_like_the_path_is_read(kind, tmp_path):
    assert count_events(FLAT_CONVERTERS[kind](FLAT_EVENTS, tmp_path)) == count_reference(EVENTS, NETWORK)


@pytest.mark.parametrize("kind", CONVERTERS)
def test_column_precedes_the_path_and_the_variable_name(kind, tmp_path):
    events = [RAW_EVENTS[0] | {"request.status": 404, "status": 200}]
    assert count_events(CONVERTERS[kind](events, tmp_path)) == count_reference(
        [EVENTS[0] | {"status": "rest"}], NETWORK
    )


@pytest.mark.parametrize("kind", CONVERTERS)
def test_path_that_never_appears_is_an_error(kind, tmp_path):
    events = [RAW_EVENTS[0] | {"Request": {"code": 200}}, RAW_EVENTS[3]]
    network = Network({"status": ["200"]}, settings={"status": VariableSettings(column="request.status")})
    with pytest.raises((EventError, SourceError), match=r"'status' is read from 'request\.status'"):
        count_events(CONVERTERS[kind](events, tmp_path), network)


@pytest.mark.parametrize("kind", FLAT_CONVERTERS)
def test_unobserved_variable_without_a_column_stays_missing(kind, tmp_path):
    events = FLAT_CONVERTERS[kind]([{"a": "x"}, {"a": "x"}, {"a": "z"}], tmp_path)
    assert count_events(events, LENIENT_NETWORK, unobserved=("b",)) == [2, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet", "csv", "dicts"])
def test_many_distinct_timestamps_and_floats(kind, tmp_path):
    states = {"hour": list(map(str, range(24))), "size": ["(-inf,0.1)", "0.5", "[0.1,1]", "rest", "gap"]}
    hour_settings = VariableSettings(column="time", extract="hour", timezone="Asia/Kathmandu")
    network = Network(states, settings={"hour": hour_settings, "size": VariableSettings("rest", "gap")})
    rng = random.Random(1)
    sizes = [0.1, 0.5, 1.0, None, float("inf"), *(rng.uniform(-1, 2) for _ in range(2000))] * 2
    times = [datetime(2024, 3, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 10**5)) for _ in sizes]
    raw_events = [{"time": time, "size": size} for time, size in zip(times, sizes, strict=True)]

    def find_size_state(size):
        if size in (None, 0.5):
            return "0.5" if size else "gap"
        return "(-inf,0.1)" if size < 0.1 else "[0.1,1]" if size <= 1 else "rest"

    events = [
        {"hour": str(time.astimezone(ZoneInfo("Asia/Kathmandu")).hour), "size": find_size_state(size)}
        for time, size in zip(times, sizes, strict=True)
    ]
    assert count_events(FLAT_CONVERTERS[kind](raw_events, tmp_path), network) == count_reference(events, network)


def test_number_that_rounds_to_a_bound_is_compared_exactly():
    content = "size\n0.0999\n0.09999999999999999999\n0.1\n0.10000000000000000001\n"
    store = read_text(content, network=Network({"size": ["[0,0.1)", "[0.1,1)"]}))
    assert store.counts.tolist() == [2, 2]


def test_number_in_a_local_notation_is_invalid_despite_other():
    network = Network({"size": ["[0,10)", "rest"]}, settings={"size": VariableSettings(other="rest")})
    store = read_text('size\n"0,5"\n"1,234.5"\n1 234\n\uff15\n\u22121\n12\nlarge\n0.5\n', network=network)
    assert (store.rejected_lines, store.counts.tolist()) == ([2, 3, 4, 5, 6], [1, 2])
    assert "decimal point" in store.rejected_rows[0].reason


def test_recurring_spellings_beyond_the_token_table_are_read():
    numbers = [f"{index / 6000:.20f}\n" * 3 for index in range(6000)]
    store = read_text("size\n" + "".join(numbers) * 2, network=Network({"size": ["[0,0.25)", "[0.25,1)"]}))
    assert store.counts.tolist() == [9000, 27_000]


def test_key_that_the_first_json_object_lacks_is_a_missing_value(tmp_path):
    path = write_json_lines([{"a": "x"}, {"a": "z"}, {"b": "y"}], tmp_path)
    assert count_events(path, LENIENT_NETWORK) == [1, 0, 1, 1, 1, 0, 2]


def test_single_dict_needs_its_keys_unless_an_ancestor_is_null():
    network = Network({"a": ["x"], "b": ["y"]}, settings={"b": VariableSettings(column="request.b")})
    assert count_events({"a": "x", "request": None}, network) == [1, 0]
    with pytest.raises(EventError, match="'a', 'b'"):
        count_events({"request": {}}, network)


def test_variable_with_a_missing_state_needs_a_column_but_no_key(tmp_path, caplog):
    event = RAW_EVENTS[4]
    for events in (event, [event], write_json_lines([event], tmp_path)):
        assert count_events(events) == count_reference([EVENTS[4]], NETWORK)
    assert not caplog.messages
    with pytest.raises(EventError, match="no column for the variable 'b'"):
        count_events(pd.DataFrame({"a": ["x"]}), LENIENT_NETWORK)
    with pytest.raises(SourceError, match="no column for the variable 'b'"):
        read_text("a\nx\n", network=LENIENT_NETWORK)


def test_misspelt_optional_key_is_reported_once(tmp_path, caplog):
    count_events(write_json_lines([{"time": None, "request": {"staus": 200}}] * 3, tmp_path))
    assert len(caplog.messages) == 1
    assert "'request.staus' matches no variable" in caplog.text


@pytest.mark.parametrize(
    ("states", "values", "expected"),
    [
        (["True", "False", "[0,5)"], [1.0, 1.0, 0.0, 0.5, None], [2, 1, 1]),
        (["1", "0"], [True, True, False], [2, 1]),
        (["true", "1"], [1.0], [0, 1]),
        (["0:01:30", "1 day, 0:00:00"], [timedelta(seconds=90), timedelta(days=1)], [1, 1]),
    ],
)
def test_values_of_another_type_match_in_every_input(states, values, expected):
    frame = pd.DataFrame({"a": values * 40})
    for events in (frame, frame.astype(object), pyarrow.table(frame), frame.to_dict("records")):
        assert count_events(events, Network({"a": states})) == [40 * count for count in expected]


def test_pandas_intervals_match_in_arrow():
    frame = pd.DataFrame({"a": pd.cut([1, 2, 15, 99], [0, 10, 20])})
    for events in (frame, pyarrow.table(frame)):
        assert count_events(events, Network({"a": ["(0, 10]", "(10, 20]"]})) == [2, 1]


@pytest.mark.parametrize(("event_count", "warning_count"), [(99, 0), (100, 1)])
def test_dominant_other_state_is_reported_once(event_count, warning_count, caplog):
    accumulator = EventAccumulator(LENIENT_NETWORK)
    for _ in range(2):
        accumulator.add_events([{"a": "z", "b": "y"}] * event_count)
    read_text("a,b\n" + "z,y\n" * event_count, network=LENIENT_NETWORK)
    assert len(caplog.messages) == caplog.text.count("'a' has its `other` state 'rest'") == 2 * warning_count


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_sampled_events_are_read_back(extension, tmp_path):
    pseudo_counts = compute_pseudo_counts(NETWORK, 1, 0, None)
    table = Model(NETWORK, compute_cpds(NETWORK, pseudo_counts.astype(int), pseudo_counts)).sample_events(200, seed=1)
    write_tables([table], str(path := tmp_path / f"events.{extension}"))
    assert count_events(path) == count_events(table) == count_reference(table.to_pylist(), NETWORK)


@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_headings_and_blank_rows_are_not_events(chunk_size):
    content = 'x,report\nTitle,\na,b\nx,y\n,\n "" , \n\nTitle,\nx,report\n\ufeff"A",B\na,b\nNA,\nq,r\na,y\n'
    store = read_text(content, chunk_size, LENIENT_NETWORK)
    assert store.rejected_rows == []
    rows = [("x", "y"), ("gap", "gap"), ("rest", "rest"), ("a", "y")]
    store.assert_counts([{"a": a, "b": b} for a, b in rows])


@pytest.mark.parametrize("unobserved", [(), ("b",)])
def test_reordered_header_is_an_error(unobserved):
    content = "a,id\nx,1\nid,a\n2,x\n" if unobserved else "a,b\nx,y\nb,a\ny,x\n"
    with pytest.raises(SourceError, match="line 3: This header has other columns"):
        read_text(content, network=LENIENT_NETWORK, unobserved=unobserved)


@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_stray_quote_is_told_from_a_field_with_line_breaks(chunk_size):
    content = 'a,b\nx,"one\ntwo, three\nfour"\nx,"open\nx,y\nx,"5"\n'
    store = read_text(content, chunk_size, LENIENT_NETWORK)
    assert store.rejected_lines == [5]
    store.assert_counts([{"a": "x", "b": b} for b in ("rest", "y", "rest")])
