import math

import numpy as np
import pytest

from streambn.errors import NetworkError, ParameterError
from streambn.model import Model, load_model
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.cpds import (
    compute_cpds,
    compute_empty_row_shares,
    compute_pseudo_counts,
    compute_row_totals,
    validate_cpds,
)
from streambn.networks.network import Network

NETWORK = Network({"a": ["x", "y"], "b": ["p", "q", "r", "s"]}, {"b": ["a"]})
COUNTS = np.array([4, 0, 1, 3, 0, 0, 0, 0, 0, 0])


def test_cpds_equal_pgmpy_maximum_likelihood():
    truth = load_model("alarm")
    network = truth.network
    frame = truth.sample_events(2000, seed=1).to_pandas()
    codes = np.column_stack([frame[name].cat.codes for name in network.variables])
    reference = truth.to_pgmpy()
    reference.remove_cpds(*reference.get_cpds())
    reference.fit(frame)
    fitted = Model(network, compute_cpds(network, CellCounter(network).count_codes(codes)))
    for cpd in reference.get_cpds():
        ours = fitted.get_cpd(cpd.variable)
        family = (cpd.variable, *network.parents[cpd.variable])
        table = ours.reshape([len(network.states[name]) for name in family])
        for index in np.ndindex(cpd.values.shape):
            states = {name: cpd.state_names[name][code] for name, code in zip(cpd.variables, index, strict=True)}
            cell = tuple(network.states[name].index(states[name]) for name in family)
            assert table[cell] == pytest.approx(cpd.values[index])


def test_row_without_data_is_uniform():
    assert compute_row_totals(NETWORK, COUNTS).tolist() == [4, 4, 0]
    assert compute_empty_row_shares(NETWORK, COUNTS).tolist() == [0, 0.5]
    assert compute_cpds(NETWORK, COUNTS / 8).tolist() == [1, 0, 0.25, 0.75, 0, 0, 0.25, 0.25, 0.25, 0.25]


def test_priors_add_to_counts():
    assert compute_pseudo_counts(NETWORK, "auto").tolist() == [0.5] * 2 + [0.25] * 8
    pseudo_counts = compute_pseudo_counts(NETWORK, 1, 8, compute_cpds(NETWORK, COUNTS))
    assert pseudo_counts.tolist() == [9, 1, 3, 7, 1, 1, 3, 3, 3, 3]
    assert compute_cpds(NETWORK, COUNTS, pseudo_counts)[:2].tolist() == [13 / 14, 1 / 14]


@pytest.mark.parametrize("parameter", ["prior", "prior_events"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, 1e308, "1", None])
def test_invalid_prior_is_rejected(parameter, value):
    with pytest.raises(ParameterError, match=f"{parameter} must be"):
        compute_pseudo_counts(NETWORK, **{parameter: value})


def test_prior_events_needs_file_cpds():
    with pytest.raises(ParameterError, match="no CPDs"):
        compute_pseudo_counts(NETWORK, prior_events=10)


def test_validation_normalises_rows_once():
    cpds = validate_cpds(NETWORK, [0.49, 0.49, 0.1, 0.2, 0.3, 0.4, 0.51, 0.51, 0, 0])
    assert cpds.tolist() == [0.5, 0.5, 0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0, 0]
    assert not cpds.flags.writeable


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ([0.5, 0.47, 0, 0], "'b' for 'a' = 'y' sums to 0.97"),
        ([-0.1, 1, 0.1, 0], "'b' for 'a' = 'y' has the entry -0.1"),
        ([math.nan, 1, 0, 0], "entry nan"),
        ([1, 0, 0], r"shape \(10,\)"),
        ([1, 0, 0, "text"], "array of numbers"),
    ],
)
def test_invalid_cpds_are_rejected(last_row, message):
    with pytest.raises(NetworkError, match=message):
        validate_cpds(NETWORK, [0.5, 0.5, 1, 0, 0, 0, *last_row])
