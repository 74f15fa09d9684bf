import numpy as np
import pytest

from streambn.errors import EventError
from streambn.networks.counting.bitsets import BitsetCounter
from streambn.networks.counting.cell_counter import CellCounter, validate_codes
from streambn.networks.network import Network
from tests.networks.generators import compute_cell_index, create_random_model


def draw_codes(network, event_count, missing_share=0.0):
    rng = np.random.default_rng(event_count)
    codes = rng.integers(network.state_counts, size=(event_count, network.variable_count))
    # Odd columns stay complete, so that complete and incomplete families occur in one batch.
    codes[:, ::2][rng.random(codes[:, ::2].shape) < missing_share] = -1
    return codes


def count_with_loop(network, codes):
    counts = [0] * network.cell_count
    for event in codes.tolist():
        for variable, family in enumerate(network.family_indices):
            if all(event[member] >= 0 for member in family):
                counts[compute_cell_index(network, variable, event)] += 1
    return counts


@pytest.mark.parametrize("missing_share", [0, 0.2])
@pytest.mark.parametrize("event_count", [0, 1, 100, 4000, 9000])
def test_counts_equal_plain_loop(event_count, missing_share):
    network, _ = create_random_model(event_count, variable_count=14, max_state_count=7)
    codes = draw_codes(network, event_count, missing_share)
    expected = count_with_loop(network, codes)
    for dtype in (np.int8, np.int64):
        for order in "CF":
            assert CellCounter(network).count_codes(codes.astype(dtype, order=order)).tolist() == expected


@pytest.mark.parametrize("state_counts", [(127,), (128,), (129,), (8, 16), (128, 256), (40_000, 3), (1,) * 80 + (2,)])
@pytest.mark.parametrize("event_count", [50, 300, 9000])
def test_counts_at_integer_dtype_boundaries(state_counts, event_count):
    states = {f"v{index}": list(map(str, range(count))) for index, count in enumerate(state_counts)}
    *parents, child = states
    network = Network(states, {child: parents})
    for missing_share in (0, 0.01):
        codes = draw_codes(network, 50, missing_share)
        codes[0] = np.array(state_counts) - 1
        repeated_codes = np.tile(codes, (event_count // 50, 1))
        expected = np.array(count_with_loop(network, codes)) * (event_count // 50)
        assert (CellCounter(network).count_codes(repeated_codes) == expected).all()


@pytest.mark.parametrize("event_count", [0, 1, 63, 64, 65, 1024, 2100])
def test_bitset_counts_equal_plain_loop(event_count):
    network, _ = create_random_model(event_count, variable_count=10, max_state_count=4)
    codes = draw_codes(network, event_count, missing_share=0.1)
    assert BitsetCounter(network).count_codes(codes).tolist() == count_with_loop(network, codes)


def test_counts_accumulate_across_chunks():
    network, _ = create_random_model(3)
    complete, incomplete = draw_codes(network, 100), draw_codes(network, 101, missing_share=0.3)
    codes = np.concatenate([np.tile(complete, (1400, 1)), incomplete])
    expected = 1400 * np.array(count_with_loop(network, complete)) + count_with_loop(network, incomplete)
    assert (CellCounter(network).count_codes(codes) == expected).all()


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ([0, 1], r"shape \(event_count, 2\)"),
        ([[0.0, 1.0]], "integer dtype, not float64"),
        ([[0, -1], [1, 3], [2, 0]], "Row 1 has the code 3 for variable 'b'"),
        ([[-2, 0]], "Row 0 has the code -2 for variable 'a'"),
    ],
)
def test_invalid_codes_are_rejected(codes, message):
    network = Network({"a": ["0", "1"], "b": ["0", "1", "2"]})
    validate_codes(network, np.array([[1, 2], [-1, 0]]))
    with pytest.raises(EventError, match=message):
        validate_codes(network, np.array(codes))
