"""Time the Python API against the fastest peer for each job, on one core and with input validation on.

Run `python -m benchmarks.peers [NETWORK...] [--rows N]...`. A NETWORK is a bundled name, a file, or the name of one of
pgmpy's example networks. It needs Linux and the `dev` extra.
"""

import argparse
import importlib.util
import math
import os
import random
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum

import streambn
from streambn.networks.formats.files import BUNDLED_NETWORKS
from streambn.tables.output.writers import write_tables

# The slow peers get at most this many values, and are compared by their rate.
MAX_PEER_VALUES = 4_000_000
MAX_ROW_BY_ROW_COUNT = 200
LARGE_VALUE_COUNT = 37_000_000
POSTERIOR_SHAPE_COUNT = 9

# The job, the peer, and the two rates.
Comparison = tuple[str, str, float, float]


def measure_rate(item_count: int, run_job: Callable[[], object]) -> float:
    """Return items per second of CPU time, in the best of up to three runs, or of as many as fit in 0.2 s."""
    durations: list[float] = []
    while sum(durations) < (3 if len(durations) < 3 else 0.2):
        start_time = time.process_time()
        run_job()
        durations.append(time.process_time() - start_time)
    return item_count / min(durations)


class Workload:
    """One network and one sample of its events, in the form that each library takes."""

    def __init__(self, path: Path, row_count: int) -> None:
        self.path = path
        self.model = streambn.load_model(path)
        self.network = self.model.network
        self.peer_model = pyagrum.loadBN(str(path))
        self.estimator = streambn.Estimator(self.network)
        self.row_count = row_count
        self.peer_row_count = min(row_count, MAX_PEER_VALUES // self.network.variable_count)
        self.table = self.model.sample_events(row_count, seed=1)
        self.dicts = self.table[: self.peer_row_count // 4 if row_count > 1000 else row_count].to_pylist()

    def fit_events(self, events: object) -> streambn.Model:
        """Update a long-lived estimator. The peers' learners are likewise created outside the timing."""
        self.estimator.add_events(events)
        return self.estimator.get_model()

    def compare_data_frame(self) -> Comparison:
        from pgmpy.models import DiscreteBayesianNetwork

        frame, peer = self.table.to_pandas(), DiscreteBayesianNetwork(self.model.to_pgmpy().edges)
        peer.add_nodes_from(self.network.variables)
        peer_rate = measure_rate(self.peer_row_count, lambda: peer.fit(frame[: self.peer_row_count]))
        return (
            "Fit a categorical DataFrame",
            "pgmpy",
            measure_rate(len(frame), lambda: self.fit_events(frame)),
            peer_rate,
        )

    def compare_codes(self) -> Comparison:
        codes = np.array([column.combine_chunks().indices.to_numpy() for column in self.table.columns]).T
        csv_path = str(self.path.with_suffix(".csv"))
        write_tables([self.table[: self.peer_row_count]], csv_path)
        learner = pyagrum.BNLearner(csv_path, self.peer_model)
        learner.useSmoothingPrior(1)
        peer_rate = measure_rate(self.peer_row_count, lambda: learner.learnParameters(self.peer_model))
        return "Fit state codes", "pyAgrum", measure_rate(len(codes), lambda: self.fit_events(codes)), peer_rate

    def compare_dicts(self) -> Comparison:
        def add_dicts() -> None:
            for event in self.dicts:
                self.estimator.add_events(event)
            self.estimator.get_model()

        def count_in_loop() -> None:
            families = [(Counter[Any](), (*parents, name)) for name, parents in self.network.parents.items()]
            for event in self.dicts:
                for counts, family in families:
                    counts[tuple([event[name] for name in family])] += 1

        rates = (measure_rate(len(self.dicts), job) for job in (add_dicts, count_in_loop))
        return "Fit dicts, one at a time", "a Python loop", *rates

    def compare_scoring(self) -> Comparison:
        events, instantiation = self.dicts[:MAX_ROW_BY_ROW_COUNT], self.peer_model.completeInstantiation()

        def score_with_peer() -> list[float]:
            return [self.peer_model.log2JointProbability(instantiation.fromdict(event)) for event in events]

        scores = self.model.get_log_probabilities(self.table[: len(events)])
        np.testing.assert_allclose(scores / math.log(2), score_with_peer(), rtol=1e-4)
        rate = measure_rate(self.row_count, lambda: self.model.get_log_probabilities(self.table))
        return "Score a table", "pyAgrum", rate, measure_rate(len(events), score_with_peer)

    def compare_prediction(self) -> Comparison:
        target = random.Random(1).choice(self.network.variables)
        events = [{k: v for k, v in event.items() if k != target} for event in self.dicts[:MAX_ROW_BY_ROW_COUNT]]
        rate = measure_rate(self.row_count, lambda: self.model.predict(self.table, target))
        return "Predict a column", "pyAgrum", rate, self.measure_peer_posteriors(target, events)

    def compare_sampling(self) -> Comparison:
        peer_count = self.peer_row_count // 4 if self.row_count > 1000 else self.row_count
        peer_rate = measure_rate(
            peer_count, lambda: pyagrum.BNDatabaseGenerator(self.peer_model).drawSamples(peer_count)
        )
        rate = measure_rate(self.row_count, lambda: self.model.sample_events(self.row_count))
        return "Sample events", "pyAgrum", rate, peer_rate

    def compare_posteriors(self) -> Comparison:
        """Return the query shape with the median ratio. Each has five observed variables, whose states vary."""
        rng, rates = random.Random(1), []
        for _ in range(POSTERIOR_SHAPE_COUNT):
            target, *observed = rng.sample(self.network.variables, min(6, self.network.variable_count))
            events = [{name: event[name] for name in observed} for event in self.dicts[:MAX_ROW_BY_ROW_COUNT]]
            rate = measure_rate(len(events), lambda t=target, e=events: [self.model.get_posterior(t, g) for g in e])
            rates.append((rate, self.measure_peer_posteriors(target, events)))
        median_ratio = statistics.median_low(rate / peer_rate for rate, peer_rate in rates)
        return "Posterior, repeated shape", "pyAgrum", *next(r for r in rates if r[0] / r[1] == median_ratio)

    def compare_loading(self) -> Comparison:
        from pgmpy.readwrite import BIFReader

        peer_rate = measure_rate(1, lambda: BIFReader(str(self.path)).get_model())
        return "Load the BIF file", "pgmpy", measure_rate(1, lambda: streambn.load_model(self.path)), peer_rate

    def measure_peer_posteriors(self, target: str, events: list[dict[str, str]]) -> float:
        engine = pyagrum.LazyPropagation(self.peer_model)
        engine.addTarget(target)

        def query_peer() -> None:
            for evidence in events:
                engine.updateEvidence(evidence)
                engine.posterior(target)

        return measure_rate(len(events), query_peer)

    def compare_row_jobs(self) -> Iterator[Comparison]:
        yield self.compare_data_frame()
        yield self.compare_codes()
        yield self.compare_dicts()
        yield self.compare_scoring()
        yield self.compare_prediction()
        yield self.compare_sampling()


def find_network(name: str) -> str | Path:
    if name in BUNDLED_NETWORKS or Path(name).exists():
        return name
    package = importlib.util.find_spec("pgmpy")
    assert package is not None
    return next(Path(package.origin or "").parent.rglob(f"{name}.bif.gz"), name)


def print_comparison(name: str, row_count: int | None, comparison: Comparison) -> None:
    job, peer, rate, peer_rate = comparison
    rows = f"{row_count:,}" if row_count else ""
    print(f"{name:10} {rows:>10}  {job:28} {rate:14,.1f}/s  {rate / peer_rate:8,.1f} x {peer}", flush=True)


def run_benchmark(name: str, row_counts: list[int], directory: Path) -> None:
    model, path = streambn.load_model(find_network(name)), directory / "network.bif"
    model.save(path)
    for row_count in row_counts or [1000, LARGE_VALUE_COUNT // model.network.variable_count]:
        workload = Workload(path, row_count)
        for comparison in workload.compare_row_jobs():
            print_comparison(name, row_count, comparison)
    print_comparison(name, None, workload.compare_posteriors())
    print_comparison(name, None, workload.compare_loading())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["alarm", "munin", "insurance", "pigs"])
    parser.add_argument("--rows", type=int, action="append", default=[], help="default: 1,000, and 37 million values")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pyagrum.setNumberOfThreads(1)
    for network_name in arguments.networks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(network_name, arguments.rows, Path(temporary_directory))
