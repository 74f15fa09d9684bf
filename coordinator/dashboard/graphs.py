"""A network's graph, or the part around one variable, as the geometry that the page draws."""

from dataclasses import asdict

from streambn.networks.drawing.layout import compute_layout
from streambn.networks.drawing.svg import format_path
from streambn.networks.network import Network

MAX_NEIGHBOURHOOD_SIZE = 60


def describe_graph(network: Network) -> dict[str, object]:
    layout = compute_layout(network)
    return {
        "width": layout.width,
        "height": layout.height,
        "boxes": [{"name": name, **asdict(box)} for name, box in zip(network.variables, layout.boxes, strict=True)],
        "arcs": [{"parent": arc.parent, "child": arc.child, "path": format_path(arc)} for arc in layout.arcs],
        "omitted_count": 0,
    }


def describe_neighbourhood(network: Network, variable: str) -> dict[str, object]:
    """Describe the graph of `variable` and its Markov blanket: parents, children and the children's other parents."""
    children = [name for name, parents in network.parents.items() if variable in parents]
    coparents = [parent for child in children for parent in network.parents[child]]
    members = list(dict.fromkeys([variable, *network.parents[variable], *children, *coparents]))
    # The layout ignores states, so one placeholder state per variable suffices.
    states = dict.fromkeys(members[:MAX_NEIGHBOURHOOD_SIZE], ("state",))
    parents = {name: [parent for parent in network.parents[name] if parent in states] for name in states}
    return describe_graph(Network(states, parents)) | {"omitted_count": len(members) - len(states)}
