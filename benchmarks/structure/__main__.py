"""Compare the default structure search with those of bnlearn, pyAgrum and pgmpy, on the same state codes.

`likelihood` takes CSV files and networks, and prints each one's held-out log-likelihood per row beside the best peer's.
Every structure gets its CPDs from the same estimator. `speed` takes NETWORK:ROWS, and prints CPU times on one core.
"""

import argparse
import logging
import statistics
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from benchmarks.structure.datasets import Dataset, sample_network, split_table
from benchmarks.structure.peer_searches import SEARCHES, run_search
from streambn.network_learning.learning_options import DEFAULT_CELLS_PER_VARIABLE, DEFAULT_MAX_CELLS
from streambn.networks.structure.constraints import Constraints, Parents
from streambn.networks.structure.search import StructureSearch

NETWORKS = ["asia", "child", "insurance", "water", "alarm", "hailfinder", "hepar2", "win95pts"]
SPEED_CASES = ["alarm:100000", "insurance:100000", "hepar2:100000", "alarm:5000"]
TRAINING_COUNT = 5000
# pgmpy takes minutes beyond this.
MAX_PGMPY_VARIABLES = 40


def search_with_streambn(dataset: Dataset, score: str = "loo") -> tuple[float, Parents]:
    constraints = Constraints(max(DEFAULT_MAX_CELLS, DEFAULT_CELLS_PER_VARIABLE * len(dataset.state_counts)))
    start_time = time.process_time()
    graph = StructureSearch(dataset.training_codes, dataset.state_counts, constraints, score).learn_graph("hill-climb")
    return time.process_time() - start_time, graph


def compare_likelihoods(name: str, cache_directory: Path | None) -> None:
    is_table = ".csv" in Path(name).suffixes
    datasets: Sequence[Dataset] = split_table(Path(name)) if is_table else [sample_network(name, TRAINING_COUNT)]
    likelihood = statistics.mean(data.compute_log_likelihood(search_with_streambn(data)[1]) for data in datasets)
    peer_likelihoods = {
        peer: statistics.mean(
            data.compute_log_likelihood(run_search(peer, data.training_codes, cache_directory)[1]) for data in datasets
        )
        for peer in SEARCHES
        if "pgmpy" not in peer or len(datasets[0].state_counts) <= MAX_PGMPY_VARIABLES
    }
    best_peer = max(peer_likelihoods, key=peer_likelihoods.__getitem__)
    lead = likelihood - peer_likelihoods[best_peer]
    print(f"{Path(name).name:24} {likelihood:8.3f}  {lead:+.3f} against {best_peer}", flush=True)


def compare_speeds(case: str, cache_directory: Path | None) -> None:
    name, _, row_count = case.rpartition(":")
    dataset = sample_network(name, int(row_count))
    results = {"streambn": search_with_streambn(dataset)}
    for peer in ("bnlearn hc bic", "bnlearn hc bde"):
        results[peer] = run_search(peer, dataset.training_codes, cache_directory)
    for search, (seconds, graph) in results.items():
        ratio, likelihood = seconds / results["streambn"][0], dataset.compute_log_likelihood(graph)
        print(f"{case:18} {search:16} {seconds:8.2f} s {ratio:6.1f} x  log-likelihood {likelihood:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["likelihood", "speed"])
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--cache", type=Path, help="an existing directory that keeps the peers' results")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.disable(logging.WARNING)
    is_speed = arguments.measure == "speed"
    for input_name in arguments.inputs or (SPEED_CASES if is_speed else NETWORKS):
        (compare_speeds if is_speed else compare_likelihoods)(input_name, arguments.cache)
