import contextlib
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from streambn import Network, load_network
from streambn.coordinator.history.settings import parse_history_settings
from streambn.coordinator.history.store import HistoryStore, convert_to_milliseconds
from streambn.coordinator.memory_directory import MemoryDirectory
from streambn.counters.readings import Reading
from streambn.errors import ParameterError, ProtocolError
from streambn.storage import StateDirectory

NETWORK = Network({"coin": ["heads", "tails"]})
START = datetime(2024, 1, 3, 5, tzinfo=UTC)


def add_record(store, time, counts):
    readings = {name: Reading(np.array(cells), sum(cells)) for name, cells in counts.items()}
    return store.add_record(convert_to_milliseconds(time), readings, set())


def read_counts(store, record, names=None):
    with store.hold_version(store.version):
        return store.read_vector(record.time, names)[1:3].tolist()


def test_records_are_kept_hourly_then_daily_then_weekly():
    store = HistoryStore(MemoryDirectory(), NETWORK, parse_history_settings())
    times = [START + timedelta(hours=hour) for hour in range(90 * 24)]
    for time in times:
        add_record(store, time, {})
    expected = [
        time
        for time in times
        if time == START
        or times[-1] - time <= timedelta(days=2)
        or (time.hour == 0 and (times[-1] - time <= timedelta(days=60) or time.weekday() == 0))
    ]
    assert [record.time for record in store.records] == expected
    assert store.describe_history().thinned_count == 0


@pytest.mark.parametrize("max_size", [1, 4000, 10**6])
def test_thinning_and_drops_leave_the_counts_of_the_other_records_and_sites(max_size, caplog):
    rng, directory, settings = random.Random(max_size), MemoryDirectory(), parse_history_settings("1h", max_size)
    store, counts, expected, time = HistoryStore(directory, NETWORK, settings), {}, {}, START
    for _ in range(150):
        name, time = rng.choice("abcd"), time + timedelta(hours=rng.choice([1, 7, 50]))
        counts[name] = [count + rng.randrange(2**40) for count in counts.get(name, [0, 0])]
        expected[add_record(store, time, counts).time] = dict(counts)
        if rng.random() < 0.05:
            store.commit_site_changes([], name, None)
            for sites in (counts, *expected.values()):
                sites.pop(name, None)
        if rng.random() < 0.1:
            description, store = store.describe_history(), HistoryStore(directory, NETWORK, settings)
            assert store.describe_history() == description
            for record in store.records:
                sites = [expected[record.time].get(name, [0, 0]) for name in "abcd"]
                assert [read_counts(store, record, [name]) for name in "abcd"] == sites
                assert (read_counts(store, record), record.event_count) == (np.sum(sites, 0).tolist(), np.sum(sites))
    history = store.describe_history()
    assert history.records[-1].time == time
    assert (history.records[0].time == min(expected)) == (history.size <= max_size) == (max_size > 1)
    assert (history.thinned_count > 0) == ("to stay under `history_size=" in caplog.text) == (max_size < 10**6)
    assert len(directory.read_sizes("history_counts")) <= 5 * len(history.records)


def test_database_stays_under_the_size(tmp_path):
    network, rng = load_network("alarm"), np.random.default_rng(0)
    counts = np.zeros((20, network.cell_count), np.int64)
    with contextlib.closing(StateDirectory(tmp_path, "coordinator")) as directory:
        store = HistoryStore(directory, network, parse_history_settings("1h", "1MB"))
        for time in range(40):
            counts += rng.integers(2**19, size=counts.shape)
            store.add_record(time, {str(index): Reading(row, 2**40) for index, row in enumerate(counts)}, set())
    assert 0.5e6 < (tmp_path / "state.sqlite").stat().st_size < 1.1e6


def test_unchanged_site_is_stored_once():
    store = HistoryStore(directory := MemoryDirectory(), NETWORK, parse_history_settings())
    records = [add_record(store, START, {"closed": [1, 2]}) for _ in range(3)]
    assert [record.time - START for record in records] == [timedelta(milliseconds=index) for index in range(3)]
    assert sum(key.endswith("/closed") for key in directory.read_sizes("history_counts")) == 1


def test_request_that_a_drop_overtakes_is_refused():
    store = HistoryStore(MemoryDirectory(), NETWORK, parse_history_settings())
    add_record(store, START, {"a": [1, 2]})
    version = store.version
    store.commit_site_changes([], "a", Reading(np.array([5, 1]), 6))
    with pytest.raises(ProtocolError, match="removed or replaced"), store.hold_version(version):
        pass


@pytest.mark.parametrize(
    "options",
    [{"interval": value} for value in (0, "1M", "inf", "")] + [{"size": value} for value in (0, -1, "1 GBit")],
)
def test_invalid_settings_are_refused(options):
    with pytest.raises(ParameterError, match=f"history_{next(iter(options))}="):
        parse_history_settings(**options)
