import numpy as np
import pytest

from streambn import Network
from streambn.networks.inference.expected_counts import compute_expected_counts
from tests.networks.generators import (
    compute_cell_index,
    create_binary_network,
    create_codes,
    create_intractable_network,
    create_random_model,
    enumerate_joint,
)


def enumerate_expected_counts(network, cpds, codes, weights, skipped_variables):
    """Return the observed and the imputed counts, the imputed and the skipped totals, and the probabilities."""
    joint = enumerate_joint(network, cpds).ravel()
    completions = np.array(list(np.ndindex(network.state_counts))).T
    counts, totals, probabilities = np.zeros((2, network.cell_count)), np.zeros((2, network.variable_count)), []
    for event, weight in zip(codes, weights, strict=True):
        terms = joint * ((event == completions.T) | (event < 0)).all(axis=1)
        probabilities.append(terms.sum())
        for child, family in enumerate(network.family_indices):
            missing = {member for member in family if event[member] < 0 and network.state_counts[member] > 1}
            if missing & skipped_variables:
                totals[1, child] += weight
                continue
            totals[0, child] += weight * bool(missing)
            cells = compute_cell_index(network, child, completions)
            np.add.at(counts[int(bool(missing))], cells, weight * terms / terms.sum())
    return *counts, *totals, probabilities


# Batches of one event are split into components, and large ones share the tree of the whole network.
@pytest.mark.parametrize("batch_size", [1, 40])
@pytest.mark.parametrize("seed", range(12))
def test_expected_counts_equal_enumeration(seed, batch_size):
    network, cpds = create_random_model(seed, variable_count=6)
    codes, weights = create_codes(network, seed, 40, seed / 14), np.random.default_rng(seed).random(40)
    skipped_variables = set(range(seed % 3))
    results = [
        compute_expected_counts(network, cpds, batch, batch_weights, skipped_variables)
        for batch, batch_weights in zip(codes.reshape(-1, batch_size, 6), weights.reshape(-1, batch_size), strict=True)
    ]
    *expected_sums, probabilities = enumerate_expected_counts(network, cpds, codes, weights, skipped_variables)
    names = ["observed_counts", "imputed_counts", "imputed_totals", "skipped_totals"]
    for name, expected in zip(names, expected_sums, strict=True):
        np.testing.assert_allclose(sum(getattr(result, name) for result in results), expected, atol=1e-12)
    np.testing.assert_allclose(np.exp(np.concatenate([r.log_probabilities for r in results])), probabilities)


def test_group_past_the_limit_is_skipped_and_other_groups_are_imputed():
    network = create_intractable_network()
    codes = np.zeros((2, network.variable_count), np.int8)
    codes[0, 1:30] = codes[1, -1] = -1
    result = compute_expected_counts(network, np.full(network.cell_count, 0.5), codes)
    assert result.skipped_totals.tolist() == [0] + [1] * (network.variable_count - 1)
    assert result.imputed_totals.tolist() == [0] * (network.variable_count - 1) + [1]
    np.testing.assert_allclose(result.log_probabilities, [np.nan, (network.variable_count - 1) * np.log(0.5)])


def test_impossible_event_is_skipped_where_it_is_incomplete():
    network = Network({"a": ["0", "1"], "b": ["0", "1"]}, edges=[("a", "b")])
    result = compute_expected_counts(network, np.array([0.5, 0.5, 1, 0, 1, 0]), np.array([[-1, 1], [0, 1]]))
    assert result.counts.tolist() == [1, 0, 0, 1, 0, 0]
    assert result.skipped_totals.tolist() == [1, 1]
    assert result.log_probabilities.tolist() == [-np.inf, -np.inf]


def test_opposed_evidence_does_not_underflow():
    network = create_binary_network({"root": []} | {f"child{index}": ["root"] for index in range(201)})
    cpds = np.array([0.5, 0.5] + [1 - 1e-6, 1e-6, 1e-6, 1 - 1e-6] * 201)
    result = compute_expected_counts(network, cpds, np.array([[-1] + [0] * 100 + [1] * 101]))
    np.testing.assert_allclose(result.counts[:2], [1e-6, 1 - 1e-6])
    np.testing.assert_allclose(result.log_probabilities, np.log(0.5) + 100 * np.log(1e-6 * (1 - 1e-6)))
