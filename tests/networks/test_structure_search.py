import itertools
import math
from collections import Counter

import numpy as np
import pytest

from streambn import Estimator, Network, load_model
from streambn.networks.inference.ordering import count_elimination_entries
from streambn.networks.sampling import Sampler
from streambn.networks.structure.constraints import Constraints, list_arcs
from streambn.networks.structure.family_counts import FamilyCounter
from streambn.networks.structure.holdout import Holdout
from streambn.networks.structure.names import SCORES, STRUCTURES
from streambn.networks.structure.scores import FamilyScorer
from streambn.networks.structure.search import StructureSearch

TREE = [(0, 1), (0, 2), (1, 3), (1, 4), (4, 5)]


def sample_tree(event_count, seed=0, offsets=0):
    """Return codes in which each child copies its parent, plus `offsets`, in 60% of the events."""
    generator = np.random.default_rng(seed)
    codes = generator.integers(3, size=(event_count, 6))
    for parent, child in TREE:
        codes[:, child] = np.where(
            generator.random(event_count) < 0.6, (codes[:, parent] + offsets) % 3, codes[:, child]
        )
    return codes


def sample_network(name, event_count):
    model = load_model(name)
    return model.network, Sampler(model.network, model.cpds).sample_codes(event_count, np.random.default_rng(0))


def learn_arcs(codes, structure, **settings):
    search = StructureSearch(codes, (codes.max(axis=0) + 1).tolist(), **settings)
    return sorted(list_arcs(search.learn_graph(structure)))


def get_skeleton(arcs):
    return sorted(tuple(sorted(arc)) for arc in arcs)


def create_network(state_counts, graph):
    """Raise an error if `graph` has a cycle."""
    states = {str(index): list(map(str, range(count))) for index, count in enumerate(state_counts)}
    return Network(states, {str(child): list(map(str, parents)) for child, parents in enumerate(graph)})


def score_graph(scorer, graph):
    return sum(scorer.compute_gains(child, parents, np.arange(0))[0] for child, parents in enumerate(graph))


def compute_reference_score(score, codes, child, parents, state_count):
    cells = Counter(map(tuple, codes[:, [*parents, child]].tolist()))
    rows = Counter(map(tuple, codes[:, list(parents)].tolist()))
    row_count, observed_count = math.prod(len(set(codes[:, parent])) for parent in parents), len(set(codes[:, child]))
    if score == "loo":
        return sum(count * math.log((count - 1 + 1 / state_count) / rows[cell[:-1]]) for cell, count in cells.items())
    if score == "bdeu":
        groups = [(1, cells, 1 / row_count / observed_count), (-1, rows, 1 / row_count)]
        return sum(
            sign * (math.lgamma(count + prior) - math.lgamma(prior))
            for sign, counts, prior in groups
            for count in counts.values()
        )
    likelihood = sum(count * math.log(count / rows[cell[:-1]]) for cell, count in cells.items())
    return likelihood - row_count * (observed_count - 1) * (1 if score == "aic" else math.log(len(codes)) / 2)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("wide_count", [40, 900])
@pytest.mark.parametrize("parents", [(), (1,), (1, 2, 5)])
def test_gains_equal_a_direct_computation(score, parents, wide_count):
    generator = np.random.default_rng(0)
    codes = generator.geometric(0.7, size=(1001, 7)).astype(np.int16) * 2 - 3
    codes[:, 3], codes[:, 4] = 5, generator.integers(wide_count, size=1001)
    candidates = [variable for variable in range(1, 7) if variable not in parents]
    family_score, *gains = FamilyScorer(codes, [900] * 7, score).compute_gains(0, parents, np.array(candidates))
    changes = [set(), *({variable} for variable in (*parents, *candidates))]
    expected = [compute_reference_score(score, codes, 0, sorted(set(parents) ^ change), 900) for change in changes]
    assert [family_score, *(family_score + np.concatenate(gains))] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("state_count", [2, 3, 5])
def test_counts_of_many_small_cells_equal_a_direct_count(state_count):
    codes = np.random.default_rng(0).integers(state_count, size=(30_000, 9))
    codes[:, 0], codes[:, 8] = np.arange(30_000) % 127, codes[:, 8] % 2
    counter = FamilyCounter(codes)
    tables = [np.bincount(codes[:, 0] * (column.max() + 1) + column).reshape(127, -1) for column in codes.T[2:]]
    assert np.array_equal(counter.count_extensions(counter.count_family([0]), np.arange(2, 9)), np.hstack(tables))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_trees_equal_those_of_pgmpy():
    import pandas
    from pgmpy.estimators import TreeSearch

    classes = np.arange(3000) % 3
    codes = np.column_stack([sample_tree(3000, offsets=classes), classes])
    for structure, sample in [("chow-liu", sample_tree(3000, seed=1)), ("tan", codes)]:
        search = TreeSearch(pandas.DataFrame(sample).rename(columns=str), root_node="0", n_jobs=1)
        edges = search.estimate(structure, class_node="6", show_progress=False).edges()
        arcs = learn_arcs(sample, structure, target=6 if structure == "tan" else None)
        assert arcs == sorted((int(parent), int(child)) for parent, child in edges)


@pytest.mark.parametrize("structure", ["chow-liu", "hill-climb"])
def test_constant_and_noise_with_many_states_attract_no_arcs(structure):
    codes = np.column_stack([sample_tree(300), np.random.default_rng(1).integers(60, size=300), np.zeros(300, int)])
    assert get_skeleton(learn_arcs(codes, structure)) == TREE


