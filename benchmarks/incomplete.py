"""Measure learning from incomplete events: against pyAgrum's EM, thirty sites against central EM, and speed.

Run `python -m benchmarks.incomplete {pyagrum,sites,speed} [NETWORK] [--rows N] [--missing SHARE]...`.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streambn
from streambn.events.batches import BatchCounter
from streambn.events.em.fitting import select_imputable_variables
from streambn.events.em.streaming import StreamCounter
from streambn.networks.cpds import compute_cpds, compute_pseudo_counts
from streambn.networks.inference.expected_counts import compute_expected_counts
from streambn.networks.network import MISSING_CODE, Codes, FloatArray
from streambn.networks.sampling import Sampler
from streambn.tables.read_options import ReadOptions

SITE_COUNT = 30
PARTIAL_SITE_COUNT = 10


class Agreement(NamedTuple):
    """The largest difference of a CPD entry, and the CPU seconds of one iteration of pyAgrum."""

    max_difference: float
    iteration_seconds: float


class Divergences(NamedTuple):
    """KL(true network, estimate), each with the prior "auto"."""

    central: float
    sites: float
    skipping: float


def sample_incomplete_codes(model: streambn.Model, row_count: int, missing_share: float, seed: int = 0) -> Codes:
    """Keep a sixth of the variables complete. One of those decides how often each other variable is missing."""
    rng, variable_count = np.random.default_rng(seed), model.network.variable_count
    codes = Sampler(model.network, model.cpds).sample_codes(row_count, rng).copy()
    causes = rng.choice(variable_count, max(1, variable_count // 6), replace=False)
    for variable in np.setdiff1d(range(variable_count), causes):
        cause = codes[:, rng.choice(causes)]
        rates = np.where(cause == np.bincount(cause).argmax(), 1, 1.5)
        codes[rng.random(row_count) < rates * missing_share / rates.mean(), variable] = MISSING_CODE
    return codes


def fit_cpds(model: streambn.Model, codes: Codes, prior: float | str, incomplete: str = "em") -> FloatArray:
    estimator = streambn.Estimator(model.network, prior, incomplete=incomplete)  # type: ignore[arg-type]
    estimator.add_events(codes)
    return estimator.get_model().cpds


def compare_with_pyagrum(name: str, row_count: int, missing_share: float, directory: Path) -> Agreement:
    """Both start from their own skipping estimate, and have a pseudo-count of 1, which makes the optimum unique."""
    import pyagrum

    model = streambn.load_model(name)
    network, codes = model.network, sample_incomplete_codes(model, row_count, missing_share)
    labels = [[*network.states[variable], "?"] for variable in network.variables]
    with (directory / "events.csv").open("w", newline="") as file:
        csv.writer(file).writerows([network.variables, *(map(list.__getitem__, labels, row) for row in codes.tolist())])
    model.save(directory / "network.bif")
    peer_network = pyagrum.loadBN(str(directory / "network.bif"))
    learner = pyagrum.BNLearner(str(directory / "events.csv"), peer_network, ["?"])
    learner.setNumberOfThreads(1)
    learner.useSmoothingPrior(1)
    learner.useEMWithDiffCriterion(1e-6, 0.0)
    start_time = time.process_time()
    learned = learner.learnParameters(peer_network.dag())
    iteration_seconds = (time.process_time() - start_time) / learner.EMnbrIterations()
    peer_cpds = [
        learned.cpt(variable).reorganize([variable, *reversed(network.parents[variable])]).toarray().ravel()
        for variable in network.variables
    ]
    return Agreement(float(abs(np.concatenate(peer_cpds) - fit_cpds(model, codes, 1)).max()), iteration_seconds)


def compare_sites_with_central_em(
    name: str, site_row_count: int, missing_share: float, batch_size: int, seed: int = 0
) -> Divergences:
    """Ten of the sites never observe one variable that has children, and do not declare that."""
    model = streambn.load_model(name)
    network, codes = model.network, sample_incomplete_codes(model, SITE_COUNT * site_row_count, missing_share, seed)
    streams = np.split(codes, SITE_COUNT)
    variables = select_imputable_variables(network, np.flatnonzero(codes.min(axis=0) >= 0).tolist())
    for stream, variable in zip(
        streams, np.random.default_rng(seed).choice(variables, PARTIAL_SITE_COUNT), strict=False
    ):
        stream[:, variable] = MISSING_CODE
    counts = np.zeros(network.cell_count, np.int64)
    for index, stream in enumerate(streams):
        counter = StreamCounter(network, ReadOptions(), seed=index)
        for start in range(0, site_row_count, batch_size):
            counts += counter.count_codes(stream[start : start + batch_size]).counts
    weights = compute_expected_counts(network, model.cpds, np.full((1, network.variable_count), MISSING_CODE)).counts
    estimates = (
        fit_cpds(model, codes, "auto"),
        compute_cpds(network, counts, compute_pseudo_counts(network, "auto")),
        fit_cpds(model, codes, "auto", "skip"),
    )
    return Divergences(*(float(weights @ np.log(np.maximum(model.cpds, 1e-300) / cpds)) for cpds in estimates))


def measure_rates(name: str, row_count: int, missing_share: float) -> dict[str, int]:
    """Return the rows per CPU second of `fit` and of a site's counting, from state codes."""
    model = streambn.load_model(name)
    network, codes = model.network, sample_incomplete_codes(model, row_count, missing_share)
    batches = np.array_split(codes, max(1, row_count // 10_000))
    jobs: dict[str, Callable[[], object]] = {
        "fit, skip": lambda: fit_cpds(model, codes, 0, "skip"),
        "fit, em": lambda: fit_cpds(model, codes, 0),
        "site, skip": lambda: list(map(BatchCounter(network).count_codes, batches)),
        "site, em": lambda: list(map(StreamCounter(network, ReadOptions()).count_codes, batches)),
    }
    fit_cpds(model, batches[0], 0, "skip")
    rates = {}
    for label, run_job in jobs.items():
        start_time = time.process_time()
        run_job()
        rates[label] = round(row_count / (time.process_time() - start_time))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["pyagrum", "sites", "speed"])
    parser.add_argument("network", nargs="?", default="alarm")
    parser.add_argument("--rows", type=int, default=2000, help="For sites, the rows of each.")
    parser.add_argument("--missing", type=float, action="append")
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for share in arguments.missing or [0.1, 0.3, 0.6]:
        workload = arguments.network, arguments.rows, share
        if arguments.job == "pyagrum":
            with tempfile.TemporaryDirectory() as directory:
                print(share, compare_with_pyagrum(*workload, Path(directory)), flush=True)
        elif arguments.job == "sites":
            divergences = compare_sites_with_central_em(*workload, arguments.batch_size, arguments.seed)
            print(share, divergences, f"ratio {divergences.sites / divergences.central:.2f}", flush=True)
        else:
            print(share, measure_rates(*workload), flush=True)


if __name__ == "__main__":
    main()
