"""The public model: a network with its CPDs, queried by the names of variables and states."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streambn.answers import MostProbable
from streambn.count_files import is_count_file, load_counts
from streambn.errors import EventError, NetworkError, ParameterError
from streambn.limits import DEFAULT_ALERT_RATE
from streambn.networks.counting.code_columns import select_chunk_event_count, select_code_dtype
from streambn.networks.counts import Counts
from streambn.networks.cpds import get_cpd_rows, validate_cpds
from streambn.networks.formats.files import read_network_file, write_network_file
from streambn.networks.inference.conditions import parse_conditions
from streambn.networks.network import Codes, FloatArray, Network
from streambn.networks.pgmpy_adapter import convert_from_pgmpy, convert_to_pgmpy
from streambn.networks.sampling import Sampler
from streambn.queries import QueryEngine
from streambn.query_terms import Terms, list_variables
from streambn.tables.read_options import ReadOptions, collect_names

if TYPE_CHECKING:
    import pyarrow

    from streambn.events.inputs import InputEncoder
    from streambn.events.results import TableBuilder, Task
    from streambn.networks.evaluators import Evaluators

_MAX_CACHED_ENCODERS = 8


@dataclass(frozen=True, eq=False)
class Model:
    """An immutable Bayesian network with probabilities. `cpds` has one entry for each cell of `network`.

    `event_count` is the number of events that the CPDs were estimated from, if it is known. Smoothing depends on it.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> model = Model(network, [0.5, 0.5, 0.8, 0.2, 0.4, 0.6])
    >>> round(model.get_probability({"rain": "yes"}, given={"traffic": "heavy"}), 6)
    0.75
    """

    network: Network
    cpds: FloatArray = field(repr=False)
    event_count: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network):
            raise ParameterError(f"network must be a Network, not {type(self.network).__name__}.")
        if self.event_count is not None and not (
            isinstance(self.event_count, Real) and 0 <= self.event_count < math.inf
        ):
            raise ParameterError(f"`event_count=` must be None or a number of at least 0, not {self.event_count!r}.")
        object.__setattr__(self, "cpds", validate_cpds(self.network, self.cpds))

    @classmethod
    def _from_estimate(cls, network: Network, cpds: FloatArray, event_count: int) -> "Model":
        """Wrap a result of `compute_cpds`, which is valid and read-only by construction."""
        model = object.__new__(cls)
        model.__dict__.update(network=network, cpds=cpds, event_count=event_count)
        return model

    def __reduce__(self) -> tuple[type["Model"], tuple[Network, FloatArray, float | None]]:
        # The inference caches hold locks, which cannot be pickled.
        return Model, (self.network, self.cpds, self.event_count)

    def _repr_svg_(self) -> str | None:
        return self.network._repr_svg_()

    def get_probability(self, event: Mapping[str, object], given: Terms = None, do: Terms = None) -> float:
        """Return P(event | given), where `event` maps variables to states. Other variables are summed out.

        `given` maps a variable to its state, to a list of its possible states, or to a map from states to likelihoods.
        `do` sets variables by intervention, which is meaningful only if the arcs are causal. Raise `QueryError` if
        `given` has probability 0, and `LimitError` if the query is too large to answer exactly.
        """
        return math.exp(self.get_log_probability(event, given, do))

    def get_log_probability(self, event: Mapping[str, object], given: Terms = None, do: Terms = None) -> float:
        """Return ln P(event | given). It does not underflow, and is -inf only for an impossible event."""
        matcher, solver = self._engine.matcher, self._engine.solver
        if given is None and do is None and (codes := matcher.encode_exact_event(event)):
            return solver.elimination.compute_log_joint(self.cpds, codes)
        conditions = parse_conditions(matcher, given, do)
        return solver.compute_log_probability(self.cpds, matcher.encode_assignment(event), conditions)[0]

    def get_posterior(self, variable: str, given: Terms = None, do: Terms = None) -> dict[str, float]:
        """Return P(state | given) for each state of `variable`."""
        matcher, solver = self._engine.matcher, self._engine.solver
        target = matcher.match_variable(variable)
        log_posterior, _ = solver.compute_log_posterior(self.cpds, target, parse_conditions(matcher, given, do))
        return dict(zip(self.network.states[self.network.variables[target]], map(math.exp, log_posterior), strict=True))

    def get_marginals(
        self, given: Terms = None, do: Terms = None, *, variables: Iterable[str] | None = None
    ) -> dict[str, dict[str, float]]:
        """Return the posterior of each of `variables`, by default of every variable.

        >>> load_model("asia").get_marginals(given={"lung": "yes"})["either"]
        {'yes': 1.0, 'no': 0.0}
        """
        query = self._engine.parse_query(list_variables(variables), given, do)
        marginals, _ = self._engine.solver.compute_marginals(self.cpds, query.variables, query.conditions)
        names, states = map(self.network.variables.__getitem__, query.variables), self.network.states
        return {name: dict(zip(states[name], row, strict=True)) for name, row in zip(names, marginals, strict=True)}

    def get_most_probable(
        self, variables: Iterable[str] | None = None, given: Terms = None, do: Terms = None
    ) -> MostProbable:
        """Return the jointly most probable states of `variables`, by default of all that have no fixed state.

        >>> load_model("asia").get_most_probable(["lung", "bronc"], given={"dysp": "yes"}).assignment
        {'lung': 'no', 'bronc': 'yes'}
        """
        query = self._engine.parse_query(list_variables(variables), given, do, is_most_probable=True)
        codes, log_probability, _ = self._engine.solver.find_most_probable(self.cpds, query.variables, query.conditions)
        return MostProbable(self._engine.decode_assignment(codes), math.exp(log_probability), log_probability)

    def get_log_probabilities(
        self, events: object, *, unobserved: Iterable[str] = (), format: str | None = None, encoding: str = "utf-8"
    ) -> FloatArray:
        """Return ln P(event) for each event, with its missing variables summed out. An impossible event gets -inf.

        `events` and the options are those of `Estimator`, except that a dict may lack any key. Raise `EventError` for
        an invalid event.

        >>> load_model("asia").get_log_probabilities([{"smoke": "yes"}, {"lung": "yes", "either": "no"}]).round(3)
        array([-0.693,   -inf])
        """
        parts = self._iterate_codes(events, None, unobserved, format, encoding)
        log_probabilities = np.concatenate(
            [np.zeros(0), *map(self._evaluators.scorer.compute_log_probabilities, parts)]
        )
        _check_tractable(np.isnan(log_probabilities))
        return log_probabilities

    def detect_anomalies(
        self,
        events: object,
        alert_rate: float = DEFAULT_ALERT_RATE,
        *,
        reasons: int = 1,
        unobserved: Iterable[str] = (),
        format: str | None = None,
        encoding: str = "utf-8",
    ) -> "pyarrow.Table":
        """Return each event's `anomaly_score`, `p_value` and `is_anomaly`, and `reasons` variables that explain it.

        `p_value` is the share of the model's events that are at least as strange, and `is_anomaly` says that it is at
        most `alert_rate`. The other arguments are those of `get_log_probabilities`.

        >>> [row] = load_model("asia").detect_anomalies({"lung": "yes", "either": "no", "xray": "yes"}).to_pylist()
        >>> row["is_anomaly"], row["variable"], row["state"], row["expected_state"]
        (True, 'either', 'no', 'yes')
        """
        from streambn.events.results import DetectTask

        task = DetectTask(self.network, alert_rate, reasons)
        return self._build_table(task, self._iterate_codes(events, None, unobserved, format, encoding))

    def predict(
        self,
        events: object,
        target: str,
        *,
        unobserved: Iterable[str] = (),
        format: str | None = None,
        encoding: str = "utf-8",
    ) -> "pyarrow.Table":
        """Return the most probable state of `target` for each event, in the columns `prediction` and `probability`.

        The events' own values of `target` are ignored. The other arguments are those of `get_log_probabilities`.

        >>> load_model("asia").predict({"lung": "yes"}, "either")["prediction"].to_pylist()
        ['yes']
        """
        from streambn.events.results import PredictTask

        variable = self._engine.matcher.match_variable(target)
        parts = self._iterate_codes(events, variable, unobserved, format, encoding)
        return self._build_table(PredictTask(self.network, variable), parts)

    def predict_probabilities(
        self,
        events: object,
        target: str,
        *,
        unobserved: Iterable[str] = (),
        format: str | None = None,
        encoding: str = "utf-8",
    ) -> "pyarrow.Table":
        """Like `predict`, but return a column for each state of `target`, named after it, with its probability.

        >>> load_model("asia").predict_probabilities({"smoke": "yes"}, "lung").column_names
        ['yes', 'no']
        """
        from streambn.events.results import PosteriorTask

        variable = self._engine.matcher.match_variable(target)
        parts = self._iterate_codes(events, variable, unobserved, format, encoding)
        return self._build_table(PosteriorTask(self.network, variable), parts)

    def impute(
        self, events: object, *, unobserved: Iterable[str] = (), format: str | None = None, encoding: str = "utf-8"
    ) -> "pyarrow.Table":
        """Return the events like `sample_events`, with each one's jointly most probable states for its missing values.

        The arguments are those of `get_log_probabilities`.

        >>> load_model("asia").impute({"lung": "yes"})["either"].to_pylist()
        ['yes']
        """
        parts = map(
            self._evaluators.scorer.impute_codes, self._iterate_codes(events, None, unobserved, format, encoding)
        )
        codes = np.concatenate([np.zeros((0, self.network.variable_count), select_code_dtype(self.network)), *parts])
        _check_tractable(codes.min(axis=1) < 0)
        return self._table_builder.build_table(codes)

    def get_cpd(self, variable: str) -> FloatArray:
        """Return a read-only table with a row per state and a column per parent configuration.

        The last parent varies fastest, as in pgmpy's `TabularCPD.get_values`.
        """
        return get_cpd_rows(self.network, self.cpds, self._engine.matcher.match_variable(variable)).T

    def sample_events(self, event_count: int, seed: int | None = None) -> "pyarrow.Table":
        """Return `event_count` independent events, as a table with a dictionary column for each variable."""
        import pyarrow

        tables = list(self.sample_event_batches(event_count, seed))
        return tables[0] if len(tables) == 1 else pyarrow.concat_tables(tables)

    def sample_event_batches(self, event_count: int, seed: int | None = None) -> Iterator["pyarrow.Table"]:
        """Yield the events of `sample_events` as one or more tables, in memory that `event_count` does not affect."""
        _check_natural_number(event_count, "event_count")
        if seed is not None:
            _check_natural_number(seed, "seed")
        return self._generate_tables(event_count, np.random.default_rng(seed))

    def to_pgmpy(self, like: Any = None) -> Any:
        """Return an equivalent pgmpy `DiscreteBayesianNetwork`. This needs the `pgmpy` extra.

        Names are strings. Pass the original pgmpy model as `like` to get back its integers and Booleans.
        """
        return convert_to_pgmpy(self.network, self.cpds, like)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a network file. The extension of `path` selects the format."""
        write_network_file(path, self.network, self.cpds)

    @cached_property
    def _engine(self) -> QueryEngine:
        return QueryEngine(self.network)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.network, self.cpds)

    @cached_property
    def _table_builder(self) -> "TableBuilder":
        from streambn.events.results import TableBuilder

        return TableBuilder(self.network)

    @cached_property
    def _evaluators(self) -> "Evaluators":
        from streambn.networks.evaluators import Evaluators

        return Evaluators(self.network, self.cpds, self.event_count)

    @cached_property
    def _get_input_encoder(self) -> Callable[[ReadOptions, int | None], "InputEncoder"]:
        from streambn.events.encoder import EventEncoder
        from streambn.events.inputs import InputEncoder

        network = self.network

        @lru_cache(_MAX_CACHED_ENCODERS)
        def create_input_encoder(options: ReadOptions, target: int | None) -> InputEncoder:
            return InputEncoder(EventEncoder(network, options.unobserved, target), options, allows_absent_keys=True)

        return create_input_encoder

    def _iterate_codes(
        self, events: object, target: int | None, unobserved: Iterable[str], format: str | None, encoding: str
    ) -> Iterable[Codes]:
        options = ReadOptions(format, encoding, collect_names(unobserved))
        return self._get_input_encoder(options, target).iterate_codes(events)

    def _build_table(self, task: "Task", parts: Iterable[Codes]) -> "pyarrow.Table":
        import pyarrow

        results = [task.evaluate_codes(self._evaluators, codes) for codes in parts]
        results = results or [
            task.evaluate_codes(self._evaluators, np.zeros((0, self.network.variable_count), np.int8))
        ]
        columns = [np.concatenate(chunks) for chunks in zip(*results, strict=True)]
        _check_tractable(np.isnan(columns[0]))
        return pyarrow.Table.from_arrays(task.create_arrays(columns), names=list(task.names))

    def _generate_tables(self, event_count: int, rng: np.random.Generator) -> Iterator["pyarrow.Table"]:
        batch_size = select_chunk_event_count(self.network)
        for start in range(0, max(event_count, 1), batch_size):
            yield self._table_builder.build_table(self._sampler.sample_codes(min(batch_size, event_count - start), rng))


