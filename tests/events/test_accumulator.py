import gzip
import random
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pyarrow.parquet
import pytest

from streambn.errors import EventError, ParameterError
from streambn.events import accumulator as accumulator_module
from streambn.events.accumulator import EventAccumulator
from streambn.networks.network import Network
from streambn.tables.read_options import ReadOptions
from tests.events.reference import HEADER, NETWORK, count_reference, draw_events, format_rows

EVENTS = [
    event | ({"traffic": None} if index % 7 == 3 else {})
    for index, event in enumerate(draw_events(random.Random(1), 300))
]
CONVERTERS = {
    "list": list,
    "generator": lambda events: (MappingProxyType(event) for event in events),
    "pandas": pd.DataFrame,
    "pandas object": lambda events: pd.DataFrame(events, dtype=object),
    "pandas category": lambda events: pd.DataFrame(events).astype("category"),
    "polars": pl.DataFrame,
    "polars category": lambda events: pl.DataFrame(events).cast(pl.Categorical),
    "arrow batches": lambda events: pyarrow.Table.from_batches(pyarrow.Table.from_pylist(events).to_batches(13)),
    "arrow dictionary slice": lambda events: pyarrow.record_batch(
        {name: pyarrow.array(["x"] * 3 + [e[name] for e in events]).dictionary_encode() for name in events[0]}
    ).slice(3),
}


@pytest.mark.parametrize("kind", CONVERTERS)
def test_input_matches_the_reference(kind):
    batch = EventAccumulator(NETWORK).count_events(CONVERTERS[kind](EVENTS))
    assert (batch.event_count, batch.counts.tolist()) == (len(EVENTS), count_reference(EVENTS))


@pytest.mark.parametrize("kind", CONVERTERS)
def test_invalid_event_adds_nothing(kind):
    accumulator = EventAccumulator(NETWORK)
    events = [*EVENTS, EVENTS[0] | {"delay": "late"}, EVENTS[0] | {"rain": "maybe"}]
    with pytest.raises(EventError, match="300: Variable 'delay' has no state 'late'"):
        accumulator.add_events(CONVERTERS[kind](events))
    assert accumulator.drain_batch() is None


@pytest.mark.parametrize("kind", CONVERTERS)
def test_misspelt_name_is_an_error(kind):
    events = [{"rain": "no", "trafic": "light", "delay": "5"}]
    with pytest.raises(EventError, match=r"variable 'traffic'.*'trafic'"):
        EventAccumulator(NETWORK).add_events(CONVERTERS[kind](events))
    batch = EventAccumulator(NETWORK, ReadOptions(unobserved=("traffic",))).count_events(CONVERTERS[kind](events))
    assert batch.counts.tolist() == count_reference([{"rain": "no"}])


@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame, pyarrow.table])
def test_numbers_and_booleans_match_by_value(create_table):
    network = Network({"flag": ["TRUE", "FALSE"], "level": ["2", "1", "0"], "share": ["0.1", "0.3"]})
    table = create_table({"flag": [False, True], "level": [0, 2], "share": np.array([0.1, np.nan], dtype=np.float32)})
    assert EventAccumulator(network).count_events(table).counts.tolist() == [1, 1, 1, 0, 1, 1, 0]


def test_true_and_one_are_different_tokens():
    accumulator = EventAccumulator(Network({"value": ["1", "True"]}))
    values = [1, True, 1.0, np.True_, True]
    accumulator.add_events(pd.DataFrame({"value": values}))
    accumulator.add_events({"value": value} for value in values)
    assert accumulator.drain_batch().counts.tolist() == [4, 6]


def test_single_dicts_across_buffer_flushes_and_drains(monkeypatch):
    monkeypatch.setattr(accumulator_module, "_MAX_BUFFER_SIZE", 100)
    accumulator = EventAccumulator(NETWORK)
    for events in (EVENTS[:200], EVENTS[200:]):
        for event in events:
            accumulator.add_events(event)
        with pytest.raises(EventError, match="pass None"):
            accumulator.add_events({"rain": "no"})
        assert accumulator.event_count == len(events)
        assert accumulator.drain_batch().counts.tolist() == count_reference(events)
    assert accumulator.drain_batch() is None


