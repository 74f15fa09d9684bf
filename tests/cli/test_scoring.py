import csv
import io
import itertools
import json
import logging
import math
import signal
import subprocess
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from streambn import Model, Network, VariableSettings
from streambn.cli.main import run_cli
from streambn.errors import EventError
from streambn.networks.formats.files import write_network_file
from streambn.tables.sources import text
from tests.processes import TIMEOUT, wait_until

MODEL = Model(
    Network({"rain": ["no", "=yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")]),
    [0.75, 0.25, 0.8, 0.2, 0, 1],
)
ROWS = [(1, "no", "light"), (2, "maybe", "heavy"), (3, None, "heavy"), (4, "=yes", "light"), (5, "no", "jammed")]
EVENTS = [dict(zip(("id", "rain", "traffic"), row, strict=True)) for row in ROWS]
SCORE = "score", "--network", "model.bif"
FAST_REFRESH_SCRIPT = """
import sys
from streambn.cli import main; from streambn.cli.common import model_refresh
model_refresh._REFRESH_INTERVAL = 0.05
main.run_cli(sys.argv[2:])
"""


@pytest.fixture
def run_command(workspace, monkeypatch, caplog):
    """Write model.bif and EVENTS in each format, and return a function that runs a command in this process."""
    monkeypatch.chdir(workspace.directory)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    caplog.set_level(logging.INFO, "streambn")  # This restores the level that a command sets.
    MODEL.save("model.bif")
    lines = [f"{number},{rain or ''},{traffic}\n" for number, rain, traffic in ROWS]
    (workspace.directory / "events.csv").write_text("Title\n" + "\n,,\nid,rain,traffic\n".join(["", *lines]))
    (workspace.directory / "events.jsonl").write_text("\n\n".join(map(json.dumps, EVENTS)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(EVENTS), "events.parquet")

    def run_arguments(*arguments, expected_status=0):
        result = CliRunner().invoke(run_cli, arguments, catch_exceptions=False)
        assert result.exit_code == expected_status, result.stderr
        return result

    return run_arguments


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content)))


@pytest.mark.parametrize("chunk_size", [7, 10_000])
@pytest.mark.parametrize("source", ["events.csv", "events.jsonl", "events.parquet"])
def test_score_writes_one_row_per_input_row(run_command, monkeypatch, source, chunk_size):
    monkeypatch.setattr(text, "CHUNK_SIZE", chunk_size)
    result = run_command(*SCORE, source, "--keep", "ID", "--keep", "rain", expected_status=1)
    rows = parse_csv(result.stdout)
    assert list(rows[0]) == ["ID", "rain", "log_probability", "missing_count", "error"]
    assert [row["ID"] + row["rain"] for row in rows] == ["1no", "2maybe", "3", "4'=yes", "5no"]
    probabilities = [row["log_probability"] and math.exp(float(row["log_probability"])) for row in rows]
    assert probabilities == pytest.approx([0.6, "", 0.4, 0, ""])
    assert [row["missing_count"] for row in rows] == ["0", "", "1", "0", ""]
    assert [bool(row["error"]) for row in rows] == [False, True, False, False, True]
    assert "no state 'jammed'" in rows[4]["error"]
    assert result.stderr.count("--prior auto") == 1
    assert "probability 0 to 1 event" in result.stderr
    assert "2 of 5 rows" in result.stderr


@pytest.mark.parametrize("source", ["events.jsonl", "events.parquet"])
def test_json_output_keeps_types_and_has_no_infinity(run_command, workspace, source):
    run_command(*SCORE, source, "--keep", "id", "--output", "out.jsonl", expected_status=1)
    rows = list(map(json.loads, (workspace.directory / "out.jsonl").read_text().splitlines()))
    assert [row["id"] for row in rows] == [1, 2, 3, 4, 5]
    assert rows[3] == {"id": 4, "log_probability": None, "missing_count": 0, "error": None}


