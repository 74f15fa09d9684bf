"""`Site` and `Client` for programs without an event loop.

Each object runs its asyncio counterpart in a thread, so a site reports and sends heartbeats between calls. It opens
when it is created, takes the same arguments, and may be shared between threads.
"""

import asyncio
import atexit
import os
import queue
import threading
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, Unpack

from streambn import client
from streambn.answers import (
    Answer,
    Comparison,
    History,
    HistoryRecord,
    MigrationResult,
    MostProbableAnswer,
    Posterior,
    SiteStatus,
    Status,
)
from streambn.errors import ParameterError
from streambn.limits import DEFAULT_MIN_DIVERGENCE
from streambn.model import Model
from streambn.networks.counts import Counts
from streambn.networks.migration.conversion import Migration
from streambn.networks.network import Network
from streambn.protocol.endpoints import DEFAULT_ENDPOINT
from streambn.protocol.selections import SelectionOptions
from streambn.query_terms import Terms
from streambn.sites import service

_Result = TypeVar("_Result")
_Service = TypeVar("_Service", bound=AbstractAsyncContextManager[Any, None])


class _Call(Generic[_Result]):
    """Runs a coroutine on another thread's loop, in fewer iterations and locks than `run_coroutine_threadsafe`."""

    def __init__(self, coroutine: Coroutine[Any, Any, _Result], loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._finished_tasks: queue.SimpleQueue[asyncio.Task[_Result]] = queue.SimpleQueue()
        loop.call_soon_threadsafe(self._start_task, coroutine)

    def wait_for_result(self) -> _Result:
        try:
            task = self._finished_tasks.get()
        except BaseException:
            # After KeyboardInterrupt, the call must not go on.
            self._loop.call_soon_threadsafe(lambda: self._task.cancel())
            raise
        if task.cancelled():
            raise ParameterError("The call was cancelled, because another thread closed the Site or Client.")
        return task.result()

    def _start_task(self, coroutine: Coroutine[Any, Any, _Result]) -> None:
        self._task = self._loop.create_task(coroutine)
        self._task.add_done_callback(self._finished_tasks.put)


class _BlockingService(Generic[_Service]):
    def __init__(self, async_service: _Service) -> None:
        self._service = async_service
        self._process_id = os.getpid()
        self._close_lock = threading.Lock()
        # Orders each call before or after `_is_closed` is set. A call that reached a stopped loop would never finish.
        self._call_lock = threading.RLock()
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="streambn-loop", daemon=True)
        self._thread.start()
        try:
            self._run_coroutine(async_service.__aenter__())
        except BaseException:
            self._stop_loop()
            raise
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        with self._close_lock:
            # A forked child inherits this object, but not its thread or its connection.
            if self._is_closed or os.getpid() != self._process_id:
                return
            atexit.unregister(self.close)
            try:
                self._run_coroutine(self._service.__aexit__(*exception_info))
            finally:
                self._stop_loop()

    def close(self) -> None:
        """Close as at the end of a `with` block. This also happens when the interpreter exits."""
        self.__exit__(None, None, None)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ParameterError(f"The {type(self).__name__} is closed.")
        if os.getpid() != self._process_id:
            raise ParameterError(f"The {type(self).__name__} belongs to the parent process. Create one after the fork.")

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        try:
            self._check_open()  # A forked child may have inherited the lock while another thread held it.
            with self._call_lock:
                self._check_open()
                call = _Call(coroutine, self._loop)
        except ParameterError:
            coroutine.close()
            raise
        return call.wait_for_result()

    def _stop_loop(self) -> None:
        async def finish_tasks() -> None:
            await asyncio.sleep(0)  # Calls that closing has just failed deliver their errors first.
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        with self._call_lock:
            self._is_closed = True
        _Call(finish_tasks(), self._loop).wait_for_result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Site(_BlockingService[service.Site]):
    """The blocking form of `streambn.Site`. Closing it sends exact counts."""

    def __init__(self, endpoint: str = DEFAULT_ENDPOINT, *, name: str, **options: Any) -> None:
        super().__init__(service.Site(endpoint, name=name, **options))

    @property
    def network(self) -> Network:
        return self._service.network

    @property
    def event_count(self) -> int:
        async def get_event_count() -> int:
            return self._service.event_count

        return self._run_coroutine(get_event_count())

    @property
    def rejected_count(self) -> int:
        return self._service.rejected_count

    @property
    def rejected_path(self) -> Path | None:
        return self._service.rejected_path

    def add_events(self, events: object) -> None:
        self._check_open()
        # Both calls run in the caller's thread, to which an iterator such as a database cursor may be bound.
        if isinstance(events, dict):
            self._service.add_event(events)
            return
        batch = self._service.count_events(events)

        async def add_batch() -> None:
            self._service.add_batch(batch)

        self._run_coroutine(add_batch())

    def read_sources(self, sources: Sequence[str | os.PathLike[str]], **options: bool) -> None:
        self._run_coroutine(self._service.read_sources(sources, **options))

    def flush(self) -> None:
        self._run_coroutine(self._service.flush())