def load_model(source: object) -> Model:
    """Return the model of a bundled network's name, a network or count file's path, `Counts`, or a pgmpy model.

    >>> round(load_model("asia").get_probability({"smoke": "yes", "lung": "yes"}), 6)
    0.05
    """
    if counts := read_source_counts(source):
        return Model(counts.network, counts.compute_cpds(), counts.event_count)
    network, cpds = read_network_source(source)
    if cpds is None:
        raise NetworkError(f"{source} has a structure but no CPDs. Learn them from events with `streambn fit`.")
    return source if isinstance(source, Model) else Model(network, cpds)


def load_network(source: object) -> Network:
    """Like `load_model`, but return the structure alone, so a file needs no CPDs."""
    return read_network_source(source)[0]


def read_network_source(source: object) -> tuple[Network, FloatArray | None]:
    """Return the structure of a `Network`, a `Model` or any source of `load_model`, and its CPDs if it has any."""
    if isinstance(source, Network):
        return source, None
    if isinstance(source, Model):
        return source.network, source.cpds
    if counts := read_source_counts(source):
        return counts.network, counts.compute_cpds()
    if isinstance(source, str | os.PathLike):
        return read_network_file(source)
    if any(base.__module__.startswith("pgmpy.") for base in type(source).__mro__):
        return convert_from_pgmpy(source)
    raise ParameterError(f"source must be a network's name, a path or a pgmpy model, not {type(source).__name__}.")


def read_source_counts(source: object) -> Counts | None:
    """Return the counts of `Counts` or of a count file's path, and None for any other source of `load_model`."""
    if isinstance(source, str | os.PathLike) and is_count_file(source):
        return load_counts(source)
    return source if isinstance(source, Counts) else None


def _check_tractable(is_intractable: NDArray[np.bool_]) -> None:
    """Raise `EventError` for the first event whose missing variables are past the limit of exact inference."""
    if is_intractable.any():
        from streambn.events.encoder import INTRACTABLE_EVENT_REASON

        raise EventError(f"Row {is_intractable.argmax()}: {INTRACTABLE_EVENT_REASON}")


def _check_natural_number(value: object, parameter: str) -> None:
    if not isinstance(value, Integral) or value < 0:
        raise ParameterError(f"{parameter} must be an integer of at least 0, not {value!r}.")