def test_predict_ignores_the_target_column(run_command):
    arguments = "predict", "events.parquet", "--network", "model.bif", "--target", "Rain", "--keep", "id"
    run_command(*arguments, "--output", "out.parquet", expected_status=1)
    columns = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert columns["id"] == [1, 2, 3, 4, 5]
    assert columns["prediction"] == ["no", "=yes", "=yes", "no", None]
    assert columns["probability"] == pytest.approx([1, 0.625, 0.625, 1, None])
    run_command(*arguments, "--probabilities", "--output", "out.parquet", expected_status=1)
    assert pyarrow.parquet.read_table("out.parquet").to_pydict() == columns | {
        "probability_no": pytest.approx([1, 0.375, 0.375, 1, None]),
        "probability_=yes": pytest.approx([0, 0.625, 0.625, 0, None], abs=1e-6),
    }


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'rain,traffic,n.o\nno,light,"a,\n""b"""\nno,light\nno,"x\nno,light,-3', ['a,\n"b"', "", "", "-3"]),
        ("a.jsonl", '{"rain":"no","traffic":null,"n":{"o":[1]}}\n{\n{}\n{"n.o":"\\ud800"}', ["[1]", "", "", "\\ud800"]),
    ],
)
def test_kept_values_stay_aligned_around_malformed_rows(run_command, workspace, name, content, expected):
    (workspace.directory / name).write_text(content)
    rows = parse_csv(run_command(*SCORE, name, "--keep", "n.o", expected_status=1).stdout)
    assert [row["n.o"] for row in rows] == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        *((f"events.{kind} --keep idd", 1, "Did you mean 'id'") for kind in ("csv", "jsonl", "parquet")),
        ("events.csv --keep Error", 2, "clashes with the output column 'error'"),
        ("events.csv --output ./events.csv", 2, "same file as the source"),
        (". --output out.csv", 2, "inside the source"),
        ("events.csv --follow --output out.parquet", 2, "uncompressed text"),
        ("events.csv --keep idd --output out.csv", 1, "no column 'idd'"),
    ],
)
def test_unusable_arguments_write_no_file(run_command, workspace, arguments, status, message):
    contents = {path: path.read_bytes() for path in workspace.directory.iterdir()}
    assert message in run_command(*SCORE, *arguments.split(), expected_status=status).stderr
    assert {path: path.read_bytes() for path in workspace.directory.iterdir()} == contents


def test_source_without_rows_gives_the_header(run_command, workspace):
    (workspace.directory / "a.csv").write_text("rain,traffic\n")
    assert run_command(*SCORE, "a.csv", "--keep", "rain").stdout == "rain,log_probability,missing_count,error\n"


def test_row_with_too_many_missing_variables_is_an_error(run_command, workspace):
    roots = [f"r{index}" for index in range(28)]
    parents = {first + second: (first, second) for first, second in itertools.combinations(roots, 2)}
    network = Network({name: ["a", "b"] for name in [*roots, *parents]}, parents)
    model = Model(network, np.full(network.cell_count, 0.5))
    model.save("model.bif")
    events = [dict.fromkeys(network.variables, "a"), dict.fromkeys(parents, "a")]
    (workspace.directory / "a.jsonl").write_text("\n".join(map(json.dumps, events)))
    first_row, second_row = parse_csv(run_command(*SCORE, "a.jsonl", expected_status=1).stdout)
    assert float(first_row["log_probability"]) == pytest.approx(network.variable_count * math.log(0.5))
    assert (second_row["log_probability"], "too many missing" in second_row["error"]) == ("", True)
    with pytest.raises(EventError, match=r"Row 1: .*too many missing"):
        model.get_log_probabilities(events)


