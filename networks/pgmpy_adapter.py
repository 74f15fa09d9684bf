"""Conversion to and from pgmpy's `DiscreteBayesianNetwork`. pgmpy is imported on first use."""

import logging
from typing import Any

import numpy as np

from streambn.errors import NetworkError, format_names, quote_text
from streambn.extras import import_extra
from streambn.networks.cpds import get_cpd_rows, validate_cpds
from streambn.networks.network import FloatArray, Network, validate_names
from streambn.networks.variable_settings import VariableSettings

_logger = logging.getLogger(__name__)

# The node attribute that holds a variable's settings.
_SETTINGS_KEY = "streambn_settings"


def convert_to_pgmpy(network: Network, cpds: FloatArray, like: Any = None) -> Any:
    """Return a `DiscreteBayesianNetwork`. Its labels are strings, except where the pgmpy model `like` has others."""
    model = import_extra("pgmpy.models", "pgmpy").DiscreteBayesianNetwork()
    cpd_type = import_extra("pgmpy.factors.discrete", "pgmpy").TabularCPD
    if like is not None and not isinstance(like, type(model)):
        raise NetworkError(f"like must be a DiscreteBayesianNetwork, not {type(like).__name__}.")
    nodes: dict[str, Any] = {name: name for name in network.variables}
    states: dict[str, list[Any]] = {name: list(network.states[name]) for name in network.variables}
    for cpd in () if like is None else like.get_cpds():
        if (name := str(cpd.variable)) in nodes:
            labels = {str(label): label for label in cpd.state_names[cpd.variable]}
            nodes[name], states[name] = cpd.variable, [labels.get(state, state) for state in network.states[name]]
    model.add_nodes_from(nodes.values())
    for name, settings in network.settings.items():
        model.nodes[nodes[name]][_SETTINGS_KEY] = settings.get_values()
    if network.settings:
        _logger.warning(
            "pgmpy does not apply the settings of the variables %s. `load_model` restores them from the returned "
            "object, but pgmpy's copies and files omit them.",
            format_names(network.settings),
        )
    # pgmpy searches for a cycle from the child of each new edge, which in this order has no descendants yet.
    children = [network.variables[variable] for variable in network.topological_order]
    model.add_edges_from([(nodes[parent], nodes[child]) for child in children for parent in network.parents[child]])
    for variable, name in enumerate(network.variables):
        parents = network.parents[name]
        cpd = cpd_type(
            nodes[name],
            network.state_counts[variable],
            get_cpd_rows(network, cpds, variable).T.copy(),
            evidence=[nodes[parent] for parent in parents],
            evidence_card=list(network.family_shapes[variable][:-1]),
            state_names={nodes[member]: list(states[member]) for member in (name, *parents)},
        )
        model.add_cpds(cpd)
    return model


def convert_from_pgmpy(model: Any) -> tuple[Network, FloatArray]:
    """Return the structure and CPDs of a `DiscreteBayesianNetwork`. Names that are not strings become their text."""
    if not isinstance(model, import_extra("pgmpy.models", "pgmpy").DiscreteBayesianNetwork):
        raise NetworkError(f"A pgmpy model must be a DiscreteBayesianNetwork, not {type(model).__name__}.")
    cpds_by_node = {cpd.variable: cpd for cpd in model.get_cpds()}
    names = validate_names([str(node) for node in model.nodes], "variables of the network")
    states, parents = {}, {}
    for name, node in zip(names, model.nodes, strict=True):
        if node not in cpds_by_node:
            raise NetworkError(f"Variable {quote_text(name)} of the pgmpy model has no CPD, so its states are unknown.")
        cpd = cpds_by_node[node]
        if set(cpd.variables[1:]) != set(model.predecessors(node)):
            raise NetworkError(f"The CPD of {quote_text(name)} in the pgmpy model does not match the graph's parents.")
        states[name] = [str(state) for state in cpd.state_names[node]]
        parents[name] = [str(parent) for parent in cpd.variables[1:]]
    settings = {str(node): VariableSettings(**values) for node, values in model.nodes(data=_SETTINGS_KEY) if values}
    network = Network(states, parents, settings=settings)
    tables = [_convert_cpd(network, cpds_by_node[node]) for node in model.nodes]
    return network, validate_cpds(network, np.concatenate(tables))


def _convert_cpd(network: Network, cpd: Any) -> FloatArray:
    """Return the cells of `cpd`, which may list a parent's states in another order than that parent's own CPD."""
    table = np.asarray(cpd.values, dtype=np.float64)
    for axis, parent in enumerate(cpd.variables[1:], start=1):
        codes = {str(state): code for code, state in enumerate(cpd.state_names[parent])}
        if codes.keys() != set(network.states[str(parent)]):
            raise NetworkError(
                f"The CPDs of {quote_text(str(cpd.variable))} and {quote_text(str(parent))} in the pgmpy model "
                f"disagree on the states of {quote_text(str(parent))}."
            )
        table = table.take([codes[state] for state in network.states[str(parent)]], axis=axis)
    return np.moveaxis(table, 0, -1).ravel()
