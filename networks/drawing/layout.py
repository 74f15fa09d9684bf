"""A layered layout of a network's graph, in which every arc points from left to right.

The steps are those of Sugiyama, Tagawa and Toda (1981): assign the variables to layers, route long arcs through
waypoints, order each layer to reduce crossings, and assign coordinates. The arcs from one parent share their
waypoints, which keeps large networks compact. The result depends only on the network.
"""

import re
import unicodedata
from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from streambn.networks.drawing.graph import Graph

# Lengths are in pixels, for names in a monospace font of FONT_SIZE.
FONT_SIZE = 12
_CHARACTER_WIDTH = 0.61 * FONT_SIZE
_MAX_LABEL_LENGTH = 60
# Controls, line separators, bidirectional overrides and isolates, and what XML does not allow.
_ESCAPED_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BOX_HEIGHT = 22
_BOX_PADDING = 8
_BOX_PITCH = 32
_WAYPOINT_PITCH = 8
_MARGIN = 16
_MIN_LAYER_GAP = 48
_MAX_LAYER_GAP = 360
# Beyond this total, the longest arcs are drawn directly and may pass behind boxes.
_MAX_WAYPOINTS = 50_000
_MAX_SWEEPS = 24
# Large graphs get fewer sweeps, so that each step visits about this many vertices and links.
_MAX_VISITS = 400_000

Point = tuple[int, int]


@dataclass(frozen=True)
class Box:
    """A variable's rectangle from its top left corner, and the text that fits inside."""

    x: int
    y: int
    width: int
    height: int
    label: str


@dataclass(frozen=True)
class Arc:
    """A route from the right side of the parent's box to the left side of the child's. Variables are indices."""

    parent: int
    child: int
    points: tuple[Point, ...]


@dataclass(frozen=True)
class Layout:
    """`boxes` follows the order of the network's variables."""

    width: int
    height: int
    boxes: tuple[Box, ...]
    arcs: tuple[Arc, ...]


