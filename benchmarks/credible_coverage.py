"""Measure how often a coordinator's 95% credible intervals hold the true probability.

Run `python -m benchmarks.credible_coverage [NETWORK...] [--scenario NAME] [--trials N]`. In each trial, four open sites
report a new stream to the production state machines, with the default epsilon and no prior. New random queries are
asked at each stream length. A query is left out if its true value is 0 or 1, or if its evidence has not been seen.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

import streambn
from streambn.answers import Answer
from streambn.coordinator.settings import Settings
from streambn.errors import LimitError, QueryError
from streambn.events.em.streaming import StreamCounter
from streambn.networks.network import MISSING_CODE
from streambn.networks.sampling import Sampler
from streambn.queries import ModelView, QueryEngine
from streambn.simulation.cluster import Cluster
from streambn.tables.read_options import ReadOptions

SCENARIOS = ("plain", "rare-evidence", "missing", "imputed", "half-life")
QUERY_KINDS = ("marginal", "conditional", "pair", "intervention", "joint")
SITE_NAMES = ("a", "b", "c", "d")
REPORTS_PER_LENGTH = 40
MISSING_SHARE = 0.2
# Under a half-life there is a tick after every second report, so each stream length lasts five half-lives.
REPORTS_PER_TICK = 2
# Evidence is rare if at most this many events are expected to match it.
MAX_RARE_MATCHES = 30

Terms = tuple[dict[str, str], dict[str, str], dict[str, str]]


class Experiment:
    def __init__(self, name: str, scenario: str, seed: int) -> None:
        self.truth, self.scenario, self.rng = streambn.load_model(name), scenario, np.random.default_rng(seed)
        self.network = network = self.truth.network
        self.engine, self.sampler = QueryEngine(network), Sampler(network, self.truth.cpds)

    def iterate_views(self, lengths: list[int]) -> Iterator[ModelView]:
        """Report one stream, and yield the coordinator's view at each of `lengths`."""
        settings = Settings(self.network, half_life=4 if self.scenario == "half-life" else None)
        cluster = Cluster(settings, int(self.rng.integers(2**32)))
        options = ReadOptions(incomplete="em" if self.scenario == "imputed" else "skip")
        counters = {}
        for name in SITE_NAMES:
            cluster.open_site(name)
            seed = int(self.rng.integers(2**32)) if self.scenario == "imputed" else 0
            counters[name] = StreamCounter(self.network, options, seed=seed)
        for added_count in np.diff([0, *lengths]):
            for index, name in enumerate(islice(cycle(SITE_NAMES), REPORTS_PER_LENGTH)):
                if settings.half_life and index % REPORTS_PER_TICK == 0:
                    cluster.run_tick()
                codes = self.sampler.sample_codes(added_count // REPORTS_PER_LENGTH, self.rng)
                if self.scenario in ("missing", "imputed"):
                    codes[self.rng.random(codes.shape, np.float32) < MISSING_SHARE] = MISSING_CODE
                batch = counters[name].count_codes(codes)
                cluster.add_counts(name, batch.counts, len(codes), batch.imputed_totals)
            yield cluster.coordinator.views.get_view(0)

    def draw_terms(self, kind: str, event_count: int) -> Terms:
        """Return an event of uniformly drawn states, with conditions from a sampled event. A joint is sampled too."""
        codes = self.sampler.sample_codes(1, self.rng)[0].tolist()
        sample = self.engine.decode_assignment(dict(enumerate(codes)))
        if kind == "joint":
            return sample, {}, {}
        names = self.rng.permutation(self.network.variables).tolist()
        event = {name: self.draw_state(name) for name in names[: 2 if kind == "pair" else 1]}
        if self.scenario == "rare-evidence":
            given: dict[str, str] = {}
            while names[1:] and self.truth.get_probability(given) * event_count > MAX_RARE_MATCHES:
                name = names.pop()
                given[name] = self.draw_state(name)
            return event, given, {}
        conditions = {name: sample[name] for name in names[2 : 2 + self.rng.integers(1, 4)]}
        return event, conditions if kind == "conditional" else {}, conditions if kind == "intervention" else {}

    def draw_state(self, name: str) -> str:
        return str(self.rng.choice(self.network.states[name]))

    def check_coverage(self, kind: str, view: ModelView, event_count: int) -> bool | None:
        """Return whether the interval of a new query holds its true value, or None if the query is left out."""
        terms = self.draw_terms(kind, event_count)
        try:
            probability = self.truth.get_probability(*terms)
            answer = self.engine.answer_query(self.engine.parse_query(*terms), view)
        except (QueryError, LimitError):
            return None
        assert isinstance(answer, Answer)
        if probability == 0 or math.isclose(probability, 1, rel_tol=1e-12) or answer.credible_lower is None:
            return None
        return answer.credible_lower <= probability <= answer.credible_upper


def run_benchmark(name: str, arguments: argparse.Namespace) -> None:
    experiment = Experiment(name, arguments.scenario, arguments.seed)
    lengths = [10**exponent for exponent in range(3, len(str(arguments.max_events)))]
    kinds = ["conditional"] if arguments.scenario == "rare-evidence" else QUERY_KINDS
    outcomes = defaultdict(list)
    for _ in range(arguments.trials):
        for length, view in zip(lengths, experiment.iterate_views(lengths), strict=True):
            for kind in islice(cycle(kinds), arguments.queries):
                if (is_covered := experiment.check_coverage(kind, view, length)) is not None:
                    for group in f"{length:,}", kind, "all":
                        outcomes[group].append(is_covered)
    groups = [*(f"{length:,}" for length in lengths), *kinds, "all"]
    shares = (f"{group}: {np.mean(outcomes[group]):.1%}" for group in groups)
    print(f"{name:8}", *shares, f"of {len(outcomes['all']):,}", sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["asia", "cancer", "alarm", "hepar2"])
    parser.add_argument("--scenario", choices=SCENARIOS, default="plain")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--queries", type=int, default=15, help="per trial and stream length")
    parser.add_argument("--max-events", type=int, default=10**6)
    parser.add_argument("--seed", type=int, default=15)
    parsed_arguments = parser.parse_args()
    for network_name in parsed_arguments.networks:
        run_benchmark(network_name, parsed_arguments)
