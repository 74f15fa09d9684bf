"""Tables and calls in the forms that users of pandas and scikit-learn have."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer

from streambn.errors import ParameterError
from streambn.learners.errors import SchemaError
from streambn.learners.in_process import InProcessChannel
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.registry import create_learner
from streambn.learners.schema.conversion import convert_table
from streambn.learners.table_options import TableOptions
from streambn.learners.training import run_training, train_classifier

MATRIX = np.random.default_rng(0).normal(size=(60, 2))
TABLE = pd.DataFrame({"a": MATRIX[:, 0], "b": MATRIX[:, 1], "y": MATRIX[:, 0] > 0}).sort_values("y")


def list_column_names(tables):
    return [column.name for column in train_classifier("naive-bayes", tables, "y").schema.columns]


@pytest.mark.parametrize("name", ["index", "level_0", "Unnamed: 0", "RowNumber", "No.", "rowid"])
def test_row_number_is_left_out(name):
    assert list_column_names(TABLE.assign(**{name: range(len(TABLE))})) == ["a", "b"]


def test_measurement_named_index_is_kept():
    assert list_column_names(TABLE.assign(index=TABLE["a"] * 3)) == ["a", "b", "index"]


def test_index_that_pandas_writes_to_parquet_is_left_out(tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    assert list_column_names([tmp_path / "table.parquet", TABLE]) == ["a", "b"]


@pytest.mark.parametrize("row_count", [1, 5])
def test_first_row_of_a_file_without_a_header_is_not_sent(tmp_path, row_count):
    (tmp_path / "table.csv").write_text("".join(f"Alice{row},4{row},sick{row}\n" for row in range(row_count)))
    channel = InProcessChannel([convert_table(tmp_path / "table.csv"), convert_table(TABLE)], allow_rows=False)
    rounds = Rounds(channel, list(channel.sessions))
    with pytest.raises(SchemaError, match=r"has (no|the) column") as caught:
        run_training(rounds, create_learner("naive-bayes", {}), TableOptions("y", exclude=["absent"]))
    assert "Alice" not in str(caught.value)


def test_labels_may_be_separate_from_the_tables():
    expected_json = train_classifier("naive-bayes", TABLE, "y").encode_json()
    features, labels = TABLE[["a", "b"]], TABLE["y"]
    assert train_classifier("naive-bayes", features, labels).encode_json() == expected_json
    model = train_classifier("naive-bayes", iter([features[:9], features[9:]]), [labels[:9], labels[9:]])
    assert model.encode_json() == expected_json
    assert train_classifier("knn", MATRIX, list(MATRIX[:, 0] > 0)).score(MATRIX, MATRIX[:, 0] > 0) == 1


@pytest.mark.parametrize(
    ("tables", "message"), [(TABLE, "has a column 'y'"), ([MATRIX, MATRIX], "2 sequences"), (MATRIX[:5], "60 labels")]
)
def test_labels_that_do_not_fit_the_tables_are_refused(tables, message):
    with pytest.raises(ParameterError, match=message):
        train_classifier("naive-bayes", tables, TABLE["y"])


def test_scikit_learn_scorers_accept_a_model():
    model = train_classifier("naive-bayes", TABLE, "y")
    assert get_scorer("accuracy")(model, TABLE, TABLE["y"]) == model.score(TABLE)
    assert get_scorer("roc_auc")(model, TABLE, TABLE["y"]) > 0.9
    assert repr(model) == "<NaiveBayes target='y' column_count=2 class_count=2>"


def test_series_is_not_a_table():
    with pytest.raises(ParameterError, match="not this Series"):
        convert_table(TABLE["a"])


def test_key_that_no_row_has_is_reported_once(caplog):
    model = train_classifier("naive-bayes", TABLE, "y")
    for _ in range(2):
        model.predict([{"a": 1, "bb": 2}])
    assert caplog.text.count("the model's columns 'b'") == 1


def test_labels_that_merge_into_one_class_are_reported(caplog):
    train_classifier("naive-bayes", TABLE.assign(y=np.where(TABLE["y"], "a", "A")), "y")
    assert "The labels 'A' and 'a' count as one class." in caplog.text
    assert "Every row has the class 'A'" in caplog.text


@pytest.mark.parametrize("name", ["y", "flag"])
def test_truth_values_in_two_notations_are_refused(name):
    table = TABLE.assign(flag=TABLE["b"] > 0)
    tables = [table, table.astype({name: int})]
    with pytest.raises(SchemaError, match=f"'{name}' has truth values in several notations"):
        train_classifier("naive-bayes", tables, "y")
    assert train_classifier("naive-bayes", tables, "y", categorical=[name]).report.row_count == 120


def test_unseen_labels_are_reported_by_score(caplog):
    assert train_classifier("naive-bayes", TABLE, "y").score(TABLE, TABLE["y"].astype(int)) == 0
    assert "such as '0'. They count as wrong predictions." in caplog.text


def test_file_in_the_directory_of_another_worker_is_not_counted_twice(tmp_path):
    TABLE.to_csv(tmp_path / "first.csv", index=False)
    sources = [tmp_path, tmp_path / "first.csv"]
    assert train_classifier("naive-bayes", sources, "y").report.row_count == len(TABLE)
    TABLE.to_csv(tmp_path / "second.csv", index=False)
    with pytest.raises(SchemaError, match="have a file in common"):
        train_classifier("naive-bayes", sources, "y")


def test_text_among_measurements_is_quoted_only_in_the_log_of_the_worker(caplog):
    with pytest.raises(SchemaError, match="has text in 1 of its cells") as caught:
        train_classifier("naive-bayes", TABLE.assign(b=["12 kg", *TABLE["b"][1:]]), "y")
    assert "first '12 kg'" in caplog.text
    assert "12 kg" not in str(caught.value)
