import numpy as np
import pyarrow
import pytest

from streambn import learn_network

ROW_COUNT = 3000


def create_table(day_count=28, **columns):
    """Return shuffled rows in which `echo` copies `signal` throughout, and `fad` only before the last fifth."""
    generator = np.random.default_rng(0)
    shares = np.linspace(0, 1, ROW_COUNT, endpoint=False)
    signal, noise = generator.integers(3, size=(2, ROW_COUNT))
    columns |= {
        "time": np.datetime64("2024-01-01", "s") + (shares * day_count * 86_400).astype(int),
        "signal": signal,
        "echo": np.where(generator.random(ROW_COUNT) < 0.8, signal, generator.integers(3, size=ROW_COUNT)),
        "fad": np.where(shares < 0.8, signal, noise),
        "release": (shares * 10).astype(int),
    }
    return pyarrow.table(columns).take(generator.permutation(ROW_COUNT))


def get_neighbours(network, name):
    return {*network.parents[name], *(child for child, parents in network.parents.items() if name in parents)}


@pytest.mark.parametrize("structure", ["hill-climb", "chow-liu"])
def test_drifting_variable_and_arc_are_left_out(structure, caplog):
    network = learn_network(create_table(), structure=structure)
    assert network.variables == ("time_hour", "time_weekday", "signal", "echo", "fad")
    assert (get_neighbours(network, "signal"), get_neighbours(network, "fad")) == ({"echo"}, set())
    assert "'release': its values change with time" in caplog.text
    assert "the dependence changes with time" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"target": "release"},
        {"categorical": "Release"},
        {"include": ["time", "release"]},
        {"forbid_arc": [("release", "echo")]},
        {"exclude": "time"},
    ],
)
def test_named_or_unordered_variable_stays(options):
    assert "release" in learn_network(create_table(), **options).variables


@pytest.mark.parametrize("options", [{"require_arc": [("signal", "fad")]}, {"target": "fad", "structure": "tan"}])
def test_required_arc_and_arcs_of_the_target_stay(options):
    assert "signal" in get_neighbours(learn_network(create_table(), **options), "fad")


def test_dates_of_birth_give_no_order():
    assert "release" in learn_network(create_table(day_count=60 * 365)).variables


def test_latest_timestamp_column_gives_the_order():
    dates = np.datetime64("2022-01-01") + np.random.default_rng(1).integers(300, size=ROW_COUNT)
    assert "release" not in learn_network(create_table(signed_up=dates)).variables


@pytest.mark.parametrize(("day_count", "has_month"), [(32, False), (3 * 365, True)])
def test_month_needs_a_whole_cycle(day_count, has_month):
    assert ("time_month" in learn_network(create_table(day_count)).variables) == has_month


def test_utc_hour_that_a_column_repeats_is_left_out(caplog):
    table = create_table(local_hour=(np.arange(ROW_COUNT) * 28 * 24 // ROW_COUNT - 5) % 24)
    assert "time_hour" not in learn_network(table).variables
    assert "'time_hour': it repeats 'local_hour'" in caplog.text
    assert "time_hour" in learn_network(table, timezone="America/New_York").variables
