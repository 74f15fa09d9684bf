"""The state of a coordinator without a state directory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec import msgpack

_Value = TypeVar("_Value")


class MemoryDirectory:
    """Has the interface of `StateDirectory`."""

    path = "in memory"
    backup_time = None

    def __init__(self) -> None:
        self._sections: dict[str, dict[str, bytes]] = defaultdict(dict)

    def read_section(self, section: str, value_type: type[_Value]) -> Iterator[tuple[str, _Value]]:
        return ((key, self.read_value(section, key, value_type)) for key in self._sections[section])

    def read_value(self, section: str, key: str, value_type: type[_Value]) -> _Value:
        return msgpack.decode(self._sections[section][key], type=value_type)

    def read_sizes(self, section: str) -> dict[str, int]:
        return {key: len(value) for key, value in self._sections[section].items()}

    def commit_changes(self, changes: Iterable[tuple[str, str, object]]) -> None:
        for section, key, value in changes:
            if value is None:
                self._sections[section].pop(key, None)
            else:
                self._sections[section][key] = msgpack.encode(value)

    def close(self) -> None:
        self._sections.clear()
