"""Compare the predictions of tracked models with those of exact counts, while the sites are still open.

Each test event has one randomly chosen variable predicted from all the others, and every model gets the same events.
"noise" is the standard error of one accuracy, and "paired noise" that of its difference from exact counts.
"""

import math
from dataclasses import dataclass

import click
import numpy as np
from numpy.typing import NDArray

from streambn import Estimator, Model, load_model
from streambn.cli.common.output import print_table
from streambn.coordinator.settings import Settings
from streambn.counters.allocations import ALLOCATION_NAMES, DEFAULT_DELTA, DEFAULT_EPSILON
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import Codes, IntArray, Network
from streambn.networks.sampling import Sampler
from streambn.simulation.cluster import Cluster

TRAINING_EVENT_COUNT = 50_000
SITE_COUNT = 4
FLUSH_SIZE = 100


@dataclass(frozen=True)
class Comparison:
    """One allocation against exact counts. `inexact_share` is the share of CPD entries in which they differ."""

    allocation: str
    accuracy: float
    exact_accuracy: float
    standard_error: float
    paired_standard_error: float
    inexact_share: float


def track_model(network: Network, allocation: str, flushes: list[IntArray], seed: int) -> Model:
    """Return the coordinator's model once the sites have reported `flushes` in turn. No site closes."""
    cluster = Cluster(Settings(network, allocation, DEFAULT_EPSILON, DEFAULT_DELTA), seed)
    names = [f"site-{index}" for index in range(SITE_COUNT)]
    for name in names:
        cluster.open_site(name)
    for index, counts in enumerate(flushes):
        cluster.add_counts(names[index % SITE_COUNT], counts, FLUSH_SIZE)
    for name in names:
        cluster.flush_site(name)
    return Model(network, cluster.coordinator.views.get_view(0).cpds)


def mark_correct_predictions(model: Model, codes: Codes, targets: IntArray) -> NDArray[np.float64]:
    """Return 1 for each event whose variable in `targets` is predicted correctly, and 0 for the others."""
    scorer, marks = Scorer(model.network, model.cpds), np.zeros(len(codes))
    for target in np.unique(targets).tolist():
        rows = np.flatnonzero(targets == target)
        marks[rows] = scorer.predict_states(codes[rows], target)[0] == codes[rows, target]
    return marks


def compare_allocations(network_name: str, test_event_count: int, seed: int) -> list[Comparison]:
    truth, rng = load_model(network_name), np.random.default_rng(seed)
    network, sampler = truth.network, Sampler(truth.network, truth.cpds)
    training_codes = sampler.sample_codes(TRAINING_EVENT_COUNT, rng)
    test_codes = np.ascontiguousarray(sampler.sample_codes(test_event_count, rng))
    targets = rng.integers(network.variable_count, size=test_event_count)
    estimator = Estimator(network)
    estimator.add_events(training_codes)
    exact_model = estimator.get_model()
    exact_marks = mark_correct_predictions(exact_model, test_codes, targets)
    flushes = list(map(CellCounter(network).count_codes, np.split(training_codes, TRAINING_EVENT_COUNT // FLUSH_SIZE)))
    comparisons = []
    for allocation in ALLOCATION_NAMES:
        model = track_model(network, allocation, flushes, seed)
        marks = mark_correct_predictions(model, test_codes, targets)
        errors = [values.std() / math.sqrt(test_event_count) for values in (exact_marks, marks - exact_marks)]
        inexact_share = (~np.isclose(model.cpds, exact_model.cpds, rtol=1e-12, atol=0)).mean()
        comparisons.append(
            Comparison(allocation, marks.mean(), exact_marks.mean(), errors[0], errors[1], inexact_share)
        )
    return comparisons


@click.command(help=__doc__)
@click.argument("network_names", metavar="[NETWORK]...", nargs=-1)
@click.option("--test-events", "test_event_count", default=50_000, type=click.IntRange(min=1))
@click.option("--seed", default=1, type=click.IntRange(min=0))
def print_comparisons(network_names: tuple[str, ...], test_event_count: int, seed: int) -> None:
    rows = [["network", "allocation", "accuracy", "difference", "noise", "paired noise", "inexact entries"]]
    for name in network_names or ("alarm", "hepar2", "link", "munin"):
        for result in compare_allocations(name, test_event_count, seed):
            difference = result.accuracy - result.exact_accuracy
            errors = result.standard_error, result.paired_standard_error
            figures = result.accuracy, difference, *errors, result.inexact_share
            rows.append([name, result.allocation, *(f"{figure:.3%}" for figure in figures)])
    print_table(rows, text_column_count=2)


if __name__ == "__main__":
    print_comparisons()