def test_code_array_is_validated():
    accumulator = EventAccumulator(NETWORK)
    accumulator.add_events(np.array([[1, 0, -1]]))
    with pytest.raises(EventError, match="code 2"):
        accumulator.add_events(np.array([[2, 0, 0]]))
    assert accumulator.drain_batch().counts.tolist() == count_reference([{"rain": "yes", "traffic": "light"}])


def count_paths(paths, **options):
    return EventAccumulator(NETWORK, ReadOptions(**options)).count_events(paths).counts.tolist()


def test_copies_within_one_input_are_counted_once(tmp_path):
    events = draw_events(random.Random(2), 2000)
    (tmp_path / "a-earlier.csv").write_text(HEADER + format_rows(events[:1000]))
    (tmp_path / "b.csv").write_text(HEADER + format_rows(events))
    (tmp_path / "b.csv.1.gz").write_bytes(gzip.compress((tmp_path / "b.csv").read_bytes()))
    (tmp_path / "c-earlier.csv").write_text(HEADER + format_rows(events[:1500]))
    assert count_paths(tmp_path, duplicates="skip") == count_reference(events)


def test_files_that_diverge_are_both_counted(tmp_path):
    events = draw_events(random.Random(2), 2000)
    (tmp_path / "a.csv").write_text(HEADER + format_rows(events[:1500]))
    (tmp_path / "b.csv").write_text(HEADER + format_rows(events[:1000] + events[1500:]))
    assert count_paths(tmp_path) == count_reference(events + events[:1000])


@pytest.mark.parametrize("event_format", [None, "parquet"])
def test_job_metadata_and_uncommitted_output_are_not_read(tmp_path, event_format):
    for name, events in (("day=1", EVENTS[:3]), ("_day=2", EVENTS[3:5]), ("_temporary", EVENTS[:4])):
        (tmp_path / name).mkdir()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(events), tmp_path / name / "part-0.snappy.parquet")
    for name in ("_SUCCESS", "_metadata", "_common_metadata", "_committed_1", "day=1_$folder$", "day=1/.part-0.crc"):
        (tmp_path / name).write_text("{}")
    assert count_paths(tmp_path, format=event_format) == count_reference(EVENTS[:5])


def test_empty_file_is_reported_once(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(HEADER + format_rows(EVENTS[:3]))
    (tmp_path / "b.jsonl").touch()
    assert count_paths(tmp_path) == count_reference(EVENTS[:3])
    assert caplog.text.count("b.jsonl is empty") == 1


def test_paths_are_added_together_or_not_at_all(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + format_rows(EVENTS[:3]))
    (tmp_path / "b.csv").write_text(HEADER + "maybe,light,5\n")
    accumulator = EventAccumulator(NETWORK)
    with pytest.raises(EventError, match=r"b\.csv, line 2"):
        accumulator.add_events([tmp_path / "a.csv", str(tmp_path / "b.csv")])
    accumulator.add_events(tmp_path / "a.csv")
    assert accumulator.drain_batch().counts.tolist() == count_reference(EVENTS[:3])


@pytest.mark.parametrize(
    "events",
    [
        None,
        b"rain",
        [["no", "light", 5]],
        {"rain": ["no"], "traffic": ["light"], "delay": [5]},
        pyarrow.table({"rain": [["no"]], "traffic": ["light"], "delay": [5]}),
        pd.DataFrame({"rain": [["no"]], "traffic": ["light"], "delay": [5]}),
        pd.Series(EVENTS[0]),
        pyarrow.chunked_array([["no"]]),
        pl.DataFrame(EVENTS).lazy(),
    ],
)
def test_unsupported_input_gives_a_clear_error(events):
    with pytest.raises((EventError, ParameterError)):
        EventAccumulator(NETWORK).add_events(events)
