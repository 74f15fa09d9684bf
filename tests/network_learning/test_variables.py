from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambn import Estimator, VariableSettings, learn_network
from streambn.errors import EventError, ParameterError
from streambn.network_learning.learning_options import LearnOptions
from streambn.network_learning.variables import create_variables
from streambn.networks.states import StateMatcher
from streambn.tables.column_kinds import ColumnKind
from streambn.tables.values import count_values

GENERATOR = np.random.default_rng(0)
TIMES = [datetime(2024, 3, 4, 12, tzinfo=UTC) + timedelta(minutes=47 * index) for index in range(100)]
TOKENS = st.sampled_from(
    [
        *("Yes", "yes ", "é", "É", "x" * 300, "1", "1.0", "01", "1e0", "-0", "0", "inf", "1e999"),
        *("NA", "None", "", "?", "(other)", "(Missing)", "[-inf,inf]"),
    ]
)


def learn_column(values, name="x", **options):
    """Learn from `values` and a second column that is always usable."""
    return learn_network([{name: value, "coin": index % 2} for index, value in enumerate(values)], **options)


@pytest.mark.parametrize(
    ("values", "expected_states"),
    [
        (["Yes", "yes ", "yes ", " NO"], ["NO", "yes", "(other)"]),
        (["10", 1, "1.0", 1.0, "2.0", True], ["1", "2", "10", "true", "(other)"]),
        (["a", "NA", "", None, float("nan"), "?"], ["a", "(other)", "(missing)"]),
        (["mild", "None", "?"], ["mild", "None", "(other)", "(missing)"]),
        ([1, 2, "None"], ["1", "2", "(other)", "(missing)"]),
        (["other", "(Other)", "(missing)", None], ["(missing)", "(Other)", "other", "((other))", "((missing))"]),
        (["ok", "ok"], ["ok", "(other)"]),
        (["10-14", "5-9"], ["5-9", "10-14", "(other)"]),
        ([*range(100)] * 2 + ["timeout"], ["(-inf,0)", "[0,50)", "[50,100)", "[100,inf)", "timeout", "(other)"]),
        ([0.0] * 900 + [index / 7 for index in range(7, 107)], ["(-inf,0)", "[0,1)", "[1,17)", "[17,inf)", "(other)"]),
        (["02134", "10001", "94110"] * 2, ["02134", "10001", "94110", "(other)"]),
    ],
)
def test_states(values, expected_states):
    network = learn_column(values, bins=2 if len(values) > 10 else 8)
    assert list(network.states["x"]) == expected_states
    assert network.settings["x"].other in expected_states[-2:]
    assert (network.settings["x"].missing is not None) == ("missing" in expected_states[-1])


def test_only_the_most_frequent_values_become_states():
    assert learn_column([*"ccccbbbda"], max_states=2).states["x"] == ("b", "c", "(other)")


def test_calendar_column_covers_its_cycle():
    assert learn_column([1, 2, 3], "Day").states["Day"] == (*map(str, range(1, 32)), "(other)")


def count_bins(numbers):
    states = learn_column(numbers.tolist()).states["x"][:-1]
    return states, np.bincount(list(map(StateMatcher("x", states).match_token, numbers)), minlength=len(states))


def test_bins_have_similar_sizes_and_short_names():
    states, counts = count_bins(np.random.default_rng(0).uniform(size=2000))
    assert len(counts) == 8 + 2
    assert counts[1:-1].min() > 250 / 2
    assert max(map(len, states)) <= len("[0.25,0.45)")


@pytest.mark.parametrize("scale", [1, -1, 1e-9, 1e200])
@pytest.mark.parametrize("zero_count", [0, 20_000])
@pytest.mark.parametrize("distribution", ["normal", "lognormal", "standard_cauchy", "exponential"])
def test_long_tail_is_resolved_and_unbounded_bins_are_empty(distribution, zero_count, scale):
    numbers = np.append(getattr(np.random.default_rng(0), distribution)(size=2000), np.zeros(zero_count))
    states, counts = count_bins(numbers * scale)
    assert counts[0] == counts[-1] == 0
    assert 0 < counts[-2 if scale > 0 else 1] < 0.02 * len(numbers)
    assert len(states) <= 8 + 12


def test_integer_column_has_integer_edges():
    states, _ = count_bins(np.random.default_rng(0).geometric(0.05, size=2000))
    assert "." not in "".join(states)


@pytest.mark.parametrize("outliers", [[], [5000.0]])
def test_value_far_outside_the_sample_is_improbable(outliers):
    rows = [{"latency": value} for value in [*np.random.default_rng(0).normal(100, 10, 2000).tolist(), *outliers]]
    estimator = Estimator(learn_network(rows), prior="auto")
    estimator.add_events(rows)
    model = estimator.get_model()
    assert model.get_probability({"latency": 100}) > 0.05
    assert max(model.get_probability({"latency": value}) for value in (-50, 300, 1_000_000)) < 0.001


