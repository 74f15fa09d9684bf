import numpy as np
import pyarrow
import pytest

from streambn import Network, learn_network, load_model, load_network
from streambn.errors import EventError, ParameterError

ASIA = load_model("asia")
EVENTS = ASIA.sample_events(3000, seed=1)


def get_arcs(network):
    return {(parent, child) for child, parents in network.parents.items() for parent in parents}


def test_default_structure_has_several_parents_unless_limited():
    assert max(map(len, learn_network(EVENTS).parents.values())) > 1
    assert max(map(len, learn_network(EVENTS, max_parents=1).parents.values())) == 1
    assert not get_arcs(learn_network(EVENTS, max_parents=0))
    assert 24 < learn_network(EVENTS, max_cells=40).cell_count <= 40


@pytest.mark.parametrize("target", [None, "dysp"])
def test_required_and_forbidden_arcs(target):
    forbidden_arcs = [("smoke", "bronc"), ("bronc", "smoke")]
    arcs = get_arcs(learn_network(EVENTS, target=target, require_arc=[("XRAY", "asia")], forbid_arc=forbidden_arcs))
    assert arcs & {("xray", "asia"), *forbidden_arcs} == {("xray", "asia")}


def test_start_keeps_variables_and_corrects_arcs():
    arcs = get_arcs(ASIA.network) - {("asia", "tub")}
    start = Network(ASIA.network.states, edges=sorted(arcs - {("smoke", "bronc")} | {("asia", "smoke")}))
    network = learn_network(EVENTS.append_column("extra", EVENTS["smoke"]), start=start, score="bic")
    assert network.states == ASIA.network.states
    assert set(map(frozenset, get_arcs(network))) == set(map(frozenset, arcs))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_start_that_generated_the_events_is_unchanged(seed):
    assert learn_network(ASIA.sample_events(5000, seed=seed), start=ASIA) == ASIA.network


def test_good_start_is_unchanged_despite_gaps():
    model = load_model("cancer")
    start = Network(model.network.states, model.network.parents | {"Cancer": model.network.parents["Cancer"][::-1]})
    events = model.sample_events(60_000, seed=1).to_pandas().astype(object)
    events.loc[::50, "Xray"] = None
    assert learn_network(events, start=start) == start


def test_start_reads_raw_columns_through_its_settings():
    rows = [
        {"at": f"2024-03-{index // 24 + 1:02}T{index % 24:02}:00:00Z", "load": {"mean": index % 24 + index / 999}}
        for index in range(480)
    ]
    start = learn_network(rows, timezone="UTC", max_parents=0)
    network = learn_network(rows, start=start)
    assert (network.states, network.settings) == (start.states, start.settings)
    assert set(*get_arcs(network)) == {"at_hour", "load_mean"}


def test_unobserved_variable_of_the_start_keeps_its_arcs():
    events = EVENTS.drop_columns("either")
    with pytest.raises(EventError, match=r"no column 'either'.*`unobserved=`"):
        learn_network(events, start="asia")
    arcs = get_arcs(learn_network(events, start="asia", unobserved="either"))
    assert {arc for arc in arcs if "either" in arc} == {arc for arc in get_arcs(ASIA.network) if "either" in arc}


def test_value_that_the_start_lacks_is_rejected():
    with pytest.raises(EventError, match="no state 'maybe'"):
        learn_network([dict.fromkeys(ASIA.network.variables, "maybe")], start="asia")


@pytest.mark.parametrize("row_count", [1, 2, 7])
def test_tiny_table_with_a_target(row_count):
    assert learn_network(EVENTS[:row_count], target="dysp").variable_count == 8


def test_target_selects_a_structure_with_its_interaction():
    columns = dict(zip("abc", np.random.default_rng(0).integers(2, size=(3, 500)), strict=True))
    network = learn_network(pyarrow.table(columns | {"y": columns["a"] ^ columns["b"]}), target="y")
    assert {"a", "b", "y"} in [{child, *parents} for child, parents in network.parents.items()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "tan"}, "needs a class column"),
        ({"structure": "chowliu"}, "mean 'chow-liu'"),
        ({"score": "bde"}, "mean 'bdeu'"),
        ({"score": "bic", "structure": "chow-liu"}, "`score=` applies only"),
        ({"max_parents": -1}, "`max_parents=` must be"),
        ({"start": "asia", "max_cells": 15}, "need 16 cells"),
        ({"require_arc": ("tub", "lung")}, "pairs"),
        ({"forbid_arc": [("tub", "lungs")]}, "`forbid_arc=` must name variables.*mean 'lung'"),
        ({"require_arc": [("tub", "lung"), ("lung", "tub")]}, "cycle"),
        ({"require_arc": [("tub", "tub")]}, "cycle"),
        ({"require_arc": [("tub", "lung")], "forbid_arc": [("tub", "lung")]}, "in both"),
        ({"require_arc": [("tub", "lung")], "max_parents": 0}, "'lung' more parents"),
        ({"start": "asia", "bins": 4}, "`bins=` cannot be used"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(ParameterError, match=message):
        learn_network(EVENTS[:50], **options)


def test_only_an_edited_output_is_backed_up(tmp_path, caplog):
    path = tmp_path / "draft.toml"
    learn_network(EVENTS[:50], output=path)
    learn_network(EVENTS[:99], output=path)
    assert (list(tmp_path.iterdir()), caplog.messages) == ([path], [])
    edited_texts = [path.read_text().replace('"yes"', '"oui"'), path.read_text() + "# A note.\n", "Not TOML."]
    for text in edited_texts:
        path.write_text(text)
        assert learn_network(EVENTS[:50], output=path) == load_network(path)
    assert [(tmp_path / f"draft.backup-{number}.toml").read_text() for number in (1, 2, 3)] == edited_texts
    assert "draft.backup-3.toml" in caplog.messages[-1]
