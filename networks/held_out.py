"""How well smoothed CPDs predict events that were not counted, beside the same marginals without arcs."""

from dataclasses import dataclass

import numpy as np

from streambn.networks.counting.cell_indices import get_cell_indexer
from streambn.networks.counting.code_columns import iterate_column_chunks
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import MISSING_CODE, Codes, Network
from streambn.networks.smoothing import SmoothedCpds

_MAX_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class Fit:
    """The mean log-probability of `event_count` events, and the same without arcs. A mean of no events is None."""

    event_count: int
    log_probability: float | None
    baseline_log_probability: float | None


@dataclass(frozen=True)
class TargetFit:
    """Predictions for the events that have the target. The baseline is its marginal, whose mode is `majority_state`."""

    variable: str
    event_count: int
    accuracy: float | None
    log_loss: float | None
    majority_state: str
    baseline_accuracy: float | None
    baseline_log_loss: float | None


@dataclass(frozen=True)
class Evaluation(Fit):
    """`variables` has the fit of each CPD to the events with its whole family."""

    variables: dict[str, Fit]
    target: TargetFit | None


class HeldOutTotals:
    """Sums over events. Those whose missing variables are too many to sum out only add to `intractable_count`."""

    def __init__(self, network: Network, smoothed: SmoothedCpds, target: int | None) -> None:
        self.intractable_count = 0
        self._network, self._target = network, target
        self._scorer = Scorer(network, smoothed.cpds)
        self._log_cpds = np.log(smoothed.cpds)
        # The last entry is that of `MISSING_CODE`.
        self._log_marginals = [np.append(np.log(marginal), 0) for marginal in smoothed.marginals]
        # An event count, followed by the sums that it divides.
        self._event_sums, self._target_sums = np.zeros(3), np.zeros(5)
        self._variable_sums = np.zeros((3, network.variable_count))

    def add_codes(self, codes: Codes) -> None:
        log_probabilities = self._scorer.compute_log_probabilities(codes)
        is_tractable = ~np.isnan(log_probabilities)
        self.intractable_count += int((~is_tractable).sum())
        codes = codes[is_tractable]
        self._event_sums[:2] += len(codes), log_probabilities[is_tractable].sum()
        for columns in iterate_column_chunks(self._network, codes, _MAX_CHUNK_ENTRIES):
            cells = get_cell_indexer(self._network).compute_cells(columns)
            baselines = np.array(list(map(np.take, self._log_marginals, columns)))
            self._event_sums[2] += baselines.sum()
            terms = cells >= 0, self._log_cpds.take(cells, mode="clip"), baselines
            self._variable_sums += [values.sum(axis=1, where=terms[0]) for values in terms]
        if self._target is not None:
            self._add_predictions(codes, self._target)

    def get_evaluation(self) -> Evaluation:
        network, target_fit = self._network, None
        if self._target is not None:
            name = network.variables[self._target]
            event_count, (accuracy, log_loss, *baselines) = _compute_means(self._target_sums.tolist())
            state = network.states[name][self._log_marginals[self._target][:-1].argmax()]
            target_fit = TargetFit(name, event_count, accuracy, log_loss, state, *baselines)
        variable_means = map(_compute_means, self._variable_sums.T.tolist())
        fits = {
            name: Fit(count, *means) for name, (count, means) in zip(network.variables, variable_means, strict=True)
        }
        event_count, (mean, baseline_mean) = _compute_means(self._event_sums.tolist())
        return Evaluation(event_count, mean, baseline_mean, fits, target_fit)

    def _add_predictions(self, codes: Codes, target: int) -> None:
        name, log_marginal = self._network.variables[target], self._log_marginals[target][:-1]
        is_labelled = codes[:, target] != MISSING_CODE
        if (settings := self._network.settings.get(name)) and settings.missing is not None:
            is_labelled &= codes[:, target] != self._network.states[name].index(settings.missing)
        remaining_labels = codes[is_labelled, target]
        for posteriors in self._scorer.iterate_posteriors(codes[is_labelled], target):
            labels, remaining_labels = np.split(remaining_labels, [posteriors.shape[1]])
            probabilities = np.maximum(posteriors[labels, np.arange(len(labels))], np.finfo(np.float64).tiny)
            terms = [np.ones(len(labels)), posteriors.argmax(axis=0) == labels, -np.log(probabilities)]
            terms += [labels == log_marginal.argmax(), -log_marginal[labels]]
            self._target_sums += np.sum(terms, axis=1, where=~np.isnan(probabilities))
            self.intractable_count += int(np.isnan(probabilities).sum())


def _compute_means(sums: list[float]) -> tuple[int, list[float | None]]:
    event_count, *totals = sums
    return int(event_count), [total / event_count if event_count else None for total in totals]
