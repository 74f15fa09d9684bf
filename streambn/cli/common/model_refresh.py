"""The coordinator's model, downloaded once or kept current by a thread."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from streambn.errors import NetworkError, StreambnError
from streambn.model import Model, load_model
from streambn.networks.evaluators import Evaluators
from streambn.protocol.selections import SelectionOptions

logger = logging.getLogger(__name__)

_REFRESH_INTERVAL = 2.0
# A selection that ends at the present costs an exact read of its sites.
_READ_REFRESH_INTERVAL = 10.0


class CurrentModel:
    """The latest model and its evaluators. `error` is set if the coordinator's network is no longer the model's."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.evaluators = Evaluators(model.network, model.cpds, model.event_count)
        self.error: NetworkError | None = None

    def update_model(self, model: Model) -> None:
        if model.network != self.model.network:
            self.error = NetworkError(
                "The coordinator now has another network than when this command started. Run the command again."
            )
        elif not np.array_equal(model.cpds, self.model.cpds):
            self.model, self.evaluators = model, Evaluators(self.model.network, model.cpds, model.event_count)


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
        current = CurrentModel(client.get_model(**selection))
        if not selection and not client.get_status().event_count:
            logger.warning("The coordinator has no events yet, so its model reflects no data.")

        def refresh_model() -> None:
            is_unreachable = False
            with suppress(CancelledError):
                while not current.error and not is_closed.wait(interval):
                    try:
                        current.update_model(client.get_model(**selection))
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
