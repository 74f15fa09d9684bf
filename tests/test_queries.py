"""Every kind of query on a `Model`, against enumeration and against pyAgrum."""

import math
import random
import re
import tracemalloc

import numpy as np
import pytest

from streambn import Model, Network, load_model
from streambn.errors import EventError, LimitError, NameMatchError, ParameterError, QueryError
from streambn.queries import ModelView, QueryEngine
from tests.networks.generators import (
    create_binary_network,
    create_intractable_network,
    create_random_model,
    enumerate_joint,
)


def draw_conditions(network, rng):
    """Return `given` and `do`, with terms of every form."""
    given, do = {}, {}
    for name in rng.sample(network.variables, rng.randrange(5)):
        states = rng.sample(network.states[name], rng.randint(1, len(network.states[name])))
        form = rng.randrange(4)
        value = [states[0], states[0], states, {state: 3 * rng.random() for state in states}][form]
        (given if form else do)[name] = value
    return given, do


def enumerate_weights(network, cpds, given, do):
    """Return the joint distribution under the interventions, times the likelihoods."""
    cpds = cpds.copy()
    for name in do:
        cpds[slice(*network.cell_offsets[network.variable_indices[name] :][:2])] = 1
    weights = enumerate_joint(network, cpds)
    for name, value in (given | do).items():
        likelihoods = value if isinstance(value, dict) else dict.fromkeys(value if type(value) is list else [value], 1)
        shape = [-1 if other == name else 1 for other in network.variables]
        weights = weights * np.reshape([likelihoods.get(state, 0) for state in network.states[name]], shape)
    return weights


def sum_out(network, joint, kept_names):
    return np.einsum(joint, range(joint.ndim), [network.variable_indices[name] for name in kept_names])


@pytest.mark.parametrize("seed", range(30))
def test_queries_equal_enumeration(seed):
    network, cpds = create_random_model(seed, variable_count=6, max_state_count=3, zero_share=0.4)
    model, engine, rng = Model(network, cpds), QueryEngine(network), random.Random(seed)
    for _ in range(6):
        given, do = draw_conditions(network, rng)
        weights, names = enumerate_weights(network, cpds, given, do), rng.sample(network.variables, 2)
        if not weights.any():
            check_impossible_evidence(model, given, do)
            continue
        joint = weights / weights.sum()
        marginals = model.get_marginals(given, do)
        answers = engine.answer_query(engine.parse_query(None, given, do), ModelView(model.cpds))
        for name in network.variables:
            expected = pytest.approx(dict(zip(network.states[name], sum_out(network, joint, [name]), strict=True)))
            assert marginals[name] == expected
            assert model.get_posterior(name, given, do) == expected
            assert {state: value.probability for state, value in answers[name].distribution.items()} == expected
        table = sum_out(network, joint, names)
        for codes in np.ndindex(table.shape):
            event = {name: network.states[name][code] for name, code in zip(names, codes, strict=True)}
            assert model.get_probability(event, given, do) == pytest.approx(table[codes])
        for variables, table in (names, table), (None, joint):  # noqa: B020
            result = model.get_most_probable(variables, given, do)
            codes = tuple(network.states[name].index(state) for name, state in result.assignment.items())
            assert result.probability == pytest.approx(table.max())
            assert sum_out(network, joint, result.assignment)[codes] == pytest.approx(table.max())


def check_impossible_evidence(model, given, do):
    """Every query is refused, with terms that are impossible together and of which none can be left out."""
    first_name = model.network.variables[0]
    for run_query in (
        lambda: model.get_marginals(given, do),
        lambda: model.get_most_probable(None, given, do),
        lambda: model.get_posterior(first_name, given, do),
        lambda: model.get_probability({first_name: "s0"}, given, do),
    ):
        with pytest.raises(QueryError, match="probability 0") as error:
            run_query()
        terms = {name: given[name] for name in re.findall(r"'(v\d)' =", str(error.value))}
        assert not enumerate_weights(model.network, model.cpds, terms, do).any()
        for name in terms:
            other_terms = {other: value for other, value in terms.items() if other != name}
            assert enumerate_weights(model.network, model.cpds, other_terms, do).any()


