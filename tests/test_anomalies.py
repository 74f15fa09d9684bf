import itertools
import math

import numpy as np
import pyarrow as pa
import pytest

from streambn import Estimator, Model, Network, learn_network, load_model, save_counts
from streambn.errors import ParameterError


def sample_codes(model, event_count, seed):
    table = model.sample_events(event_count, seed=seed).combine_chunks()
    return np.column_stack([column.chunk(0).indices.to_numpy() for column in table.columns])


def fit_model(events, **options):
    estimator = Estimator(learn_network(events), **options)
    estimator.add_events(events)
    return estimator


def create_requests(scale=1):
    rng = np.random.default_rng(0)
    paths = rng.choice(["/", "/search"], 3001)
    return pa.table({"path": paths, "latency": scale * (np.where(paths == "/", 100, 300) + rng.normal(0, 10, 3001))})


@pytest.mark.parametrize("missing_variables", [[], [1], [0, 2, 3]])
def test_p_values_equal_the_enumerated_share_far_into_the_tail(missing_variables):
    states = {name: ["a", "b", "c"] for name in "uvwxyz"}
    network = Network(states, edges=["uv", "vw", "ux", "wx", "xy", "yz"])
    model = Model(network, np.random.default_rng(0).dirichlet([0.7] * 3, network.cell_count // 3).ravel())
    codes = np.array(list(itertools.product(*[[-1] if v in missing_variables else range(3) for v in range(6)])))
    table, probabilities = model.detect_anomalies(codes), np.exp(model.get_log_probabilities(codes))
    scores = table["anomaly_score"].to_numpy()
    expected = (scores >= scores[:, np.newaxis]) @ probabilities
    assert expected.min() < (1e-2 if missing_variables else 1e-7)
    errors = np.abs(np.log(table["p_value"].to_numpy() / expected))
    assert errors[expected > 1e-3].max() < 0.15
    assert errors.max() < math.log(2)


def test_p_values_are_uniform_and_independent_of_batches_with_scattered_missing_values():
    model, rng = load_model("alarm"), np.random.default_rng(0)
    codes = sample_codes(model, 4000, seed=5)
    codes[(rng.random((40, codes.shape[1])) < 0.3)[rng.integers(40, size=len(codes))]] = -1
    table = model.detect_anomalies(codes, reasons=2)
    for rate in 0.01, 0.1, 0.5:
        assert (table["p_value"].to_numpy() <= rate).mean() == pytest.approx(rate, abs=4 * math.sqrt(rate / 4000))
    other_model = load_model("alarm")
    parts = [other_model.detect_anomalies(part, reasons=2) for part in np.split(codes[:60], [1, 2, 9])]
    assert pa.concat_tables(parts).to_pylist() == table[:60].to_pylist()


@pytest.mark.parametrize("prior", [0, "auto", 1])
def test_far_value_and_wrong_combination_are_explained_under_any_prior(prior):
    model = fit_model(create_requests(), prior=prior).get_model()
    events = [{"path": "/", "latency": latency} for latency in (100, 1e6, 300, None)]
    usual, far, misplaced, incomplete = model.detect_anomalies(events, 0.01, reasons=2).to_pylist()
    assert [row["is_anomaly"] for row in (usual, far, misplaced, incomplete)] == [False, True, True, False]
    assert far["p_value"] < 1e-4
    assert far["anomaly_score"] > misplaced["anomaly_score"] > usual["anomaly_score"]
    lower, upper = map(float, far["expected_state"][1:-1].split(","))
    assert (far["variable"], far["state"][-4:], 80 < lower < upper < 120) == ("latency", "inf)", True)
    assert {misplaced["variable"], misplaced["variable_2"]} == {"path", "latency"}
    assert incomplete["variable_2"] is incomplete["state_2"] is incomplete["expected_state_2"] is None


@pytest.mark.parametrize("prior", [0, "auto", 0.01, 1])
def test_network_file_gives_the_p_values_of_its_estimator_under_any_prior(prior, tmp_path):
    # Every state of `method` but `(other)` is seen, so no tie reveals the prior of its CPD row.
    events = create_requests().append_column("method", pa.array(["GET", "PUT", "POST"] * 1000 + ["GET"]))
    model = fit_model(events, prior=prior).get_model()
    model.save(tmp_path / "model.toml")
    misplaced = [{"path": "/", "latency": 300, "method": "GET"}]
    expected = model.detect_anomalies(misplaced)["p_value"].to_pylist()
    actual = load_model(tmp_path / "model.toml").detect_anomalies(misplaced)["p_value"].to_pylist()
    assert actual == pytest.approx(expected, rel=1e-6)


def test_wide_bin_is_stranger_than_an_equally_probable_narrow_bin_in_any_unit():
    scores = []
    for unit in 1, 1000:
        model = Model(Network({"size": [f"[0,{unit})", f"[{unit},{100 * unit})"]}), [0.5, 0.5])
        table = model.detect_anomalies(np.array([[0], [1]]))
        assert table["p_value"].to_pylist() == pytest.approx([1, 0.5], abs=0.01)
        scores.append(table["anomaly_score"].to_pylist())
    assert scores[0] == scores[1]


@pytest.mark.parametrize("file_name", ["model.toml", "model.parquet"])
def test_saved_model_is_smoothed_like_the_original(file_name, tmp_path):
    estimator, path = fit_model(create_requests()), tmp_path / file_name
    save_counts(estimator.get_counts(), path) if path.suffix == ".parquet" else estimator.get_model().save(path)
    events = [{"path": "/", "latency": latency} for latency in (100, 300, 1e6)]
    assert load_model(path).detect_anomalies(events) == estimator.get_model().detect_anomalies(events)


def test_unseen_state_is_stranger_after_more_events():
    network = Network({"status": ["ok", "failed"]})
    tables = [Model(network, [1, 0], count).detect_anomalies({"status": "failed"}) for count in (5, 10**7)]
    assert [table["is_anomaly"][0].as_py() for table in tables] == [False, True]


def test_no_events_and_a_model_of_no_events_give_results():
    model = Estimator("asia").get_model()
    assert model.detect_anomalies([]).num_rows == 0
    assert model.detect_anomalies([{"smoke": "yes"}, {}])["p_value"].to_pylist() == [1, 1]


@pytest.mark.parametrize("options", [{"alert_rate": 0}, {"alert_rate": math.nan}, {"reasons": 9}, {"reasons": 1.5}])
def test_invalid_options_are_refused(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        load_model("asia").detect_anomalies([], **options)
