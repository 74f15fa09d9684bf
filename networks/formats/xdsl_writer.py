"""Formatting of a network in GeNIe's XDSL, which needs identifiers as names and parents before their children."""

from streambn.networks.drawing.layout import compute_layout
from streambn.networks.formats.aliases import ANNOTATION_KEY, IDENTIFIER_RULE, INDEX_KEY, alias_variables
from streambn.networks.formats.rows import format_rows, require_cpds
from streambn.networks.formats.xml_text import XML_DECLARATION, XML_TEXT_RULE, escape_xml
from streambn.networks.network import FloatArray, Network


def format_xdsl(network: Network, cpds: FloatArray | None) -> str:
    """Return the text of an XDSL file. GeNIe shows each node with its original name, in a layered layout."""
    cpds = require_cpds(cpds, "XDSL")
    variables = alias_variables(network, IDENTIFIER_RULE, IDENTIFIER_RULE)
    is_sorted = all(parent < child for child, parents in enumerate(network.parent_indices) for parent in parents)
    lines = [XML_DECLARATION, '<smile version="1.0" id="unknown" numsamples="10000">', "  <nodes>"]
    for index in range(network.variable_count) if is_sorted else network.topological_order:
        variable = variables[index]
        lines.append(f'    <cpt id="{variable.name}">')
        lines += [f'      <state id="{state}" />' for state in variable.states]
        if variable.parents:
            lines.append(f"      <parents>{' '.join(variable.parents)}</parents>")
        lines.append(f"      <probabilities>{' '.join(format_rows(network, cpds, index))}</probabilities>")
        if variable.annotation:
            lines.append(f'      <property id="{ANNOTATION_KEY}">{variable.annotation}</property>')
        if not is_sorted:
            lines.append(f'      <property id="{INDEX_KEY}">{index}</property>')
        lines.append("    </cpt>")
    lines += ["  </nodes>", "  <extensions>", '    <genie version="1.0" app="streambn" name="unknown">']
    titles = XML_TEXT_RULE.create_aliases(network.variables)
    for variable, title, box in zip(variables, titles, compute_layout(network).boxes, strict=True):
        lines += [
            f'      <node id="{variable.name}">',
            f"        <name>{escape_xml(title)}</name>",
            '        <interior color="e5f6f7" />',
            '        <outline color="000080" />',
            '        <font color="000000" name="Arial" size="8" />',
            f"        <position>{box.x} {box.y} {box.x + box.width} {box.y + box.height}</position>",
            "      </node>",
        ]
    return "\n".join([*lines, "    </genie>", "  </extensions>", "</smile>", ""])