@pytest.mark.parametrize("name", ["asia", "cancer", "alarm", "hepar2"])
def test_queries_equal_pyagrum(name, tmp_path):
    pyagrum = pytest.importorskip("pyagrum")
    model, rng = load_model(name), random.Random(1)
    model.save(tmp_path / "network.bif")
    event = model.sample_events(1, seed=1).to_pylist()[0]
    *observed, uncertain, intervened = rng.sample(model.network.variables, model.network.variable_count // 3 + 2)
    likelihoods = {state: rng.random() for state in model.network.states[uncertain]}
    given, do = {variable: event[variable] for variable in observed}, {intervened: event[intervened]}
    peer_model = pyagrum.loadBN(str(tmp_path / "network.bif"))
    for parent in model.network.parents[intervened]:
        peer_model.eraseArc(parent, intervened)
    peer_model.cpt(intervened).fillWith(1).normalize()
    peer = pyagrum.LazyPropagation(peer_model)
    peer.setEvidence(given | do | {uncertain: list(likelihoods.values())})
    given[uncertain] = likelihoods
    for variable, distribution in model.get_marginals(given, do).items():
        np.testing.assert_allclose(list(distribution.values()), peer.posterior(variable).toarray(), atol=1e-6)
    # pyAgrum's `mpe` fails on most evidence, so the reference is the largest entry of a joint posterior.
    variables = [variable for variable in model.network.variables if variable not in given | do][:4]
    peer.addJointTarget(set(variables))
    expected = peer.jointPosterior(set(variables)).max()
    assert model.get_most_probable(variables, given, do).probability == pytest.approx(expected, rel=1e-4)


def test_no_query_underflows():
    network = create_binary_network({"root": []} | {f"child{index}": ["root"] for index in range(300)})
    model = Model(network, [0.5, 0.5] + [1 - 1e-6, 1e-6, 1e-6, 1 - 1e-6] * 300)
    opposed = {f"child{index}": {"0": 1, "1": 1e-30} if index < 100 else "1" for index in range(201)}
    assert model.get_marginals(opposed)["root"]["0"] == pytest.approx(1e-6, rel=1e-5)
    assert model.get_posterior("root", opposed)["0"] == pytest.approx(1e-6, rel=1e-5)
    assert model.get_most_probable(["root"], opposed).assignment == {"root": "1"}
    engine, agreeing = QueryEngine(network), {f"child{index}": "1" for index in range(100)}
    answers = engine.answer_query(engine.parse_query(None, agreeing), ModelView(model.cpds))
    assert answers["root"].distribution["0"].log_probability == pytest.approx(100 * math.log(1e-6))


def test_query_past_the_limit_is_refused_before_it_allocates():
    network = create_intractable_network()
    model = Model(network, np.full(network.cell_count, 0.5))
    given = {name: {"no": 1, "yes": 0.5} for name in network.variables[30:]}
    tracemalloc.start()
    for run_query in model.get_most_probable, lambda: model.get_marginals(given):
        with pytest.raises(LimitError, match="above the limit"):
            run_query()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**24
    assert all(distribution == {"no": 0.5, "yes": 0.5} for distribution in model.get_marginals().values())
    with pytest.raises(EventError, match="Row 0"):
        model.impute({})


def test_impossible_evidence_names_only_the_terms_at_fault():
    with pytest.raises(QueryError, match=r"rules out 'lung' = 'yes' together with 'either' = 'no'\. .*`prior="):
        load_model("asia").get_posterior("dysp", {"smoke": "no", "lung": "yes", "xray": "no", "either": "no"})


@pytest.mark.parametrize(
    ("arguments", "error_class", "message"),
    [
        ({"given": {"smoke": []}}, QueryError, "rules out every state"),
        ({"given": {"smoke": {"yes": 0}}}, QueryError, "rules out every state"),
        ({"given": {"smoke": {"yes": -1}}}, QueryError, "finite number of at least 0, not -1"),
        ({"given": {"smoke": {"yes": math.nan}}}, QueryError, "finite number"),
        ({"given": {"smoke": {"yes": "1"}}}, QueryError, "finite number"),
        ({"given": {"smoke": {"yes": 1, "YES": 2}}}, NameMatchError, "two likelihoods"),
        ({"given": {"smoke": ["yes", "maybe"]}}, NameMatchError, "no state 'maybe'"),
        ({"given": {"smoke": ["yes"], "SMOKE": "no"}}, NameMatchError, "given twice"),
        ({"given": {"smoke": "yes"}, "do": {"smoke": "no"}}, QueryError, "both evidence and an intervention"),
        ({"do": {"smoke": ["yes"]}}, NameMatchError, "no state"),
        ({"variables": []}, QueryError, "list of variables is empty"),
        ({"variables": {"smoke": "yes"}}, ParameterError, "list of names, not dict"),
    ],
)
def test_invalid_arguments_are_refused(arguments, error_class, message):
    with pytest.raises(error_class, match=message):
        load_model("asia").get_marginals(**arguments)


def test_list_is_not_read_as_a_state_that_resembles_it():
    model = Model(Network({"size": ["[1, 2]", "5", "7"]}), [0.5, 0.25, 0.25])
    assert model.get_posterior("size", {"size": [5, 7]}) == {"[1, 2]": 0, "5": 0.5, "7": 0.5}
    model = Model(Network({"size": ["[1, 2]", "1", "2"]}), [0.5, 0.25, 0.25])
    assert model.get_posterior("size", {"size": [1, 2]}) == {"[1, 2]": 0, "1": 0.5, "2": 0.5}


def test_batch_methods_agree_with_single_queries():
    model, rng = load_model("alarm"), random.Random(1)
    events = [
        {name: state for name, state in event.items() if rng.random() < 0.6 and name != "CO"}
        for event in model.sample_events(8, seed=1).to_pylist()
    ]
    tables = model.predict_probabilities(events, "CO"), model.impute(events)
    for event, probabilities, imputed in zip(events, *(table.to_pylist() for table in tables), strict=True):
        assert probabilities == pytest.approx(model.get_posterior("CO", event), abs=1e-6)
        assert imputed.items() >= event.items()
        assert model.get_probability(imputed, event) == pytest.approx(model.get_most_probable(given=event).probability)
    assert model.predict_probabilities([], "CO").column_names == ["LOW", "NORMAL", "HIGH"]
    assert model.impute([]).column_names == list(model.network.variables)
