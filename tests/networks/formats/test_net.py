import pytest

from streambn.errors import NetworkError
from streambn.networks.formats.net_reader import parse_net
from tests.networks.formats.samples import WEATHER, assert_weather, replace_text

NET_BLOCK = "net { node_size = (80 40); }\n"
BLOCKS = """node rain { states = ("no" "yes"); }
node traffic { states = ("light" "heavy"); }
potential (rain) { data = (0.75 0.25); }
potential (traffic | rain) {
  data = ((0.8 0.2)
          (0.4 0.6));
}
"""
TEXT = NET_BLOCK + BLOCKS


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NET_BLOCK, ""),
        ("net {", "\ufeffnet {"),
        ("\n", "\r"),
        ("\n", ' % a "comment; }\r\n'),
        ("{", '{ HR_Desc = "100% \\"a\\";\n}" "b"; weight = None;'),
        ("node rain", "discrete node\nrain"),
        ('"no" "yes"', "no, yes"),
        ('"no" "yes"', '"no" % )\n "yes"'),
        ("(rain)", "( rain | )"),
        (" | ", "|"),
        ("((0.8 0.2)", "(8e-1 .2"),
        ("  data", '  model_nodes = (rain); model_data = (if(rain == "no", 1, 2), 3); experience = (5 5); data'),
        (TEXT, f"class Weather {{ inputs = (); node_size = (80 40);\n{BLOCKS}}} % class"),
        (BLOCKS, BLOCKS[BLOCKS.index("potential") :] + BLOCKS[: BLOCKS.index("potential")]),
    ],
)
def test_equivalent_spellings_give_same_model(old, new):
    assert_weather(*parse_net(replace_text(TEXT, old, new)))


def test_weights_are_normalized_with_a_warning(caplog):
    assert_weather(*parse_net(replace_text(TEXT.replace("0.75 0.25", "75 25"), "0.8 0.2", "0.4 0.1")))
    assert "'rain', 'traffic' hold weights" in caplog.text


def test_ignored_text_may_have_any_encoding():
    assert_weather(*parse_net(TEXT.replace("{", '{ label = "é"; % é\n').encode("latin-1")))


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ('states = ("" ""); subtype = boolean;', ("false", "true")),
        ('subtype = number; state_values = (1 2.5); states = ("" "");', ("1", "2.5")),
        ('states = ("" ""); subtype = interval; state_values = (0 10 infinity);', ("[0,10)", "[10,infinity)")),
        ('states = ("low" "high"); subtype = interval; state_values = (0 1 2);', ("low", "high")),
        ('states = ("a \\"b\\"" "50%");', ('a "b"', "50%")),
    ],
)
def test_states_come_from_labels_or_subtype(attributes, states):
    assert parse_net(replace_text(TEXT, 'states = ("no" "yes");', attributes))[0].states["rain"] == states


def test_potentials_without_data_give_structure():
    assert parse_net(TEXT[: TEXT.index("potential")].encode() + b"potential (traffic | rain) {}") == (WEATHER, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *[
            ("node rain", f"{kind} rain", f"line 2: Variable 'rain' has the type '{kind}'")
            for kind in ["continuous node", "decision", "utility", "function", "discrete function", "instance"]
        ],
        ("data = (0.75 0.25)", "model_data = (Binomial(1, 0.25))", "line 4: Variable 'rain' .*model_data"),
        ("data = (0.75 0.25);", "", "line 4: Variable 'rain' has no probabilities"),
        ("potential (rain) { data = (0.75 0.25); }", "", "line 2: Variable 'rain' has no potential"),
        ("(0.75 0.25)", "(0 0)", "line 4: .*'rain' sums to 0"),
        ("(0.75 0.25)", "(-3 -1)", "line 4: .*'rain' .*not a probability"),
        ("(0.75 0.25)", "(5 -1)", "line 4: .*'rain' .*not a probability"),
        ("(0.4 0.6)", "", "line 5: Expected 4 numbers in the CPD of 'traffic', but found 2"),
        ("0.6", "O.6", "line 7: Expected numbers in the CPD of 'traffic', but found 'O.6"),
        ("0.25);", "0.25); data = (1 0);", "line 4: .*data .*'rain' is a duplicate"),
        ("0.25);", "0.25)", "line 4: Expected ';'.*'rain'"),
        ('"yes");', '"yes") label = "";', "line 2: .*states of node 'rain'"),
        ('"no" "yes"', '"" ""', "line 2: .*'rain' need labels"),
        ("| rain", "| rian", "line 5: .*undeclared variable 'rian'. Did you mean 'rain'"),
        ("traffic | rain", "traffic rain", "line 5: Expected .*'traffic'"),
        ("(rain)", "(rain | traffic)", "cycle"),
        ("node traffic", "node rain", "line 3: .*duplicate variable 'rain'"),
        (TEXT, "class A { }\nclass B { }", "line 2: .*after one class"),
        (TEXT, "*Vertices 3", "line 1: Expected a node or a potential"),
    ],
)
def test_error_names_line_and_variable(old, new, message):
    with pytest.raises(NetworkError, match=message):
        parse_net(replace_text(TEXT, old, new))
