from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

from streambn.model import load_network
from streambn.networks.drawing import layout as layout_module
from streambn.networks.drawing.layout import compute_layout
from streambn.networks.drawing.svg import draw_svg
from streambn.networks.network import Network
from tests.networks.generators import create_binary_network, create_random_model


def assert_arcs_join_boxes(network, layout):
    assert [(arc.child, arc.parent) for arc in layout.arcs] == [
        (child, parent) for child, parents in enumerate(network.parent_indices) for parent in parents
    ]
    for arc in layout.arcs:
        parent, child = layout.boxes[arc.parent], layout.boxes[arc.child]
        assert arc.points[0] == (parent.x + parent.width, parent.y + parent.height // 2)
        assert arc.points[-1] == (child.x, child.y + child.height // 2)
        assert all(start[0] < end[0] for start, end in pairwise(arc.points))


@pytest.mark.parametrize("source", ["alarm", "munin", *range(5)])
def test_boxes_are_disjoint_and_arcs_avoid_them(source):
    network = load_network(source) if isinstance(source, str) else create_random_model(source, 1 + 6 * source)[0]
    layout = compute_layout(network)
    assert_arcs_join_boxes(network, layout)
    columns = {}
    for box in layout.boxes:
        assert 0 < box.x < box.x + box.width < layout.width
        assert 0 < box.y < box.y + box.height < layout.height
        columns.setdefault(box.x, []).append((box.y, box.y + box.height))
    for x, y in {point for arc in layout.arcs for point in arc.points[1:-1:2]}:
        columns[x].append((y, y))
    for intervals in columns.values():
        assert all(upper[1] < lower[0] for upper, lower in pairwise(sorted(intervals)))


def test_tree_has_no_crossings():
    network = create_binary_network({f"v{i}": [f"v{i // 2}"] if i > 1 else [] for i in sorted(range(1, 32), key=str)})
    for first, second in combinations(compute_layout(network).arcs, 2):
        if first.points[0][0] == second.points[0][0]:
            assert (first.points[0][1] - second.points[0][1]) * (first.points[1][1] - second.points[1][1]) >= 0


def test_long_arcs_are_direct_beyond_waypoint_limit(monkeypatch):
    monkeypatch.setattr(layout_module, "_MAX_WAYPOINTS", 30)
    network = create_binary_network({f"v{i}": [f"v{j}" for j in (i - 1, i - 20) if j >= 0] for i in range(40)})
    layout = compute_layout(network)
    assert_arcs_join_boxes(network, layout)
    assert sum(len(arc.points) > 2 for arc in layout.arcs) == 1


def test_svg_keeps_spaces_and_joiners_and_isolates_right_to_left_names():
    names = ["a\u200cb", "a\u3000b", "a\xa0b", "שם"]
    root = ElementTree.fromstring(draw_svg(Network(dict.fromkeys(names, names[2:]), edges=[("שם", names[0])])))
    assert [text.text for text in root.iterfind(".//{*}text")] == names
    titles = [title.text for title in root.iterfind(".//{*}title")]
    assert titles[:2] == ["\u2068שם\u2069 → a\u200cb", "a\u200cb: a\xa0b, \u2068שם\u2069"]


def test_svg_holds_any_name_as_text():
    names = ["<script>&", "a\0b", "降雨", "x" * 100]
    root = ElementTree.fromstring(draw_svg(Network(dict.fromkeys(names, names), edges=pairwise(names)), 2))
    assert [text.text for text in root.iterfind(".//{*}text")] == ["<script>&", r"'a\x00b'", "降雨", "x" * 59 + "…"]
    assert len(root.findall("{*}path[@class='arc']")) == 3
    assert root.find("{*}g[@class='variable selected']/{*}text").text == "降雨"
