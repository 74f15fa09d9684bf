import numpy as np
import pytest

import streambn
from benchmarks.incomplete import compare_sites_with_central_em
from streambn import Network
from streambn.events.batches import BatchCounter
from streambn.events.em.rounding import StreamRounder, round_counts
from streambn.events.em.streaming import StreamCounter
from streambn.events.em.window import EventWindow
from streambn.networks.cpds import compute_cpds
from streambn.tables.read_options import ReadOptions
from tests.events.em.examples import RAIN_NETWORK, compute_heavy_share, sample_codes, sample_rain_codes


def count_stream(counter, codes, batch_size):
    total = counter.create_empty_batch()
    for start in range(0, len(codes), batch_size):
        batch = counter.count_codes(codes[start : start + batch_size])
        assert batch.counts.min() >= 0
        assert np.add.reduceat(batch.counts, counter.network.cell_offsets[:-1]).max() <= batch.event_count
        total.add_counts(batch)
    return total


@pytest.mark.parametrize(("event_count", "batch_size"), [(5000, 1), (5000, 5000), (100_000, 1000), (100_000, 60_000)])
def test_the_rain_example_is_within_a_hundredth(event_count, batch_size):
    codes = sample_rain_codes(event_count)
    total = count_stream(StreamCounter(RAIN_NETWORK, ReadOptions(), seed=0), codes, batch_size)
    assert compute_heavy_share(compute_cpds(RAIN_NETWORK, total.counts)) == pytest.approx(codes[:, 1].mean(), abs=0.01)
    assert total.imputed_totals.tolist() == pytest.approx([(codes < 0).sum()] * 2, abs=20)


@pytest.fixture(scope="module")
def divergences():
    return compare_sites_with_central_em("asia", 1000, 0.3, batch_size=250)


def test_thirty_sites_do_better_than_skipping(divergences):
    assert divergences.central < divergences.sites < divergences.skipping


def test_thirty_sites_come_close_to_central_em(divergences):
    assert divergences.sites < 1.5 * divergences.central


def test_the_local_model_follows_a_change():
    counter = StreamCounter(RAIN_NETWORK, ReadOptions(), seed=0)
    codes = sample_rain_codes(100_000)
    count_stream(counter, codes, 5000)
    codes[codes[:, 0] >= 0, 0] ^= 1
    count_stream(counter, codes[:40_000], 5000)
    cpds = compute_cpds(RAIN_NETWORK, count_stream(counter, codes[40_000:], 5000).counts)
    assert cpds[1] == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("options", "missing_rows"),
    [({}, slice(0)), ({"incomplete": "skip"}, slice(500)), ({"unobserved": ("rain",)}, slice(500)), ({}, slice(960))],
    ids=["complete", "skip", "unobserved", "hardly observed"],
)
def test_only_complete_families_are_counted(options, missing_rows):
    codes = np.random.default_rng(0).integers(0, 2, (1000, 2))
    codes[missing_rows, 0] = -1
    batch = StreamCounter(RAIN_NETWORK, ReadOptions(**options)).count_codes(codes)
    assert batch.counts.tolist() == BatchCounter(RAIN_NETWORK).count_codes(codes).counts.tolist()
    assert batch.imputed_totals is None


def test_imputed_totals_are_the_counts_beyond_the_complete_families():
    model = streambn.load_model("alarm")
    network, codes = model.network, sample_codes(model, 200)
    codes[np.random.default_rng(1).random(codes.shape) < 0.3] = -1
    total = count_stream(StreamCounter(network, ReadOptions(), seed=0), codes, 100)
    imputed_counts = total.counts - BatchCounter(network).count_codes(codes).counts
    assert imputed_counts.min() >= 0
    assert np.add.reduceat(imputed_counts, network.cell_offsets[:-1]).tolist() == total.imputed_totals.tolist()


def test_rounding_keeps_means_and_integer_sums():
    network, rng = Network({"a": ["0", "1", "2"], "b": ["0", "1"], "c": ["0", "1"]}), np.random.default_rng(0)
    counts = np.array([0.01, 0, 6.99, 0.25, 0.5, 0, 0])
    samples = np.array([round_counts(network, counts, np.array([7, 1, 0]), rng) for _ in range(4000)])
    assert (abs(samples - counts) < 1).all()
    assert set(samples[:, :3].sum(axis=1)) == {7}
    assert samples[:, 3:5].sum(axis=1).max() == 1
    assert (abs(samples.mean(axis=0) - counts) <= 4 * np.sqrt(counts % 1 / len(samples))).all()


def test_rounding_errors_of_a_stream_neither_grow_nor_have_a_bias():
    network, rng = Network({"a": ["0", "1", "2", "3", "4"]}), np.random.default_rng(0)
    counts, errors = np.array([0, 0.003, 0.047, 0.35, 0.6]), []
    for _ in range(100):
        rounder = StreamRounder(network, rng)
        batches = [rounder.round_counts(size * counts, np.array([size])) for size in [40] + [1] * 60]
        assert [batch.sum() for batch in batches] == [40] + [1] * 60
        assert np.min(batches) == 0
        errors.append(sum(batches) - 100 * counts)
    assert (np.abs(errors).max(axis=0) <= [0, 2, 2, 2, 3]).all()
    assert np.abs(np.mean(errors, axis=0)).max() < 0.25


def test_later_imputations_correct_an_early_local_model():
    # The first events say that heavy traffic implies rain. In all events it has the probability 1/2.
    early_codes = np.repeat([[1, 1], [0, 0], [-1, 1]], [5, 95, 400], axis=0)
    later_codes = np.repeat([[1, 1], [0, 1], [0, 0], [-1, 1]], [495, 500, 505, 2000], axis=0)
    counter = StreamCounter(RAIN_NETWORK, ReadOptions(), seed=0)
    counts = counter.count_codes(early_codes).counts + counter.count_codes(later_codes).counts
    assert counts[[3, 5]].tolist() == pytest.approx([1700, 1700], abs=20)


def test_the_window_holds_the_latest_events_in_order():
    network = Network({"a": list(map(str, range(300)))})
    window, codes = EventWindow(network), np.random.default_rng(0).integers(-1, 300, (70_000, 1))
    for chunk in np.split(codes, [0, 5, 16_000, 17_000, 60_000]):
        window.append_events(chunk)
        expected = codes[: window.event_count][-window.capacity :]
        assert np.array_equal(EventWindow(network, window.pack_codes()).copy_codes(), expected)