def test_target_is_the_root():
    assert (5, 4) in learn_arcs(sample_tree(2000), "chow-liu", target=5)
    assert learn_arcs(sample_tree(50), "naive-bayes", target=2) == [(2, 0), (2, 1), (2, 3), (2, 4), (2, 5)]


def test_weakest_arcs_are_dropped_at_the_cell_limit(caplog):
    codes = sample_tree(2000)
    codes[:, 5] = codes[:, 4]
    for structure in ("chow-liu", "hill-climb"):
        assert get_skeleton(learn_arcs(codes, structure, constraints=Constraints(6 * 3 + 6))) == [(4, 5)]
    assert "do not fit in 24 cells" in caplog.text


@pytest.mark.parametrize("score", ["bdeu", "bic", "aic"])
def test_search_finds_the_best_of_all_graphs(score):
    network, codes = sample_network("asia", 3000)
    scorer = FamilyScorer(codes[:, 2:], network.state_counts[2:], score)
    family_scores = {
        (child, parents): scorer.compute_gains(child, parents, np.arange(0))[0]
        for child in range(6)
        for size in range(6)
        for parents in itertools.combinations(sorted(set(range(6)) - {child}), size)
    }
    best_score = max(
        sum(
            max(
                value
                for (child, parents), value in family_scores.items()
                if child == variable and set(parents) <= set(order[:index])
            )
            for index, variable in enumerate(order)
        )
        for order in itertools.permutations(range(6))
    )
    graph = StructureSearch(codes[:, 2:], network.state_counts[2:], score=score).learn_graph("hill-climb")
    assert score_graph(scorer, graph) == pytest.approx(best_score, abs=1e-3)


def test_learned_network_predicts_nearly_as_well_as_the_true_structure():
    network, codes = sample_network("alarm", 15_000)
    graph = StructureSearch(codes[:5000], network.state_counts).learn_graph("hill-climb")
    likelihoods = []
    for candidate in (network, create_network(network.state_counts, graph)):
        estimator = Estimator(candidate, prior="auto")
        estimator.add_events(codes[:5000])
        likelihoods.append(estimator.get_model().get_log_probabilities(codes[5000:]).mean())
    assert likelihoods[1] > likelihoods[0] - 0.05


def test_wide_table_gives_every_tree():
    codes = np.hstack([sample_tree(1000, seed) for seed in range(10)])
    expected = [(parent + offset, child + offset) for offset in range(0, 60, 6) for parent, child in TREE]
    assert get_skeleton(learn_arcs(codes, "hill-climb", score="bic")) == expected


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("seed", range(5))
def test_constraints_hold(structure, seed):
    generator = np.random.default_rng(seed)
    pairs = [tuple(pair) for pair in generator.permutation(list(itertools.permutations(range(6), 2))).tolist()]
    constraints = Constraints(int(generator.integers(24, 90)), 1 + seed % 2, (pairs[0],), frozenset(pairs[1:10]))
    search = StructureSearch(sample_tree(500, seed), [3] * 6, constraints, target=seed, start=pairs[5:])
    graph = search.learn_graph(structure)
    assert create_network([3] * 6, graph).cell_count <= constraints.max_cells
    assert max(map(len, graph)) <= constraints.max_parents
    assert set(list_arcs(graph)) & set(pairs[:10]) == {pairs[0]}


def test_learned_network_admits_exact_inference():
    # Each variable is a noisy function of two random earlier ones, so the true graph has a high treewidth.
    generator = np.random.default_rng(0)
    codes = generator.integers(16, size=(3000, 49))
    families = [(*generator.choice(child, 2, replace=False).tolist(), child) for child in range(9, 49)]
    for first, second, child in families:
        values = codes[:, first] % 4 * 4 + codes[:, second] // 4
        codes[:, child] = np.where(generator.random(3000) < 0.9, generator.permutation(16)[values], codes[:, child])
    assert count_elimination_entries(families, [16] * 49) > 2**26
    graph = StructureSearch(codes, [16] * 49).learn_graph("hill-climb", is_trial=True)
    network = create_network([16] * 49, graph)
    assert count_elimination_entries(network.family_indices, network.state_counts) <= 2**25
    assert len(list_arcs(graph)) >= 30


def test_target_loss_equals_that_of_the_fitted_model():
    network, codes = sample_network("alarm", 600)
    estimator = Estimator(network, prior="auto")
    estimator.add_events(codes[:500])
    target = network.variable_indices["VENTLUNG"]
    variants = [np.where(np.arange(37) == target, code, codes[500:]) for code in range(4)]
    log_joints = np.array(list(map(estimator.get_model().get_log_probabilities, variants)))
    expected = np.logaddexp.reduce(log_joints) - log_joints[codes[500:, target], np.arange(100)]
    holdout = Holdout(codes, network.state_counts, np.arange(600) >= 500)
    assert holdout.compute_target_loss(network.parent_indices, target) == pytest.approx(expected.sum())


def test_held_out_loss_prefers_the_structure_that_can_express_the_target():
    codes = np.random.default_rng(0).integers(2, size=(600, 4))
    codes[:, 0] = codes[:, 1] ^ codes[:, 2]
    losses = StructureSearch(codes, [2] * 4, target=0).compare_structures(["naive-bayes", "tan"], seed=0)
    assert losses == pytest.approx({"naive-bayes": math.log(2), "tan": 0}, abs=0.03)
