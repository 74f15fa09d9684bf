import csv
import io
import json
import math

import pyarrow as pa
import pyarrow.parquet
import pytest

from streambn.errors import ParameterError, SourceError
from streambn.model import load_model
from streambn.networks.network import Network
from streambn.tables.output.writers import write_tables
from tests.events.reference import Store

VALUES = ["plain", "a,b", 'say "hi"', "tab\there", "two\nlines", "cr\rhere", "差", "back\\slash"]
TABLE = pa.table({"a,b": pa.array(VALUES).dictionary_encode(), "c": VALUES[::-1]})


def read_rows(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    lines = io.StringIO(pa.input_stream(path).read().decode(), newline="")
    if ".jsonl" in path.suffixes:
        return list(map(json.loads, lines))
    return list(csv.DictReader(lines, delimiter="\t" if ".tsv" in path.suffixes else ","))


@pytest.mark.parametrize("name", ["e.csv", "e.tsv", "e.jsonl", "e.parquet", "e.csv.gz", "e.tsv.bz2", "e.jsonl.zst"])
def test_tables_read_back(tmp_path, name):
    write_tables(iter([TABLE, TABLE.slice(0, 0), TABLE.slice(3)]), str(tmp_path / name))
    assert read_rows(tmp_path / name) == TABLE.to_pylist() + TABLE.slice(3).to_pylist()


def test_table_of_several_blocks_reads_back(tmp_path):
    table = load_model("alarm").sample_events(8000, seed=0)
    write_tables([table], str(tmp_path / "e.csv"))
    assert read_rows(tmp_path / "e.csv") == table.to_pylist()


def test_standard_output_is_csv_with_minimal_quoting(capsysbinary):
    write_tables([TABLE.slice(0, 2).select([0])], "-")
    assert capsysbinary.readouterr().out == b'"a,b"\nplain\n"a,b"\n'


@pytest.mark.parametrize(
    ("format", "expected"),
    [("csv", b"s,x\na,-inf\n,0.5\n"), ("jsonl", b'{"s":"a","x":null}\n{"s":null,"x":0.5}\n')],
)
def test_nulls_and_numbers(capsysbinary, format, expected):
    write_tables([pa.table({"s": pa.array(["a", None]).dictionary_encode(), "x": [-math.inf, 0.5]})], "-", format)
    assert capsysbinary.readouterr().out == expected


@pytest.mark.parametrize("name", ["e.csv", "e.jsonl"])
def test_floats_read_back_exactly(tmp_path, name):
    values = [0.0, -1.0, 5e-324, 1e22, None, -0.1 - 0.2, -1.0, *(-math.pi * 10**power for power in range(-20, 20))]
    write_tables([pa.table({"x": values, "y": values[::-1]})], str(tmp_path / name))
    rows = [[None if v in ("", None) else float(v) for v in row.values()] for row in read_rows(tmp_path / name)]
    assert rows == list(map(list, zip(values, values[::-1], strict=True)))


@pytest.mark.parametrize("name", ["e.csv", "e.tsv"])
def test_formulas_are_escaped_and_read_back(tmp_path, name):
    formulas = ["=1+1", "'=1+1", "+", "-", "-2+3", "@SUM(A1,A2)", " =x", "\t-x", "-inf", "-1e"]
    texts = ["-1", "-1.5e-3", "+2", "-.5", "-1,5", "a=b", "'a"]
    events = [{"@type": state} for state in formulas + texts]
    write_tables([pa.Table.from_pylist(events)], str(tmp_path / name))
    assert read_rows(tmp_path / name) == [{"'@type": cell} for cell in ["'" + text for text in formulas] + texts]
    Store(Network({"@type": formulas + texts})).read_sources(tmp_path / name).assert_counts(events)


def test_zero_rows_give_header(tmp_path):
    write_tables([TABLE.slice(0, 0)], str(tmp_path / "e.csv"))
    assert (tmp_path / "e.csv").read_text() == '"a,b",c\n'


def test_interrupted_write_keeps_previous_file(tmp_path):
    def generate_tables():
        yield TABLE
        raise KeyboardInterrupt

    path = tmp_path / "e.csv"
    path.write_text("previous")
    with pytest.raises(KeyboardInterrupt):
        write_tables(generate_tables(), str(path))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")


@pytest.mark.parametrize(
    ("name", "format", "error_type", "message"),
    [
        ("e.xlsx", None, SourceError, "no event format"),
        ("e.parquet.gz", None, SourceError, "omit .gz"),
        ("e.csv.xz", None, SourceError, "compression must be one of"),
        ("absent/e.csv", None, SourceError, "does not exist"),
        ("e.csv", "json", ParameterError, "Did you mean 'jsonl'"),
    ],
)
def test_invalid_destination_is_rejected(tmp_path, name, format, error_type, message):
    with pytest.raises(error_type, match=message):
        write_tables([TABLE], str(tmp_path / name), format)
    assert not list(tmp_path.iterdir())
