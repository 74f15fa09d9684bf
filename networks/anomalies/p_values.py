"""P-values of scores, from a seeded reference sample of the model's events.

Half of the sample is drawn from CPDs mixed with noise, and importance weights undo that. The sample thus resolves
p-values far below 1 / its size. An incomplete event is compared with reference events that lack the same variables.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streambn.networks.cpds import get_row_layout
from streambn.networks.inference.cache import BoundedCache
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, FloatArray, IntArray, Network
from streambn.networks.sampling import Sampler

_MAX_REFERENCE_EVENTS = 2**16
_MAX_ENTRIES = 2**24
# For each equal part of the sample, the expected number of variables per event that get a uniformly random state.
_NOISE_LEVELS = (0, 0, 0.7, 4)
_MAX_NOISE_SHARE = 0.9
# Each pattern of missing values needs its own reference scores. A subsample of the first size gives the p-values down
# to the second number, and only smaller ones need the next stage.
_STAGES = ((1024, 0.1), (4096, 0.01), (16384, 0.0))
_MAX_CACHED_SCORES = 2**22


class _Sample(NamedTuple):
    codes: Codes
    weights: FloatArray


class _Distribution(NamedTuple):
    """Ascending scores, and the probability of at least each one."""

    scores: FloatArray
    tails: FloatArray

    def get_p_values(self, scores: FloatArray) -> FloatArray:
        return self.tails.take(self.scores.searchsorted(scores), mode="clip")


class PValueEstimator:
    """Estimates the share of a model's events that have at least a given score. `cpds` must be positive."""

    def __init__(self, network: Network, cpds: FloatArray, compute_scores: Callable[[Codes], FloatArray]) -> None:
        self._compute_scores = compute_scores
        codes, weights = _draw_reference_sample(network, cpds)
        scores = compute_scores(codes)
        order = scores.argsort(kind="stable")
        self._sample = _Sample(codes[order], weights[order])
        self._distribution = _create_distribution(scores, weights)
        self._distributions: BoundedCache[_Distribution] = BoundedCache(_MAX_CACHED_SCORES)

    def compute_p_values(self, codes: Codes, scores: FloatArray) -> FloatArray:
        """Return the p-value of each event in `codes`, given its score. A score of NaN gets any value."""
        p_values = self._distribution.get_p_values(scores)
        events = np.flatnonzero((codes.min(axis=1) == MISSING_CODE) & ~np.isnan(scores))
        max_p_value = 1.0
        for stage, (_, min_p_value) in enumerate(_STAGES):
            for distribution, group in self._group_events(codes, events, stage):
                p_values[group] = np.minimum(distribution.get_p_values(scores[group]), max_p_value)
            events, max_p_value = events[p_values[events] < min_p_value], min_p_value
        return p_values

    @cached_property
    def _subsamples(self) -> list[_Sample]:
        """A systematic subsample for each stage, which favours high scores."""
        codes, weights = self._sample
        shares = weights / self._distribution.tails**0.75
        shares /= shares.sum()
        subsamples = []
        for size, _ in _STAGES:
            indices, counts = np.unique(
                shares.cumsum().searchsorted((np.arange(size) + 0.5) / size), return_counts=True
            )
            subsamples.append(_Sample(codes[indices], counts * weights[indices] / shares[indices]))
        return subsamples

    def _group_events(self, codes: Codes, events: IntArray, stage: int) -> Iterator[tuple[_Distribution, IntArray]]:
        """Yield the reference distribution of each pattern of missing values among `events`, with its events."""
        if not len(events):
            return
        packed_rows = np.ascontiguousarray(np.packbits(codes[events] == MISSING_CODE, axis=1))
        patterns, indices = np.unique(packed_rows.view(f"V{packed_rows.shape[1]}").ravel(), return_inverse=True)
        groups = np.split(events[indices.argsort()], np.bincount(indices).cumsum()[:-1])
        uncached = []
        for pattern, group in zip(patterns.tolist(), groups, strict=True):
            if distribution := self._distributions.get_value((stage, pattern)):
                yield distribution, group
            else:
                uncached.append((pattern, group))
        sample = self._subsamples[stage]
        batch_size = max(1, _MAX_ENTRIES // sample.codes.size)
        for start in range(0, len(uncached), batch_size):
            batch = uncached[start : start + batch_size]
            is_missing = codes[[group[0] for _, group in batch], np.newaxis] == MISSING_CODE
            scores = self._compute_scores(np.concatenate(np.where(is_missing, MISSING_CODE, sample.codes)))
            for (pattern, group), pattern_scores in zip(batch, scores.reshape(len(batch), -1), strict=True):
                distribution = _create_distribution(pattern_scores, sample.weights)
                self._distributions.put_value((stage, pattern), distribution, len(pattern_scores))
                yield distribution, group


def _draw_reference_sample(network: Network, cpds: FloatArray) -> _Sample:
    lengths, rng = get_row_layout(network).lengths, np.random.default_rng(0)
    part_size = min(_MAX_REFERENCE_EVENTS, _MAX_ENTRIES // network.variable_count) // len(_NOISE_LEVELS)
    shares = [min(level / network.variable_count, _MAX_NOISE_SHARE) for level in _NOISE_LEVELS]
    proposals = {share: (1 - share) * cpds + share / lengths.repeat(lengths) for share in shares}
    codes = np.concatenate([Sampler(network, proposals[share]).sample_codes(part_size, rng) for share in shares])
    logs = {share: Scorer(network, proposal).compute_log_probabilities(codes) for share, proposal in proposals.items()}
    log_weights = logs[0] - np.logaddexp.reduce([logs[share] for share in shares])
    return _Sample(codes, np.maximum(np.exp(log_weights), np.finfo(np.float64).tiny))


def _create_distribution(scores: FloatArray, weights: FloatArray) -> _Distribution:
    order = scores.argsort(kind="stable")
    tails = weights[order][::-1].cumsum()[::-1]
    return _Distribution(scores[order], tails / tails[0])
