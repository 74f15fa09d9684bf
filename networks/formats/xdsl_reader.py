"""Parsing of GeNIe's XDSL. Names are the `id` attributes. Submodels only group nodes on screen and are ignored."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from streambn.errors import quote_text
from streambn.networks.cpds import ROW_SUM_TOLERANCE
from streambn.networks.formats.aliases import ANNOTATION_KEY, INDEX_KEY, restore_names
from streambn.networks.formats.builder import (
    Definition,
    NetworkBuilder,
    describe_count,
    describe_unknown_state,
    describe_unsupported_type,
)
from streambn.networks.formats.pyagrum_order import apply_pyagrum_order
from streambn.networks.formats.scanner import compile_pattern, create_line_error
from streambn.networks.formats.xml_elements import Element, iterate_elements, read_element_table
from streambn.networks.network import FloatArray, Network

_WORD = compile_pattern(r"\s*+(\S++)")
_INDEX = compile_pattern(r"[0-9]{1,9}\Z")


@dataclass
class _Node:
    """The children of one node. `elements` maps a tag, or the id of a property, to its element."""

    states: list[str] = field(default_factory=list)
    elements: dict[str, Element] = field(default_factory=dict)


def parse_xdsl(data: bytes) -> tuple[Network, FloatArray | None]:
    """Return the network in `data`, and its CPDs unless it has no probabilities at all."""
    builder = NetworkBuilder("node")
    annotations, indices = {}, {}
    node, is_from_pyagrum = _Node(), False
    for element in iterate_elements(data, "smile", "state", builder.state_quota):
        match element.path:
            case ("nodes", _, "state"):
                node.states.append(element.attributes.get("id", ""))
            case ("nodes", _, "parents" | "probabilities" | "resultingstates" | "strengths" | "parameters" as tag):
                if node.elements.setdefault(tag, element) is not element:
                    raise create_line_error(element.line_number, f"A node has more than one {tag} element.")
            case ("nodes", _, "property") if (key := element.attributes.get("id")) in (ANNOTATION_KEY, INDEX_KEY):
                node.elements[key] = element
            case ("nodes", _):
                name = _add_node(builder, element, node)
                if ANNOTATION_KEY in node.elements:
                    annotations[name] = node.elements[ANNOTATION_KEY].text.getvalue().strip()
                if INDEX_KEY in node.elements and (index := _INDEX.match(node.elements[INDEX_KEY].text.getvalue())):
                    indices[name] = int(index[0])
                node = _Node()
            case ("dynamic", _):
                message = describe_unsupported_type(element.attributes.get("id", ""), "temporal")
                raise create_line_error(element.line_number, message)
            case ("extensions", "genie"):
                is_from_pyagrum = element.attributes.get("app", "").startswith("aGrUM")
    if is_from_pyagrum:
        apply_pyagrum_order(builder)
    if len(indices) == len(builder.states):
        builder.states = {name: builder.states[name] for name in sorted(indices, key=indices.__getitem__)}
    network = builder.create_network()
    return restore_names(network, annotations), builder.create_cpds(network)


def _add_node(builder: NetworkBuilder, element: Element, node: _Node) -> str:
    node_type, name = element.path[-1], element.attributes.get("id")
    if not name:
        raise create_line_error(element.line_number, f"The element {quote_text(node_type)} has no id.")
    if node_type not in ("cpt", "deterministic", "noisymax"):
        raise create_line_error(element.line_number, describe_unsupported_type(name, node_type))
    builder.add_variable(name, node.states, element.line_number)
    parents = _iterate_words(node.elements["parents"]) if "parents" in node.elements else ()
    definition = builder.add_definition(name, parents, element.line_number)
    if node_type == "cpt" and "probabilities" in node.elements:
        definition.table = read_element_table(builder, node.elements["probabilities"], name)
    elif node_type == "deterministic" and "resultingstates" in node.elements:
        definition.table = _create_deterministic_table(builder, node.elements["resultingstates"], name)
    elif node_type == "noisymax" and "parameters" in node.elements:
        definition.table = _create_noisy_max_table(builder, definition, node)
    return name


def _iterate_words(element: Element) -> Iterator[str]:
    scanner = element.create_scanner()
    return map(bytes.decode, scanner.iterate_tokens(_WORD, 0, len(scanner.data)))


def _create_deterministic_table(builder: NetworkBuilder, element: Element, name: str) -> FloatArray:
    """Return a row for each state in the text of `element`, with probability 1 for that state."""
    codes = {state: code for code, state in enumerate(builder.states[name])}
    resulting_codes = array("q")
    for state in _iterate_words(element):
        if state not in codes:
            raise create_line_error(element.line_number, describe_unknown_state(name, name, state, codes))
        builder.number_quota.consume(len(codes))
        resulting_codes.append(codes[state])
    return np.equal.outer(resulting_codes, np.arange(len(codes))).ravel().astype(np.float64)


def _create_noisy_max_table(builder: NetworkBuilder, definition: Definition, node: _Node) -> FloatArray:
    """Return the distribution of the strongest of several independent effects. The first state is the strongest.

    The parameters have a row for each state of each parent, in the order that `strengths` lists those states, and a
    last row for the leak.
    """
    name, line_number = quote_text(definition.child), definition.line_number
    if definition.cell_count is None:
        raise create_line_error(line_number, f"The parents of the noisy-MAX node {name} must be declared before it.")
    state_count, parent_sizes = len(node.states), [len(builder.states[parent]) for parent in definition.parents]
    parameters = read_element_table(builder, node.elements["parameters"], definition.child)
    expected_count, count = (sum(parent_sizes) + 1) * state_count, 0 if parameters is None else len(parameters)
    if parameters is None or count != expected_count:
        raise create_line_error(line_number, describe_count(definition.child, expected_count, count))
    rows = parameters.reshape(-1, state_count)
    if not (((rows >= 0) & (rows <= 1)).all() and np.allclose(rows.sum(axis=1), 1, atol=ROW_SUM_TOLERANCE)):
        raise create_line_error(line_number, f"Each row of the parameters of {name} must be a distribution.")
    # Column j is the probability of state j or a weaker one, which multiplies over independent effects.
    cumulative_rows = rows[:, ::-1].cumsum(axis=1)[:, ::-1] / rows.sum(axis=1, keepdims=True)
    strengths = _iterate_words(node.elements["strengths"]) if "strengths" in node.elements else None
    table, start = cumulative_rows[-1:], 0
    for parent, size in zip(definition.parents, parent_sizes, strict=True):
        codes = list(map(str, range(size)))
        ranks = {code: rank for rank, code in enumerate(codes if strengths is None else islice(strengths, size))}
        if ranks.keys() != set(codes):
            message = f"The strengths of {name} must list each state index of {quote_text(parent)} once."
            raise create_line_error(line_number, message)
        table = (table[:, None] * cumulative_rows[[start + ranks[code] for code in codes]]).reshape(-1, state_count)
        start += size
    cells: FloatArray = np.abs(np.diff(table, axis=1, append=0)).ravel()
    return cells
