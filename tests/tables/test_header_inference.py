import pytest

from streambn import learn_network

HEADER = "region;paid;kind\n"
ROWS = "".join(f"{'NS'[index % 2]};{index % 5 < 2};{'xyz'[index % 3]}\n" for index in range(60))
NAMES = ("region", "paid", "kind")


@pytest.fixture
def learn_variables(tmp_path):
    def learn_from_text(text):
        (tmp_path / "a.csv").write_text(text)
        return learn_network(tmp_path / "a.csv").variables

    return learn_from_text


@pytest.mark.parametrize(
    ("titles", "table", "expected_variables"),
    [
        ("Report;;Page 1\n;;\n", HEADER + ROWS, NAMES),
        ("Report;;Page 1\n", HEADER + ROWS, NAMES),
        ("Report;;Page 1\nFrom;2024-01-01;\n", HEADER + ROWS, NAMES),
        ("Sales, by region, 2024\n\n", (HEADER + ROWS).replace(";", ","), NAMES),
        ("Sales;by;region\n\n", HEADER + "\n" + ROWS, NAMES),
        ("Report\n\n", "region\n" + "N\nS\n" * 9, ("region",)),
    ],
    ids=["blank row", "unnamed column", "two titles", "commas", "two blank rows", "one column"],
)
def test_titles_are_skipped_with_a_warning(titles, table, expected_variables, learn_variables, caplog):
    assert learn_variables(titles + table) == expected_variables
    [message] = caplog.messages
    assert f"line {len(titles.splitlines()) + 1}: {table.splitlines()[0]!r} is taken as the header" in message


@pytest.mark.parametrize(
    ("text", "expected_variables"),
    [
        (HEADER + "\n" + ROWS, NAMES),
        (HEADER + "\n" + "N;yes;x\n" * 30, NAMES),
        ("region\n\n" + "N\nS\n" * 9 + "W\n", ("region",)),
        ("name;city\n\nAda;Rome\n\nBob;Oslo\n\nEve;Bern\n", ("name", "city")),
        ((HEADER + ROWS).replace("\n", ";\n"), NAMES),
    ],
    ids=["blank row", "constant rows", "one column", "double-spaced", "empty column"],
)
def test_first_line_is_the_header_without_a_warning(text, expected_variables, learn_variables, caplog):
    assert learn_variables(text) == expected_variables
    assert not caplog.messages


@pytest.mark.parametrize(
    ("header", "expected_variables", "unnamed_positions"),
    [
        (";paid;kind", ("paid", "kind"), [1]),
        ("region;;kind", ("region", "kind"), [2]),
        ("region;;", ("region",), [2, 3]),
    ],
)
def test_unnamed_column_is_reported(header, expected_variables, unnamed_positions, learn_variables, caplog):
    assert learn_variables(f"{header}\n{ROWS}") == expected_variables
    assert [message.partition(" in the header")[0] for message in caplog.messages] == [
        f"Left out '(column {position})': it has no name" for position in unnamed_positions
    ]


@pytest.mark.parametrize(
    ("text", "ambiguity"),
    [(ROWS, "looks like a row"), ("Sales;by;region\n" + HEADER + ROWS, "line 2 also looks like one")],
    ids=["no header", "two headers"],
)
def test_ambiguous_header_is_reported(text, ambiguity, learn_variables, caplog):
    learn_variables(text)
    assert f"line 1: {text.splitlines()[0]!r} is taken as the header, but {ambiguity}." in caplog.text


def test_row_with_a_trailing_separator_is_not_the_header(learn_variables):
    assert learn_variables(HEADER + ROWS.replace("\n", ";\n")) == NAMES


def test_row_names_need_not_be_numbers_or_quoted(learn_variables):
    assert learn_variables("mpg;cyl\n" + "".join(f"car {i};2{i % 3};{i % 2}\n" for i in range(30))) == ("mpg", "cyl")
