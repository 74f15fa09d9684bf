import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from streambn.errors import ParameterError
from streambn.learners.errors import ModelFileError, TrainingError
from streambn.learners.knn.embedding import Embedding
from streambn.learners.loading import load_classifier
from streambn.learners.training import train_classifier
from tests.learners.knn import reference

REFERENCE_STAGES = {
    "none": [],
    "cnn": [reference.select_cnn],
    "fcnn": [reference.select_fcnn],
    "enn": [reference.select_enn],
    "repeated-enn": [reference.select_repeated_enn],
    "enn-cnn": [reference.select_enn, reference.select_cnn],
    "enn-fcnn": [reference.select_enn, reference.select_fcnn],
    "drop3": [reference.select_enn, reference.select_drop3],
    "icf": [reference.select_enn, reference.select_icf],
}


def create_table(row_count, seed=0, noise=0.0):
    generator = np.random.default_rng(seed)
    a, b = generator.random((2, row_count))
    labels = np.where(generator.random(row_count) < noise, generator.integers(3, size=row_count), (a + b) * 1.5)
    return pd.DataFrame({"a": a, "b": b, "y": labels.astype(int)})


def split_table(table, site_count):
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), site_count)]


@pytest.mark.parametrize("selection", REFERENCE_STAGES)
def test_single_round_keeps_the_union_of_the_reference_selections(selection):
    tables = split_table(create_table(120, noise=0.2), 2)
    model = train_classifier("knn", tables, "y", selection=selection, single_round=True)
    pooled = pd.concat(tables)[["a", "b"]]
    expected = []
    for table in tables:
        for select in REFERENCE_STAGES[selection]:
            points = ((table[["a", "b"]] - pooled.mean()) / pooled.std(ddof=0) * 4096).round().astype(int)
            table = table.iloc[select(points.to_numpy().tolist(), table["y"].tolist())]
        expected += table[["a", "b"]].to_numpy().tolist()
    assert model.parameters.numbers.tolist() == expected
    assert model.report.rows_sent == len(expected)


@pytest.mark.parametrize("neighbors", [1, 5])
def test_no_selection_equals_scikit_learn_on_mixed_columns(neighbors):
    table = create_table(300, noise=0.3)
    table["c"] = np.random.default_rng(1).choice(["red", "green", "blue"], len(table))
    training, test = table[:200], table[200:]
    model = train_classifier("knn", split_table(training, 3), "y", selection="none", neighbors=neighbors)
    encoder = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["c"]))
    peer = make_pipeline(encoder, KNeighborsClassifier(neighbors)).fit(training, training["y"])
    np.testing.assert_allclose(model.predict_proba(test), peer.predict_proba(test))


@pytest.mark.parametrize("selection", ["fcnn", "cnn", "enn-fcnn", "enn-cnn", "drop3", "icf"])
def test_repetition_repairs_sites_sorted_by_class(selection):
    tables = split_table(create_table(600).sort_values("y"), 5)
    model = train_classifier("knn", [tables[0][:0], *tables], "y", selection=selection)
    assert model.score(create_table(500, seed=1)) > 0.92


@given(
    rows=st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=1, max_size=60),
    selection=st.sampled_from(["fcnn", "cnn", "none"]),
)
def test_conflicting_duplicates_get_their_majority_over_all_sites(rows, selection):
    table = pd.DataFrame([*rows, (0, 0, 0, 0), (2, 2, 1, 1)], columns=["a", "b", "y", "site"])
    tables = [table[table["site"] == site].drop(columns="site") for site in range(3)]
    model = train_classifier("knn", tables, "y", selection=selection)
    counts = pd.crosstab([table["a"], table["b"]], table["y"])
    predictions = model.predict(counts.index.to_frame())
    assert [row[label] for (_, row), label in zip(counts.iterrows(), predictions, strict=True)] == list(
        counts.max(axis=1)
    )


