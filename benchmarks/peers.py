"""Time the Python API against the fastest peer for each job, on one core and with input validation on.

Run `python -m benchmarks.peers [NETWORK...] [--rows N]... [--inference]`. A NETWORK is a bundled name, a file, or
one of pgmpy's example networks. It needs Linux, the `dev` extra, and `Rscript` on PATH with R's bnlearn.
"""

import argparse
import csv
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
from benchmarks.bnlearn_jobs import run_bnlearn
from streambn.networks.cpds import compute_cpds
from streambn.networks.formats.files import BUNDLED_NETWORKS
from streambn.networks.inference.expected_counts import compute_expected_counts
from streambn.networks.network import MISSING_CODE
from streambn.networks.sampling import Sampler
from streambn.tables.output.writers import write_tables

# The slow peers get at most this many values, and are compared by their rate.
MAX_PEER_VALUES = 4_000_000
MAX_ROW_BY_ROW_COUNT = 200
LARGE_VALUE_COUNT = 37_000_000
POSTERIOR_SHAPE_COUNT = 9
MAX_PEER_EM_CELLS = 20_000
INCOMPLETE_VALUE_COUNT = 400_000
INCOMPLETE_PEER_VALUE_COUNT = 4000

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

    def get_codes(self) -> np.ndarray:
        return np.array([column.combine_chunks().indices.to_numpy() for column in self.table.columns]).T

    def compare_fastest(self, comparison: Comparison, bnlearn_job: str) -> Comparison:
        """Return `comparison`, with bnlearn as its peer if that is faster at `bnlearn_job`."""
        csv_path, codes = self.path.with_name("codes.csv"), self.get_codes()[: self.peer_row_count]
        np.savetxt(csv_path, codes, "%d", ",", header=",".join(map(str, range(codes.shape[1]))), comments="")
        seconds, lines = run_bnlearn(bnlearn_job, csv_path, self.path)
        if bnlearn_job == "score":
            np.testing.assert_allclose(self.model.get_log_probabilities(codes).sum(), float(lines[0]), rtol=1e-6)
        job, _, rate, peer_rate = comparison
        return (job, "bnlearn", rate, len(codes) / seconds) if len(codes) / seconds > peer_rate else comparison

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
        codes = self.get_codes()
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

    def remove_values(self, share: float) -> tuple[np.ndarray, list[dict[str, str]]]:
        """Return new events with `share` of their values missing: all as state codes, and the first as dicts."""
        rng, network = np.random.default_rng(1), self.network
        codes = Sampler(network, self.model.cpds).sample_codes(INCOMPLETE_VALUE_COUNT // network.variable_count, rng)
        codes[rng.random(codes.shape) < share] = MISSING_CODE
        rows = codes[: max(2, INCOMPLETE_PEER_VALUE_COUNT // network.variable_count)].tolist()
        pairs = (zip(network.variables, row, strict=True) for row in rows)
        return codes, [{name: network.states[name][code] for name, code in row if code >= 0} for row in pairs]

    def compare_incomplete_scoring(self) -> Comparison:
        (codes, events), engine = self.remove_values(0.5), pyagrum.LazyPropagation(self.peer_model)

        def score_with_peer(event: dict[str, str]) -> float:
            engine.setEvidence(event)
            return math.log(engine.evidenceProbability())

        np.testing.assert_allclose(self.model.get_log_probabilities(events[0]), score_with_peer(events[0]), rtol=1e-4)
        rate = measure_rate(len(codes), lambda: self.model.get_log_probabilities(codes))
        return (
            "Score, half missing",
            "pyAgrum",
            rate,
            measure_rate(len(events), lambda: [*map(score_with_peer, events)]),
        )

    def compare_em_iteration(self) -> Comparison:
        codes, events = self.remove_values(0.1)
        csv_path = self.path.with_name("incomplete.csv")
        with csv_path.open("w", newline="") as file:
            writer = csv.DictWriter(file, self.network.variables, restval="?")
            writer.writeheader()
            writer.writerows(events)
        learner = pyagrum.BNLearner(str(csv_path), self.peer_model, ["?"])
        learner.useSmoothingPrior(1).useEM(1e-12)
        learner.EMsetMaxIter(1)
        peer_rate = measure_rate(len(events), lambda: learner.learnParameters(self.peer_model.dag()))

        def run_iteration() -> None:
            compute_cpds(self.network, compute_expected_counts(self.network, self.model.cpds, codes).counts)

        peer_rate *= learner.EMnbrIterations()
        return "EM iteration, a tenth missing", "pyAgrum", measure_rate(len(codes), run_iteration), peer_rate

    def compare_marginals(self) -> Comparison:
        """Each query observes another random half of the variables."""
        (_, events), engine = self.remove_values(0.5), pyagrum.LazyPropagation(self.peer_model)

        def query_peer(event: dict[str, str]) -> list[Any]:
            engine.setEvidence(event)
            return [engine.posterior(name) for name in self.network.variables]

        for marginal, expected in zip(self.model.get_marginals(events[0]).values(), query_peer(events[0]), strict=True):
            np.testing.assert_allclose(list(marginal.values()), expected.toarray(), atol=1e-5)
        rate = measure_rate(len(events), lambda: [*map(self.model.get_marginals, events)])
        return "All marginals", "pyAgrum", rate, measure_rate(len(events), lambda: [*map(query_peer, events)])

    def compare_query_jobs(self) -> Iterator[Comparison]:
        yield self.compare_posteriors()
        yield self.compare_marginals()
        yield self.compare_incomplete_scoring()
        if self.network.cell_count <= MAX_PEER_EM_CELLS:
            yield self.compare_em_iteration()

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
        yield self.compare_fastest(self.compare_data_frame(), "fit")
        yield self.compare_fastest(self.compare_codes(), "fit")
        yield self.compare_dicts()
        yield self.compare_fastest(self.compare_scoring(), "score")
        yield self.compare_prediction()
        yield self.compare_fastest(self.compare_sampling(), "sample")


def find_network(name: str) -> str | Path:
    if name in BUNDLED_NETWORKS or Path(name).exists():
        return name
    package = importlib.util.find_spec("pgmpy")
    assert package is not None
    return next(Path(package.origin or "").parent.rglob(f"{name}.bif.gz"), name)


def print_comparison(name: str, row_count: int | None, comparison: Comparison) -> None:
    job, peer, rate, peer_rate = comparison
    rows = f"{row_count:,}" if row_count else ""
    print(f"{name:10} {rows:>10}  {job:30} {rate:14,.1f}/s  {rate / peer_rate:8,.1f} x {peer}", flush=True)


def run_benchmark(name: str, row_counts: list[int], directory: Path, is_inference_only: bool) -> None:
    model, path = streambn.load_model(find_network(name)), directory / "network.bif"
    model.save(path)
    row_counts = row_counts or [1000, LARGE_VALUE_COUNT // model.network.variable_count]
    for row_count in [] if is_inference_only else row_counts:
        workload = Workload(path, row_count)
        for comparison in workload.compare_row_jobs():
            print_comparison(name, row_count, comparison)
    workload = Workload(path, 1000)
    for comparison in workload.compare_query_jobs():
        print_comparison(name, None, comparison)
    if not is_inference_only:
        print_comparison(name, None, workload.compare_loading())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["alarm", "munin", "insurance", "pigs"])
    parser.add_argument("--rows", type=int, action="append", default=[], help="default: 1,000, and 37 million values")
    parser.add_argument("--inference", action="store_true", help="run only the queries and the jobs on incomplete rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pyagrum.setNumberOfThreads(1)
    for network_name in arguments.networks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(network_name, arguments.rows, Path(temporary_directory), arguments.inference)
