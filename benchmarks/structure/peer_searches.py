"""The peers' structure searches. Each is given the columns that vary, with the states that occur."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bnlearn_jobs import run_bnlearn

# The CPU time in seconds, and the arcs as pairs of column names.
SearchResult = tuple[float, list[tuple[str, str]]]


def search_with_bnlearn(algorithm: str, score: str, path: Path) -> SearchResult:
    seconds, lines = run_bnlearn(algorithm, path, score)
    return seconds, [tuple(line.split()) for line in lines]


def search_with_pyagrum(method: str, path: Path) -> SearchResult:
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    learner = pyagrum.BNLearner(str(path))
    learner.setNumberOfThreads(1)
    getattr(learner, method)()
    start_time = time.process_time()
    arcs = learner.learnDAG().arcs()
    return time.process_time() - start_time, [tuple(map(learner.nameFromId, arc)) for arc in sorted(arcs)]


def search_with_pgmpy(path: Path) -> SearchResult:
    from pgmpy.causal_discovery import HillClimbSearch

    frame = pd.read_csv(path, dtype="category")
    search = HillClimbSearch(scoring_method="bic-d", return_type="dag", show_progress=False)
    start_time = time.process_time()
    arcs = list(search.fit(frame).causal_graph_.edges())
    return time.process_time() - start_time, arcs


SEARCHES: dict[str, Callable[[Path], SearchResult]] = {
    **{
        f"bnlearn {algorithm} {score}": partial(search_with_bnlearn, algorithm, score)
        for algorithm in ("hc", "tabu")
        for score in ("bic", "aic", "bde")
    },
    "pyAgrum MIIC": partial(search_with_pyagrum, "useMIIC"),
    "pyAgrum greedy BDeu": partial(search_with_pyagrum, "useGreedyHillClimbing"),
    "pgmpy greedy BIC": search_with_pgmpy,
}


def run_search(name: str, codes: np.ndarray, cache_directory: Path | None = None) -> tuple[float, list[list[int]]]:
    """Return the CPU time of the search `name`, and each variable's parents."""
    with tempfile.TemporaryDirectory() as directory:
        key = hashlib.sha256(f"{name} {codes.shape}".encode() + codes.astype(np.int16).tobytes()).hexdigest()[:16]
        result_path, csv_path = (cache_directory or Path(directory)) / f"{key}.json", Path(directory, "events.csv")
        if not result_path.exists():
            labels = np.char.add("s", np.arange(int(codes.max()) + 1).astype(str))
            columns = {f"v{index}": labels[column] for index, column in enumerate(codes.T) if np.ptp(column)}
            pd.DataFrame(columns).to_csv(csv_path, index=False)
            result_path.write_text(json.dumps(SEARCHES[name](csv_path)))
        seconds, arcs = json.loads(result_path.read_text())
    parents: list[list[int]] = [[] for _ in codes.T]
    for parent, child in arcs:
        parents[int(child[1:])].append(int(parent[1:]))
    return seconds, parents
