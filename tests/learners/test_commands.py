import csv
import json
import os
import re
import signal
import subprocess

import pytest

from streambn.learners.loading import load_classifier
from streambn.learners.training import train_classifier
from tests.processes import TIMEOUT, wait_until

pytestmark = pytest.mark.system

OUTPUT_OPTIONS = "--target", "play", "--output", "model.json"


@pytest.fixture(autouse=True)
def write_tables(workspace):
    (workspace.directory / "north.csv").write_text("sky,wind,play\nsun,1,yes\nrain,9,no\nsun,2,yes\n")
    (workspace.directory / "south.csv").write_text("Play;Wind;Sky\nno;8;Sun\nno;7,5;rain\nyes;1.0;fog\n")


@pytest.fixture
def model_path(workspace):
    paths = [workspace.directory / name for name in ("north.csv", "south.csv", "expected.json")]
    train_classifier("decision-tree", paths[:2], "play").save(paths[2])
    return paths[2]


def start_driver(workspace, *arguments, algorithm="decision-tree"):
    options = "--bind", "tcp://127.0.0.1:0", "--workers", 2
    driver = workspace.start("classifier", "train", algorithm, *OUTPUT_OPTIONS, *options, *arguments)
    driver.endpoint = wait_for_log(driver, r"workers at (\S+)\.\n")[1]
    return driver


def start_worker(workspace, driver, name, *arguments, file=None):
    options = "--name", name, "--connect", driver.endpoint
    return workspace.start("classifier", "worker", file or f"{name}.csv", *options, *arguments)


def wait_for_log(process, pattern):
    return wait_until(lambda: re.search(pattern, process.log_path.read_text()))


def assert_failure(process, message):
    assert process.wait(TIMEOUT) == 1
    log = process.log_path.read_text()
    assert re.search(f"Error: .*{message}", log), log
    assert "Traceback" not in log
    assert not list(process.log_path.parent.glob("*model.json*"))


def list_live_processes(selector, process_ids):
    command = ["ps", "-o", "pid=,stat=", selector, ",".join(map(str, process_ids))]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [int(line.split()[0]) for line in lines if "Z" not in line]


def start_blocked_run(workspace, *arguments):
    """Return a driver and the ids of its two workers, of which one reads a pipe that never ends."""
    command = "classifier", "train", "naive-bayes", "north.csv", "-", *OUTPUT_OPTIONS, *arguments
    driver = workspace.start(*command, stdin=subprocess.PIPE)
    wait_until(lambda: len(list_live_processes("--ppid", [driver.pid])) == 2)
    return driver, list_live_processes("--ppid", [driver.pid])


def test_local_workers_train_the_in_process_model(workspace, model_path):
    (workspace.directory / "empty.csv").touch()
    files = "north.csv", "south.csv", "empty.csv", "north.csv", "./south.csv"
    report = workspace.get_json("classifier", "train", "decision-tree", *files, *OUTPUT_OPTIONS)
    assert (workspace.directory / "model.json").read_bytes() == model_path.read_bytes()
    assert (report["row_count"], report["rows_sent"]) == (6, 6)
    assert report["data_bytes"] == sum((workspace.directory / name).stat().st_size for name in files[:2])
    assert min(report["round_count"], report["bytes_up"], report["bytes_down"]) > 0


def test_predict_writes_a_row_for_each_input_row(workspace, model_path):
    rows = ["id,wind,sky,play", '"a,1",1,sun,yes', "b,9,hail,yes", "c,calm,sun,no", "d,1", "=e,9,sun,", "f,8,rain,no"]
    (workspace.directory / "new.csv").write_text("\n".join(rows))
    arguments = "classifier", "predict", model_path, "new.csv", "--output", "out.csv", "--keep", "id"
    result = workspace.run(*arguments, expected_status=1)
    assert result.stdout == "Accuracy: 0.6667 (2 of 3 rows)\n"
    output = list(csv.DictReader((workspace.directory / "out.csv").read_text().splitlines()))
    expected = [("a,1", "yes"), ("b", "no"), ("c", ""), ("", ""), ("'=e", "no"), ("f", "no")]
    assert [(row["id"], row["prediction"]) for row in output] == expected
    assert "line 4: The column 'Wind' is numeric" in output[2]["error"]
    assert "line 5: The row's field count is 2" in output[3]["error"]


