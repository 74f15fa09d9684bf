import numpy as np
import pytest

from streambn import load_model
from streambn.networks.inference.elimination import InferenceEngine
from streambn.networks.inference.scoring import PREDICTION_FLOOR, Scorer
from streambn.networks.sampling import Sampler
from tests.networks.generators import create_codes, create_intractable_network, create_random_model, enumerate_joint


def sum_joint(joint, event):
    return joint[tuple(slice(None) if code < 0 else code for code in event)].sum()


@pytest.mark.parametrize(("seed", "event_count"), list(enumerate([0, 1, 500, 70_000])))
def test_scores_equal_enumerated_joint(seed, event_count):
    network, cpds = create_random_model(seed, zero_share=0.2)
    codes = create_codes(network, seed, event_count, 0)
    probabilities = np.exp(Scorer(network, cpds).compute_log_probabilities(codes))
    np.testing.assert_allclose(probabilities, enumerate_joint(network, cpds)[tuple(codes.T)], rtol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_missing_variables_are_summed_out(seed):
    network, cpds = create_random_model(seed, zero_share=0.2)
    codes, joint = create_codes(network, seed, 200, seed / 20), enumerate_joint(network, cpds)
    original_codes = codes.copy()
    probabilities = np.exp(Scorer(network, cpds).compute_log_probabilities(codes))
    np.testing.assert_allclose(probabilities, [sum_joint(joint, event) for event in codes], rtol=1e-11)
    assert (codes == original_codes).all()


@pytest.mark.parametrize("seed", range(10))
def test_predictions_equal_enumerated_posteriors_of_floored_cpds(seed):
    network, cpds = create_random_model(seed, zero_share=0.2)
    codes, scorer = create_codes(network, seed, 50, seed / 15), Scorer(network, cpds)
    joint = enumerate_joint(network, np.maximum(cpds, PREDICTION_FLOOR))
    for target, state_count in enumerate(network.state_counts):
        states, probabilities = scorer.predict_states(codes, target)
        for event, state, probability in zip(codes.tolist(), states, probabilities, strict=True):
            weights = [sum_joint(joint, [*event[:target], code, *event[target + 1 :]]) for code in range(state_count)]
            assert probability == pytest.approx(max(weights) / sum(weights), rel=1e-6)
            assert probability == pytest.approx(weights[state] / sum(weights), rel=1e-6)


def test_large_network_agrees_with_single_queries():
    model = load_model("munin")
    rng = np.random.default_rng(0)
    codes = Sampler(model.network, model.cpds).sample_codes(5, rng)
    codes[rng.random(codes.shape) < 0.3] = -1
    engine = InferenceEngine(model.network)
    events = [{variable: code for variable, code in enumerate(event) if code >= 0} for event in codes.tolist()]
    expected = [engine.compute_log_probability(model.cpds, event, {})[0] for event in events]
    np.testing.assert_allclose(Scorer(model.network, model.cpds).compute_log_probabilities(codes), expected, rtol=1e-9)


def test_intractable_event_gets_nan_and_the_others_are_scored():
    network = create_intractable_network()
    codes = np.zeros((2, network.variable_count), np.int8)
    codes[0, :30] = -1
    scorer = Scorer(network, np.full(network.cell_count, 0.5))
    np.testing.assert_allclose(scorer.compute_log_probabilities(codes), [np.nan, network.variable_count * np.log(0.5)])
    np.testing.assert_allclose(scorer.predict_states(codes, 0)[1], [np.nan, 0.5])


@pytest.mark.parametrize("event_count", [1, 60])
@pytest.mark.parametrize("seed", range(10))
def test_imputed_codes_are_jointly_most_probable(seed, event_count):
    network, cpds = create_random_model(seed, variable_count=6)
    codes, joint = create_codes(network, seed, event_count, seed / 10), enumerate_joint(network, cpds)
    imputed_codes = Scorer(network, cpds).impute_codes(codes)
    assert ((imputed_codes == codes) | (codes < 0) & (imputed_codes >= 0)).all()
    expected = [joint[tuple(slice(None) if code < 0 else code for code in event)].max() for event in codes]
    np.testing.assert_allclose(joint[tuple(imputed_codes.T)], expected, rtol=1e-12)