@given(
    st.lists(TOKENS | st.floats().map(str) | st.integers(0, 9).map(str) | st.text(max_size=3), min_size=1),
    st.sampled_from([ColumnKind.CATEGORIES, ColumnKind.NUMBERS]),
)
def test_every_sampled_token_matches_the_state_that_was_counted(tokens, kind):
    tokens += ["[0,5]", "[1,9]"] * 3 + ["3"]
    [variable] = create_variables("x", count_values(tokens), kind, LearnOptions(max_states=len(tokens) // 4))
    matcher = StateMatcher("x", variable.states, variable.settings)
    assert {token: matcher.match_token(token) for token in tokens} == variable.codes
    assert min(variable.codes.values()) >= 0
    assert [matcher.match_state(f"{state} ") for state in variable.states] == list(range(len(variable.states)))


@pytest.mark.parametrize(
    "convert_time", [datetime.isoformat, datetime.timestamp, lambda time: time.timestamp() * 1000, lambda time: time]
)
def test_time_features_cover_their_cycle(convert_time, caplog):
    network = learn_column(map(convert_time, TIMES), timezone="Asia/Tokyo")
    assert network.variables == ("x_hour", "x_weekday", "coin")
    assert network.state_counts[:2] == (24 + 1, 7 + 1)
    assert network.settings["x_hour"] == VariableSettings("(other)", None, "x", "hour", "Asia/Tokyo")
    assert "'x_month': the sample has only one month, March" in caplog.text


@pytest.mark.parametrize("name", ["response_time_ns", "runtime_ns", "candidate", "file_size", "phone", "x"])
@pytest.mark.parametrize("words", [[], ["timeout"]])
def test_measurement_in_the_range_of_unix_seconds_is_binned(name, words):
    numbers = np.random.default_rng(0).integers(11 * 10**8, 20 * 10**8, size=100).tolist()
    assert learn_column(numbers + words, name).states[name][0].startswith("(-inf,")


@pytest.mark.parametrize("name", ["createdAt", "event_time", "ts"])
@pytest.mark.parametrize("time_format", ["%Y%m%d", None])
def test_unsorted_numbers_with_a_time_name_are_timestamps(name, time_format):
    values = [time.strftime(time_format) if time_format else time.timestamp() for time in TIMES]
    assert f"{name}_weekday" in learn_column(np.random.default_rng(0).permutation(values).tolist(), name).variables


def test_date_among_times_is_reported(caplog):
    assert learn_column([*TIMES, "2024-03-05"]).variables == ("x_weekday", "coin")
    assert "Left out 'x_hour': the value '2024-03-05' is a date without a time." in caplog.messages


def test_dates_have_no_hour_and_features_avoid_column_names():
    rows = [{"day": time.date(), "Day_Weekday": index % 2} for index, time in enumerate(TIMES)]
    assert learn_network(rows, include=["day", "day_weekday"]).variables == ("day_weekday_", "Day_Weekday")


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", [f"a{index}" for index in range(100)], "an identifier"),
        ("userId", GENERATOR.integers(1000, size=2000).tolist(), "an identifier"),
        ("x", list(range(100)), "a serial number"),
        ("x", [f"request {index} took too long" for index in range(100)], "free text"),
        ("order_year", ["2024", "2024.0 "], "only the value '2024'"),
        ("x", [time.strftime("%d/%m/%Y") for time in TIMES], "not ISO 8601"),
        ("x", [time.strftime("%b %d, %Y") for time in TIMES], "not ISO 8601"),
        ("x", [time.strftime("%d/%b/%Y:%H:%M:%S +0000") for time in TIMES], "not ISO 8601"),
        ("x", [*TIMES, "soon"], "'soon' is not one"),
        ("x", [f"{index},5" for index in range(50)] * 3, "decimal comma"),
        ("x", [f"{index},5" for index in range(50)] * 3 + ["-"], "decimal comma"),
        ("x", [f"{index:,}" for index in range(500, 1500, 7)] + ["-"], "digit grouping"),
        ("x", [*(time.strftime("%d/%m/%Y") for time in TIMES), "-"], "not ISO 8601"),
        ("created", [0, *(time.timestamp() for time in TIMES)], "'0' is not one"),
        ("created", [0, *(time.timestamp() * 1000 for time in TIMES)], "'0' is not one"),
    ],
)
def test_unsuitable_column_is_left_out_unless_requested(name, values, reason, caplog):
    assert learn_column(values, name).variables == ("coin",)
    assert reason in caplog.text
    assert learn_column(values, name, categorical=name).variables == (name, "coin")
    assert learn_column(values, name, include=name).variables == (name,)


@pytest.mark.parametrize(("values", "reason"), [([None, "NA"], "no value"), (["a", ["b"]], "lists or objects")])
def test_unreadable_column_is_always_left_out(values, reason):
    with pytest.raises(EventError, match=f"no usable column.*{reason}"):
        learn_column(values, include="x")
    with pytest.raises(ParameterError, match=f"cannot be the target.*{reason}"):
        learn_column(values, target="x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "con"}, "no column 'con'. Did you mean 'coin'"),
        ({"exclude": ["z"]}, "no column 'z'. The columns are 'x', 'coin'"),
        ({"bins": 1}, "`bins=` .* at least 2"),
        ({"sample_size": 1.5}, "`sample_size=`"),
        ({"timezone": "Mars"}, "must name a time zone"),
        ({"output": "network.bif"}, "must end in .toml"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(ParameterError, match=message):
        learn_column("ab", **options)
