"""Repeated trials of the production state machines, against exact models that are computed without streambn."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.reproduce.cache import cache_result
from benchmarks.reproduce.scenarios import load_truth
from streambn.coordinator.instructions import SendFrame
from streambn.coordinator.settings import Settings
from streambn.counters.allocations import DEFAULT_EPSILON
from streambn.model import Model
from streambn.networks.counting.cell_counter import CellCounter
from streambn.networks.cpds import get_cpd_rows
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import Codes, FloatArray, Network
from streambn.networks.sampling import Sampler
from streambn.simulation.cluster import Cluster

PATTERNS = ("uniform", "skewed", "sorted", "membership", "swapped")
# Its worst query has the largest variance that the budgets allow.
WORST_CASE = "worst-case"
SITE_COUNT = 8
FLUSH_SIZE = 50

_MAX_QUERY_COUNT = 500
_QUERY_SAMPLE_SIZE = 100_000
_SKEW = 2
# The cells swap after this part of the stream, so that the rare ones have become dominant at its end.
_SWAP_DIVISOR = 5
_WORST_CASE_VARIABLE_COUNT = 8
_WORST_CASE_ROW = (0.1, 0.9)
# Flush t changes the membership with probability `_CHANGE_RATE / t`, so each decade has equally many changes.
_CHANGE_RATE = 3


@dataclass(frozen=True)
class ErrorSummary:
    """The errors ln(estimate / MLE) of fixed joint queries at one stream length, over all trials.

    Attributes:
        worst_query_failure_count: The most trials in which any one query exceeded epsilon.
        worst_query_rms_error: The largest root mean square error of any one query.
        bias_standard_error: Computed from the trials' means, because the queries of one trial are correlated.
    """

    query_count: int
    worst_query_failure_count: int
    worst_query_rms_error: float
    bias: float
    bias_standard_error: float
    median_error: float
    percentile_99_error: float
    max_error: float


class ChangingCluster(Cluster):
    """A cluster whose sites join, close, reopen and are removed."""

    def get_open_names(self) -> list[str]:
        return self.coordinator.registry.get_open_names()

    def remove_site(self, name: str) -> None:
        """Drop a site and its counts. Every other open site starts a new epoch."""
        del self.sites[name]
        for instruction in self.coordinator.registry.remove_site(name):
            if isinstance(instruction, SendFrame) and (site := self.sites.get(instruction.route.decode())):
                self._exchange_frames(site.name, site.handle_frame(instruction.frame, 0))

    def change_membership(self, new_name: str, rng: np.random.Generator) -> None:
        """Make one random change, and leave at least one site open."""
        open_names = self.get_open_names()
        closed_names = [name for name in self.sites if name not in open_names]
        change = rng.choice(["join", "reopen", "close", "remove"]) if len(open_names) > 1 else "join"
        if change == "close":
            self.close_site(str(rng.choice(open_names)))
        elif change == "remove":
            self.remove_site(str(rng.choice(list(self.sites))))
        else:
            self.open_site(str(rng.choice(closed_names)) if change == "reopen" and closed_names else new_name)


def create_worst_case() -> Model:
    """Return independent binary variables with one rare and one dominant state each."""
    network = Network({f"v{index}": ["rare", "dominant"] for index in range(_WORST_CASE_VARIABLE_COUNT)})
    return Model(network, np.tile(_WORST_CASE_ROW, _WORST_CASE_VARIABLE_COUNT))


def swap_extreme_cells(truth: Model) -> FloatArray:
    """Return CPDs in which each row's largest probability has changed places with its smallest positive one."""
    cpds = truth.cpds.copy()
    for variable in range(truth.network.variable_count):
        for row in get_cpd_rows(truth.network, cpds, variable):
            cells = [row.argmax(), np.where(row > 0, row, np.inf).argmin()]
            row[cells] = row[cells[::-1]]
    return cpds


def compute_exact_logs(network: Network, events: Codes, queries: Codes) -> FloatArray:
    """Return the log probability of each query under the MLE of `events`, with NumPy alone."""
    logs = np.zeros(len(queries))
    for family, shape in zip(network.family_indices, network.family_shapes, strict=True):
        cells = np.ravel_multi_index(tuple(events[:, variable] for variable in family), shape)
        table = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        table[table.sum(axis=-1) == 0] = 1
        probabilities = table / table.sum(axis=-1, keepdims=True)
        with np.errstate(divide="ignore"):
            logs += np.log(probabilities[tuple(queries[:, variable] for variable in family)])
    return logs


