"""Each mistake gives one message, without a traceback or a hang."""

import socket

import pytest

from tests.processes import TIMEOUT


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        ("query lnug=yes --network asia", 1, "Did you mean 'lung'?"),
        ("query lung=yse --network asia", 1, "Did you mean 'yes'?"),
        ("query smoke=yes --given lung=yes --given either=no --network asia", 1, "probability 0"),
        ("query lung smoke=yes --network asia", 2, "VAR=STATE"),
        ("query lung=yes --timeout 0", 2, "timeout"),
        ("qeury", 2, "Did you mean 'query'?"),
        ("simulate alram", 1, "Did you mean 'alarm'?"),
        ("simulate asia --epsilon 2", 2, "epsilon"),
        ("simulate asia --events 10 --report-at 20", 2, "--report-at"),
        ("simulate asia --sites 1000", 1, "limit"),
        ("site evnts.csv --name east", 1, "events.csv"),
        ("site --name east --replace", 1, "no stored counts"),
        ("site events.csv --name ../east", 2, "Invalid name"),
        ("fit asia missing.csv --output out.bif", 1, "missing.csv"),
        ("fit cancer events.csv --output out.bif", 1, "Pollution"),
        ("fit asia events.csv --output out.bif", 1, "events.csv, line 3: Variable 'tub' has no state 'noo'"),
        ("fit asia events.csv --output out.txt", 1, ".bif"),
        ("sample asia --events 1 --output missing/out.csv", 1, "missing"),
        ("coordinator asia --bind tcp://0.0.0.0:0", 1, "loopback"),
        ("coordinator asia --bind ipc://events.csv", 1, "not a socket"),
        ("coordinator asia --bind 7700", 1, "tcp://HOST:PORT"),
    ],
)
def test_mistake_is_named(workspace, arguments, expected_status, expected_text):
    rows = ["asia,tub,smoke,lung,bronc,either,xray,dysp", "no,no,no,no,no,no,no,no", "no,noo,no,no,no,no,no,no"]
    (workspace.directory / "events.csv").write_text("\n".join(rows))
    assert expected_text in workspace.get_error(*arguments.split(), expected_status=expected_status)
    assert [path.name for path in workspace.directory.iterdir()] == ["events.csv"]


def test_coordinator_suggests_close_names(workspace):
    workspace.start_coordinator("alarm")
    assert "Did you mean 'HISTORY'?" in workspace.get_error("query", "HISTROY=TRUE")
    assert "Did you mean 'HIGH'?" in workspace.get_error("query", "BP", "--given", "HR=HIHG")


@pytest.mark.parametrize("bind", ["tcp://127.0.0.1:0", "ipc://coordinator.sock"])
def test_endpoint_in_use_is_refused_and_its_coordinator_still_answers(workspace, bind):
    workspace.start_coordinator("asia", bind=bind)
    message = workspace.get_error("coordinator", "asia", "--bind", workspace.endpoint)
    assert workspace.endpoint in message
    assert "already in use" in message
    assert workspace.get_json("status")["event_count"] == 0


@pytest.mark.parametrize(
    ("arguments", "is_listening", "expected_cause"),
    [
        ("query lung=yes", False, "Nothing is listening"),
        ("export --output out.bif", False, "Nothing is listening"),
        ("site /dev/null --name east", False, "Nothing is listening"),
        ("status", True, "not a coordinator"),
    ],
)
def test_absent_coordinator_is_named_with_the_cause(workspace, arguments, is_listening, expected_cause):
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        if is_listening:
            placeholder.listen()
        endpoint = f"tcp://127.0.0.1:{placeholder.getsockname()[1]}"
        message = workspace.get_error(*arguments.split(), "--connect", endpoint, "--timeout", 0.5)
    assert endpoint in message
    assert expected_cause in message


def test_full_output_device_is_named(workspace):
    with open("/dev/full", "wb") as device:  # noqa: PTH123
        process = workspace.start("query", "lung", "--network", "asia", stdout=device)
    assert process.wait(TIMEOUT) == 1
    assert process.log_path.read_text() == "Error: Input or output failed: No space left on device.\n"
