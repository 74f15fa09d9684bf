"""Scikit-learn estimators that take raw tables, with text, timestamps and missing values. They need `learners`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambn.errors import ParameterError
from streambn.estimator import Estimator
from streambn.events.results import validate_alert_rate
from streambn.extras import import_extra
from streambn.limits import DEFAULT_ALERT_RATE
from streambn.model import Model
from streambn.network_learning.learning import learn_network
from streambn.network_learning.learning_options import DEFAULT_BINS, DEFAULT_MAX_STATES
from streambn.networks.network import FloatArray, Network
from streambn.networks.smoothing import smooth_cpds
from streambn.tables.in_memory import is_arrow_stream, is_pandas
from streambn.tables.read_options import collect_names
from streambn.tables.values import fold_name, format_token

if not TYPE_CHECKING:
    import_extra("sklearn", "learners")

from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data


class _NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    """The first batch gives the network, and every batch adds to its counts."""

    def __init__(
        self,
        *,
        structure: str | None = None,
        max_parents: int | None = None,
        bins: int = DEFAULT_BINS,
        max_states: int = DEFAULT_MAX_STATES,
        categorical: Sequence[str] = (),
        timezone: str | None = None,
    ) -> None:
        self.structure = structure
        self.max_parents = max_parents
        self.bins = bins
        self.max_states = max_states
        self.categorical = categorical
        self.timezone = timezone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _convert_features(self, features: Any, *, is_first: bool = False) -> Any:
        """Return a pandas or Arrow table with the first batch's column names, which are x0, x1, ... for an array."""
        is_table = is_pandas(features, "DataFrame") or is_arrow_stream(features)
        if is_table and not is_pandas(features, "DataFrame"):
            features = pa.table(features)
        features = validate_data(
            self, features, reset=is_first, skip_check_array=is_table, dtype=None, ensure_all_finite=False
        )
        names = list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))
        if is_pandas(features, "DataFrame"):
            return features.set_axis(names, axis=1)
        if is_table:
            return features.rename_columns(names)
        if features.dtype.kind == "O":
            return pa.table([[None if v is None else format_token(v) for v in column] for column in features.T], names)
        return pa.table(list(features.T), names)

    def _learn_network(self, table: Any, **options: Any) -> Network:
        names = "structure", "max_parents", "bins", "max_states", "categorical", "timezone"
        return learn_network(table, **{name: getattr(self, name) for name in names} | options)


class BayesianNetworkClassifier(ClassifierMixin, _NetworkEstimator):  # type: ignore[misc]
    """Predicts a class from the other variables of a learned network. The parameters are those of `learn_network`.

    Attributes:
        model_: The smoothed `Model`.
        target_: The name of the class variable, whose states are the indices of `classes_`.
    """

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Learn the network and its CPDs."""
        return self._add_batch(X, y, None, is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:  # noqa: N803
        """Add events. The first call learns the network, and needs `classes` if `y` lacks some of them."""
        return self._add_batch(X, y, classes, is_first=not self.__sklearn_is_fitted__())

    def predict_proba(self, X: Any) -> FloatArray:  # noqa: N803
        """Return a row for each event, with the probability of each of `classes_`."""
        check_is_fitted(self)
        table = self.model_.predict_probabilities(self._convert_features(X), self.target_)
        return np.column_stack([column.to_numpy() for column in table.columns])

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Return each event's most probable class."""
        indices = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[indices]
        return labels

    def _add_batch(self, features: Any, labels: Any, classes: Any, *, is_first: bool) -> Self:
        table = self._convert_features(features, is_first=is_first)
        labels = column_or_1d(labels, warn=True)
        check_classification_targets(labels)
        check_consistent_length(table, labels)
        if is_first:
            self.classes_: NDArray[Any] = np.unique(labels if classes is None else classes)
            self.target_ = "class"
            while self.target_ in map(fold_name, getattr(self, "feature_names_in_", ())):
                self.target_ += "_"
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ParameterError(f"`classes=` must be those of the first call, {self.classes_.tolist()}.")
        if len(unknown_labels := np.setdiff1d(labels, self.classes_)):
            raise ParameterError(f"y has {unknown_labels.tolist()}, which `classes=` of the first call did not list.")
        indices = self.classes_.searchsorted(labels)
        if is_pandas(table, "DataFrame"):
            table = table.assign(**{self.target_: indices})
        else:
            table = table.append_column(self.target_, pa.array(indices))
        if is_first:
            categorical = [*collect_names(self.categorical), self.target_]
            draft = self._learn_network(table, target=self.target_, categorical=categorical)
            states = draft.states | {self.target_: list(map(str, range(len(self.classes_))))}
            settings = {name: value for name, value in draft.settings.items() if name != self.target_}
            self._estimator = Estimator(Network(states, draft.parents, settings=settings))
        self._estimator.add_events(table)
        model = self._estimator.get_model()
        smoothed = smooth_cpds(model.network, model.cpds, model.event_count)
        self.model_ = Model(model.network, smoothed.cpds, model.event_count)
        return self


class AnomalyDetector(OutlierMixin, _NetworkEstimator):  # type: ignore[misc]
    """Flags events whose p-value is at most `alert_rate`. The other parameters are those of `learn_network`.

    Attributes:
        model_: The `Model`.
        offset_: The threshold of `score_samples`, which is the log of `alert_rate`.
    """

    def __init__(
        self,
        alert_rate: float = DEFAULT_ALERT_RATE,
        *,
        structure: str | None = None,
        max_parents: int | None = None,
        bins: int = DEFAULT_BINS,
        max_states: int = DEFAULT_MAX_STATES,
        categorical: Sequence[str] = (),
        timezone: str | None = None,
    ) -> None:
        super().__init__(
            structure=structure,
            max_parents=max_parents,
            bins=bins,
            max_states=max_states,
            categorical=categorical,
            timezone=timezone,
        )
        self.alert_rate = alert_rate

    @property
    def offset_(self) -> float:
        check_is_fitted(self)
        return float(np.log(self.alert_rate))

    def fit(self, X: Any, y: object = None) -> Self:  # noqa: N803
        """Learn the network and its CPDs. `y` is ignored."""
        return self._add_batch(X, is_first=True)

    def partial_fit(self, X: Any, y: object = None) -> Self:  # noqa: N803
        """Add events. The first call learns the network."""
        return self._add_batch(X, is_first=not self.__sklearn_is_fitted__())

    def detect_anomalies(self, X: Any, reasons: int = 1) -> pa.Table:  # noqa: N803
        """Return the table of `Model.detect_anomalies`."""
        check_is_fitted(self)
        return self.model_.detect_anomalies(self._convert_features(X), self.alert_rate, reasons=reasons)

    def score_samples(self, X: Any) -> FloatArray:  # noqa: N803
        """Return the log of each event's p-value, so that lower is stranger."""
        log_p_values: FloatArray = np.log(self.detect_anomalies(X, reasons=0)["p_value"].to_numpy())
        return log_p_values

    def decision_function(self, X: Any) -> FloatArray:  # noqa: N803
        """Return `score_samples` less `offset_`, which is at most 0 for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Return -1 for each anomaly, and 1 for any other event."""
        return np.where(self.detect_anomalies(X, reasons=0)["is_anomaly"].to_numpy(), -1, 1)

    def _add_batch(self, features: Any, *, is_first: bool) -> Self:
        validate_alert_rate(self.alert_rate)
        table = self._convert_features(features, is_first=is_first)
        if is_first:
            self._estimator = Estimator(self._learn_network(table))
        self._estimator.add_events(table)
        self.model_ = self._estimator.get_model()
        return self
