"""The asyncio client of a coordinator. It imports NumPy only to download a model."""

import asyncio
import logging
import secrets
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

import msgspec

from streambn.answers import (
    Answer,
    Comparison,
    History,
    HistoryRecord,
    MigrationResult,
    MostProbableAnswer,
    Posterior,
    SiteStatus,
    Status,
    describe_window,
)
from streambn.errors import ParameterError, ProtocolError, format_names, quote_text
from streambn.limits import DEFAULT_MIN_DIVERGENCE, validate_min_divergence
from streambn.protocol.codec import decode_downstream, decode_result, encode_message
from streambn.protocol.dealer import DEFAULT_TIMEOUT, DealerSocket, validate_duration
from streambn.protocol.endpoints import DEFAULT_ENDPOINT
from streambn.protocol.keys import KeyDirectory
from streambn.protocol.reports import IDENTIFIER_BITS, PROTOCOL_VERSION, Refusal, validate_name
from streambn.protocol.requests import (
    MAX_PENDING_REQUESTS,
    Call,
    CompareCall,
    CountsCall,
    Evidence,
    HistoryCall,
    MarginalsCall,
    MigrateCall,
    MigrationsCall,
    ModelCall,
    MostProbableCall,
    PosteriorCall,
    ProbabilityCall,
    RecordCall,
    RemoveCall,
    Request,
    Response,
    RetireCall,
    SerializedCounts,
    SerializedMigrations,
    SerializedModel,
    StatusCall,
    create_error,
    create_refusal,
)
from streambn.protocol.selections import MAX_EXACT_TIMEOUT, Selection, SelectionOptions, create_selection
from streambn.query_terms import Terms, list_variables, parse_likelihoods

if TYPE_CHECKING:
    from streambn.model import Model
    from streambn.networks.counts import Counts
    from streambn.networks.migration.conversion import Migration

logger = logging.getLogger(__name__)

# An exact query times out at the coordinator first, so that its error can name the unresponsive sites.
_EXACT_TIMEOUT_SHARE = 0.8
_TEXT_ASSIGNMENT = dict[str, str]
_Result = TypeVar("_Result")


