import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from streambn.errors import ParameterError
from streambn.sklearn import AnomalyDetector, BayesianNetworkClassifier


def create_requests(row_count, seed=0):
    """Return raw features, and a label that depends on both."""
    rng = np.random.default_rng(seed)
    path = rng.choice(["/", "/search", None], row_count)
    latency = np.where(path == "/search", 500, 100) + rng.normal(0, 10, row_count)
    labels = np.where((path == "/search") | (latency > 100), "slow", "fast")
    return pd.DataFrame({"class": path, "latency": latency}, index=rng.permutation(row_count)), labels


@pytest.mark.system
@pytest.mark.parametrize("estimator", [BayesianNetworkClassifier(), AnomalyDetector(0.1)], ids=type)
def test_estimator_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []
    assert len(results) > 40


def test_classifier_takes_raw_frames_in_model_selection():
    features, labels = create_requests(900)
    pipeline = make_pipeline(FunctionTransformer(), BayesianNetworkClassifier())
    assert cross_val_score(pipeline, features, labels, cv=3).min() > 0.9
    search = GridSearchCV(BayesianNetworkClassifier(structure="tan"), {"bins": [2, 16]}, cv=2).fit(features, labels)
    assert search.best_params_ == {"bins": 16}


@pytest.mark.parametrize("estimator_type", [BayesianNetworkClassifier, AnomalyDetector])
def test_categorical_takes_one_name_as_a_string(estimator_type):
    features = pd.DataFrame({"port": [0.5, 80.5, 443.5] * 20, "size": range(60)})
    estimator = estimator_type(structure="chow-liu", categorical="port").fit(features, [0, 1, 1] * 20)
    assert "443.5" in estimator.model_.network.states["port"]


def test_partial_fit_continues_after_pickling_with_a_class_that_the_first_batch_lacks():
    features, labels = create_requests(600)
    classifier = BayesianNetworkClassifier().partial_fit(features, labels, classes=["fast", "slow", "stuck"])
    classifier = pickle.loads(pickle.dumps(classifier))
    stuck = pd.DataFrame({"class": ["/"] * 50, "latency": 1e6})
    classifier.partial_fit(stuck, ["stuck"] * 50)
    assert classifier.model_.event_count == 650
    assert classifier.predict(stuck[:1]).tolist() == ["stuck"]
    with pytest.raises(ParameterError, match="did not list"):
        classifier.partial_fit(stuck[:1], ["lost"])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).to_numpy()])
def test_detector_flags_a_far_value_and_a_wrong_combination(convert):
    features, _ = create_requests(3000)
    detector = AnomalyDetector(0.005).fit(convert(features.replace({np.nan: None}).to_dict("list")))
    events = convert({"class": ["/", "/", "/search"], "latency": [100.0, 1e6, 100.0]})
    assert detector.predict(events).tolist() == [1, -1, -1]
    assert np.sign(detector.decision_function(events)).tolist() == [1, -1, -1]
    assert detector.detect_anomalies(events)["state"][1].as_py().endswith(",inf)")
