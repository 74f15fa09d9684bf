"""Submission of tasks ahead of the client, which takes their results in the order of the files."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import msgpack

from streambn.backfill.splitting import can_split_text, split_file, split_text
from streambn.backfill.tasks import Request, Result, Task, WholeText
from streambn.errors import SourceError
from streambn.events.context import EventContext
from streambn.networks.serialization import serialize_network
from streambn.tables.file_reader import FileReader
from streambn.tables.sources.files import FileVersion, open_event_file, resolve_path
from streambn.tables.tracking.tracker import FileTracker

_BUNDLES_PER_THREAD = 4
_MAX_BUNDLE_LENGTH = 128
_MAX_BUNDLE_CELL_COUNT = 2**22
_ASSUMED_COMPRESSION_RATIO = 8

# Blocks until the task has finished. Returns the worker's address and the encoded result. Dropping it cancels the task.
PendingResult: TypeAlias = Callable[[threading.Event], tuple[str, bytes]]


class Executor(Protocol):
    def get_thread_count(self) -> int: ...

    def submit_task(self, payload: bytes) -> PendingResult:
        """Start `streambn.backfill.worker.run_task(payload)`."""


class _SplitFile(NamedTuple):
    version: FileVersion
    entity_tag: str
    tasks: list[Task]


@dataclass(eq=False)
class _Bundle:
    """The tasks of one request. Small files share one, since Dask's cost per request exceeds that of parsing them."""

    tasks: list[Task]
    wait_for_result: PendingResult
    worker: str = ""
    results: dict[Task, Result] = field(default_factory=dict)


class TaskQueue:
    """Keeps a bounded number of tasks in flight.

    Whether a file is a copy is known only once the files before it are counted. So the tasks of later files are
    speculative, and are dropped if the client skips or resumes the file.
    """

    def __init__(
        self, executor: Executor, context: EventContext, tracker: FileTracker, names: Sequence[str], split_size: int
    ) -> None:
        self._executor = executor
        self._context = context
        self._tracker = tracker
        self._names = names
        self._split_size = split_size
        self._network = serialize_network(context.encoder.network)
        self._indices = {name: index for index, name in enumerate(names)}
        self._next_index = 0
        self._later_files: dict[int, _SplitFile] = {}
        self._bundles: dict[Task, _Bundle] = {}
        self._max_bundle_length = min(_MAX_BUNDLE_LENGTH, _MAX_BUNDLE_CELL_COUNT // context.encoder.network.cell_count)

    def iterate_results(self, reader: FileReader) -> Iterator[tuple[Task, str, Result]]:
        """Yield each task for the rest of the reader's file, with its worker's address and its result."""
        tasks = deque(self._get_tasks(reader))
        while tasks:
            bundle = self._bundles.get(tasks[0])
            if bundle is None or not bundle.results:
                self._submit_tasks(chain(tasks, self._iterate_later_tasks()))
            task = tasks.popleft()
            bundle = self._bundles.pop(task)
            if not bundle.results:
                bundle.worker, payload = bundle.wait_for_result(reader.file.stop)
                bundle.results = dict(zip(bundle.tasks, msgpack.decode(payload, type=list[Result]), strict=True))
            yield task, bundle.worker, bundle.results[task]

    def _submit_tasks(self, tasks: Iterable[Task]) -> None:
        """Submit the first of `tasks` that are not in flight, until they fill the window of bundles."""
        capacity = _BUNDLES_PER_THREAD * max(1, self._executor.get_thread_count())
        window: set[_Bundle] = set()
        new_tasks: list[Task] = []
        size = 0

        def submit_bundle() -> None:
            payload = msgpack.encode(Request(self._network, self._context.options, new_tasks))
            window.add(bundle := _Bundle(new_tasks.copy(), self._executor.submit_task(payload)))
            self._bundles |= dict.fromkeys(new_tasks, bundle)
            new_tasks.clear()

        for task in tasks:
            if task in self._bundles:
                window.add(self._bundles[task])
            else:
                task_size = task.part.size if isinstance(task.part, WholeText) else self._split_size
                size = size + task_size if new_tasks else task_size
                new_tasks.append(task)
                if size >= self._split_size / _ASSUMED_COMPRESSION_RATIO or len(new_tasks) >= self._max_bundle_length:
                    submit_bundle()
            if len(window) >= capacity:
                break
        if new_tasks:
            submit_bundle()

    def _get_tasks(self, reader: FileReader) -> list[Task]:
        file, index = reader.file, self._indices[reader.file.name]
        self._next_index = max(self._next_index, index + 1)
        while self._later_files and (first_index := next(iter(self._later_files))) <= index:
            split = self._later_files.pop(first_index)
            is_unchanged = (split.version, split.entity_tag) == (file.get_version(), file.entity_tag)
            if first_index == index and is_unchanged and not reader.get_start():
                return split.tasks
            for task in split.tasks:
                self._bundles.pop(task, None)
        # The client then meets the error itself, after the rows that precede it.
        with suppress(SourceError):
            if can_split_text(file, self._context.options.encoding, self._split_size):
                return split_text(self._context, file, reader.source.raw.offset, self._split_size)
            return split_file(self._context, file, reader.get_start(), self._split_size)
        return []

    def _iterate_later_tasks(self) -> Iterator[Task]:
        for file in list(self._later_files.values()):
            yield from file.tasks
        while self._next_index < len(self._names):
            index, self._next_index = self._next_index, self._next_index + 1
            with suppress(SourceError):
                self._split_later_file(index)
            yield from self._later_files[index].tasks if index in self._later_files else ()

    def _split_later_file(self, index: int) -> None:
        """Split a file, unless some of it has been counted."""
        name = self._names[index]
        if (position := self._tracker.table.get_position(resolve_path(name))) and position.byte_count:
            return
        with open_event_file(name, self._context.options.format, self._tracker.stop) as file:
            version = file.get_version()
            if tasks := split_file(self._context, file, None, self._split_size):
                self._later_files[index] = _SplitFile(version, file.entity_tag, tasks)
