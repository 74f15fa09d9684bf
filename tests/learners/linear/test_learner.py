"""The linear learner's refusals, degenerate tables and model files."""

import json
import subprocess
import sys
from typing import get_args

import pytest

from streambn.errors import LimitError
from streambn.learners.errors import ModelFileError, TrainingError
from streambn.learners.linear.search import ProtocolName
from streambn.learners.loading import load_classifier
from streambn.learners.registry import create_learner
from streambn.learners.training import train_classifier

PROTOCOLS = get_args(ProtocolName)


def create_table(protocol, values, labels):
    return {"a": values, "y": labels} | ({"b": values} if protocol == "median" else {})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_saved_model_predicts_the_same(protocol, tmp_path):
    table = create_table(protocol, [0.5, 1.5, None, 7.5, 8.5, 9.5], list("pppqqq"))
    train_classifier("linear", table, "y", protocol=protocol).save(tmp_path / "model.json")
    assert load_classifier(tmp_path / "model.json").predict(table).tolist() == table["y"]
    assert create_learner("linear", {"protocol": protocol}).discloses_rows(False)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("labels", "expected_error"), [("pppp", 0), ("pppq", 0.25)])
def test_identical_rows_give_the_majority_class(protocol, labels, expected_error):
    table = create_table(protocol, [1.5] * 4, list(labels))
    model = train_classifier("linear", table, "y", protocol=protocol)
    assert model.predict(table).tolist() == ["p"] * 4
    assert model.report.details["training_error"] == expected_error


@pytest.mark.parametrize(
    ("protocol", "table", "message"),
    [
        ("median", {"a": [0.5, 1.5], "y": [0, 1]}, "column count of 2 besides the target, but it is 1"),
        ("threshold", {"a": [0.5, 1.5], "b": [1.5, 2], "y": [0, 1]}, "column count of 1"),
        ("interval", {"a": [0.5, 1.5, 2.5], "y": [0, 1, 2]}, "two classes, but there are 3"),
        ("box", {"a": ["u", "v"], "y": [0, 1]}, "these are categorical: .*a"),
    ],
)
def test_refuses_a_protocol_that_does_not_fit(protocol, table, message):
    with pytest.raises(TrainingError, match=message):
        train_classifier("linear", table, "y", protocol=protocol)


def test_refuses_too_many_classes():
    with pytest.raises(LimitError, match="number of classes"):
        train_classifier("linear", {"a": [0.5, 1.5] * 202, "y": [f"c{i % 101}" for i in range(404)]}, "y")


@pytest.mark.parametrize(
    ("protocol", "change"),
    [
        ("weights", {"coefficients": []}),
        ("weights", {"coefficients": [[[1.0]]]}),
        ("box", {"lower_bounds": []}),
        ("box", {"inside_label": 2}),
    ],
)
def test_refuses_parameters_that_do_not_fit_the_schema(protocol, change, tmp_path):
    content = json.loads(
        train_classifier("linear", {"a": [0.5, 1.5], "y": [0, 1]}, "y", protocol=protocol).encode_json()
    )
    content["parameters"]["hypothesis"] |= change
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(ModelFileError, match=next(iter(change))):
        load_classifier(tmp_path / "model.json")


@pytest.mark.system
def test_prediction_imports_neither_scikit_learn_nor_scipy(tmp_path):
    train_classifier("linear", {"a": [0.5, 1.5], "y": [0, 1]}, "y").save(tmp_path / "model.json")
    script = (
        "import sys; from streambn import load_classifier;"
        "print(load_classifier(sys.argv[1]).predict({'a': [2.0]}), {'scipy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"], text=True)
    assert output == "[1] set()\n"