def test_units_of_columns_do_not_matter():
    def convert_units(table):
        return table.assign(a=table["a"] * 1e9 + 1e12, b=table["b"] * 1e-9)

    training, test = create_table(300), create_table(200, seed=1)
    expected = train_classifier("knn", training, "y").predict(test)
    assert (train_classifier("knn", convert_units(training), "y").predict(convert_units(test)) == expected).all()


def test_missing_unseen_and_extreme_cells():
    table = {"a": [0, 5, 10, None, 10], "c": ["x", "x", "y", "?", "y"], "y": ["low", "mid", "high", "gap", "high"]}
    model = train_classifier("knn", table, "y", selection="none")
    queries = {"a": [None, None, 0, 1e100], "c": ["x", None, "unseen", "y"]}
    assert model.predict(queries).tolist() == ["mid", "gap", "low", "high"]


def test_column_with_many_values_has_bounded_width():
    table = {"city": [f"city {index % 200}" for index in range(2000)], "y": [index % 200 % 3 for index in range(2000)]}
    model = train_classifier("knn", table, "y", categorical=["city"])
    assert Embedding(model.schema).dimension == 64
    assert model.score(table) == 1


def test_tied_vote_goes_to_the_nearest_row():
    model = train_classifier("knn", {"a": [0.5, 10.5], "y": ["p", "q"]}, "y", selection="none", neighbors=4)
    assert model.predict({"a": [1, 9]}).tolist() == ["p", "q"]


def test_editing_away_every_row_is_an_error():
    with pytest.raises(TrainingError, match="removed every row"):
        train_classifier("knn", {"a": [0.5, 1.5], "y": ["p", "q"]}, "y", selection="drop3")


def test_condensing_refuses_several_neighbors():
    with pytest.raises(ParameterError, match="neighbors=3"):
        train_classifier("knn", create_table(10), "y", neighbors=3)


@pytest.mark.parametrize(
    "change", [{"neighbor_count": 0}, {"numbers": []}, {"codes": [[0], [2]]}, {"class_counts": [[0, 0], [0, 1]]}]
)
def test_model_file_round_trips_and_is_validated(change, tmp_path):
    table, path = {"c": ["x", "y"], "y": ["p", "q"]}, tmp_path / "model.json"
    train_classifier("knn", table, "y", categorical=["c"]).save(path)
    assert load_classifier(path).predict(table).tolist() == ["p", "q"]
    content = json.loads(path.read_text())
    content["parameters"].update(change)
    path.write_text(json.dumps(content))
    with pytest.raises(ModelFileError):
        load_classifier(path)


@pytest.mark.system
@pytest.mark.parametrize("site_count", [4, 10])
def test_pendigits_sorted_by_class(site_count, shared_directory):
    table = pd.read_csv(shared_directory / "data/uci/pendigits.csv.gz").sample(frac=1, random_state=0)
    test, training = table[: len(table) // 5], table[len(table) // 5 :]
    model = train_classifier("knn", split_table(training.sort_values("class", kind="stable"), site_count), "class")
    assert model.score(test) >= train_classifier("knn", training, "class").score(test) - 0.015
    assert model.report.rows_sent < 0.2 * len(training)


@pytest.mark.system
def test_commands_give_the_in_process_model(workspace):
    paths = [workspace.directory / f"site{index}.csv" for index in range(2)]
    for path, table in zip(paths, split_table(create_table(200).sort_values("y"), 2), strict=True):
        table.to_csv(path, index=False)
    workspace.run("classifier", "train", "knn", *paths, "--target", "y", "--output", "model.json", "--selection", "cnn")
    expected = train_classifier("knn", paths, "y", selection="cnn")
    assert (workspace.directory / "model.json").read_bytes() == expected.encode_json()
    workspace.run("classifier", "predict", "model.json", paths[1], "--output", "predictions.csv")
    assert pd.read_csv(workspace.directory / "predictions.csv")["prediction"].equals(pd.read_csv(paths[1])["y"])
