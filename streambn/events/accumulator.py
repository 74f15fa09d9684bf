"""Counting of the inputs that `add_events` accepts in the Python API."""

from collections.abc import Callable

from streambn.events.batches import BatchCounter, CountedBatch
from streambn.events.encoder import create_encoder
from streambn.events.inputs import InputEncoder
from streambn.networks.network import Network
from streambn.tables.read_options import ReadOptions

_MAX_BUFFER_SIZE = 2**22
_DEFAULT_OPTIONS = ReadOptions()


class EventAccumulator:
    """Sums the counts of events until they are drained. Only `count_events` is thread-safe.

    >>> accumulator = EventAccumulator(Network({"rain": ["no", "yes"]}))
    >>> accumulator.add_events({"rain": "yes"})
    >>> accumulator.add_events([{"rain": "no"}, {"Rain": " YES"}, {"rain": None}])
    >>> batch = accumulator.drain_batch()
    >>> batch.event_count, batch.counts.tolist()
    (4, [1, 2])
    """

    def __init__(
        self, network: Network, options: ReadOptions = _DEFAULT_OPTIONS, counter: BatchCounter | None = None
    ) -> None:
        self._encoder = create_encoder(network, options)
        self._input_encoder = InputEncoder(self._encoder, options, skips_copies=True)
        self._counter = counter or BatchCounter(network)
        self._batch = self._counter.create_empty_batch()
        self._packed_codes = bytearray()
        self._packed_event_size = network.variable_count * self._encoder.dtype.itemsize

    @property
    def event_count(self) -> int:
        """The number of events added since the last drain."""
        return self._batch.event_count + len(self._packed_codes) // self._packed_event_size

    def add_events(self, events: object) -> None:
        """Add a dict, dicts, a pandas, polars or Arrow table, one or more paths, or an array of state codes.

        An invalid event raises `EventError`, and then none of `events` is added.
        """
        if isinstance(events, dict):
            if len(self._packed_codes) >= _MAX_BUFFER_SIZE:
                self._batch = self.detach_events()()
            self._packed_codes += self._encoder.encode_event(events)
        else:
            self._batch.add_counts(self.count_events(events))

    def drain_batch(self) -> CountedBatch | None:
        """Return everything added since the last drain, or None if there is nothing."""
        return self.detach_events()() if self.event_count else None

    def detach_events(self) -> Callable[[], CountedBatch]:
        """Remove everything added since the last drain, and return a function that counts it in any thread."""
        batch, self._batch = self._batch, self._counter.create_empty_batch()
        codes, self._packed_codes = self._encoder.unpack_codes(self._packed_codes), bytearray()
        self._encoder.warn_of_other_states(codes)

        def count_batch() -> CountedBatch:
            if len(codes):
                batch.add_counts(self._counter.count_codes(codes))
            return batch

        return count_batch

    def may_block(self) -> bool:
        """Return whether a drain may fit a model, or wait for another thread that does."""
        return self._counter.may_block(self._encoder.unpack_codes(bytes(self._packed_codes)))

    def count_events(self, events: object) -> CountedBatch:
        """Return the counts of one input of `add_events`, without adding them."""
        total = self._counter.create_empty_batch()
        for codes in self._input_encoder.iterate_codes(events):
            total.add_counts(self._counter.count_codes(codes))
        return total
