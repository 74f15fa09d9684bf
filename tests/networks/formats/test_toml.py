import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambn.errors import NetworkError
from streambn.networks.formats.toml import format_toml, parse_toml
from streambn.networks.network import Network

TEXT = """
[variables.traffic]
states = ["light", "heavy"]
parents = ["rain"]
cpd = [[0.8, 0.2], [0, 1]]
[variables.rain]
states = ["no", "yes"]
cpd = [0.75, 0.25]
"""


def test_structure_and_cpds_are_read():
    network, cpds = parse_toml(TEXT.encode())
    assert network.parents == {"traffic": ("rain",), "rain": ()}
    assert cpds.tolist() == [0.8, 0.2, 0, 1, 0.75, 0.25]


def test_numbers_and_booleans_are_states_by_their_text():
    network, cpds = parse_toml(b'[variables.a]\nstates = [1, 2.5, true, "False"]')
    assert (network.states["a"], cpds) == (("1", "2.5", "true", "False"), None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parents", "parent", "'traffic' has the unknown key 'parent'. Did you mean 'parents'"),
        ("variables.rain", "variable.rain", "Did you mean 'variables'"),
        ('["rain"]', '"rain"', "parents of 'traffic' must be a list"),
        ('["rain"]', '["rian"]', "Did you mean 'rain'"),
        ('"no"', "no", "line 7"),
        ('states = ["no", "yes"]', "", "'rain' has no states"),
        ("cpd = [0.75, 0.25]", "", "'rain' has no cpd"),
        (", [0, 1]", "", "'traffic' needs 2 rows"),
        ("[0, 1]", '[0, "1"]', "'traffic' for 'rain' = 'yes' must be a list of 2 numbers"),
        ("[0, 1]", "[0.5, 1]", "'traffic' for 'rain' = 'yes' sums to 1.5"),
        ("[0, 1]", "[" * 50, "not valid TOML"),
        (TEXT, "", "table for each variable"),
        (TEXT, '[variables]\nrain = ["no"]', "'rain' must be a table"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_file_is_rejected(old, new, message):
    with pytest.raises(NetworkError, match=message):
        parse_toml(TEXT.replace(old, new).encode())


def test_writer_puts_short_arrays_and_each_cpd_row_on_one_line():
    assert format_toml(*parse_toml(TEXT.encode())).splitlines() == [
        "[variables.traffic]",
        'states = ["light", "heavy"]',
        'parents = ["rain"]',
        "cpd = [",
        "    [0.8, 0.2],  # rain = no",
        "    [0.0, 1.0],  # rain = yes",
        "]",
        "",
        "[variables.rain]",
        'states = ["no", "yes"]',
        "cpd = [0.75, 0.25]",
    ]


def test_writer_wraps_long_arrays():
    network = Network({"a": [f"state {index}" for index in range(100)]})
    text = format_toml(network, None)
    assert max(map(len, text.splitlines())) <= 120
    assert len(text.splitlines()) < 20
    assert parse_toml(text.encode())[0] == network


@given(st.text() | st.sampled_from(["\n[variables.b]\nstates = [1]", "\r\x7f\x00\u2028", '"""', "\\"]))
def test_any_text_is_safe_in_names_and_comments(text):
    name = f"a{text}"
    network = Network({name: [name], "child": ["x", "y"]}, {"child": [name]})
    cpds = np.array([1, 1e-300, 1])
    output = format_toml(network, cpds, [text], {name: text})
    assert tomllib.loads(output) == tomllib.loads(format_toml(network, cpds))
    parsed_network, parsed_cpds = parse_toml(output.encode())
    assert (parsed_network, parsed_cpds.tolist()) == (network, cpds.tolist())
