import tempfile

import numpy as np
import pytest

import streambn
from streambn import Estimator, Network
from streambn.errors import EventError, ParameterError, StorageError
from streambn.events.em.row_store import RowStore
from tests.events.em.examples import RAIN_NETWORK, sample_codes, sample_rain_codes


def fit_model(network, codes, **options):
    estimator = Estimator(network, **options)
    estimator.add_events(codes)
    return estimator.get_model()


def test_em_gives_the_closed_form_estimate_of_the_rain_example():
    codes = sample_rain_codes(5000)
    model = fit_model(RAIN_NETWORK, codes)
    assert model.get_probability({"traffic": "heavy"}) == pytest.approx(codes[:, 1].mean(), abs=1e-4)
    rain_share = codes[(codes[:, 1] == 1) & (codes[:, 0] >= 0), 0].mean()
    assert model.get_probability({"rain": "yes"}, given={"traffic": "heavy"}) == pytest.approx(rain_share, abs=1e-3)
    assert fit_model(RAIN_NETWORK, codes, incomplete="skip").get_probability({"traffic": "heavy"}) < 0.1


@pytest.mark.parametrize("missing_share", [0.1, 0.3])
def test_em_agrees_with_pyagrum(missing_share, tmp_path):
    pytest.importorskip("pyagrum")
    from benchmarks.incomplete import compare_with_pyagrum

    assert compare_with_pyagrum("asia", 150, missing_share, tmp_path).max_difference < 0.005


def test_the_estimate_does_not_depend_on_how_the_events_arrive():
    codes, estimator = sample_rain_codes(300), Estimator(RAIN_NETWORK)
    estimator.add_events(codes[:100].astype(np.int64))
    estimator.get_model()
    for rain, traffic in codes[100:]:
        estimator.add_events({"rain": ["no", "yes", None][rain], "traffic": ["light", "heavy"][traffic]})
    assert estimator.get_model().cpds == pytest.approx(fit_model(RAIN_NETWORK, codes).cpds, abs=1e-12)


def test_a_refused_input_leaves_no_incomplete_rows():
    estimator = Estimator(RAIN_NETWORK)
    estimator.add_events(sample_rain_codes(100))
    with pytest.raises(EventError):
        estimator.add_events([{"rain": None, "traffic": "heavy"}] * 70_000 + [{"rain": "snow", "traffic": "heavy"}])
    assert estimator.get_model().cpds.tolist() == fit_model(RAIN_NETWORK, sample_rain_codes(100)).cpds.tolist()


@pytest.mark.parametrize("unobserved", [(), ["smoke"]])
def test_the_families_of_a_variable_without_values_are_skipped(unobserved):
    model = streambn.load_model("asia")
    network, codes = model.network, sample_codes(model, 500)
    codes[:, network.variables.index("smoke")] = -1
    codes[::2, network.variables.index("either")] = -1
    estimator = Estimator(network, unobserved=unobserved)
    estimator.add_events(codes)
    counts = estimator.get_counts()
    totals = np.add.reduceat(counts.cell_counts, network.cell_offsets[:-1])
    for name, total, imputed_total in zip(network.variables, totals, counts.imputed_totals, strict=True):
        family = {name, *network.parents[name]}
        assert (total, imputed_total) == ((0, 0) if "smoke" in family else (500, 250 * ("either" in family)))


def test_a_value_without_an_observed_descendant_is_not_imputed():
    network = Network({"a": ["0", "1"], "b": ["0", "1"], "c": ["0", "1"]}, edges=[("a", "b"), ("b", "c")])
    estimator = Estimator(network)
    estimator.add_events(np.array([[0, 0, 0], [1, 1, 1], [0, -1, -1], [1, -1, 1]]))
    counts = estimator.get_counts()
    assert counts.cell_counts.tolist() == [2, 2, 1, 0, 0, 2, 1, 0, 0, 2]
    assert counts.imputed_totals.tolist() == [0, 1, 1]


def test_an_unknown_mode_is_refused():
    with pytest.raises(ParameterError, match="`incomplete=` must be 'em' or 'skip', not 'drop'"):
        Estimator(RAIN_NETWORK, incomplete="drop")


def list_rows(store):
    return sorted(
        row for codes, weights in store.iterate_rows() for row in codes.repeat(weights.astype(int), 0).tolist()
    )


def test_spilled_rows_are_kept_and_rolled_back():
    chunks = np.random.default_rng(0).integers(-1, 2, (30, 100, 5), np.int8)
    store = RowStore(max_memory_size=4000)
    for chunk in chunks[:10]:
        store.add_rows(chunk)
    with pytest.raises(KeyboardInterrupt), store.roll_back_on_error():  # noqa: PT012
        for chunk in chunks[10:20]:
            store.add_rows(chunk)
        raise KeyboardInterrupt
    for chunk in chunks[20:]:
        store.add_rows(chunk)
    assert list_rows(store) == sorted(np.concatenate([*chunks[:10], *chunks[20:]]).tolist())
    assert len(list(store.iterate_rows())) > 3


def test_a_failed_spill_names_the_remedy_and_loses_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    store = RowStore(max_memory_size=1)
    store.add_rows(np.array([[0, -1]]))
    with pytest.raises(StorageError, match="TMPDIR"):
        store.add_rows(np.array([[1, -1]]))
    assert list_rows(store) == [[0, -1]]
