import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streambn.learners.errors import ModelFileError, SchemaError
from streambn.learners.loading import load_classifier
from streambn.learners.training import train_classifier

TABLE = {"sky": ["sun", "rain", None, "sun", "rain"], "wind": [0.1, 5.0, 2.5, 7.0, None], "y": [1, 0, 0, 0, 0]}


@pytest.fixture(params=["naive-bayes", "decision-tree"])
def model(request):
    return train_classifier(request.param, TABLE, "y")


def iterate_mutations(value):
    """Yield copies of a JSON value, each with one part replaced or removed."""
    yield from (None, -2, 99, 1.5, 10**30, "x", [], [[1]], {})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: mutation} for mutation in iterate_mutations(value[key]))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([*value[:-1], mutation] for mutation in iterate_mutations(value[-1]))


def test_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = load_classifier(tmp_path / "model.json")
    assert loaded.encode_json() == model.encode_json()
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), model.predict_proba(TABLE))


def test_damaged_model_is_refused_or_usable(model, tmp_path):
    refusal_count = 0
    for content in iterate_mutations(json.loads(model.encode_json())):
        (tmp_path / "model.json").write_text(json.dumps(content))
        try:
            probabilities = load_classifier(tmp_path / "model.json").predict_proba(TABLE)
        except (ModelFileError, SchemaError):
            refusal_count += 1
        else:
            np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert refusal_count > 100


def test_later_version_is_refused(model, tmp_path):
    (tmp_path / "model.json").write_bytes(model.encode_json().replace(b'"version":1', b'"version":2'))
    with pytest.raises(ModelFileError, match="version 2"):
        load_classifier(tmp_path / "model.json")


def test_all_kinds_of_table_give_one_model(model, tmp_path):
    import polars

    frame = pd.DataFrame(TABLE)
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    frame.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    frame.to_csv(tmp_path / "c.csv", index=False, quoting=1)
    frame.to_json(tmp_path / "d.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "e.parquet")
    tables = [frame, frame.convert_dtypes(), frame.astype({"sky": "category", "wind": "float32"}), pa.table(TABLE)]
    for table in [*tables, polars.DataFrame(TABLE), frame.to_dict("records"), *sorted(tmp_path.iterdir())]:
        assert train_classifier(model.algorithm, table, "y").encode_json() == model.encode_json()
        np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(TABLE))


def test_ambiguous_periods_are_not_read_as_decimal_points(tmp_path):
    (tmp_path / "table.csv").write_text("price;rate;y\n1.234;1.234;a\n987;0.987;b\n")
    assert list(train_classifier("naive-bayes", tmp_path / "table.csv", "y").report.left_out) == ["price"]


def test_long_file_matches_its_data_frame(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"a": generator.normal(size=100_000).round(4), "zip": generator.integers(0, 900, 100_000)})
    frame = frame.assign(a=frame["a"].mask(frame["a"] > 2), y=frame["a"] > 0)
    frame.to_csv(tmp_path / "table.csv", index=False)
    models = [
        train_classifier("naive-bayes", table, "y", categorical="zip") for table in (frame, tmp_path / "table.csv")
    ]
    assert models[0].schema.columns == models[1].schema.columns
    assert models[1].score(frame) > 0.95


@pytest.mark.parametrize("labels", [[1, 0], ["1", "0"], [True, False], [0.5, -1.0], ["b", "a"]], ids=str)
def test_predictions_have_the_type_of_the_labels(labels):
    predictions = train_classifier("decision-tree", {"a": ["x", "z"], "y": labels}, "y").predict({"a": ["x", "z"]})
    assert [(type(value), value) for value in predictions.tolist()] == [(type(value), value) for value in labels]


def test_matrix_columns_are_named_by_index():
    matrix = np.random.default_rng(0).integers(0, 3, (60, 12))
    model = train_classifier("decision-tree", matrix, "x11")
    assert model.score(matrix[:, :11], matrix[:, 11]) == 1


def test_unseen_value_is_ignored(caplog):
    table = {"sky": ["sun", "sun", "sun", None], "y": [1, 1, 1, 0]}
    tree = train_classifier("decision-tree", table, "y")
    assert tree.predict_proba({"sky": ["fog", None]}).tolist() == [[0.25, 0.75], [1, 0]]
    assert "'fog'" in caplog.text
    np.testing.assert_allclose(
        train_classifier("naive-bayes", table, "y").predict_proba({"sky": ["fog"]}), [[1 / 3, 2 / 3]]
    )


def test_score_counts_an_unseen_class_as_wrong_and_skips_missing_labels():
    model = train_classifier("decision-tree", {"a": ["x", "z"], "y": [0, 1]}, "y")
    assert model.score({"a": ["x", "x", "x"], "y": [0, 7, None]}) == 0.5


def test_prediction_checks_its_input(model):
    assert model.predict({"sky": [], "wind": []}).shape == (0,)
    assert model.predict([{"sky": "rain"}]).tolist() == [0]
    with pytest.raises(SchemaError, match="no column 'wind'"):
        model.predict({"sky": ["sun"]})
    with pytest.raises(SchemaError, match=r"Row 1.*'wind' is numeric.*'calm'"):
        model.predict({"sky": ["sun", "sun"], "wind": [1, "calm"]})
