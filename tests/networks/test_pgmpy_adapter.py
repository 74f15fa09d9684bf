import sys

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

from streambn import Estimator
from streambn.errors import MissingExtraError, NetworkError
from streambn.model import Model, load_model
from streambn.networks.network import Network
from streambn.networks.variable_settings import VariableSettings
from tests.networks.generators import create_random_model


def create_pgmpy_model(parent_states_in_child):
    model = DiscreteBayesianNetwork([("a", 7)])
    child_state_names = {7: [0, 1], "a": parent_states_in_child}
    model.add_cpds(
        TabularCPD("a", 2, [[0.3], [0.7]], state_names={"a": ["x", "y"]}),
        TabularCPD(7, 2, [[0.1, 0.6], [0.9, 0.4]], ["a"], [2], state_names=child_state_names),
    )
    return model


def test_round_trip_is_exact():
    model = Model(*create_random_model(2, variable_count=20))
    converted = model.to_pgmpy()
    assert converted.check_model()
    assert all((cpd.get_values() == model.get_cpd(cpd.variable)).all() for cpd in converted.get_cpds())
    restored = load_model(converted)
    assert restored.network == model.network
    assert (restored.cpds == model.cpds).all()


def test_settings_survive_a_round_trip(caplog):
    settings = {"colour": VariableSettings(other="rest", missing="rest", column="paint")}
    model = Model(Network({"colour": ["red", "rest"]}, settings=settings), [0.75, 0.25])
    assert load_model(model.to_pgmpy()).network == model.network
    assert "pgmpy does not apply the settings of the variables 'colour'" in caplog.text


def test_parent_states_are_matched_by_name():
    assert load_model(create_pgmpy_model(["y", "x"])).get_probability({"7": 0}, {"a": "y"}) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (create_pgmpy_model(["x", "z"]), "disagree on the states of 'a'"),
        (DiscreteBayesianNetwork([("a", "b")]), "'a' of the pgmpy model has no CPD"),
        (DiscreteMarkovNetwork(), "must be a DiscreteBayesianNetwork"),
    ],
)
def test_invalid_model_is_rejected(model, message):
    with pytest.raises(NetworkError, match=message):
        load_model(model)


def test_absent_pgmpy_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgmpy.models", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[pgmpy\]"'):
        load_model("asia").to_pgmpy()


def test_original_model_restores_labels_that_are_not_strings():
    frame = pd.DataFrame({"flag": [True, True, False, True], 7: [2, 5, 2, 2]})
    original = DiscreteBayesianNetwork([("flag", 7)])
    original.add_cpds(
        TabularCPD("flag", 2, [[0.5], [0.5]], state_names={"flag": [False, True]}),
        TabularCPD(7, 2, np.full((2, 2), 0.5), ["flag"], [2], state_names={"flag": [False, True], 7: [2, 5]}),
    )
    estimator = Estimator(original)
    estimator.add_events(frame)
    updated = estimator.get_model().to_pgmpy(like=original)
    assert updated.get_state_probability({"flag": True, 7: 2}) == pytest.approx(0.5)
