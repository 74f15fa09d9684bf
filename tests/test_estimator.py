import json
import pickle

import numpy as np
import pytest

import streambn
from streambn.errors import ParameterError


def test_cpds_equal_the_maximum_likelihood_estimate_of_pgmpy(tmp_path):
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.parameter_estimator import DiscreteMLE

    truth = streambn.load_model("alarm")
    network = truth.network
    frame = truth.sample_events(3000, seed=1).to_pandas().astype(str)
    frame[:2000].to_csv(tmp_path / "events.csv")
    estimator = streambn.Estimator("alarm")
    estimator.add_events(tmp_path / "events.csv")
    estimator.get_model()
    estimator.add_events(frame[2000:2900])
    for event in frame[2900:].to_dict("records"):
        estimator.add_events(event)
    assert estimator.event_count == 3000

    reference = DiscreteBayesianNetwork(truth.to_pgmpy().edges())
    reference.fit(frame, DiscreteMLE(state_names={name: list(states) for name, states in network.states.items()}))
    model = estimator.get_model()
    for variable in network.variables:
        cpd = reference.get_cpds(variable)
        axes = [cpd.variables.index(name) for name in (variable, *network.parents[variable])]
        expected = cpd.values.transpose(axes).reshape(cpd.variable_card, -1)
        np.testing.assert_allclose(model.get_cpd(variable), expected, atol=1e-12)


def test_cases_with_events(shared_directory):
    event_paths = sorted((shared_directory / "cases").glob("*/events.*"))
    assert event_paths
    for event_path in event_paths:
        case = json.loads(event_path.with_name("case.json").read_text())
        estimator = streambn.Estimator(next(event_path.parent.glob("network.*")), case["prior"], incomplete="skip")
        estimator.add_events(event_path)
        for check in case["checks"]:
            probability = estimator.get_model().get_probability(check["event"], check["evidence"])
            assert probability == pytest.approx(check["probability"]), event_path


@pytest.mark.parametrize("network", ["asia", streambn.load_model("asia")])
def test_prior_events_weight_the_given_cpds(network):
    estimator = streambn.Estimator(network, prior_events=8, unobserved=streambn.load_network("asia").variables)
    estimator.add_events([{"smoke": "yes"}] * 2)
    assert estimator.get_model().get_probability({"smoke": "yes"}) == pytest.approx((4 + 2) / (8 + 2))


def test_prior_events_need_cpds():
    with pytest.raises(ParameterError, match="no CPDs"):
        streambn.Estimator(streambn.load_network("asia"), prior_events=8)


def test_pickled_estimator_keeps_buffered_and_incomplete_events():
    estimator = streambn.Estimator("asia", prior="auto")
    events = streambn.load_model("asia").sample_events(200, seed=1).to_pylist()
    estimator.add_events([event | {"smoke": None} for event in events[:100]])
    estimator.add_events(events[100])
    restored = pickle.loads(pickle.dumps(estimator))
    reference = streambn.Estimator("asia", prior="auto")
    reference.add_events([event | {"smoke": None} for event in events[:100]] + events[100:])
    for instance in estimator, restored:
        instance.add_events(events[101:])
        assert instance.event_count == 200
        assert instance.get_model().cpds == pytest.approx(reference.get_model().cpds)
