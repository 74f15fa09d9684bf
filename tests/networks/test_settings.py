from datetime import UTC, datetime

import pytest

from streambn import Network, VariableSettings, load_network
from streambn.errors import NameMatchError, NetworkError
from streambn.networks.formats.files import write_network_file
from streambn.networks.serialization import deserialize_network, serialize_network
from streambn.networks.states import StateMatcher

WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def match_name(states, token, **settings):
    code = StateMatcher("variable", states, VariableSettings(**settings)).match_token(token)
    return None if code < 0 else states[code]


@pytest.mark.parametrize(
    ("token", "expected"), [("A", "a"), ("z", "rest"), (None, "gap"), (" ", "gap"), ("n/a", "gap")]
)
def test_other_and_missing_receive_their_tokens(token, expected):
    assert match_name(["a", "rest", "gap"], token, other="rest", missing="gap") == expected


def test_other_receives_neither_missing_values_nor_misspelt_queries():
    assert match_name(["a", "rest"], "NA", other="rest") is None
    with pytest.raises(NameMatchError, match="no state 'b'"):
        StateMatcher("variable", ["a", "rest"], VariableSettings(other="rest")).match_state("b")


@pytest.mark.parametrize(
    ("states", "extract", "timezone", "token", "expected"),
    [
        (["[0,12)", "[12,24)"], "hour", None, "2013-01-01T13:00:00Z", "[12,24)"),
        (["[0,12)", "[12,24)"], "hour", "America/New_York", "2013-01-01 13:00:00 UTC", "[0,12)"),
        (["8", "9"], "hour", "America/New_York", "2013-07-01T13:00:00.123456789+00:00", "9"),
        (["8", "13"], "hour", "America/New_York", "2013-07-01 13:00", "13"),
        (["0", "1"], "hour", "Europe/Berlin", 1356998400.5, "1"),
        (WEEKDAYS, "weekday", None, datetime(2024, 3, 3, 23, tzinfo=UTC), "Sun"),
        (WEEKDAYS, "weekday", "Asia/Tokyo", "1709508600", "Mon"),
        (WEEKDAYS, "weekday", None, "Tue", "Tue"),
        (["monday", "sunday"], "weekday", None, "20240303", "sunday"),
        (list("1234567"), "weekday", None, "2024-03-03", "7"),
        (list("0123456"), "weekday", None, "2024-03-03", "6"),
        (["[1,6]", "[7,12]"], "month", None, "2024-07-01", "[7,12]"),
        (["Jan", "Feb"], "month", None, "", None),
    ],
)
def test_time_field_is_extracted(states, extract, timezone, token, expected):
    assert match_name(states, token, extract=extract, timezone=timezone) == expected


@pytest.mark.parametrize("token", ["03/04/2024 10:00", "202403041030", "2024-03-04", "20240304103000", "7.5", "soon"])
def test_token_that_is_no_timestamp_is_invalid_despite_other(token):
    with pytest.raises(NameMatchError, match="ISO 8601"):
        match_name(["[0,24)", "rest"], token, extract="hour", other="rest")


def test_settings_survive_toml_and_serialization_and_change_the_fingerprint(tmp_path):
    settings = VariableSettings("2", "1", "request.time", "hour", "Europe/Paris")
    network = Network({"a": ["1", "2"], "b": ["x"]}, settings={"a": settings, "b": VariableSettings()})
    write_network_file(tmp_path / "network.toml", network, None)
    for copy in (load_network(tmp_path / "network.toml"), deserialize_network(serialize_network(network))):
        assert (copy.settings, copy.fingerprint) == ({"a": settings}, network.fingerprint)
    assert network.fingerprint != Network(network.states).fingerprint


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('other = "rets"', "Did you mean 'rest'"),
        ('extract = "day"', "'hour', 'weekday', 'month'"),
        ('extract = "hour"\ntimezone = "Mars/Olympus"', "time zone"),
        ('timezone = "UTC"', "without 'extract'"),
        ("column = []", "non-empty string"),
    ],
)
def test_invalid_setting_is_named(tmp_path, lines, message):
    (tmp_path / "network.toml").write_text(f'[variables.a]\nstates = ["x", "rest"]\n{lines}')
    with pytest.raises(NetworkError, match=message):
        load_network(tmp_path / "network.toml")
