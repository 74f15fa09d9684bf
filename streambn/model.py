"""The public model: a network with its CPDs, queried by the names of variables and states."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from streambn.errors import EventError, NetworkError, ParameterError
from streambn.networks.counting.code_columns import select_chunk_event_count
from streambn.networks.cpds import get_cpd_rows, validate_cpds
from streambn.networks.formats.files import read_network_file, write_network_file
from streambn.networks.inference.elimination import InferenceEngine
from streambn.networks.network import Codes, FloatArray, Network
from streambn.networks.pgmpy_adapter import convert_from_pgmpy, convert_to_pgmpy
from streambn.networks.sampling import Sampler
from streambn.networks.states import NameMatcher
from streambn.tables.read_options import ReadOptions, collect_names

if TYPE_CHECKING:
    import pyarrow

    from streambn.events.inputs import InputEncoder
    from streambn.events.results import TableBuilder
    from streambn.networks.inference.scoring import Scorer

_MAX_CACHED_ENCODERS = 8


@dataclass(frozen=True, eq=False)
class Model:
    """An immutable Bayesian network with probabilities. `cpds` has one entry for each cell of `network`.

    >>> network = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])
    >>> model = Model(network, [0.5, 0.5, 0.8, 0.2, 0.4, 0.6])
    >>> round(model.get_probability({"rain": "yes"}, given={"traffic": "heavy"}), 6)
    0.75
    """

    network: Network
    cpds: FloatArray = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network):
            raise ParameterError(f"network must be a Network, not {type(self.network).__name__}.")
        object.__setattr__(self, "cpds", validate_cpds(self.network, self.cpds))

    @classmethod
    def _from_estimate(cls, network: Network, cpds: FloatArray) -> "Model":
        """Wrap a result of `compute_cpds`, which is valid and read-only by construction."""
        model = object.__new__(cls)
        model.__dict__.update(network=network, cpds=cpds)
        return model

    def __reduce__(self) -> tuple[type["Model"], tuple[Network, FloatArray]]:
        # The inference caches hold locks, which cannot be pickled.
        return Model, (self.network, self.cpds)

    def get_probability(self, event: Mapping[str, object], given: Mapping[str, object] | None = None) -> float:
        """Return P(event | given), where both map variables to states. Other variables are summed out.

        Raise `QueryError` if `given` has probability 0, and `LimitError` if the query is too large to answer exactly.
        """
        return math.exp(self.get_log_probability(event, given))

    def get_log_probability(self, event: Mapping[str, object], given: Mapping[str, object] | None = None) -> float:
        """Return ln P(event | given). It does not underflow, and is -inf only for an impossible event."""
        if given is None and (codes := self._matcher.encode_exact_event(event)):
            return self._engine.compute_log_joint(self.cpds, codes)
        evidence = self._encode_evidence(given)
        return self._engine.compute_log_probability(self.cpds, self._matcher.encode_assignment(event), evidence)[0]

    def get_posterior(self, variable: str, given: Mapping[str, object] | None = None) -> dict[str, float]:
        """Return P(state | given) for each state of `variable`."""
        target = self._matcher.match_variable(variable)
        log_posterior, _ = self._engine.compute_log_posterior(self.cpds, target, self._encode_evidence(given))
        states = self.network.states[self.network.variables[target]]
        return dict(zip(states, np.exp(log_posterior).tolist(), strict=True))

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
        return _join_results(map(self._scorer.compute_log_probabilities, parts))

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
        import pyarrow

        from streambn.events.results import PredictTask

        variable = self._matcher.match_variable(target)
        task = PredictTask(self.network, variable)
        parts = self._iterate_codes(events, variable, unobserved, format, encoding)
        results = [task.evaluate_codes(self._scorer, codes) for codes in parts]
        probabilities = _join_results(probabilities for probabilities, _ in results)
        states = np.concatenate([np.zeros(0, np.int64), *(states for _, states in results)])
        return pyarrow.Table.from_arrays(task.create_arrays(probabilities, states), names=list(task.names))

    def get_cpd(self, variable: str) -> FloatArray:
        """Return a read-only table with a row per state and a column per parent configuration.

        The last parent varies fastest, as in pgmpy's `TabularCPD.get_values`.
        """
        return get_cpd_rows(self.network, self.cpds, self._matcher.match_variable(variable)).T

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
    def _matcher(self) -> NameMatcher:
        return NameMatcher(self.network)

    @cached_property
    def _engine(self) -> InferenceEngine:
        return InferenceEngine(self.network)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.network, self.cpds)

    @cached_property
    def _table_builder(self) -> "TableBuilder":
        from streambn.events.results import TableBuilder

        return TableBuilder(self.network)

    @cached_property
    def _scorer(self) -> "Scorer":
        from streambn.networks.inference.scoring import Scorer

        return Scorer(self.network, self.cpds)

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

    def _encode_evidence(self, given: Mapping[str, object] | None) -> dict[int, int]:
        return {} if given is None else self._matcher.encode_assignment(given)

    def _generate_tables(self, event_count: int, rng: np.random.Generator) -> Iterator["pyarrow.Table"]:
        batch_size = select_chunk_event_count(self.network)
        for start in range(0, max(event_count, 1), batch_size):
            yield self._table_builder.build_table(self._sampler.sample_codes(min(batch_size, event_count - start), rng))


def load_model(source: object) -> Model:
    """Return the model of a bundled network's name, a network file's path, or a pgmpy `DiscreteBayesianNetwork`.

    >>> round(load_model("asia").get_probability({"smoke": "yes", "lung": "yes"}), 6)
    0.05
    """
    network, cpds = read_network_source(source)
    if cpds is None:
        raise NetworkError(f"{source} has a structure but no CPDs. Learn them from events with `streambn fit`.")
    return Model(network, cpds)


def load_network(source: object) -> Network:
    """Like `load_model`, but return the structure alone, so a file needs no CPDs."""
    return read_network_source(source)[0]


def read_network_source(source: object) -> tuple[Network, FloatArray | None]:
    """Return the structure of a `Network`, a `Model` or any source of `load_model`, and its CPDs if it has any."""
    if isinstance(source, Network):
        return source, None
    if isinstance(source, Model):
        return source.network, source.cpds
    if isinstance(source, str | os.PathLike):
        return read_network_file(source)
    if any(base.__module__.startswith("pgmpy.") for base in type(source).__mro__):
        return convert_from_pgmpy(source)
    raise ParameterError(f"source must be a network's name, a path or a pgmpy model, not {type(source).__name__}.")


def _join_results(parts: Iterable[FloatArray]) -> FloatArray:
    """Concatenate a scorer's results. Raise `EventError` for an event that it marked with NaN."""
    values = np.concatenate([np.zeros(0), *parts])
    if (is_intractable := np.isnan(values)).any():
        from streambn.events.encoder import INTRACTABLE_EVENT_REASON

        raise EventError(f"Row {is_intractable.argmax()}: {INTRACTABLE_EVENT_REASON}")
    return values


def _check_natural_number(value: object, parameter: str) -> None:
    if not isinstance(value, Integral) or value < 0:
        raise ParameterError(f"{parameter} must be an integer of at least 0, not {value!r}.")