class Client:
    """Queries a coordinator. Use it as an async context manager; calls may run concurrently.

    With `exact=True`, a call first collects every open site's exact counts. Every call raises `ResponseTimeoutError`
    after `timeout` seconds without a response. `keys` is a key directory, which an endpoint other than loopback or IPC
    requires. `key_name` chooses among several secret keys in it.

    `site` (a name or several), `since` and `until` select events. A time is a datetime, ISO 8601, or an age such as
    "7d" or a timedelta, and means the latest history record at or before it. A selection is exact and unweighted. A
    site that does not reply gives its last recorded counts and is listed as stale. With `exact=True`, that is an error.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        keys: KeyDirectory | None = None,
        key_name: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._endpoint = endpoint
        self._key_directory = keys
        self._key_name = key_name
        self._timeout = validate_duration("timeout", timeout)
        self._read_timeout = min(_EXACT_TIMEOUT_SHARE * self._timeout, MAX_EXACT_TIMEOUT)
        self._socket: DealerSocket | None = None
        self._pending: dict[int, tuple[bytes, asyncio.Future[Response | Refusal | None]]] = {}
        self._request_slots = asyncio.Semaphore(MAX_PENDING_REQUESTS)

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._socket = DealerSocket(
            self._endpoint,
            self._key_directory,
            self._key_name,
            self._handle_frame,
            self._resend_requests,
            self._fail_requests,
        )
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._fail_requests(ProtocolError("The client was closed before the response arrived.", "closed"))

    async def get_probability(
        self,
        event: Mapping[str, object],
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> Answer:
        """Return the probability of `event`. `given` and `do` are those of `Model.get_probability`."""
        call = ProbabilityCall(
            _format_assignment(event),
            *self._format_conditions(given, do, exact),
            selection=self._create_selection(selection),
        )
        return await self._send_call(call, Answer)

    async def get_posterior(
        self,
        variable: str,
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> Posterior:
        """Return the distribution of `variable`."""
        call = PosteriorCall(
            str(variable), *self._format_conditions(given, do, exact), selection=self._create_selection(selection)
        )
        return await self._send_call(call, Posterior)

    async def get_marginals(
        self,
        given: Terms = None,
        do: Terms = None,
        *,
        variables: Iterable[str] | None = None,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> dict[str, Posterior]:
        """Return the distribution of each of `variables`, by default of every variable."""
        call = MarginalsCall(
            list_variables(variables),
            *self._format_conditions(given, do, exact),
            selection=self._create_selection(selection),
        )
        return await self._send_call(call, dict[str, Posterior])

    async def get_most_probable(
        self,
        variables: Iterable[str] | None = None,
        given: Terms = None,
        do: Terms = None,
        *,
        exact: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> MostProbableAnswer:
        """Return the jointly most probable states of `variables`, by default of all that have no fixed state."""
        call = MostProbableCall(
            list_variables(variables),
            *self._format_conditions(given, do, exact),
            selection=self._create_selection(selection),
        )
        return await self._send_call(call, MostProbableAnswer)

    async def get_model(self, *, exact: bool = False, **selection: Unpack[SelectionOptions]) -> "Model":
        """Download the current CPDs. A warning is logged if they lack recent events or their guarantee."""
        from streambn.model import Model
        from streambn.networks.serialization import decompress_network, deserialize_cpds

        if selected := self._create_selection(selection):
            counts = await self._download_counts(selected, exact)
            return Model(counts.network, counts.compute_cpds(), counts.event_count)
        result = await self._send_call(ModelCall(self._get_exact_timeout(exact)), SerializedModel)
        if result.stale_sites:
            logger.warning("The model may lack recent events of the stale sites %s.", format_names(result.stale_sites))
        if result.epsilon is None:
            logger.warning("The model has no error bound until more sites have reported.")
        elif exact and result.epsilon:
            logger.warning(
                "The model is within epsilon = %g, not exact: a retired site has inexact counts.", result.epsilon
            )
        network = decompress_network(result.network)
        return Model(network, deserialize_cpds(network, result.cpds), result.event_count)

    async def get_counts(self, *, exact: bool = False, **selection: Unpack[SelectionOptions]) -> "Counts":
        """Download exact, unweighted counts with the prior. Without a selection, every open site must reply."""
        return await self._download_counts(self._create_selection(selection), exact)

    async def compare_selection(
        self, *, min_divergence: float = DEFAULT_MIN_DIVERGENCE, **selection: Unpack[SelectionOptions]
    ) -> Comparison:
        """Find the CPDs that differ between the selected events and all others."""
        if not (selected := self._create_selection(selection)):
            raise ParameterError("A comparison needs `site=`, `since=` or `until=`.")
        return await self._send_call(CompareCall(selected, validate_min_divergence(min_divergence)), Comparison)

    async def get_history(self) -> History:
        return await self._send_call(HistoryCall(), History)

    async def record_history(self) -> HistoryRecord:
        """Add a history record of every site's exact counts, and return it once it is stored."""
        return await self._send_call(RecordCall(self._read_timeout), HistoryRecord)

    async def get_status(self) -> Status:
        return await self._send_call(StatusCall(), Status)

    async def retire_site(self, name: str) -> SiteStatus:
        """Keep a site's counts, and stop listing it as stale."""
        validate_name(name)
        return await self._send_call(RetireCall(name), SiteStatus)

    async def remove_site(self, name: str) -> SiteStatus:
        """Drop a site's counts, and return its last status."""
        validate_name(name)
        return await self._send_call(RemoveCall(name), SiteStatus)

    async def migrate_network(
        self,
        network: object,
        *,
        renames: Iterable[str] | Mapping[str, str] = (),
        dry_run: bool = False,
        yes: bool = False,
        base_version: int | None = None,
    ) -> MigrationResult:
        """Change the coordinator's network, and return the plan. A history record precedes the change.

        Args:
            network: A `Network`, or anything that `load_model` accepts.
            renames: "OLD=NEW" for a variable and "VAR:OLD=NEW" for a state, or a mapping between the two sides.
            dry_run: Only return the plan.
            yes: Confirm a plan that discards counts, which is otherwise refused.
            base_version: The `version` of a reviewed plan. If another migration has followed it, this one is refused.
        """
        from streambn.model import read_network_source
        from streambn.networks.serialization import compress_network, serialize_cpds

        structure, cpds = await asyncio.to_thread(read_network_source, network)
        if isinstance(renames, Mapping):
            renames = [f"{old}={new}" for old, new in renames.items()]
        call = MigrateCall(
            compress_network(structure),
            None if cpds is None else serialize_cpds(cpds),
            [renames] if isinstance(renames, str) else list(renames),
        )
        plan = await self._send_call(call, MigrationResult)
        if dry_run or not plan.changes:
            return plan
        if yes or not plan.discards_counts:
            await self.record_history()
        version = plan.version if base_version is None else base_version
        return await self._send_call(
            msgspec.structs.replace(call, base_version=version, may_discard=yes), MigrationResult
        )

    async def get_migrations(self) -> "list[Migration]":
        """Return the migrations so far, oldest first. `convert_counts` of each gives counts for the next version."""
        from streambn.networks.migration.conversion import deserialize_migrations
        from streambn.networks.serialization import decompress_network

        result = await self._send_call(MigrationsCall(), SerializedMigrations)
        return deserialize_migrations(decompress_network(result.network), result.migrations)

    async def _download_counts(self, selected: Selection | None, exact: bool) -> "Counts":
        from streambn.networks.serialization import deserialize_counts

        call = CountsCall(selected or Selection(self._read_timeout), exact or not selected)
        result = await self._send_call(call, SerializedCounts)
        counts = deserialize_counts(result.counts)
        if selected:
            logger.info("Selected the %s events %s.", f"{counts.event_count:,}", describe_window(result.window))
        if not counts.event_count:
            logger.warning("There are no events, so the model comes from the prior alone, or else is uniform.")
        if result.stale_sites:
            logger.warning("Events of the sites %s may be missing or counted late.", format_names(result.stale_sites))
        return counts

    def _format_conditions(
        self, given: Terms, do: Terms, exact: bool
    ) -> tuple[Evidence, float | None, dict[str, str] | None]:
        """Return the fields that all queries share."""
        return _format_evidence(given), self._get_exact_timeout(exact), _format_assignment(do) or None

    def _get_exact_timeout(self, exact: bool) -> float | None:
        return self._read_timeout if exact else None

    def _create_selection(self, options: SelectionOptions) -> Selection | None:
        return create_selection(self._read_timeout, **options) if options else None

    async def _send_call(self, call: Call, result_type: type[_Result]) -> _Result:
        nonce = secrets.randbits(IDENTIFIER_BITS)
        try:
            frame = encode_message(Request(PROTOCOL_VERSION, nonce, call))
        except UnicodeEncodeError as error:
            raise ParameterError(f"The name {quote_text(error.object)} is not valid Unicode.") from None
        async with self._request_slots:
            if (socket := self._socket) is None:
                raise ParameterError("The client is not open. Use it inside `async with streambn.Client(...)`.")
            future: asyncio.Future[Response | Refusal | None] = self._loop.create_future()
            self._pending[nonce] = frame, future
            timer = self._loop.call_later(self._timeout, self._complete_request, nonce, None)
            try:
                if socket.is_closed:
                    socket.reset_connection()
                socket.send_frame(frame)
                reply = await future
            finally:
                timer.cancel()
                del self._pending[nonce]
        if reply is None:
            timeout_error = socket.create_timeout_error(self._timeout)
            if not self._pending:
                socket.close()
            raise timeout_error
        if isinstance(reply, Refusal):
            raise create_error(reply)
        return decode_result(reply, result_type)

    def _complete_request(self, nonce: int | None, reply: Response | Refusal | None) -> None:
        if nonce in self._pending and not (future := self._pending[nonce][1]).done():
            future.set_result(reply)

    def _handle_frame(self, frame: bytes) -> None:
        try:
            message = decode_downstream(frame)
        except ProtocolError as error:
            logger.warning("Ignoring a frame from %s. %s", self._endpoint, error)
            return
        if isinstance(message, Response):
            self._complete_request(message.nonce, message)
        elif isinstance(message, Refusal):
            self._complete_request(message.reply_to, message)

    def _fail_requests(self, error: ProtocolError) -> None:
        for nonce in self._pending:
            self._complete_request(nonce, create_refusal(error, nonce))

    def _resend_requests(self) -> None:
        assert self._socket is not None
        for frame, _ in self._pending.values():
            self._socket.send_frame(frame)


def _format_assignment(assignment: Mapping[str, object] | None) -> dict[str, str]:
    if assignment is None:
        return {}
    try:
        return msgspec.convert(assignment, _TEXT_ASSIGNMENT)
    except msgspec.ValidationError:
        if not isinstance(assignment, Mapping):
            raise ParameterError(
                f"Expected a mapping from variable to state, not {type(assignment).__name__}."
            ) from None
        return {str(name): _format_state(state) for name, state in assignment.items()}


def _format_evidence(given: Terms) -> Evidence:
    evidence: Evidence = {**_format_assignment(given)}
    for name, value in (given or {}).items():
        if type(value) is not str and (weights := parse_likelihoods(name, value)) is not None:
            evidence[str(name)] = {_format_state(state): weight for state, weight in weights.items()}
    return evidence


def _format_state(state: object) -> str:
    return "" if state is None else str(state)
