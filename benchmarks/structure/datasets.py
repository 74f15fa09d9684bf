"""Training and test events as state codes, and their likelihood under a structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import streambn
from benchmarks.peers import find_network
from streambn.networks.sampling import Sampler
from streambn.networks.states import NameMatcher

FOLD_COUNT = 5
MIN_SINGLE_FOLD_ROWS = 2000
SAMPLED_TEST_COUNT = 20_000


@dataclass
class Dataset:
    state_counts: Sequence[int]
    training_codes: np.ndarray
    test_codes: np.ndarray

    def compute_log_likelihood(self, parents: Sequence[Sequence[int]]) -> float:
        """Return the mean over the test events, with the prior "auto". A peer's CPDs may be too large to store."""
        codes, training_count = np.concatenate([self.training_codes, self.test_codes]), len(self.training_codes)

        def count_matches(indices: np.ndarray) -> np.ndarray:
            return np.bincount(indices[:training_count], minlength=len(codes))[indices[training_count:]]

        total = 0.0
        for child, state_count in enumerate(self.state_counts):
            rows = cells = np.zeros(len(codes), np.int64)
            for member in (*parents[child], child):
                rows, cells = cells, pd.factorize(cells * self.state_counts[member] + codes[:, member])[0]
            total += np.log((count_matches(cells) + 1 / state_count) / (count_matches(rows) + 1)).mean()
        return total


def split_table(path: Path) -> list[Dataset]:
    """Shuffle a CSV file and hold out its last fifth. In a small table, each fifth is held out in turn."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
    training_count = round(len(frame) * (1 - 1 / FOLD_COUNT))
    shifts = np.arange(FOLD_COUNT if len(frame) < MIN_SINGLE_FOLD_ROWS else 1) * (len(frame) - training_count)
    return [encode_table(frame.take(np.roll(np.arange(len(frame)), shift)), training_count) for shift in shifts]


def encode_table(frame: pd.DataFrame, training_count: int) -> Dataset:
    """Use the states and bins of a draft of the training rows."""
    network = streambn.learn_network(frame[:training_count], structure="chow-liu")
    matchers = NameMatcher(network).state_matchers
    codes = np.column_stack([frame[matcher.variable].map(matcher.match_token) for matcher in matchers])
    # A gap in a column whose training rows have none counts as the state for other values.
    codes = np.where(codes < 0, np.array(network.state_counts) - 1, codes)
    return Dataset(network.state_counts, codes[:training_count], codes[training_count:])


def sample_network(name: str, training_count: int) -> Dataset:
    model = streambn.load_model(find_network(name))
    sampler = Sampler(model.network, model.cpds)
    codes = sampler.sample_codes(training_count + SAMPLED_TEST_COUNT, np.random.default_rng(0))
    return Dataset(model.network.state_counts, codes[:training_count], codes[training_count:])
