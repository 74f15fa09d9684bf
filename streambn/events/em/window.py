"""The latest events of a stream."""

import numpy as np

from streambn.networks.counting.code_columns import select_code_dtype
from streambn.networks.network import Codes, Network

_MAX_EVENTS = 2**14
_MAX_ENTRIES = 2**21


class EventWindow:
    """A ring buffer of `capacity` events, which has received `event_count`. `packed_codes` is from `pack_codes`."""

    def __init__(self, network: Network, packed_codes: bytes = b"") -> None:
        self.capacity = min(_MAX_EVENTS, _MAX_ENTRIES // network.variable_count)
        self.event_count = 0
        self._codes = np.empty((self.capacity, network.variable_count), select_code_dtype(network))
        self._packed_dtype = self._codes.dtype.newbyteorder("<")
        self.append_events(np.frombuffer(packed_codes, self._packed_dtype).reshape(-1, network.variable_count))

    def append_events(self, codes: Codes) -> None:
        self.event_count += len(codes)
        codes = codes[-self.capacity :]
        start = (self.event_count - len(codes)) % self.capacity
        head, tail = codes[: self.capacity - start], codes[self.capacity - start :]
        self._codes[start : start + len(head)], self._codes[: len(tail)] = head, tail

    def copy_codes(self) -> Codes:
        """Return the events, oldest first."""
        return np.roll(self._codes[: self.event_count], -self.event_count, axis=0)

    def pack_codes(self) -> bytes:
        return self.copy_codes().astype(self._packed_dtype).tobytes()
