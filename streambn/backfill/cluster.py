"""The connection to Dask, and the default local cluster."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from itertools import count
from multiprocessing import resource_tracker
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from streambn.backfill.task_queue import PendingResult
from streambn.backfill.tasks import ClusterError
from streambn.errors import ParameterError
from streambn.extras import import_extra
from streambn.tables.sources.interruption import ReadStoppedError

logger = logging.getLogger(__name__)

_LOOPBACK_HOST = "127.0.0.1"
_POLL_SECONDS = 0.2
_THREAD_COUNT_TTL_SECONDS = 2.0
_LOCAL_CONFIGURATION = {
    # Dask starts its HTTP servers even without a dashboard. This leaves them nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Monitoring that nobody can see would take a few percent of a core in each process.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


class DaskExecutor:
    """An `Executor` that connects to `scheduler`, or starts `worker_count` local processes, at its first task."""

    def __init__(self, scheduler: str | None, worker_count: int | None, timeout: float) -> None:
        if scheduler is not None and worker_count is not None:
            raise ParameterError("`workers=` is the size of the local cluster, so it cannot be used with `scheduler=`.")
        if worker_count is not None and (not isinstance(worker_count, int) or worker_count < 1):
            raise ParameterError(f"workers must be an integer of at least 1, not {worker_count!r}.")
        self._distributed = import_extra("distributed", "dask")
        if scheduler is None:
            import_extra("cryptography", "dask")
        self._scheduler = scheduler
        self._worker_count = worker_count
        self._timeout = timeout
        self._resources = ExitStack()
        self._entry_point = _create_entry_point(version("streambn"))
        self._key_prefix = f"streambn-{uuid4().hex}"
        self._task_numbers = count()
        self._thread_count: int | None = None
        self._next_refresh_time = 0.0

    def get_thread_count(self) -> int:
        if self._thread_count is None or time.monotonic() >= self._next_refresh_time:
            self._check_connection()
            try:
                thread_count: int = sum(self._client.nthreads().values())
            except OSError:
                raise self._create_disconnection_error() from None
            if not thread_count and self._thread_count != 0:
                logger.warning("The Dask scheduler has no workers. Waiting for one to join.")
            self._thread_count = thread_count
            self._next_refresh_time = time.monotonic() + _THREAD_COUNT_TTL_SECONDS
        return self._thread_count

    def submit_task(self, payload: bytes) -> PendingResult:
        self._check_connection()
        number = next(self._task_numbers)
        future = self._client.submit(self._entry_point, payload, key=(self._key_prefix, number), priority=-number)
        return lambda stop: self._wait_for_result(future, stop)

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _client(self) -> Any:
        address, security = self._scheduler, None
        if address is None:
            cluster = self._start_local_cluster()
            address, security = cluster.scheduler_address, cluster.security
        try:
            client = self._distributed.Client(address, security=security, timeout=self._timeout, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(f"Cannot connect to a Dask scheduler at {address}: {str(error).rstrip('.')}.") from None
        self._resources.callback(client.close)
        return client

    def _start_local_cluster(self) -> Any:
        from dask import config, system

        # Dask's default directory is shared between users, is on the workers' `sys.path`, and is never removed.
        scratch_directory = self._resources.enter_context(TemporaryDirectory(prefix="streambn-dask-"))
        self._resources.enter_context(config.set(_LOCAL_CONFIGURATION | {"temporary-directory": scratch_directory}))
        worker_count = self._worker_count or system.CPU_COUNT
        logger.info("Starting a local Dask cluster. Workers: %d.", worker_count)
        try:
            with _block_interrupts():
                cluster = self._distributed.LocalCluster(
                    n_workers=worker_count,
                    threads_per_worker=1,
                    processes=True,
                    host=_LOOPBACK_HOST,
                    # Mutual TLS with a temporary key. Without it, any local user could run code on the workers.
                    security=True,
                    dashboard_address=f"{_LOOPBACK_HOST}:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                )
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start a local Dask cluster: {str(error).rstrip('.')}. A script must start the backfill under "
                '`if __name__ == "__main__":`.'
            ) from None
        self._resources.callback(cluster.close)
        return cluster

    def _wait_for_result(self, future: Any, stop: threading.Event) -> tuple[str, bytes]:
        # `future.result(timeout)` can fail with UnboundLocalError if the result arrives just as the timeout expires.
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not future.done() and not done.wait(_POLL_SECONDS):
            if stop.is_set():
                raise ReadStoppedError
            self.get_thread_count()
        try:
            worker, result = future.result()
        except self._distributed.KilledWorker:
            raise ClusterError(
                "Several Dask workers died on the same task. Check their logs and their memory limits."
            ) from None
        except (CancelledError, OSError):
            raise self._create_disconnection_error() from None
        if isinstance(result, str):
            raise ClusterError(f"The Dask worker {worker} {result}")
        return worker, result

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise self._create_disconnection_error()

    def _create_disconnection_error(self) -> ClusterError:
        return ClusterError("The connection to the Dask scheduler was lost. Run the same command to continue.")


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Let new threads and their child processes inherit a blocked SIGINT, so that Ctrl-C reaches only the client."""
    # SIGHUP is blocked too. It would kill the resource tracker, whose replacement prints tracebacks.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        # Starting the tracker unblocks SIGINT.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _create_entry_point(client_version: str) -> Callable[[bytes], tuple[str, bytes | str]]:
    """Return a closure, which Dask pickles by value, so that it can report a worker without streambn."""

    def count_events(payload: bytes) -> tuple[str, bytes | str]:
        from importlib.metadata import version

        from distributed import get_worker

        address, advice = get_worker().address, f"Install streambn {client_version} on every worker."
        try:
            from streambn.backfill.worker import run_task

            worker_version = version("streambn")
        except ImportError as error:
            return address, f"cannot import streambn ({error}). {advice}"
        if worker_version != client_version:
            return address, f"has streambn {worker_version}. {advice}"
        return address, run_task(payload)

    return count_events