class Client(_BlockingService[client.Client]):
    """The blocking form of `streambn.Client`."""

    def __init__(self, endpoint: str = DEFAULT_ENDPOINT, **options: Any) -> None:
        super().__init__(client.Client(endpoint, **options))

    def get_probability(
        self,
        event: Mapping[str, object],
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> Answer:
        return self._run_coroutine(self._service.get_probability(event, given, do, exact=exact, **selection))

    def get_posterior(
        self,
        variable: str,
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> Posterior:
        return self._run_coroutine(self._service.get_posterior(variable, given, do, exact=exact, **selection))

    def get_marginals(
        self,
        given: Terms = None,
        do: Terms = None,
        *,
        variables: Iterable[str] | None = None,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> dict[str, Posterior]:
        return self._run_coroutine(
            self._service.get_marginals(given, do, variables=variables, exact=exact, **selection)
        )

    def get_most_probable(
        self,
        variables: Iterable[str] | None = None,
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> MostProbableAnswer:
        return self._run_coroutine(self._service.get_most_probable(variables, given, do, exact=exact, **selection))

    def get_model(self, *, exact: bool = False, **selection: Unpack[SelectionOptions]) -> Model:
        return self._run_coroutine(self._service.get_model(exact=exact, **selection))

    def get_counts(self, *, exact: bool = False, **selection: Unpack[SelectionOptions]) -> Counts:
        return self._run_coroutine(self._service.get_counts(exact=exact, **selection))

    def compare_selection(
        self, *, min_divergence: float = DEFAULT_MIN_DIVERGENCE, **selection: Unpack[SelectionOptions]
    ) -> Comparison:
        return self._run_coroutine(self._service.compare_selection(min_divergence=min_divergence, **selection))

    def get_history(self) -> History:
        return self._run_coroutine(self._service.get_history())

    def record_history(self) -> HistoryRecord:
        return self._run_coroutine(self._service.record_history())

    def get_status(self) -> Status:
        return self._run_coroutine(self._service.get_status())

    def retire_site(self, name: str) -> SiteStatus:
        return self._run_coroutine(self._service.retire_site(name))

    def remove_site(self, name: str) -> SiteStatus:
        return self._run_coroutine(self._service.remove_site(name))

    def migrate_network(
        self,
        network: object,
        *,
        renames: Iterable[str] | Mapping[str, str] = (),
        dry_run: bool = False,
        yes: bool = False,
        base_version: int | None = None,
    ) -> MigrationResult:
        return self._run_coroutine(
            self._service.migrate_network(network, renames=renames, dry_run=dry_run, yes=yes, base_version=base_version)
        )

    def get_migrations(self) -> list[Migration]:
        return self._run_coroutine(self._service.get_migrations())
