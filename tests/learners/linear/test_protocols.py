"""The linear protocols on separable and non-separable data, checked by predicting the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC, LinearSVC

from benchmarks.classifiers.linear_data import create_sites
from streambn.learners.linear.messages import SentRows
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.training import train_classifier

SEEDS = st.integers(0, 2**16)


def create_table(points, labels):
    return pd.DataFrame({f"x{index}": column for index, column in enumerate(points.T)} | {"y": labels})


def split_rows(table, key, site_count):
    """Return sites with contiguous ranges of the column `key`, and an empty site."""
    table = table.sort_values(key, kind="stable")
    return [table[:0], *(table.iloc[rows] for rows in np.array_split(np.arange(len(table)), site_count))]


def train_and_check(tables, **options):
    """Return the model and its error, after checking that the report has the error of its predictions."""
    model = train_classifier("linear", tables, "y", **options)
    pooled = pd.concat(tables)
    error = np.mean(model.predict(pooled) != pooled["y"])
    assert model.report.details["training_error"] == pytest.approx(error)
    assert model.report.rows_sent <= len(pooled)
    return model, error


def create_noisy_table(row_count, dimension):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(row_count, dimension))
    return create_table(points, (points[:, 0] > 0.3) ^ (generator.random(row_count) < 0.1))


@pytest.mark.parametrize("protocol", ["weights", "max-margin", "median", "random", "send-all"])
@settings(max_examples=15)
@given(SEEDS, st.integers(1, 6), st.sampled_from(["y", "x0"]), st.sampled_from([0, 0.05]))
def test_reaches_epsilon_on_badly_scaled_separable_data(protocol, seed, site_count, key, epsilon):
    generator = np.random.default_rng(seed)
    dimension, class_count = (2, 2) if protocol == "median" else (generator.integers(1, 6), generator.integers(2, 5))
    points = generator.normal(size=(generator.integers(5, 400), dimension))
    scores = points @ generator.normal(size=(dimension, class_count)) + generator.normal(0, 0.5, class_count)
    points = (points + generator.integers(0, 1000, dimension)) * 10.0 ** generator.integers(-8, 9, dimension)
    tables = split_rows(create_table(points, scores.argmax(axis=1)), key, site_count)
    model, error = train_and_check(tables, protocol=protocol, epsilon=epsilon)
    assert error <= epsilon
    assert not model.report.details["found_inseparable"]


@pytest.mark.parametrize("protocol", ["threshold", "interval", "box"])
@settings(max_examples=20)
@given(SEEDS, st.integers(1, 6), st.sampled_from(["y", "x0"]), st.booleans())
def test_one_way_protocols_have_no_error(protocol, seed, site_count, key, is_inverted):
    dimension = 3 if protocol == "box" else 1
    points = np.random.default_rng(seed).normal(size=(100, dimension)).round(1)
    is_inside = ((points > -0.8) & (points < (np.inf if protocol == "threshold" else 0.9))).all(axis=1)
    tables = split_rows(create_table(points, is_inside ^ is_inverted), key, site_count)
    model, error = train_and_check(tables, protocol=protocol, epsilon=0)
    assert error == 0
    assert 2 <= model.report.rows_sent <= site_count * (4 * dimension + 2 * (protocol == "interval"))


def test_interval_ends_lie_halfway_between_the_classes():
    tables = [{"x": [0.5, 2.0, 9.5], "y": [0, 0, 0]}, {"x": [4.0, 5.0, 6.0, 8.0], "y": [1, 1, 1, 0]}]
    model = train_classifier("linear", tables, "y", protocol="interval")
    assert model.predict({"x": [2.9, 3.1, 6.9, 7.1]}).tolist() == [0, 1, 1, 0]
    assert model.report.rows_sent == 6


@pytest.mark.parametrize("protocol", ["voting", "weights", "max-margin", "median"])
def test_only_voting_fails_on_opposed_sites(protocol):
    tables = [pd.DataFrame(table).rename(columns={"class": "y"}) for table in create_sites("Opposed")]
    model, error = train_and_check(tables, protocol=protocol)
    assert error == 0.5 if protocol == "voting" else error <= 0.01
    assert model.report.rows_sent <= 150


def test_median_sends_few_of_many_rows():
    points = np.random.default_rng(0).normal(size=(20_000, 2))
    tables = split_rows(create_table(points, points @ [1, 2] > 0.5), "y", 2)
    model, error = train_and_check(tables, protocol="median", epsilon=0)
    assert error == 0
    assert model.report.rows_sent < 60


def test_median_sends_few_rows_when_every_row_is_a_hull_vertex():
    angles, labels = np.random.default_rng(0).uniform(0, 2 * np.pi, 4000), np.arange(4000) % 2
    points = np.column_stack([np.cos(angles), np.sin(angles)]) + np.outer(labels, [1.2001, 1.6001])
    model, error = train_and_check(split_rows(create_table(points, labels), "x0", 4), protocol="median", epsilon=0)
    assert error == 0
    assert model.report.rows_sent <= 2 * np.log2(4000)


@pytest.mark.parametrize("protocol", ["weights", "max-margin", "median", "random"])
def test_default_epsilon_does_not_ignore_a_rare_class(protocol):
    points = np.random.default_rng(0).normal(size=(10_000, 2))
    table = create_table(points, points.sum(axis=1) > 3.5)
    model, error = train_and_check(split_rows(table, "x0", 2), protocol=protocol)
    assert 0 < table["y"].mean() < 0.01
    assert error <= model.report.details["epsilon"] == pytest.approx(table["y"].mean() / 10)


def test_max_margin_finds_the_pooled_svm():
    points = np.random.default_rng(0).normal(size=(1000, 3))
    points = points[abs(points.sum(axis=1)) > 0.3]
    table = create_table(points, points.sum(axis=1) > 0)
    reference = SVC(kernel="linear", C=1e5).fit(points / points.std(axis=0), table["y"])
    model, _ = train_and_check([table], protocol="max-margin")
    normal = model.parameters.hypothesis.coefficients[0, 0, :3] * points.std(axis=0)
    assert normal == pytest.approx(reference.coef_[0], rel=0.02)
    assert model.report.rows_sent == len(reference.support_)


@pytest.mark.parametrize("protocol", ["weights", "max-margin", "send-all"])
def test_separates_despite_an_outlier_missing_cells_and_categories(protocol):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"x": generator.normal(size=400), "kind": generator.choice(["a", "b", None], 400)})
    table["z"] = np.where(generator.random(400) < 0.2, np.nan, generator.normal(size=400))
    table.loc[0, "x"] = 1e10
    table["y"] = table["x"] + (table["kind"] == "a") > 0.4
    assert train_and_check(split_rows(table, "y", 3), protocol=protocol, epsilon=0)[1] == 0


@pytest.mark.system
@pytest.mark.parametrize(
    "protocol", ["weights", "max-margin", "median", "random", "send-all", "threshold", "interval", "box"]
)
def test_noisy_data_ends_near_the_pooled_svm_and_sends_no_row_twice(protocol, monkeypatch, caplog):
    table = create_noisy_table(3000, 1 if protocol in ("threshold", "interval") else 2)
    sent_values, send_requests = [], Rounds.send_requests

    def record_replies(*arguments):
        replies = send_requests(*arguments)
        sent_values.extend(x for r in replies.values() if isinstance(r, SentRows) for x in r.rows.numbers[:, 0])
        return replies

    monkeypatch.setattr(Rounds, "send_requests", record_replies)
    model, error = train_and_check(split_rows(table, "x0", 3), protocol=protocol)
    features = table.drop(columns="y")
    assert error <= 1 - LinearSVC().fit(features, table["y"]).score(features, table["y"]) + 0.03
    assert model.report.details["found_inseparable"]
    assert model.report.details["iteration_count"] <= 20
    assert "above `epsilon=0.01`" in caplog.text
    if protocol not in ("threshold", "interval", "box"):
        assert len(set(sent_values)) == len(sent_values) == model.report.rows_sent


def test_max_iterations_and_sample_size_bound_the_rows_sent():
    model, _ = train_and_check([create_noisy_table(500, 3)], max_iterations=2, sample_size=7)
    assert (model.report.details["iteration_count"], model.report.rows_sent) == (2, 14)


def test_seed_determines_the_model():
    tables = split_rows(create_noisy_table(1000, 3), "y", 3)
    first, second, third = (train_classifier("linear", tables, "y", seed=seed).encode_json() for seed in (1, 1, 2))
    assert first == second != third


@pytest.mark.system
@pytest.mark.parametrize("seed", range(3))
def test_mushroom_sorted_by_class_sends_under_a_tenth(shared_directory, seed):
    table = pd.read_csv(shared_directory / "data/uci/mushroom.csv.gz").rename(columns={"class": "y"})
    model, error = train_and_check(split_rows(table, "y", 4), seed=seed)
    assert error <= 0.01
    assert model.report.rows_sent < len(table) / 10
