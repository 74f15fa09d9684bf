import json

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

from streambn.errors import ParameterError
from streambn.learners.avt import learner
from streambn.learners.avt.taxonomy import learn_taxonomy
from streambn.learners.errors import ModelFileError, SchemaError
from streambn.learners.in_process import build_fragments
from streambn.learners.loading import load_classifier
from streambn.learners.naive_bayes.learner import CountValues
from streambn.learners.training import train_classifier
from tests.learners.avt import reference

TREES = {
    "color": {"?": ["warm", "cool", "grey"], "warm": ["red", "light"], "light": ["pink", "amber"], "cool": list("bgv")},
    "size": {"?": ["small", "large"], "small": ["xs", "s"], "large": ["l", "xl", "xxl"]},
}


@pytest.fixture
def taxonomy_path(tmp_path):
    path = tmp_path / "taxonomies.toml"
    path.write_text(tomli_w.dumps(TREES).replace('"?"', "any"))
    return path


def create_table(row_count, seed=0, class_count=3):
    """Return rows whose cells are leaves, groups and missing cells, with a random distribution for each class."""
    generator = np.random.default_rng(seed)
    labels = np.arange(row_count) % class_count
    columns = {}
    for name, tree in TREES.items():
        nodes = reference.list_subtree(tree, "?")
        distributions = generator.dirichlet(np.ones(len(nodes)), class_count)
        columns[name] = [str(generator.choice(nodes, p=distributions[label])) for label in labels]
    return pd.DataFrame({**columns, "y": labels})


@pytest.mark.parametrize("weight", ["rows", "one"])
@pytest.mark.parametrize(("row_count", "seed"), [(12, 0), (90, 1), (150, 2), (300, 3)])
def test_search_equals_reference_on_partially_specified_rows(row_count, seed, weight, taxonomy_path):
    table = create_table(row_count, seed)
    model = train_classifier("avt-naive-bayes", [table[:5], table[5:]], "y", taxonomies=taxonomy_path, weight=weight)
    trees, rows = list(TREES.values()), table.to_numpy().tolist()
    cuts = reference.search_cuts(trees, rows, row_count if weight == "rows" else 1)
    np.testing.assert_allclose(model.predict_proba(table), reference.compute_posteriors(trees, cuts, rows))
    assert model.count_parameters() == 3 * (1 + sum(map(len, cuts)))
    # The first table has a class with one or two rows.
    assert 0 < model.report.rows_sent <= 12


SPLIT_TABLE = create_table(60, class_count=12).assign(x=np.linspace(0, 1, 60) ** 2, copy=lambda table: table["size"])


@settings(max_examples=15)
@given(sites=st.lists(st.integers(0, 5), min_size=60, max_size=60), order=st.permutations(range(60)))
def test_model_file_is_identical_for_any_split(sites, order):
    tables = [SPLIT_TABLE.iloc[order][np.array(sites) == site] for site in range(7)]
    expected = train_classifier("avt-naive-bayes", SPLIT_TABLE, "y").encode_json()
    assert train_classifier("avt-naive-bayes", tables, "y").encode_json() == expected


def test_gains_of_one_row_sites_add_up_exactly():
    parameters = train_classifier("avt-naive-bayes", SPLIT_TABLE, "y").parameters
    requests = [CountValues(), learner.StartSearch(parameters), *(learner.ApplyMove(*m) for m in parameters.moves)]

    def compute_total_gains(tables):
        handlers = [learner.AvtHandler(fragment) for fragment in build_fragments(tables, "y")[1]]
        replies = [[handler.handle_request(request) for handler in handlers] for request in requests]
        return [sum(reply.gains for reply in step).tolist() for step in replies[1:]]

    assert len(parameters.moves) > 3
    assert compute_total_gains([SPLIT_TABLE[i : i + 1] for i in range(60)]) == compute_total_gains([SPLIT_TABLE])


@pytest.mark.parametrize("seed", range(4))
def test_learned_taxonomy_equals_plain_agglomeration(seed):
    counts = np.random.default_rng(seed).integers(0, 30, size=(4, 12))
    clusters, expected = [frozenset([value]) for value in range(12)], set()
    while len(clusters) > 1:
        pairs = [(first, second) for index, first in enumerate(clusters) for second in clusters[:index]]
        pair = min(pairs, key=lambda pair: jensenshannon(*(counts[:, list(cluster)].sum(axis=1) for cluster in pair)))
        clusters = [*(cluster for cluster in clusters if cluster not in pair), pair[0] | pair[1]]
        expected.add(clusters[-1])
    taxonomy = learn_taxonomy(list(map(str, range(12))), counts)
    tree = dict(enumerate(taxonomy.list_children()))
    subtrees = [reference.list_subtree(tree, node) for node in tree if tree[node]]
    assert {frozenset(int(name) for node in nodes for name in taxonomy.names[node]) for nodes in subtrees} == expected


