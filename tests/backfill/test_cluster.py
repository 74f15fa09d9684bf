"""`streambn backfill` with real Dask processes."""

import gzip
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from streambn.backfill.cluster import DaskExecutor
from streambn.backfill.service import backfill_sources
from tests.processes import TIMEOUT, Workspace, wait_until

pytestmark = pytest.mark.system

EVENT_COUNT = 150_000
# Every process loads this. It records and refuses any use of an address other than loopback, before it happens.
SITE_CUSTOMIZATION = """
import os, sys

def check_address(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            with open(os.environ["ADDRESS_LOG"], "a") as log:
                print(event, arguments[1], file=log)
            raise PermissionError(arguments[1])

sys.addaudithook(check_address)
"""
UNINSTALLING_PRELOAD = "import sys; sys.modules['streambn'] = None"
# While the file `pause` exists, tasks for the second half of events.csv wait, and record their worker's process id.
WORKER_PRELOAD = """
import os, pathlib, time, msgspec
from streambn.backfill import tasks, worker

def run_task(payload, run_task=worker.run_task):
    task = msgspec.msgpack.decode(payload, type=tasks.Request).tasks[0]
    while task.end_offset > os.path.getsize("events.csv") / 2 and os.path.exists("pause"):
        pathlib.Path(f"paused-{os.getpid()}").touch()
        time.sleep(0.02)
    return run_task(payload)

worker.run_task = run_task
"""


class Cluster:
    """A `dask scheduler` without streambn, its `dask worker` processes, and the events and the result of `fit`."""

    def __init__(self, workspace):
        self.workspace, self.directory = workspace, workspace.directory
        self.events_path = self.directory / "events.csv"
        self.workers = []
        (self.directory / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
        self.environment = {"PYTHONPATH": str(self.directory), "ADDRESS_LOG": str(self.directory / "addresses.log")}
        self.scheduler, self.address = self.start_scheduler()
        workspace.run("sample", "alarm", "--events", EVENT_COUNT, "--output", "events.csv", "--seed", 1)
        workspace.run("fit", "alarm", "events.csv", "--output", "fit.bif")

    def start_scheduler(self):
        process = self._start_dask("scheduler", "--port", "0", "--preload", UNINSTALLING_PRELOAD)
        return process, wait_until(lambda: re.search(r"Scheduler at: +(\S+)\n", process.log_path.read_text()))[1]

    def start_missing_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(self.start_worker(self.address, WORKER_PRELOAD))
        wait_until(lambda: all("Registered to" in worker.log_path.read_text() for worker in self.workers))

    def start_worker(self, address, preload):
        return self._start_dask("worker", address, "--nthreads", "1", "--no-nanny", "--preload", preload)

    def pause_tasks(self):
        for path in self.directory.glob("paused-*"):
            path.unlink()
        (self.directory / "pause").touch()

    def resume_tasks(self):
        (self.directory / "pause").unlink(missing_ok=True)

    def wait_for_paused_worker(self):
        return wait_until(
            lambda: next((w for w in self.workers if (self.directory / f"paused-{w.pid}").exists()), None)
        )

    def assert_equals_fit(self, workspace):
        workspace.run("export", "--output", "backfill.bif")
        assert (workspace.directory / "backfill.bif").read_text() == (self.directory / "fit.bif").read_text()
        [site] = workspace.get_json("status")["sites"]
        assert (site["state"], site["event_count"]) == ("closed", EVENT_COUNT)

    def _start_dask(self, *arguments):
        log_path = self.directory / f"dask-{len(self.workspace.processes)}.log"
        options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                [Path(sys.executable).with_name("dask"), *arguments, *options],
                cwd=self.directory,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
            )
        process.log_path = log_path
        self.workspace.processes.append(process)
        return process


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("cluster")) as workspace:
        yield Cluster(workspace)


@pytest.fixture
def cluster(module_cluster, workspace):
    workspace.environment |= module_cluster.environment
    workspace.start_coordinator("alarm")
    module_cluster.start_missing_workers()
    yield module_cluster
    module_cluster.resume_tasks()
    address_log = module_cluster.directory / "addresses.log"
    assert not address_log.exists(), address_log.read_text()


