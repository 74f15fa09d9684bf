"""The production stores over an in-memory state directory, so that only what they commit survives a crash."""

import contextlib
import time
from concurrent.futures import Executor, Future
from types import SimpleNamespace
from unittest import mock

from streambn.coordinator import checkpoint as coordinator_checkpoint
from streambn.coordinator.memory_directory import MemoryDirectory
from streambn.sites import checkpoint as site_checkpoint


class _MissingPath:
    """The path of a directory without files. The simulated sources write no rejected rows."""

    def __truediv__(self, name):
        return self

    def stat(self):
        raise FileNotFoundError


class FakeDisk(MemoryDirectory):
    """Each commit is atomic and durable."""

    path = _MissingPath()
    backup_time = None
    expected_history = ()

    def create_copy(self):
        disk = FakeDisk()
        disk._sections.update((section, dict(entries)) for section, entries in self._sections.items())
        disk.expected_history = self.expected_history
        return disk

    def translate_errors(self, action):
        return contextlib.nullcontext()


class _InlineExecutor(Executor):
    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def open_site_store(disk, name):
    with mock.patch.multiple(site_checkpoint, StateDirectory=lambda *_: disk):
        return site_checkpoint.SiteStore("", name)


def set_wall_clock(wall_time, store_module=coordinator_checkpoint):
    """Return a context in which a store reads `wall_time` from the system clock."""
    clocks = SimpleNamespace(time=lambda: wall_time, monotonic=time.monotonic)
    return mock.patch.object(store_module, "time", clocks)


def open_coordinator_store(disk, network, half_life):
    replacements = {"StateDirectory": lambda *_: disk, "ThreadPoolExecutor": lambda *_: _InlineExecutor()}
    with mock.patch.multiple(coordinator_checkpoint, **replacements):
        return coordinator_checkpoint.CoordinatorStore("", network, half_life)
