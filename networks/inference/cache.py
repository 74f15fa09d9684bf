"""A thread-safe cache that evicts the least recently used entries to bound their total weight."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class BoundedCache(Generic[_Value]):
    """A mapping whose entries weigh at most `max_weight` in total.

    >>> cache = BoundedCache(max_weight=10)
    >>> cache.put_value("a", 1, weight=6)
    >>> cache.put_value("b", 2, weight=6)
    >>> cache.get_value("a"), cache.get_value("b")
    (None, 2)
    """

    def __init__(self, max_weight: int) -> None:
        self._free_weight = max_weight
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get_value(self, key: Hashable) -> _Value | None:
        """Return the value stored under `key`, or None."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put_value(self, key: Hashable, value: _Value, weight: int) -> None:
        """Store `value` under `key`, replacing any earlier value."""
        with self._lock:
            if key in self._entries:
                self._free_weight += self._entries.pop(key)[1]
            self._entries[key] = (value, weight)
            self._free_weight -= weight
            while self._free_weight < 0:
                _, (_, evicted_weight) = self._entries.popitem(last=False)
                self._free_weight += evicted_weight