def test_equals_fit_when_a_worker_is_killed_and_when_repeated(cluster, workspace):
    arguments = cluster.events_path, "--name", "history"
    cluster.pause_tasks()
    process = workspace.start("backfill", *arguments, "--scheduler", cluster.address)
    worker = cluster.wait_for_paused_worker()
    worker.kill()
    worker.wait()
    cluster.resume_tasks()
    assert process.wait(TIMEOUT) == 0, process.log_path.read_text()
    assert "without the workers" not in process.log_path.read_text()
    (workspace.directory / "copy.csv.gz").write_bytes(gzip.compress(cluster.events_path.read_bytes(), 1))
    arguments = [*arguments, "--duplicates", "skip"]
    assert workspace.get_json("backfill", "copy.csv.gz", *arguments, "--scheduler", cluster.address) == {
        "name": "history",
        "event_count": EVENT_COUNT,
        "rejected_count": 0,
        "new_event_count": 0,
        "new_rejected_count": 0,
        "is_complete": True,
    }
    assert "counted 0 new events" in workspace.run("site", *arguments).stdout
    cluster.assert_equals_fit(workspace)


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["INT", "KILL"])
def test_equals_fit_after_an_interruption(cluster, workspace, stop_signal, status):
    arguments = "backfill", cluster.events_path, "--name", "history", "--scheduler", cluster.address
    cluster.pause_tasks()
    process = workspace.start(*arguments)
    wait_until(lambda: workspace.get_json("status")["event_count"] > EVENT_COUNT / 10)
    process.send_signal(stop_signal)
    assert process.wait(TIMEOUT) == status
    assert "Traceback" not in process.log_path.read_text()
    cluster.resume_tasks()
    assert EVENT_COUNT / 2 <= workspace.get_json(*arguments)["new_event_count"] < EVENT_COUNT
    cluster.assert_equals_fit(workspace)


def test_python_function_reports_invalid_rows(cluster, workspace):
    path = workspace.directory / "events.csv"
    header, *lines = cluster.events_path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *lines[:100_000], "invalid\n", *lines[100_000:]]))
    progress = []
    result = backfill_sources(
        path,
        workspace.endpoint,
        name="history",
        state_dir=workspace.directory / "state",
        scheduler=cluster.address,
        report_progress=lambda *sizes: progress.append(sizes),
    )
    assert (result.new_event_count, result.new_rejected_count) == (EVENT_COUNT, 1)
    assert json.loads(result.rejected_path.read_text())["line"] == 100_002
    assert progress == sorted(progress)
    assert progress[0][0] < progress[-1][0] == progress[-1][1] == path.stat().st_size
    cluster.assert_equals_fit(workspace)


def test_cluster_problems_are_clear_errors(cluster, workspace):
    scheduler, address = cluster.start_scheduler()
    arguments = "backfill", cluster.events_path, "--name", "history", "--scheduler", address
    worker = cluster.start_worker(address, UNINSTALLING_PRELOAD)
    assert re.search(r"worker tcp://127.0.0.1:\d+ cannot import streambn", workspace.get_error(*arguments))
    worker.kill()
    process = workspace.start(*arguments)
    wait_until(lambda: "has no workers" in process.log_path.read_text())
    scheduler.kill()
    assert process.wait(TIMEOUT) == 1
    assert "Traceback" not in process.log_path.read_text(), process.log_path.read_text()
    assert "connection to the Dask scheduler was lost" in process.log_path.read_text()
    assert "Cannot connect to a Dask scheduler" in workspace.get_error(*arguments, "--timeout", 3)
    assert "cannot be used with --scheduler" in workspace.get_error(*arguments, "--workers", 2, expected_status=2)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGHUP], ids=["INT", "HUP"])
def test_local_cluster_uses_only_loopback_and_ends_with_the_command(cluster, workspace, stop_signal):
    """A terminal's signal goes to the whole process group. The fixture checks the addresses."""
    arguments = "backfill", cluster.events_path, "--name", "history", "--workers", 2
    process = workspace.start(*arguments, start_new_session=True)
    wait_until(lambda: re.search(r"Read \S+ of \S+ bytes", process.log_path.read_text()))
    children = psutil.Process(process.pid).children()
    os.killpg(process.pid, stop_signal)
    assert process.wait(TIMEOUT) in (0, 130)
    assert "Traceback" not in process.log_path.read_text(), process.log_path.read_text()
    assert len(children) >= 2
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    workspace.run(*arguments)
    cluster.assert_equals_fit(workspace)


def test_local_cluster_requires_its_certificate_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with closing(DaskExecutor(None, 1, TIMEOUT)) as executor:
        assert executor.get_thread_count() == 1
        scheduler = executor._client.scheduler_info()
        [(worker_address, worker)] = scheduler["workers"].items()
        for address in (scheduler["address"], worker_address, worker["nanny"]):
            assert address.startswith("tls://127.0.0.1:")
            connection = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), TIMEOUT)
            # Dask sends its own handshake to every client that it accepts.
            with connection, suppress(ssl.SSLError, ConnectionError), context.wrap_socket(connection) as tls_connection:
                assert tls_connection.recv(1) == b""
    assert not list(tmp_path.iterdir())
