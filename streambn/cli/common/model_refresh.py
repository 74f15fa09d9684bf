"""The coordinator's model, downloaded once or kept current by a thread."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import numpy as np

from streambn.errors import NetworkError, StreambnError
from streambn.model import Model, load_model
from streambn.networks.evaluators import Evaluators
from streambn.networks.migration.conversion import Migration
from streambn.networks.migration.source_rules import SourceRules
from streambn.protocol.selections import SelectionOptions

logger = logging.getLogger(__name__)

_REFRESH_INTERVAL = 2.0
# A selection that ends at the present costs an exact read of its sites.
_READ_REFRESH_INTERVAL = 10.0


class CurrentModel:
    """The latest model and its evaluators, for one version of the network. After a migration, `successor` has the next.

    `migrations` are the coordinator's. `error` is set if its network is unrelated to the model's.
    """

    def __init__(self, model: Model, migrations: Sequence[Migration] = ()) -> None:
        self.model = model
        self.successor: CurrentModel | None = None
        version = max((index + 1 for index, one in enumerate(migrations) if one.new == model.network), default=0)
        self.source_rules = reduce(SourceRules.add_migration, migrations[:version], SourceRules())
        self.evaluators = Evaluators(model.network, model.cpds, model.event_count)
        self.error: NetworkError | None = None

    def get_latest(self) -> "CurrentModel":
        return self.successor.get_latest() if self.successor else self

    def update_model(self, model: Model, get_migrations: Callable[[], Sequence[Migration]]) -> None:
        latest = self.get_latest()
        if model.network == latest.model.network:
            if not np.array_equal(model.cpds, latest.model.cpds):
                latest.model, latest.evaluators = model, Evaluators(latest.model.network, model.cpds, model.event_count)
        elif latest.model.network in [migration.old for migration in get_migrations()]:
            latest.successor = CurrentModel(model, get_migrations())
        else:
            self.error = NetworkError(
                "The coordinator now has another network than when this command started. Run the command again."
            )


@contextmanager
def open_model(
    network: str | None, follow: bool, stop: threading.Event, connection: dict[str, Any], selection: SelectionOptions
) -> Iterator[CurrentModel]:
    """Yield the model of `network`, or else the coordinator's. `stop` is set together with the result's `error`."""
    if network is not None:
        yield CurrentModel(load_model(network))
        return
    from streambn.blocking import Client

    logging.getLogger("streambn.client").addFilter(_RepetitionFilter())
    is_closed = threading.Event()
    interval = _READ_REFRESH_INTERVAL if selection and "until" not in selection else _REFRESH_INTERVAL
    with Client(**connection) as client:
        current = CurrentModel(client.get_model(**selection), client.get_migrations())
        if not selection and not client.get_status().event_count:
            logger.warning("The coordinator has no events yet, so its model reflects no data.")

        def refresh_model() -> None:
            is_unreachable = False
            with suppress(CancelledError):
                while not current.error and not is_closed.wait(interval):
                    try:
                        current.update_model(client.get_model(**selection), client.get_migrations)
                    except StreambnError as error:
                        if not is_unreachable and not is_closed.is_set():
                            logger.warning("Keeping the last model until the coordinator responds. %s", error)
                        is_unreachable = True
                    else:
                        if is_unreachable:
                            logger.info("The coordinator responds again.")
                        is_unreachable = False
            stop.set()

        if follow:
            threading.Thread(target=refresh_model, name="streambn-refresh", daemon=True).start()
        try:
            yield current
        finally:
            is_closed.set()


class _RepetitionFilter(logging.Filter):
    """Passes each message once, because every download repeats it. Only a warning passes again if it changes."""

    def __init__(self) -> None:
        super().__init__()
        self._last_messages: dict[object, str] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING and record.msg in self._last_messages:
            return False
        last_message = self._last_messages.get(record.msg)
        self._last_messages[record.msg] = record.getMessage()
        return last_message != record.getMessage()
