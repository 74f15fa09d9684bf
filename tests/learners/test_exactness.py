import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambn.learners.in_process import build_fragments
from streambn.learners.training import train_classifier
from tests.learners.references import (
    convert_tree,
    draw_horizontal_split,
    draw_vertical_split,
    generate_tables,
    grow_tree,
)

ALGORITHMS = ["naive-bayes", "decision-tree"]


def read_uci_table(shared_directory, name):
    return pd.read_csv(shared_directory / f"data/uci/{name}.csv.gz", dtype=str, keep_default_na=False)


def assert_equal_to_id3(table, target):
    schema, [fragment] = build_fragments([table], target)
    expected = grow_tree(schema, list(zip(fragment.codes.tolist(), fragment.labels.tolist(), strict=True)))
    assert convert_tree(train_classifier("decision-tree", table, target).parameters) == expected


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=25)
@given(table=generate_tables(), data=st.data())
def test_any_split_gives_the_centralised_model_file(algorithm, table, data):
    expected = train_classifier(algorithm, table, "y", bins=4).encode_json()
    horizontal = train_classifier(algorithm, draw_horizontal_split(data, table), "y", bins=4)
    vertical = train_classifier(algorithm, draw_vertical_split(data, table), "y", bins=4, id_column="id")
    assert horizontal.encode_json() == vertical.encode_json() == expected
    assert horizontal.report.rows_sent <= horizontal.report.row_count
    assert horizontal.report.row_count == vertical.report.row_count == sum(map(bool, table["y"]))


@given(table=generate_tables())
def test_tree_equals_recursive_id3(table):
    assert_equal_to_id3(table, "y")


def test_tree_grows_through_a_gain_of_zero():
    table = {"a": list("ttff"), "b": list("tftf"), "y": [0, 1, 1, 0]}
    assert train_classifier("decision-tree", table, "y").predict(table).tolist() == table["y"]


def test_tree_options_limit_growth():
    table = {"a": list("ttff"), "b": list("tftf"), "y": [0, 1, 1, 0]}
    assert train_classifier("decision-tree", table, "y", max_depth=1).report.details["node_count"] == 3
    assert train_classifier("decision-tree", table, "y", min_samples_split=5).report.details["node_count"] == 1


@pytest.mark.parametrize(
    ("name", "root", "internal_count"), [("car", "safety", 112), ("mushroom", "odor", 5), ("nursery", "health", 320)]
)
def test_tree_has_the_known_shape(shared_directory, name, root, internal_count):
    model = train_classifier("decision-tree", shared_directory / f"data/uci/{name}.csv.gz", "class")
    assert model.schema.columns[model.parameters.columns[0]].name == root
    assert (model.parameters.columns >= 0).sum() == internal_count


@pytest.mark.system
@pytest.mark.parametrize("name", ["audiology", "car", "dermatology", "mushroom", "soybean", "pendigits"])
def test_splits_of_published_tables_give_the_centralised_models(shared_directory, name):
    table = read_uci_table(shared_directory, name)
    by_class = table.sort_values("class")
    horizontal = [by_class.iloc[rows] for rows in np.array_split(np.arange(len(table)), 5)] + [table[:0]]
    with_ids = table.assign(id=range(len(table)))
    vertical = [with_ids[[*table.columns[i::3], "id"]].sample(frac=1, random_state=i) for i in range(3)]
    for algorithm in ALGORITHMS:
        expected = train_classifier(algorithm, table, "class").encode_json()
        assert train_classifier(algorithm, horizontal, "class").encode_json() == expected
        assert train_classifier(algorithm, vertical, "class", id_column="id").encode_json() == expected
    assert_equal_to_id3(table[:700], "class")


@pytest.mark.system
@pytest.mark.parametrize("name", ["car", "nursery", "zoo"])
def test_naive_bayes_agrees_with_categorical_nb(shared_directory, name):
    from sklearn.naive_bayes import CategoricalNB

    table = read_uci_table(shared_directory, name)
    codes = table.drop(columns="class").apply(lambda column: column.factorize()[0])
    class_counts = table["class"].value_counts().sort_index().to_numpy()
    peer = CategoricalNB(class_prior=(class_counts + 1) / (class_counts + 1).sum()).fit(codes, table["class"])
    model = train_classifier("naive-bayes", [table[:50], table[50:]], "class")
    assert model.classes_.tolist() == peer.classes_.tolist()
    np.testing.assert_allclose(model.predict_proba(table), peer.predict_proba(codes), atol=1e-12)
    assert model.score(table) == peer.score(codes, table["class"])


def test_naive_bayes_skips_missing_cells():
    model = train_classifier("naive-bayes", {"a": ["x", "?", "z", "z"], "y": [0, 0, 0, 1]}, "y")
    weights = np.array([4 / 6 * 2 / 4, 2 / 6 * 1 / 3])
    np.testing.assert_allclose(model.predict_proba({"a": ["x", None]}), [weights / weights.sum(), [4 / 6, 2 / 6]])