def compute_layout(network: Graph) -> Layout:
    """Return the position of each variable and the route of each arc.

    >>> from streambn import Network
    >>> layout = compute_layout(Network({"a": ["x"], "b": ["x"]}, edges=[("a", "b")]))
    >>> layout.boxes[0].y == layout.boxes[1].y, layout.arcs[0].points
    (True, ((40, 27), (88, 27)))
    """
    graph = _LayeredGraph(network)
    graph.order_layers()
    centres = graph.compute_centres()
    labels = [_create_label(name) for name in network.variables]
    widths = [_measure_label(label) + 2 * _BOX_PADDING for label in labels]
    layer_widths = [max(widths[vertex] for vertex in layer if vertex < len(widths)) for layer in graph.layers]
    gaps = [graph.compute_gap(layer, centres) for layer in graph.layers]
    lefts = list(accumulate((width + gap for width, gap in zip(layer_widths, gaps, strict=True)), initial=_MARGIN))

    def get_sides(vertex: int) -> tuple[Point, Point]:
        rank = graph.ranks[vertex]
        return (lefts[rank], centres[vertex]), (lefts[rank] + layer_widths[rank], centres[vertex])

    # Boxes fill their layer's width, so an arc never passes behind a wider neighbour.
    boxes = tuple(
        Box(lefts[rank], centre - _BOX_HEIGHT // 2, layer_widths[rank], _BOX_HEIGHT, label)
        for label, rank, centre in zip(labels, graph.ranks, centres, strict=False)
    )
    waypoint_sides = [[side for waypoint in route for side in get_sides(waypoint)] for route in graph.waypoints]
    arcs = []
    for child, parents in enumerate(network.parent_indices):
        for parent in parents:
            route = waypoint_sides[parent][: 2 * (graph.ranks[child] - graph.ranks[parent] - 1)]
            arcs.append(Arc(parent, child, (get_sides(parent)[1], *route, get_sides(child)[0])))
    return Layout(lefts[-1] - gaps[-1] + _MARGIN, max(centres) + _BOX_HEIGHT // 2 + _MARGIN, boxes, tuple(arcs))


def escape_name(name: str) -> str:
    """Return `name` as it is drawn. Spaces and joiners of any script stay as they are."""
    return repr(name) if _ESCAPED_CHARACTERS.search(name) else name


def _create_label(name: str) -> str:
    label = escape_name(name)
    return label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _measure_label(label: str) -> int:
    column_count = sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in label)
    return int(column_count * _CHARACTER_WIDTH) + 1


def _assign_ranks(network: Graph, children: Sequence[Sequence[int]]) -> list[int]:
    """Return each variable's layer: after its parents, and next to its children where that shortens more arcs."""
    ranks = [0] * network.variable_count
    for variable in network.topological_order:
        ranks[variable] = max((ranks[parent] + 1 for parent in network.parent_indices[variable]), default=0)
    for variable in reversed(network.topological_order):
        if len(children[variable]) >= max(len(network.parent_indices[variable]), 1):
            ranks[variable] = min(ranks[child] for child in children[variable]) - 1
    return ranks


class _LayeredGraph:
    """Vertices are the variables, followed by the waypoints. Every link joins two adjacent layers."""

    def __init__(self, network: Graph) -> None:
        self._variable_count = network.variable_count
        children: list[list[int]] = [[] for _ in network.variables]
        for child, parents in enumerate(network.parent_indices):
            for parent in parents:
                children[parent].append(child)
        self.ranks = _assign_ranks(network, children)
        self.waypoints: list[list[int]] = [[] for _ in network.variables]
        self._predecessors: list[list[int]] = [[] for _ in network.variables]
        self._successors: list[list[int]] = [[] for _ in network.variables]
        self._add_routes(children)
        self.layers = self._create_layers()
        size = len(self.ranks) + sum(map(len, self._successors))
        self._sweep_count = max(2, min(_MAX_SWEEPS, _MAX_VISITS // size))

    def _add_routes(self, children: Sequence[Sequence[int]]) -> None:
        spans = [
            max((self.ranks[child] - rank for child in members), default=1)
            for rank, members in zip(self.ranks, children, strict=True)
        ]
        for parent in sorted(range(self._variable_count), key=spans.__getitem__):
            route = [parent]
            if len(self.ranks) - self._variable_count + spans[parent] <= _MAX_WAYPOINTS:
                for _ in range(spans[parent] - 1):
                    route.append(len(self.ranks))
                    self.ranks.append(self.ranks[route[-2]] + 1)
                    self._predecessors.append([])
                    self._successors.append([])
                    self._add_link(route[-2], route[-1])
            self.waypoints[parent] = route[1:]
            for child in children[parent]:
                if (span := self.ranks[child] - self.ranks[parent]) <= len(route):
                    self._add_link(route[span - 1], child)

    def _add_link(self, source: int, target: int) -> None:
        self._successors[source].append(target)
        self._predecessors[target].append(source)

    def _create_layers(self) -> list[list[int]]:
        """Return the layers in depth-first order, which keeps each connected component together."""
        layers: list[list[int]] = [[] for _ in range(max(self.ranks) + 1)]
        is_visited = [False] * len(self.ranks)
        stack = list(reversed(range(self._variable_count)))
        while stack:
            if not is_visited[vertex := stack.pop()]:
                is_visited[vertex] = True
                layers[self.ranks[vertex]].append(vertex)
                stack += reversed(self._predecessors[vertex] + self._successors[vertex])
        return layers

    def order_layers(self) -> None:
        """Sort each layer by its neighbours' mean position, in alternating directions, and keep the best result."""
        positions = [0.0] * len(self.ranks)

        def update_positions(layer: list[int]) -> None:
            for index, vertex in enumerate(layer):
                positions[vertex] = (index + 0.5) / len(layer)

        for layer in self.layers:
            update_positions(layer)
        best_count, best_layers = self._count_crossings(positions), [layer.copy() for layer in self.layers]
        for sweep in range(self._sweep_count):
            neighbours = self._successors if sweep % 2 else self._predecessors
            for layer in reversed(self.layers) if sweep % 2 else self.layers:
                # A vertex without neighbours on this side keeps its index.
                indices = [index for index, vertex in enumerate(layer) if neighbours[vertex]]
                means = {layer[index]: fmean([positions[v] for v in neighbours[layer[index]]]) for index in indices}
                for index, vertex in zip(indices, sorted(means, key=means.__getitem__), strict=True):
                    layer[index] = vertex
                update_positions(layer)
            if (count := self._count_crossings(positions)) < best_count:
                best_count, best_layers = count, [layer.copy() for layer in self.layers]
        self.layers = best_layers

    def _count_crossings(self, positions: Sequence[float]) -> int:
        count = 0
        for layer in self.layers:
            ends: list[float] = []
            for vertex in layer:
                for end in sorted(positions[target] for target in self._successors[vertex]):
                    count += len(ends) - bisect_right(ends, end)
                    insort(ends, end)
        return count

    def compute_centres(self) -> list[int]:
        """Return each vertex's y coordinate: near its neighbours, in its layer's order and without overlap."""
        centres = [0.0] * len(self.ranks)
        layer_offsets = []
        for layer in self.layers:
            pitches = [_BOX_PITCH if vertex < self._variable_count else _WAYPOINT_PITCH for vertex in layer]
            offsets = [end - pitch // 2 for end, pitch in zip(accumulate(pitches), pitches, strict=True)]
            layer_offsets.append((layer, offsets))
            for vertex, offset in zip(layer, offsets, strict=True):
                centres[vertex] = offset - offsets[-1] / 2
        for sweep in range(self._sweep_count):
            for layer, offsets in reversed(layer_offsets) if sweep % 2 else layer_offsets:
                shifts = [
                    fmean([centres[v] for v in self._predecessors[vertex] + self._successors[vertex] or [vertex]])
                    - offset
                    for vertex, offset in zip(layer, offsets, strict=True)
                ]
                for vertex, offset, shift in zip(layer, offsets, _fit_ascending(shifts), strict=True):
                    centres[vertex] = offset + round(shift)
        top = min(centres) - _BOX_HEIGHT // 2 - _MARGIN
        return [round(centre - top) for centre in centres]

    def compute_gap(self, layer: Sequence[int], centres: Sequence[int]) -> int:
        """Return the space after `layer`. It grows with the steepest link, so that links remain distinguishable."""
        rises = (abs(centres[target] - centres[vertex]) for vertex in layer for target in self._successors[vertex])
        return min(_MIN_LAYER_GAP + max(rises, default=0) // 8, _MAX_LAYER_GAP)


def _fit_ascending(values: Sequence[float]) -> list[float]:
    """Return the non-decreasing sequence nearest to `values` in least squares, by pooling adjacent violators.

    >>> _fit_ascending([1, 4, 2, 5])
    [1.0, 3.0, 3.0, 5.0]
    """
    pools: list[tuple[float, int]] = []
    for value in values:
        total, count = value, 1
        while pools and pools[-1][0] * count > total * pools[-1][1]:
            previous_total, previous_count = pools.pop()
            total, count = total + previous_total, count + previous_count
        pools.append((total, count))
    return [total / count for total, count in pools for _ in range(count)]
