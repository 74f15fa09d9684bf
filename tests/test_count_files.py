import json
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambn import Estimator, Network, load_counts, load_model, load_network, save_counts
from streambn.errors import NetworkError

ASIA = load_model("asia")


def fit_counts(network, events, **options):
    estimator = Estimator(network, **options)
    estimator.add_events(events)
    return estimator.get_counts()


@pytest.fixture
def path(tmp_path):
    save_counts(fit_counts(ASIA, ASIA.sample_events(500, seed=1), prior=0.5), tmp_path / "counts.parquet")
    return tmp_path / "counts.parquet"


def test_table_has_the_counts_of_the_events(path):
    events, table = ASIA.sample_events(500, seed=1).to_pylist(), pd.read_parquet(path)
    assert list(table.columns) == ["variable", "given", "state", "count", "prior"]
    assert len(table) == ASIA.network.cell_count
    for variable, given, state, count, prior in table.itertuples(index=False):
        assignment = json.loads(given) | {variable: state}
        assert list(json.loads(given)) == list(ASIA.network.parents[variable])
        assert (count, prior) == (sum(event.items() >= assignment.items() for event in events), 0.5)


def test_names_stay_text(tmp_path):
    network = Network({'a", "b': ["{x}", "é\n"], "c": ["{x}", "=1"]}, edges=[('a", "b', "c")])
    save_counts(fit_counts(network, np.array([[1, 0], [1, 1]])), tmp_path / "c.PARQUET")
    assert load_counts(tmp_path / "c.PARQUET").network == network
    givens = Counter(pq.read_table(tmp_path / "c.PARQUET")["given"].to_pylist())
    assert [json.loads(given) for given in givens] == [{}, {'a", "b': "{x}"}, {'a", "b': "é\n"}]


def test_estimator_continues_from_the_counts_and_the_prior(path):
    first, second = ASIA.sample_events(500, seed=1), ASIA.sample_events(300, seed=2)
    counts = fit_counts(path, second)
    expected = fit_counts(ASIA, pa.concat_tables([first, second]), prior=0.5)
    assert counts.event_count == 800
    assert counts.compute_cpds().tolist() == expected.compute_cpds().tolist()
    assert fit_counts(load_counts(path), second, prior=2).pseudo_counts.tolist() == [2] * 36
    assert fit_counts(load_network(path), second).event_count == 300
    weighted = fit_counts(path, second, prior_events=10)
    assert (weighted.event_count, weighted.pseudo_counts.tolist()) == (300, (10 * load_model(path).cpds).tolist())


@pytest.mark.parametrize(
    ("change_table", "message"),
    [
        (lambda table: table.replace_schema_metadata(), "not a count file"),
        (lambda table: table.slice(1), "a row for each of its 36 cells"),
        (lambda table: table.sort_by("count"), "in their order"),
        (lambda table: table.drop_columns("prior"), "column 'prior'"),
        (lambda table: table.set_column(3, "count", [[0.5] * 36]), "column 'count' of type int64"),
        (lambda table: table.set_column(3, "count", [[-1] * 36]), "negative"),
        (lambda table: table.set_column(3, "count", [[400] * 36]), "exceed the 500 events"),
        (lambda table: table.set_column(4, "prior", [[np.nan] * 36]), "not a number"),
        (lambda table: table.replace_schema_metadata({"streambn.counts": '{"version": 2}'}), "Upgrade"),
        (lambda table: table.replace_schema_metadata({"streambn.counts": '{"version": 1}'}), "missing required"),
    ],
)
def test_changed_file_is_refused(path, change_table, message):
    table = pq.read_table(path).replace_schema_metadata(pq.read_metadata(path).metadata)
    pq.write_table(change_table(table), path)
    with pytest.raises(NetworkError, match=message):
        load_model(path)


def test_unreadable_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:-9])
    for source in (path, path.with_name("absent.parquet")):
        with pytest.raises(NetworkError, match="Cannot read"):
            load_model(source)


def test_commands_take_a_count_file_as_a_network(coin_workspace):
    coin_workspace.run("fit", "coin.toml", "events.csv", "-o", "a.parquet")
    output = coin_workspace.run("fit", "a.parquet", "events.csv", "-o", "b.parquet").stdout
    assert output == "Wrote b.parquet from 6 events, of which a.parquet had 3.\n"
    answer = coin_workspace.get_json("query", "coin=heads", "--network", "b.parquet")
    assert (answer["event_count"], answer["probability"]) == (6, pytest.approx(2 / 3))
    assert 0.2 < answer["credible_lower"] < 0.35 < 0.9 < answer["credible_upper"] < 1
    assert coin_workspace.get_json("network", "show", "b.parquet", "coin")["cpd"] == [pytest.approx([2 / 3, 1 / 3])]