def test_closed_pipe_ends_silently(run_command, workspace):
    (workspace.directory / "a.csv").write_text("rain,traffic\n" + "no,light\n" * 100_000)
    process = workspace.start(*SCORE, "a.csv", stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline() == b"log_probability,missing_count,error\n"
    assert (process.wait(TIMEOUT), process.log_path.read_text()) == (1, "")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_follow_flushes_the_output_file_until_a_signal(run_command, workspace, signal_number):
    source, output = workspace.directory / "a.csv", workspace.directory / "out.csv"
    source.write_text("traffic\n")
    process = workspace.start("predict", source, *SCORE[1:], "--target", "rain", "--follow", "--output", output)
    wait_until(lambda: output.exists() and output.read_text())
    with source.open("a") as file:
        file.write("heavy\n")
    [row] = wait_until(lambda: parse_csv(output.read_text()))
    assert (row["prediction"], float(row["probability"])) == ("'=yes", pytest.approx(0.625))
    process.send_signal(signal_number)
    assert process.wait(TIMEOUT) == 0


def test_follow_gives_no_site_advice_after_a_truncation(run_command, workspace):
    source, output = workspace.directory / "a.csv", workspace.directory / "out.csv"
    source.write_text("rain,traffic\n" + "no,light\n" * 3)
    process = workspace.start(*SCORE, source, "--follow", "--output", output)
    wait_until(lambda: output.exists() and len(parse_csv(output.read_text())) == 3)
    source.write_text("rain,traffic\nno,heavy\n")
    wait_until(lambda: len(parse_csv(output.read_text())) == 4)
    assert "was truncated or replaced" in process.log_path.read_text()
    assert "--state-dir" not in process.log_path.read_text()


def test_follow_refreshes_the_model_through_an_outage_until_the_network_changes(coin_workspace):
    workspace = coin_workspace
    coordinator = workspace.start_coordinator("coin.toml", "--prior", 1, bind="ipc://socket")
    options = {"prefix": [sys.executable, "-c", FAST_REFRESH_SCRIPT], "stdin": subprocess.PIPE}
    process = workspace.start("score", "-", "--follow", "--timeout", 1, stdout=subprocess.PIPE, **options)

    def exchange_line(line):
        process.stdin.write(line)
        process.stdin.flush()
        return process.stdout.readline()

    def score_heads():
        return round(math.exp(float(exchange_line(b"heads\n").split(b",")[0])), 6)

    with process.stdout:
        assert exchange_line(b"coin\n").startswith(b"log_probability")
        assert score_heads() == 0.5
        assert "The coordinator has no events yet" in process.log_path.read_text()
        workspace.run("site", "events.csv", "--name", "east")
        wait_until(lambda: score_heads() == 0.6)
        coordinator.kill()
        wait_until(lambda: "Keeping the last model" in process.log_path.read_text())
        assert score_heads() == 0.6
        workspace.start_coordinator("asia", "--state-dir", "other", bind="ipc://socket")
        assert process.wait(TIMEOUT) == 1
    assert "Error: The coordinator now has another network" in process.log_path.read_text()


def test_follow_continues_through_a_migration(coin_workspace):
    workspace = coin_workspace
    workspace.start_coordinator("coin.toml", "--prior", 1)
    options = {"prefix": [sys.executable, "-c", FAST_REFRESH_SCRIPT], "stdin": subprocess.PIPE}
    process = workspace.start("score", "-", "--follow", stdout=subprocess.PIPE, **options)
    write_network_file(
        workspace.directory / "new.toml", Network({"toss": ["edge", "h", "tails"], "hand": ["l", "r"]}), None
    )

    def exchange_line(line):
        process.stdin.write(line)
        process.stdin.flush()
        return process.stdout.readline().split(b",")[0]

    with process.stdout:
        assert exchange_line(b"coin\n") == b"log_probability"
        assert float(exchange_line(b"heads\n")) == pytest.approx(math.log(1 / 2))
        result = workspace.run("network", "migrate", "new.toml", "--rename", "coin=toss", "--rename", "coin:heads=h")
        assert "Migrated to version 1" in result.stdout
        wait_until(lambda: exchange_line(b"edge\n"))
        assert float(exchange_line(b"heads\n")) == pytest.approx(math.log(1 / 3))


def test_kept_parquet_column_may_start_with_the_null_type(run_command, workspace):
    (workspace.directory / "parts").mkdir()
    for index, value in enumerate([None, "x"]):
        table = pyarrow.Table.from_pylist([EVENTS[0] | {"id": value}])
        pyarrow.parquet.write_table(table, f"parts/{index}.parquet")
    run_command(*SCORE, "parts", "--keep", "id", "-o", "scores.parquet")
    assert pyarrow.parquet.read_table("scores.parquet")["id"].to_pylist() == [None, "x"]


def test_kept_float32_and_duration_have_readable_text(run_command):
    columns = {"size": pyarrow.array([0.1], pyarrow.float32()), "time": pyarrow.array([90], pyarrow.duration("s"))}
    pyarrow.parquet.write_table(pyarrow.table({"rain": ["no"], "traffic": ["light"], **columns}), "typed.parquet")
    (row,) = parse_csv(run_command(*SCORE, "typed.parquet", "--keep", "size", "--keep", "time").stdout)
    assert (row["size"], row["time"]) == ("0.1", "0:01:30")


def test_target_may_be_a_column_setting(run_command, workspace):
    network = Network({"rain": ["no", "yes"], "code": ["a", "b"]}, settings={"code": VariableSettings(column="r.c")})
    Model(network, [0.5, 0.5, 0.25, 0.75]).save("nested.toml")
    (workspace.directory / "rain.csv").write_text("rain\nno\n")
    result = run_command("predict", "rain.csv", "--network", "nested.toml", "--target", "r.c")
    assert parse_csv(result.stdout)[0]["prediction"] == "b"
