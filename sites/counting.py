"""The counting of a site's input under the current version of its network."""

from typing import NamedTuple

from streambn.events.accumulator import EventAccumulator
from streambn.events.em.streaming import StreamCounter
from streambn.sites.state_machine import Checkpoint
from streambn.tables.read_options import ReadOptions


class Counting(NamedTuple):
    """A migration replaces the whole tuple, so another thread always sees parts that belong together."""

    options: ReadOptions
    counter: StreamCounter
    accumulator: EventAccumulator


def create_counting(checkpoint: Checkpoint, version: int, options: ReadOptions, window: bytes = b"") -> Counting:
    """`version` is the number of migrations in this run."""
    options = checkpoint.source_rules.convert_options(options)
    counter = StreamCounter(checkpoint.network, options, checkpoint.counts, window)
    counter.version = version
    return Counting(options, counter, EventAccumulator(checkpoint.network, options, counter))