def test_predict_reads_and_writes_json_lines(workspace, model_path):
    arguments = "classifier", "predict", model_path, "-", "--output-format", "jsonl", "--keep", "n"
    result = workspace.run(*arguments, input='{"n": 1, "wind": 1}\n{"wind": 9, "sky": "sun"}\n')
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [(row["n"], row["prediction"]) for row in rows] == [(1, "yes"), (None, "no")]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train naive-bayes north.csv absent.csv --target play -o model.json", 1, "absent.csv does not exist"),
        ("train naive-bayes north.csv other.csv --target play -o model.json", 1, "'other.csv' lacks 'wind'"),
        ("train naive-bayes north.csv --target play -o north.csv", 2, "would overwrite"),
        ("train naive-bayes --target play -o model.json --workers 2", 2, "--bind"),
        ("train naive-bayes --target play -o model.json --workers 1 --bind ipc://s --start-timeout 1", 1, "0 of 1"),
        ("worker north.csv --name north --connect ipc://s --start-timeout 1", 1, "No driver answered"),
        ("predict expected.json other.csv -o out.csv", 1, "no column 'Wind'"),
        ("predict north.csv north.csv -o out.csv", 1, "not a valid classifier model"),
    ],
)
def test_error_leaves_no_output(workspace, model_path, arguments, status, message):
    (workspace.directory / "other.csv").write_text("sky,play\nsun,yes\n")
    paths = set(workspace.directory.iterdir())
    assert message in workspace.get_error("classifier", *arguments.split(), expected_status=status)
    assert {path for path in workspace.directory.iterdir() if not path.is_socket()} == paths


@pytest.mark.parametrize(
    ("signal_number", "message"), [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "1 of 2|heartbeat")]
)
def test_failure_of_a_local_worker_ends_the_run(workspace, signal_number, message):
    driver, worker_ids = start_blocked_run(workspace, "--timeout", 4, "--start-timeout", 4)
    os.kill(worker_ids[1], signal_number)
    assert_failure(driver, f"({message})")
    assert list_live_processes("-p", worker_ids) == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_local_workers_end_with_their_driver(workspace, signal_number):
    driver, worker_ids = start_blocked_run(workspace)
    driver.send_signal(signal_number)
    assert driver.wait(TIMEOUT) != 0
    wait_until(lambda: not list_live_processes("-p", worker_ids))
    assert "Traceback" not in driver.log_path.read_text()


def test_remote_workers_need_their_own_site_key(workspace, model_path):
    from streambn.protocol.keys import create_key

    for name, role in {"driver": "coordinator", "north": "site", "south": "site", "analyst": "reader"}.items():
        create_key(workspace.directory / "keys", name, [role])
    workspace.environment["STREAMBN_KEYS"] = "keys"
    driver = start_driver(workspace)
    north = start_worker(workspace, driver, "north", "--allow-rows")
    wait_for_log(driver, "'north' joined")
    assert_failure(start_worker(workspace, driver, "analyst", file="south.csv"), "the role 'site'")
    assert_failure(start_worker(workspace, driver, "north"), "Another worker has the name")
    south = start_worker(workspace, driver, "south", "--allow-rows")
    assert [process.wait(TIMEOUT) for process in (driver, north, south)] == [0, 0, 0]
    assert (workspace.directory / "model.json").read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize("is_allowed", [False, True])
def test_remote_worker_sends_rows_only_with_allow_rows(workspace, is_allowed):
    (workspace.directory / "north.csv").write_text("id,a,play\n1,t,no\n2,t,yes\n3,f,yes\n4,f,no\n")
    (workspace.directory / "south.csv").write_text("id,b\n4,f\n3,t\n2,f\n1,t\n")
    driver = start_driver(workspace, "--id-column", "id")
    north = start_worker(workspace, driver, "north", "--allow-rows")
    south = start_worker(workspace, driver, "south", *["--allow-rows"] * is_allowed)
    if is_allowed:
        assert [process.wait(TIMEOUT) for process in (driver, north, south)] == [0, 0, 0]
        model = load_classifier(workspace.directory / "model.json")
        assert model.predict({"a": ["t", "t"], "b": ["t", "f"]}).tolist() == ["no", "yes"]
    else:
        assert_failure(driver, "Worker 'south'.*--allow-rows")
        assert_failure(south, "--allow-rows")
        assert_failure(north, "without a model")


@pytest.mark.parametrize(
    ("signal_number", "message"), [(signal.SIGKILL, "No heartbeat"), (signal.SIGTERM, "interrupted")]
)
def test_death_of_a_remote_worker_ends_the_run(workspace, signal_number, message):
    driver = start_driver(workspace, "--timeout", 4)
    worker = start_worker(workspace, driver, "north")
    wait_for_log(driver, "'north' joined")
    worker.send_signal(signal_number)
    assert_failure(driver, f"Worker 'north'.*{message}")


@pytest.mark.parametrize(("signal_number", "message"), [(signal.SIGKILL, "was lost"), (signal.SIGSTOP, "no heartbeat")])
def test_remote_worker_ends_with_its_driver(workspace, signal_number, message):
    driver = start_driver(workspace)
    worker = start_worker(workspace, driver, "north", "--timeout", 4)
    wait_for_log(worker, "Joined")
    driver.send_signal(signal_number)
    assert_failure(worker, message)


def test_output_does_not_replace_the_taxonomy_file(workspace):
    path, text = workspace.directory / "sky.toml", '[sky]\nany = ["sun", "rain"]\n'
    path.write_text(text)
    arguments = "north.csv", "--target", "play", "--taxonomies", path.name, "--output", path.name
    assert "overwrite" in workspace.get_error("classifier", "train", "avt-naive-bayes", *arguments, expected_status=2)
    assert path.read_text() == text
