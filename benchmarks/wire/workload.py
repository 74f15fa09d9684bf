"""The networks, the events, and the flushes that give a deployment its age."""

from collections.abc import Iterator

import numpy as np

import streambn
from streambn.networks.network import FloatArray, IntArray
from streambn.simulation.streams import EventStream

SITE_NAMES = [f"site-{index}" for index in range(4)]
BATCHES_PER_SECOND = 10
WINDOW_SECONDS = 30
# Between the history and the window, so that the stream is steady again.
LEAD_SECONDS = 10

_RANDOM_VARIABLE_COUNT = 60
_HISTORY_STEP_SHARE = 0.2
_MAX_RATE = 10_000


def load_truth(name: str) -> streambn.Model:
    """Return a bundled network, or for "random" a seeded one with 2 to 5 states and up to 3 parents per variable."""
    if name != "random":
        return streambn.load_model(name)
    rng = np.random.default_rng(1)
    names = [f"v{index}" for index in range(_RANDOM_VARIABLE_COUNT)]
    states = {name: [str(code) for code in range(rng.integers(2, 6))] for name in names}
    parents = {name: rng.permutation(names[:index])[: rng.integers(4)].tolist() for index, name in enumerate(names)}
    network = streambn.Network(states, parents)
    tables = [rng.dirichlet([0.5] * shape[-1], shape[:-1]).ravel() for shape in network.family_shapes]
    return streambn.Model(network, np.concatenate(tables))


def create_stream(truth: streambn.Model, event_count: int) -> EventStream:
    """Every stream of one network and length has the same events."""
    return EventStream(truth, event_count, np.random.default_rng(1))


def count_window_events(rate: int) -> int:
    return rate * len(SITE_NAMES) * (LEAD_SECONDS + WINDOW_SECONDS)


def measure_frequencies(truth: streambn.Model) -> FloatArray:
    """Return each cell's share of the events of the largest window."""
    event_count = count_window_events(_MAX_RATE)
    return create_stream(truth, event_count).count_next_events(event_count) / event_count


def iterate_history(
    truth: streambn.Model, frequencies: FloatArray, event_count: int
) -> Iterator[tuple[str, IntArray, int]]:
    """Yield a site's name, counts and their events, until each site has `event_count` events.

    Each batch has a fifth of the remaining events, so every cell is flushed with increments that can earn its level.
    """
    rng, offsets = np.random.default_rng(2), truth.network.cell_offsets
    (cells,) = frequencies.nonzero()
    families = np.split(frequencies[cells], cells.searchsorted(offsets[1:-1]))
    while event_count:
        batch_size = max(1, int(event_count * _HISTORY_STEP_SHARE))
        event_count -= batch_size
        counts = np.zeros((len(SITE_NAMES), truth.network.cell_count), np.int64)
        counts[:, cells] = np.hstack([rng.multinomial(batch_size, family, len(SITE_NAMES)) for family in families])
        for name, site_counts in zip(SITE_NAMES, counts, strict=True):
            yield name, site_counts, batch_size
