import pytest

from streambn.network_learning import csv_rows
from streambn.network_learning.columns import ColumnIndex
from streambn.network_learning.learning_options import LearnOptions


@pytest.mark.parametrize("position", [62, 63, 64, 400, 500])
@pytest.mark.parametrize(
    ("lines", "expected_fields", "rejected_count"),
    [
        (["Name , SIZE"], [], 0),
        (["Report"], [], 0),
        ([" , ", ""], [], 0),
        ([",7"], ["", "7"], 0),
        (['"a', 'b",7'], ['"a\nb"', "7"], 0),
        (["a", "b,c,7"], [], 2),
    ],
    ids=["header", "title", "blank", "gap", "line-break", "ragged"],
)
def test_irregular_lines_are_found_at_any_position_in_a_block(
    monkeypatch, position, lines, expected_fields, rejected_count
):
    monkeypatch.setattr(csv_rows, "MAX_BLOCK_VALUES", 128)
    rows = [["x", str(index % 9)] for index in range(500)]
    text = ["Report", "name,size", *map(",".join, rows[:position]), *lines, *map(",".join, rows[position:]), ""]
    blocks = list(csv_rows.read_csv(ColumnIndex(LearnOptions(), ()), "table.csv", iter(text)))
    fields = [field for row in rows for field in row]
    fields[2 * position : 2 * position] = expected_fields
    assert [field for block in blocks for field in block.fields] == fields
    rejected_lines = [row.line for block in blocks for _, row in block.rejections]
    assert rejected_lines == list(range(position + 3, position + 3 + rejected_count))
