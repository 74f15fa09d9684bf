"""Rounds over sockets: with one child process for each local file, or with remote workers."""

import asyncio
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from streambn.errors import StreambnError, quote_text
from streambn.learners.errors import TrainingError
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.schema.conversion import read_table
from streambn.learners.schema.copies import find_skipped_positions
from streambn.learners.schema.raw_table import Table
from streambn.learners.session import WorkerSession
from streambn.learners.transport.driver import SocketChannel
from streambn.learners.transport.worker import Worker
from streambn.protocol.keys import KeyDirectory
from streambn.tables.read_options import ReadOptions

logger = logging.getLogger(__name__)

# The path of a Unix socket has at most about 100 bytes.
_MAX_SOCKET_DIRECTORY_LENGTH = 60
# A forked child has the parent's imports already, but forking is unsafe with the system libraries of macOS.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@contextmanager
def accept_remote_workers(
    endpoint: str, key_directory: KeyDirectory | None, worker_count: int, timeout: float, start_timeout: float
) -> Iterator[Rounds]:
    """Wait for `worker_count` workers. They are told of success if the block ends without an exception."""
    with SocketChannel(endpoint, key_directory, worker_count, timeout) as channel:
        logger.info("Waiting for %d workers at %s.", worker_count, channel.endpoint)
        yield Rounds(channel, channel.wait_for_workers(start_timeout))


@contextmanager
def start_local_workers(
    sources: Sequence[str], options: ReadOptions, timeout: float, start_timeout: float
) -> Iterator[Rounds]:
    """Run a worker for each of `sources`, which are distinct. The caller must not have started any thread."""
    context = multiprocessing.get_context(_START_METHOD)
    processes: dict[str, BaseProcess] = {}
    with ExitStack() as stack:
        # Only this user can enter the directory, so no other can join as a worker.
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _MAX_SOCKET_DIRECTORY_LENGTH else "/tmp"
        directory = stack.enter_context(
            tempfile.TemporaryDirectory(None, "streambn-", parent, ignore_cleanup_errors=True)
        )
        bound_reader, bound_writer = map(stack.enter_context, context.Pipe(duplex=False))
        for source, positions in zip(sources, find_skipped_positions(sources, options), strict=True):
            name = os.fsencode(source).decode(errors="backslashreplace")
            arguments = name, partial(read_table, source, options, positions), Path(directory), bound_reader
            process = context.Process(target=_run_local_worker, args=arguments)  # type: ignore[attr-defined]
            process.start()
            stack.callback(_kill_process, process)
            processes[name] = process
        channel = SocketChannel(
            _get_endpoint(Path(directory)), None, len(sources), timeout, lambda: _check_exits(processes)
        )
        stack.enter_context(channel)
        bound_writer.send_bytes(b"")
        channel.wait_for_workers(start_timeout)
        yield Rounds(channel, list(processes))


def _get_endpoint(directory: Path) -> str:
    return f"ipc://{directory}/driver"


def _check_exits(processes: dict[str, BaseProcess]) -> None:
    for name, process in processes.items():
        if (status := process.exitcode) is not None:
            cause = f"exit status {status}" if status >= 0 else f"signal {-status} ({signal.strsignal(-status)})"
            raise TrainingError(f"Worker {quote_text(name)}: Its process ended with {cause}.")


def _kill_process(process: BaseProcess) -> None:
    process.kill()
    process.join()


def _run_local_worker(name: str, read_source: Callable[[], Table], directory: Path, bound_reader: Connection) -> None:
    # The terminal sends these to the whole process group, and the driver then ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.disable(logging.INFO)
    watcher = threading.Thread(target=_exit_with_parent, args=[directory], daemon=True)
    watcher.start()
    bound_reader.poll(None)
    worker = Worker(name, lambda: WorkerSession(read_source(), allow_rows=True), float("inf"), float("inf"))
    with suppress(StreambnError):
        asyncio.run(worker.serve_driver(_get_endpoint(directory), None))
    # The driver reports the error. It kills this process then, and would report an earlier exit instead.
    watcher.join()


def _exit_with_parent(directory: Path) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(1)
