"""The attributes of a `Network` that are drawn. `Network` imports this package to draw itself."""

from typing import Protocol


class Graph(Protocol):
    variables: tuple[str, ...]
    variable_count: int
    states: dict[str, tuple[str, ...]]
    parent_indices: tuple[tuple[int, ...], ...]
    topological_order: tuple[int, ...]