@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_fully_refined_model_equals_naive_bayes(alpha):
    table = {"a": list("ppqqrr") * 10, "y": list("000111") * 10}
    model = train_classifier("avt-naive-bayes", table, "y", alpha=alpha)
    assert sorted(model.get_cuts()["a"]) == [["p"], ["q"], ["r"]]
    expected = train_classifier("naive-bayes", table, "y", alpha=alpha).predict_proba(table)
    np.testing.assert_allclose(model.predict_proba(table), expected)


def test_values_and_groups_absent_from_training_predict_through_the_taxonomy(tmp_path):
    path = tmp_path / "taxonomies.toml"
    path.write_text('[Legs]\nfew = [0, 2]\nmany = [6, 8]\n[color]\nany = ["Red", "Blue"]')
    table = {"legs": [2.0, 6.0] * 20, "color": ["red"] * 40, "y": ["bird", "insect"] * 20}
    train_classifier("avt-naive-bayes", table, "y", taxonomies=path, weight="one").save(tmp_path / "model.json")
    model = load_classifier(tmp_path / "model.json")
    queries = {"legs": ["0", "8", "MANY", "few"], "color": ["blue", "?", "any", "unseen"]}
    assert model.predict(queries).tolist() == ["bird", "insect", "insect", "bird"]
    assert model.get_cuts() == {"color": [["Red", "Blue"]], "legs": [["0", "2"], ["6", "8"]]}


def test_value_missing_from_its_taxonomy_is_an_error(taxonomy_path):
    table = create_table(30).replace("grey", "gray")
    with pytest.raises(SchemaError, match=r"'color' has values that its taxonomy lacks: 'gray'.*Did you mean 'grey'"):
        train_classifier("avt-naive-bayes", table, "y", taxonomies=taxonomy_path)


def test_taxonomy_of_the_target_is_an_error(taxonomy_path):
    with pytest.raises(ParameterError, match="target 'size' cannot have a taxonomy"):
        train_classifier("avt-naive-bayes", create_table(30), "size", taxonomies=taxonomy_path)


def test_taxonomy_of_an_unknown_column_is_an_error(taxonomy_path):
    with pytest.raises(SchemaError, match="'color'"):
        train_classifier("avt-naive-bayes", create_table(30).drop(columns="color"), "y", taxonomies=taxonomy_path)


@pytest.mark.parametrize(
    "change",
    [
        {"moves": [[0, 1]]},
        {"moves": [[5, 0]]},
        {"taxonomies": []},
        {"taxonomies": [{"names": [[], ["p"], ["q"]], "parents": [-1, 2, 0]}]},
        {"taxonomies": [{"names": [[], ["p"], ["z"]], "parents": [-1, 0, 0]}]},
        {"class_counts": [0, 0]},
    ],
)
def test_invalid_model_file_is_refused(change, tmp_path):
    content = json.loads(train_classifier("avt-naive-bayes", {"a": list("ppqq"), "y": [0, 0, 1, 1]}, "y").encode_json())
    content["parameters"].update(change)
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(ModelFileError):
        load_classifier(tmp_path / "model.json")


@pytest.mark.system
def test_mushroom_ten_fold_error(shared_directory):
    table = pd.read_csv(shared_directory / "data/uci/mushroom.csv.gz", dtype="category").sample(frac=1, random_state=0)
    error_count = 0
    for is_test in np.arange(len(table)) % 10 == np.arange(10)[:, None]:
        model = train_classifier("avt-naive-bayes", table[~is_test], "class")
        error_count += (model.predict(table[is_test]) != table["class"][is_test]).sum()
    assert error_count <= 0.005 * len(table)


@pytest.mark.system
def test_worker_processes_give_the_centralised_model(workspace, taxonomy_path):
    table = create_table(90)
    table[table["y"] == 0].to_csv(workspace.directory / "east.csv", index=False)
    table[table["y"] != 0].to_csv(workspace.directory / "west.csv", index=False)
    options = ["--target", "y", "--output", "model.json", "--taxonomies", taxonomy_path]
    workspace.run("classifier", "train", "avt-naive-bayes", "east.csv", "west.csv", *options)
    expected = train_classifier("avt-naive-bayes", table, "y", taxonomies=taxonomy_path)
    assert (workspace.directory / "model.json").read_bytes() == expected.encode_json()
