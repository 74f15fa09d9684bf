"""A network's graph as a self-contained SVG image."""

import html
import unicodedata
from collections.abc import Iterable
from itertools import pairwise

from streambn.networks.drawing.graph import Graph
from streambn.networks.drawing.layout import FONT_SIZE, Arc, Box, compute_layout, escape_name

_ARROW_LENGTH = 8
_MAX_LISTED_STATES = 12
_ARC_COLOUR = "#64748b"
_STYLE = (
    f".arc{{fill:none;stroke:{_ARC_COLOUR};marker-end:url(#arrow)}}"
    ".arc:hover{stroke:#c2410c;stroke-width:3}"
    ".variable rect{fill:#eff6ff;stroke:#1e40af}"
    ".variable:hover rect,.selected rect{fill:#fed7aa;stroke:#c2410c}"
    f"text{{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;font-size:{FONT_SIZE}px;"
    "text-anchor:middle;fill:#0f172a}"
)


def draw_svg(network: Graph, selected_variable: int | None = None) -> str:
    """Return an SVG document. Names are text, tooltips list the states, and `selected_variable` is highlighted."""
    layout = compute_layout(network)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{layout.width}" height="{layout.height}" '
        f'viewBox="0 0 {layout.width} {layout.height}">',
        f"<style>{_STYLE}</style>",
        f'<marker id="arrow" markerUnits="userSpaceOnUse" markerWidth="{_ARROW_LENGTH}" markerHeight="8" refY="4">'
        f'<path d="M0 0L{_ARROW_LENGTH} 4L0 8z" fill="{_ARC_COLOUR}"/></marker>',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for arc in layout.arcs:
        title = html.escape(_join_names([layout.boxes[arc.parent].label, layout.boxes[arc.child].label], " → "))
        lines.append(f'<path class="arc" d="{format_path(arc)}"><title>{title}</title></path>')
    for variable, (name, box) in enumerate(zip(network.variables, layout.boxes, strict=True)):
        states = network.states[name]
        title = f"{_join_names([name], '')}: {_join_names(states[:_MAX_LISTED_STATES], ', ')}"
        if len(states) > _MAX_LISTED_STATES:
            title += f" and {len(states) - _MAX_LISTED_STATES} more"
        lines.append(_format_box(box, title, variable == selected_variable))
    return "\n".join([*lines, "</svg>", ""])


def format_path(arc: Arc) -> str:
    """Return curves through the arc's points, horizontal at each one, that leave room for the arrowhead."""
    *points, (end_x, end_y) = arc.points
    commands = [f"M{points[0][0]} {points[0][1]}"]
    for (start_x, start_y), (x, y) in pairwise([*points, (end_x - _ARROW_LENGTH, end_y)]):
        middle_x = (start_x + x) // 2
        commands.append(f"H{x}" if y == start_y else f"C{middle_x} {start_y} {middle_x} {y} {x} {y}")
    return "".join(commands)


def _join_names(names: Iterable[str], separator: str) -> str:
    """Isolate right-to-left names, which would otherwise reorder the text around them."""
    return separator.join(
        f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"
        if {"R", "AL", "AN"}.intersection(map(unicodedata.bidirectional, name))
        else name
        for name in map(escape_name, names)
    )


def _format_box(box: Box, title: str, is_selected: bool) -> str:
    baseline = box.y + box.height // 2 + FONT_SIZE // 3
    return (
        f'<g class="variable{" selected" if is_selected else ""}"><title>{html.escape(title)}</title>'
        f'<rect x="{box.x}" y="{box.y}" width="{box.width}" height="{box.height}" rx="5"/>'
        f'<text x="{box.x + box.width // 2}" y="{baseline}">{html.escape(box.label)}</text></g>'
    )