def select_queries(truth: Model) -> Codes:
    """Return all possible assignments of a small network, else a sample's least probable ones and as many others."""
    rng = np.random.default_rng(0)
    assignments = np.unique(Sampler(truth.network, truth.cpds).sample_codes(_QUERY_SAMPLE_SIZE, rng), axis=0)
    if truth.network.variable_count <= _WORST_CASE_VARIABLE_COUNT:
        assignments = np.array(list(np.ndindex(*truth.network.state_counts)), assignments.dtype)
    logs = Scorer(truth.network, truth.cpds).compute_log_probabilities(assignments)
    order = np.argsort(logs)[np.count_nonzero(np.isinf(logs)) :]
    rng.shuffle(order[_MAX_QUERY_COUNT // 2 :])
    return assignments[order[:_MAX_QUERY_COUNT]]


def run_trial(
    truth: Model, settings: Settings, pattern: str, event_counts: Sequence[int], queries: Codes, seed: int
) -> FloatArray:
    """Return the log errors, with a row per event count. NaN marks a query that both models give probability 0."""
    network, rng = truth.network, np.random.default_rng([seed, *pattern.encode()])
    events = Sampler(network, truth.cpds).sample_codes(event_counts[-1], rng)
    if pattern == "sorted":
        events = events[np.lexsort(events.T)]
    elif pattern == "swapped":
        start = len(events) // _SWAP_DIVISOR
        events[start:] = Sampler(network, swap_extreme_cells(truth)).sample_codes(len(events) - start, rng)
    cluster, counter = ChangingCluster(settings, int(rng.integers(2**63))), CellCounter(network)
    for index in range(SITE_COUNT):
        cluster.open_site(f"site-{index}")
    shares = np.arange(1.0, SITE_COUNT + 1) ** -_SKEW
    flush_sites: list[str] = []
    errors = []
    for start, end in itertools.pairwise(range(0, len(events) + 1, FLUSH_SIZE)):
        if pattern == "membership" and rng.random() < _CHANGE_RATE / (len(flush_sites) + 1):
            cluster.change_membership(f"joined-{start}", rng)
        names = cluster.get_open_names()
        if pattern == "sorted":
            index = start * SITE_COUNT // len(events)
        else:
            index = int(
                rng.choice(SITE_COUNT, p=shares / shares.sum()) if pattern == "skewed" else rng.integers(len(names))
            )
        flush_sites.append(names[index])
        cluster.add_counts(names[index], counter.count_codes(events[start:end]), FLUSH_SIZE)
        if end in event_counts:
            view = cluster.coordinator.views.get_view(0)
            assert view.epsilon is not None, "The coordinator withholds its bound."
            is_retained = np.repeat([name in cluster.sites for name in flush_sites], FLUSH_SIZE)
            exact_logs = compute_exact_logs(network, events[:end][is_retained], queries)
            with np.errstate(invalid="ignore"):
                errors.append(Scorer(network, view.cpds).compute_log_probabilities(queries) - exact_logs)
    return np.array(errors)


def summarize_errors(errors: FloatArray) -> ErrorSummary:
    """Summarise log errors with a row per trial and a column per query."""
    trial_means = np.nanmean(errors[~np.isnan(errors).all(axis=1)], axis=1)
    magnitudes = np.abs(errors)
    return ErrorSummary(
        errors.shape[1],
        int((magnitudes > DEFAULT_EPSILON).sum(axis=0).max()),
        float(np.sqrt(np.mean(np.nan_to_num(errors) ** 2, axis=0)).max()),
        float(trial_means.mean()),
        float(trial_means.std(ddof=1) / np.sqrt(len(trial_means))),
        *np.nanquantile(magnitudes, [0.5, 0.99, 1]).tolist(),
    )


@cache_result
def measure_accuracy(
    network_name: str, pattern: str, event_counts: Sequence[int], trial_count: int
) -> list[ErrorSummary]:
    """Return a summary for each of the increasing `event_counts`, which must be multiples of `FLUSH_SIZE`."""
    truth = create_worst_case() if network_name == WORST_CASE else load_truth(network_name)
    settings, queries = Settings(truth.network), select_queries(truth)
    errors = np.stack(
        [run_trial(truth, settings, pattern, event_counts, queries, seed) for seed in range(trial_count)], axis=1
    )
    return [summarize_errors(length_errors) for length_errors in errors]
