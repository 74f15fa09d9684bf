import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from streambn import Estimator, learn_network, load_network
from streambn.errors import LimitError, ParameterError, SourceError, StreambnError
from streambn.network_learning.learning_options import LearnOptions
from streambn.network_learning.sample import Sample
from streambn.tables.raw_reader import RawReader
from streambn.tables.read_options import ReadOptions

ROWS = [
    {"city": ["Köln", "Rio, RJ", 'a "b"\nc'][index % 3], "size": index % 3 + index % 47 / 8, "code": index % 4 or None}
    for index in range(400)
]


def format_csv(rows=ROWS, **options):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


CSV_TEXT = format_csv()
JSON_TEXT = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def expected_network():
    network = learn_network(ROWS, sample_size=150)
    assert network.states["city"] == ('a "b"\nc', "Köln", "Rio, RJ", "(other)")
    assert network != learn_network(ROWS, sample_size=150, seed=1)
    return network


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CSV_TEXT),
        ("titles.csv", "\ufeffReport\n\nExported, today\nTotal:,400,\n,,\n" + CSV_TEXT),
        ("quote_in_title.csv", '"Report\n' + CSV_TEXT),
        ("joined.csv", format_csv(ROWS[:99]) + "\n,,\n\ufeff" + format_csv(ROWS[99:], quoting=csv.QUOTE_ALL)),
        ("semicolons.csv", "sep=;\r\n" + format_csv(delimiter=";", lineterminator="\r\n")),
        ("bars.txt", format_csv(delimiter="|").rstrip()),
        ("index.tsv.gz", format_csv([{"": index} | row for index, row in enumerate(ROWS)], delimiter="\t")),
        ("invalid.csv", format_csv(ROWS[:9]) + 'a,b\n"stray,1,2\n' + format_csv(ROWS[9:])),
        ("clean.jsonl", JSON_TEXT),
        ("invalid.log", "\n" + JSON_TEXT.replace("null", "NaN") + '{"city": '),
    ],
    ids=lambda text: text[:20],
)
def test_text_forms_give_the_same_network(name, text, expected_network, tmp_path, caplog):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert learn_network(tmp_path / name, sample_size=150) == expected_network
    if not name.startswith("invalid"):
        estimator = Estimator(expected_network)
        estimator.add_events(tmp_path / name)
        assert estimator.event_count == len(ROWS)
    assert ("Invalid rows were skipped" in caplog.text) == name.startswith("invalid")


def test_tables_and_directories_give_the_same_network(expected_network, tmp_path):
    import polars

    table = pyarrow.Table.from_pylist(ROWS)
    pyarrow.parquet.write_table(table[:100], tmp_path / "1.parquet")
    (tmp_path / "2.csv").write_text(format_csv([{k.upper(): row[k] for k in reversed(row)} for row in ROWS[100:]]))
    for events in (table, table.to_pandas(), polars.from_arrow(table), tmp_path, [tmp_path / "1.parquet", tmp_path]):
        assert learn_network(events, sample_size=150) == expected_network


def test_nested_fields_become_paths(caplog):
    rows = [{"request": {"status": 200 + i % 2, "tags": ["a"]}, "user": {"plan": i % 3}} for i in range(9)]
    rows.append({"request": None, "user": {"plan": 0}})
    network = learn_network(rows)
    assert [settings.column for settings in network.settings.values()] == ["request.status", "user.plan"]
    assert caplog.messages == ["Left out 'request.tags': it holds lists or objects."]
    table = pyarrow.Table.from_pylist(rows)
    assert learn_network(table) == learn_network(table.to_pandas()) == network
    assert learn_network(rows, exclude="request").variables == ("user_plan",)
    assert learn_network(rows, target="user.plan", structure="tan").parents["request_status"] == ("user_plan",)
    assert learn_network([{"Sepal.Length": 1}]).variables == ("Sepal.Length",)


def test_columns_that_could_not_be_matched_are_left_out(tmp_path, caplog):
    (tmp_path / "1.csv").write_text("a,A,b,b,c\n1,3,1,1,1\n2,4,2,2,2\n")
    (tmp_path / "2.csv").write_text("A,a,b\n3,1,1\n")
    assert learn_network(tmp_path).states == {"a": ("1", "2", "(other)"), "A": ("3", "4", "(other)")}
    assert "'b': several columns" in caplog.text
    assert "'c': it is absent from" in caplog.text
    assert learn_network(tmp_path, unobserved="c").variables == ("a", "A", "c")


