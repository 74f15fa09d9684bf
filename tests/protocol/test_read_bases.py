import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streambn.limits import MAX_SITE_EVENTS
from streambn.protocol.integer_codec import encode_values
from streambn.protocol.read_bases import ReadBase

COUNTS = st.integers(0, 300) | st.integers(0, MAX_SITE_EVENTS // 4)


@given(st.lists(st.tuples(COUNTS, COUNTS), min_size=1, max_size=30))
def test_counts_are_restored(pairs):
    old_counts, counts = np.array(pairs).cumsum(axis=1).T
    base, event_count = ReadBase.create(1, int(old_counts.max()), old_counts), int(counts.max())
    assert base.decode_counts(base.encode_counts(counts, event_count), event_count).tolist() == counts.tolist()


def test_difference_past_the_limit_is_not_encoded():
    assert ReadBase.create(1, 1, np.array([1, 0])).encode_counts(np.array([1, 2**48 - 1]), 2**48) is None


def test_steady_stream_needs_less_than_half_the_bytes():
    rng, shares = np.random.default_rng(0), np.full(500, 1 / 500)
    old_counts = rng.multinomial(10**9, shares)
    counts = old_counts + rng.multinomial(10**5, shares)
    column = ReadBase.create(1, 10**9, old_counts).encode_counts(counts, 10**9 + 10**5)
    assert len(column) < len(encode_values(counts)) / 2
