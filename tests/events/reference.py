"""A small network, and counts computed without the code under test."""

import copy
import itertools
import queue
import threading
import time
from collections import Counter

import numpy as np

from streambn.events.pipeline import count_sources
from streambn.networks.network import Network
from streambn.tables.read_options import ReadOptions

NETWORK = Network(
    {
        "rain": ["no", "yes"],
        "traffic": ["light", "heavy", "standstill on the ring road", "None"],
        "delay": ["[0,10)", "[10,60)", 'über "1h"'],
    },
    edges=[("rain", "traffic"), ("traffic", "delay")],
)
HEADER = "rain,traffic,delay\n"
TIMEOUT_SECONDS = 20


def count_reference(events, network=NETWORK):
    """Count dicts of exact state names, in which a missing value is absent, None or empty."""
    counts = []
    for variable in network.variables:
        family = [*network.parents[variable], variable]
        totals = Counter(tuple(event.get(name) for name in family) for event in events)
        counts += [totals[cell] for cell in itertools.product(*(network.states[name] for name in family))]
    return counts


def draw_events(rng, event_count, network=NETWORK):
    return [{name: rng.choice(states) for name, states in network.states.items()} for _ in range(event_count)]


def format_rows(events):
    return "".join(
        ",".join('"' + value.replace('"', '""') + '"' if value[0] in "[ü" else value for value in event.values()) + "\n"
        for event in events
    )


class Store:
    """Sums batches and keeps their positions, as a site's state directory does."""

    def __init__(self, network=NETWORK, is_tracking=False):
        self.network = network
        self.positions = {} if is_tracking else None
        self.counts = np.zeros(network.cell_count, dtype=np.int64)
        self.event_count = 0
        self.rejected_rows = []
        self.held_file_count = 0

    @property
    def rejected_lines(self):
        return [row.line for row in self.rejected_rows]

    def create_batches(self, sources, stop=None, **options):
        positions = None if self.positions is None else dict(self.positions)
        sources = [str(source) for source in sources]
        return count_sources(self.network, sources, ReadOptions(**options), positions=positions, stop=stop)

    def copy(self):
        return copy.deepcopy(self, {id(self.network): self.network})

    def commit_batch(self, batch):
        self.held_file_count = self.held_file_count if batch.held_file_count is None else batch.held_file_count
        self.counts += batch.counts
        self.event_count += batch.event_count
        self.rejected_rows += batch.rejected_rows
        for key, value in batch.positions.items():
            if value:
                self.positions[key] = value
            else:
                self.positions.pop(key, None)

    def read_sources(self, *sources, **options):
        for batch in self.create_batches(sources, **options):
            self.commit_batch(batch)
        return self

    def assert_counts(self, events):
        assert self.event_count == len(events), f"{self.event_count} events were counted, not {len(events)}"
        assert self.counts.tolist() == count_reference(events, self.network)


class BackgroundReader:
    """Runs `count_sources` in a thread. Leaving the context stops it and commits its last batches."""

    def __init__(self, store, *sources, **options):
        self.store = store
        self.stop = threading.Event()
        self._results = queue.Queue()
        self._thread = threading.Thread(target=self._run, args=[store.create_batches(sources, self.stop, **options)])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception_info):
        self.stop.set()
        self._thread.join(TIMEOUT_SECONDS)
        assert not self._thread.is_alive()
        self.commit_batches()

    def commit_batches(self):
        while not self._results.empty():
            self._commit_result(self._results.get())

    def wait_for_events(self, event_count):
        while self.store.event_count < event_count:
            self._commit_result(self._results.get(timeout=TIMEOUT_SECONDS))

    def wait_for_held_files(self, file_count):
        while self.store.held_file_count != file_count:
            self._commit_result(self._results.get(timeout=TIMEOUT_SECONDS))

    def _run(self, batches):
        try:
            for batch in batches:
                self._results.put(batch)
        except Exception as error:
            self._results.put(error)

    def _commit_result(self, result):
        if isinstance(result, Exception):
            raise result
        self.store.commit_batch(result)


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def append_text(path, text):
    with path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)
