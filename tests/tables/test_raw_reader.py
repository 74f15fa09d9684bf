import csv
import io
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambn.tables.column_registry import ColumnRegistry
from streambn.tables.raw_reader import RawReader
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources import text


def read_text(content, chunk_size=text.CHUNK_SIZE):
    """Return the valid rows, and the line numbers of the others."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.object(text, "CHUNK_SIZE", chunk_size):
        path = Path(directory, "table.csv")
        path.write_bytes(content.encode())
        rows, rejected_lines = [], []
        for batch in RawReader(ReadOptions(), ColumnRegistry()).read_paths([str(path)]):
            columns = [batch.select_column(name, batch.find_valid_rows()).to_pylist() for name in batch.kept_columns]
            rows += map(list, zip(*columns, strict=True))
            rejected_lines += [row.line for row in batch.rejected_rows]
        return rows, rejected_lines


@given(
    notes=st.lists(st.text('ab ,;\t|"\n\\é', max_size=8), max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_size=st.sampled_from([1, 10_000]),
)
@settings(max_examples=80)
def test_reads_what_the_csv_module_writes(notes, delimiter, quoting, chunk_size):
    rows = [["x", note, "7"] for note in ["plain"] * 20 + notes]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["name", "note", "size"], *rows])
    assert read_text(file.getvalue(), chunk_size) == (rows, [])


@pytest.mark.parametrize("index", [62, 63, 64, 400, 500])
@pytest.mark.parametrize(
    ("lines", "expected_rows", "rejected_count"),
    [
        (["Name , SIZE"], [], 0),
        (["Report"], [], 0),
        ([" , ", ""], [], 0),
        ([",7"], [["", "7"]], 0),
        (['"a', 'b",7'], [["a\nb", "7"]], 0),
        (['"a"b,7'], [["ab", "7"]], 0),
        (["a", "b,c,7"], [], 2),
    ],
    ids=["header", "title", "blank", "gap", "line-break", "suffix", "ragged"],
)
def test_irregular_lines_are_found_at_any_index_in_a_chunk(index, lines, expected_rows, rejected_count):
    rows = [["x", str(number % 9)] for number in range(500)]
    all_lines = ["Report", "name,size", *map(",".join, rows[:index]), *lines, *map(",".join, rows[index:]), ""]
    rows[index:index] = expected_rows
    assert read_text("\n".join(all_lines), 34) == (rows, list(range(index + 3, index + 3 + rejected_count)))
