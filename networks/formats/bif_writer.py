"""Formatting of a network in the part of the Bayesian Interchange Format (BIF) that R's bnlearn reads."""

import re
from itertools import product

from streambn.networks.cpds import get_cpd_rows
from streambn.networks.formats.aliases import ANNOTATION_KEY, NameRule, alias_variables
from streambn.networks.network import FloatArray, Network

# bnlearn has no quoting. It drops a variable with other characters, and finds keywords and delimiters anywhere.
_VARIABLE_RULE = NameRule(re.compile(r"\w+"), re.compile(r"\W+"))
_STATE_WORD = r'(?:[^\s\x00-\x1f\x7f,;(){}"/]|/(?![/*]))+'
_KEYWORD = "(?:variable|type|table|property|probability) "
_STATE_RULE = NameRule(re.compile(rf"(?!.*{_KEYWORD}){_STATE_WORD}(?: {_STATE_WORD})*"), re.compile(r"[^\w.-]+"))


def format_bif(network: Network, cpds: FloatArray | None) -> str:
    """Return the text of a BIF file. Without `cpds`, the probability blocks name the parents and have no rows."""
    variables = alias_variables(network, _VARIABLE_RULE, _STATE_RULE)
    lines = ["network unknown {", "}"]
    for variable in variables:
        lines.append(f"variable {variable.name} {{")
        lines.append(f"  type discrete [ {len(variable.states)} ] {{ {', '.join(variable.states)} }};")
        if variable.annotation:
            lines.append(f'  property {ANNOTATION_KEY} = "{variable.annotation}";')
        lines.append("}")
    for index, variable in enumerate(variables):
        condition = f" | {', '.join(variable.parents)}" if variable.parents else ""
        lines.append(f"probability ( {variable.name}{condition} ) {{")
        if cpds is not None:
            configurations = product(*(variables[parent].states for parent in network.parent_indices[index]))
            for configuration, row in zip(configurations, get_cpd_rows(network, cpds, index).tolist(), strict=True):
                key = f"({', '.join(configuration)})" if variable.parents else "table"
                lines.append(f"  {key} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"