def test_key_that_one_json_source_lacks_has_a_missing_state(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"a": 1, "error": {"kind": "timeout"}}\n' * 500)
    (tmp_path / "2.jsonl").write_text('{"a": 2}\n')
    network = learn_network(tmp_path, sample_size=5)
    assert network.states == {"a": ("1", "(other)"), "error_kind": ("timeout", "(other)", "(missing)")}
    (tmp_path / "3.csv").write_text("a\n1\n")
    assert learn_network(tmp_path).variables == ("a",)


@pytest.mark.parametrize(
    ("name", "template", "line"),
    [("a.jsonl", '{"a": 1}\n{"a": "%s"}\n{"a": 2}', 2), ("a.csv", "a\n1\n2\n%s", 4)],
)
def test_oversized_record_is_skipped(name, template, line, tmp_path, caplog):
    (tmp_path / name).write_text(template % ("x" * (2**24 + 1)))
    assert learn_network(tmp_path / name).states == {"a": ("1", "2", "(other)")}
    assert f"1 in all. The first is {tmp_path / name}, line {line}: The line is longer" in caplog.text


@pytest.mark.parametrize(
    ("separator", "values", "is_ambiguous"),
    [(";", ["12", "1.234"], True), (",", ["12", "1.234"], False), (";", ["0.125", "1.234"], False)],
)
def test_period_that_may_separate_thousands_is_reported(separator, values, is_ambiguous, tmp_path, caplog):
    (tmp_path / "a.csv").write_text(format_csv([{"k": "a", "n": value} for value in values], delimiter=separator))
    assert "1.234" in learn_network(tmp_path / "a.csv").states["n"]
    assert ("'n' are ambiguous: '1.234' is read as a decimal fraction" in caplog.text) == is_ambiguous


def test_binary_column_is_left_out(caplog):
    assert learn_network(pyarrow.table({"a": [1, 2], "hash": [b"a", b"\xff"]})).variables == ("a",)
    assert "'hash': it has a value of the type binary" in caplog.text


def test_sample_of_sorted_rows_is_uniform_and_independent_of_batches():
    samples = []
    for batch_size in (100, 20_000):
        sample = Sample(LearnOptions(sample_size=1000))
        batches = pyarrow.table({"a": range(20_000)}).to_reader(batch_size)
        for rows in RawReader(ReadOptions(), sample.registry).read_table(batches, "table"):
            sample.add_rows(rows)
        assert sample.compact_rows() == 1000
        samples.append(sample.factorize_column("a")[1])
    assert samples[0] == samples[1] == sorted(samples[0], key=int)
    quarters = [int(token) // 5000 for token in samples[0]]
    assert [quarters.count(quarter) for quarter in range(4)] == pytest.approx([250] * 4, abs=45)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"", "no rows"),
        ("a.csv", b"a,b\n", "no rows"),
        ("a.csv", "a,b\n1,2\nö,3\n".encode("cp1252"), "line 3: .*encoding="),
        ("a.csv", "a,b\n1,2\n".encode("utf-16-le"), "encoding="),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "truncated"),
        ("a.json", b'[{"a": 1},\n{"a": 2}]', "one object per line"),
        ("a.json", b'{\n"a": 1\n}', "Most rows .* line 1"),
        ("a.parquet", b"a,b\n", "not a complete Parquet file"),
    ],
)
def test_unusable_source_is_rejected(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(StreambnError, match=message):
        learn_network(tmp_path / name)


def test_limits_and_input_types_are_checked(tmp_path):
    (tmp_path / "long.csv").write_bytes(b"a" * (2**24 + 1))
    with pytest.raises(SourceError, match="16,777,216 bytes"):
        learn_network(tmp_path / "long.csv")
    rows = [{"a": index, "keys": dict.fromkeys(range(10_001), 1)} for index in range(2)]
    with pytest.raises(LimitError, match="10,000"):
        learn_network(rows)
    assert learn_network(rows, exclude="keys").variables == ("a",)
    with pytest.raises(ParameterError, match="not dict"):
        learn_network({"a": [1, 2]})


def test_soybean_is_fitted_from_the_same_file(shared_directory, tmp_path):
    path = shared_directory / "data/uci/soybean.csv.gz"
    network = learn_network(path, target="class", structure="tan", output=tmp_path / "soybean.toml")
    assert load_network(tmp_path / "soybean.toml") == network
    assert all(network.parents[name][0] == "class" for name in network.variables[:-1])
    estimator = Estimator(network)
    estimator.add_events(path)
    with gzip.open(path, "rt") as file:
        treatments = [row["seed-tmt"] for row in csv.DictReader(file)]
    for state, token in {"none": "none", "(missing)": "?"}.items():
        probability = estimator.get_model().get_probability({"seed-tmt": state})
        assert probability == pytest.approx(treatments.count(token) / 683, abs=0.02)
