import re
from itertools import product

import numpy as np
import pytest

from streambn.errors import NetworkError
from streambn.networks.formats.xdsl_reader import parse_xdsl
from streambn.networks.formats.xdsl_writer import format_xdsl
from streambn.networks.network import Network
from tests.networks.formats.samples import assert_weather, replace_text

RAIN = '<cpt id="rain"><state id="no"/><state id="yes"/><probabilities>0.75 0.25</probabilities></cpt>'
TEXT = f"""<smile version="1.0" id="weather"><nodes>
{RAIN}
<cpt id="traffic"><state id="light" label="Light"/><state id="heavy"/><parents>rain</parents>
<probabilities>0.8 0.2 0.4 0.6</probabilities><property id="source">survey</property></cpt>
</nodes><extensions><genie app="GeNIe"><submodel id="outer"><submodel id="inner">
<node id="rain"><name>Is it raining?</name><state id="no"/></node>
</submodel></submodel></genie></extensions></smile>"""
DETERMINISTIC_TEXT = TEXT.replace(
    "</nodes>",
    '<deterministic id="late"><state id="a"/><state id="b"/><state id="c"/><parents>rain\ntraffic</parents>'
    "<resultingstates>a c b b</resultingstates></deterministic></nodes>",
)
NOISY_MAX_TEXT = DETERMINISTIC_TEXT.replace(
    "</nodes>",
    '<noisymax id="loss"><state id="high"/><state id="low"/><state id="none"/><parents>late rain</parents>'
    "<strengths>1 2 0 1 0</strengths>"
    "<parameters>0.3 0.2 0.5 0.1 0.3 0.6 0 0 1 0.7 0.1 0.2 0 0 1 0.02 0.08 0.9</parameters></noisymax></nodes>",
)


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf", b'<?xml version="1.0" encoding="ISO-8859-1"?><!-- \xe9 -->'])
def test_ids_are_names_and_extensions_are_ignored(prefix):
    assert_weather(*parse_xdsl(prefix + TEXT.encode()))


def test_deterministic_node_becomes_table():
    network, cpds = parse_xdsl(DETERMINISTIC_TEXT.encode())
    assert network.parents["late"] == ("rain", "traffic")
    assert cpds[6:].reshape(4, 3).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 0]]


def test_whitespace_may_precede_the_declaration():
    text = '\n\n  <?xml version="1.0"?>' + TEXT
    assert_weather(*parse_xdsl(b"\xef\xbb\xbf" + text.encode()))
    with pytest.raises(NetworkError, match=r"line 4: .*no id"):
        parse_xdsl(replace_text(text, 'cpt id="rain"', "cpt"))


def test_noisy_max_node_equals_enumeration_of_its_effects():
    # The strengths 1 2 0 give the first row to state 1 of `late`, and the third to state 0.
    late_effects, rain_effects = [[0, 0, 1], [0.3, 0.2, 0.5], [0.1, 0.3, 0.6]], [[0, 0, 1], [0.7, 0.1, 0.2]]
    expected_table = np.zeros((3, 2, 3))
    for late, rain, *effects in product(range(3), range(2), range(3), range(3), range(3)):
        rows = late_effects[late], rain_effects[rain], [0.02, 0.08, 0.9]
        expected_table[late, rain, min(effects)] += np.prod([row[i] for row, i in zip(rows, effects, strict=True)])
    np.testing.assert_allclose(parse_xdsl(NOISY_MAX_TEXT.encode())[1][18:], expected_table.ravel())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1 2 0 1 0", "1 2 2 1 0", "strengths of 'loss' .*'late'"),
        (" 0.08 0.9", "", "Expected 18 numbers"),
        ("0.08", "0.8", "parameters of 'loss' must be a distribution"),
        ("late rain", "late loss2", "declared before"),
    ],
)
def test_invalid_noisy_max_node_is_refused(old, new, message):
    with pytest.raises(NetworkError, match=message):
        parse_xdsl(replace_text(NOISY_MAX_TEXT, old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *[
            (RAIN, f'<{kind} id="rain"/>', f"line 2: Variable 'rain' has the type '{kind}'")
            for kind in ["noisyadder", "decision", "utility", "mau", "equation"]
        ],
        ("</nodes>", '</nodes><dynamic><cpt id="rain" order="1"/></dynamic>', "'rain' has the type 'temporal'"),
        ("a c b b", "a c b bb", "'late' has no state 'bb'"),
        ("a c b b", "a c b", "Expected 12 numbers in the CPD of 'late'"),
        ("0.6", "0.5", "line 3: .*'traffic' for 'rain' = 'yes' sums to 0.9"),
        (">rain</parents>", ">rian</parents>", "line 3: .*Did you mean 'rain'"),
        (">rain</parents>", ">rain</parents><parents/>", "line 3: .*more than one parents"),
        ('cpt id="rain"', "cpt", "line 2: .*no id"),
        ('<state id="yes"/>', "<state/>", "line 2: .*states of 'rain'"),
    ],
)
def test_error_names_line_and_variable(old, new, message):
    with pytest.raises(NetworkError, match=message):
        parse_xdsl(replace_text(DETERMINISTIC_TEXT, old, new))


@pytest.fixture
def written_text():
    network = Network({"wait time": ["<5", "5+"], "rain": ["no"]}, {"wait time": ["rain"]})
    return format_xdsl(network, np.array([0.5, 0.5, 1]))


def test_writer_uses_identifiers_and_puts_parents_first(written_text):
    assert re.findall(r'<(?:cpt|state) id="(.*?)"', written_text) == ["rain", "no", "wait_time", "x_5", "x5_"]


def test_name_edited_in_another_program_is_kept(written_text):
    network, _ = parse_xdsl(replace_text(written_text, 'id="x_5"', 'id="short"'))
    assert network.states == {"wait time": ("short", "5+"), "rain": ("no",)}
