"""Formatting of a network in the part of Hugin's NET language that pgmpy, pyAgrum and bnlearn also read."""

import math
import re
from collections.abc import Iterator

from streambn.networks.drawing.layout import compute_layout
from streambn.networks.formats.aliases import ANNOTATION_KEY, IDENTIFIER_RULE, NameRule, alias_variables
from streambn.networks.formats.quotas import MAX_DEPTH
from streambn.networks.formats.rows import format_rows
from streambn.networks.network import FloatArray, Network

_KEYWORDS = (
    "net|node|class|instance|temporal|discrete|continuous|decision|utility|function|potential|data|states|"
    "model_nodes|model_data|experience|fading"
)
_NODE_RULE = NameRule(re.compile(rf"(?!(?:{_KEYWORDS})\Z)[A-Za-z_][A-Za-z0-9_]*"), IDENTIFIER_RULE.invalid_text)
# Even inside quotation marks, pgmpy takes spaces, commas, parentheses and C comments for syntax, bnlearn does so
# with percent signs, semicolons and braces, and pyAgrum drops a label that is not ASCII.
_INVALID_LABEL_TEXT = r'[^!-~]|[(),"\\%;{}]|/(?=[/*])'
_LABEL_RULE = NameRule(re.compile(rf"(?:(?!{_INVALID_LABEL_TEXT}).)+"), re.compile(f"(?:{_INVALID_LABEL_TEXT})+"))


def format_net(network: Network, cpds: FloatArray | None) -> str:
    """Return the text of a NET file. Without `cpds`, the potentials have no data."""
    variables = alias_variables(network, _NODE_RULE, _LABEL_RULE)
    layout = compute_layout(network)
    lines = ["net", "{", f"  node_size = ({max(box.width for box in layout.boxes)} {layout.boxes[0].height});", "}"]
    for variable, box in zip(variables, layout.boxes, strict=True):
        labels = " ".join(f'"{state}"' for state in variable.states)
        lines += [f"node {variable.name}", "{", f"  states = ({labels});"]
        # Hugin's y axis points up.
        lines.append(f"  position = ({box.x} {layout.height - box.y});")
        if variable.annotation:
            lines.append(f'  {ANNOTATION_KEY} = "{variable.annotation}";')
        lines.append("}")
    for index, variable in enumerate(variables):
        condition = f" | {' '.join(variable.parents)}" if variable.parents else ""
        # pgmpy takes "node " for a declaration even at the end of a parent's name.
        condition = condition.replace("node ", "node\n  ")
        lines += [f"potential ({variable.name}{condition})", "{"]
        if cpds is not None:
            lines.append("  data = " + "\n    ".join(_nest_rows(network, cpds, index)) + ";")
        lines.append("}")
    return "\n".join([*lines, ""])


def _nest_rows(network: Network, cpds: FloatArray, variable: int) -> Iterator[str]:
    """Yield the rows with one level of parentheses for the variable and one for each parent."""
    parent_shape = network.family_shapes[variable][:-1]
    # Only parents with a single state can be too numerous for the reader's depth limit.
    group_sizes = [math.prod(parent_shape[axis:]) for axis in range(min(len(parent_shape), MAX_DEPTH - 1))]
    for index, row in enumerate(format_rows(network, cpds, variable)):
        opening_count = 1 + sum(index % size == 0 for size in group_sizes)
        closing_count = 1 + sum((index + 1) % size == 0 for size in group_sizes)
        yield "(" * opening_count + row + ")" * closing_count
