"""Scheduled history records, at multiples of the interval on the wall clock."""

import asyncio
import logging
import time
from collections.abc import Callable

from streambn.answers import format_time
from streambn.coordinator.history.reader import HistoryReader
from streambn.coordinator.instructions import Instruction

logger = logging.getLogger(__name__)

_MAX_READ_TIMEOUT = 30.0
# A record that starts later than this after its multiple of the interval has the time of its start instead.
_MAX_DELAY = 2.0
# The wall clock may step during a sleep.
_MAX_SLEEP_TIME = 60.0


async def record_periodically(
    get_history: Callable[[], HistoryReader],
    interval: float,
    has_sites: bool,
    perform_instructions: Callable[[list[Instruction]], None],
) -> None:
    """Add a record in every period. If `has_sites`, that includes the current one unless it has a record."""
    records = get_history().store.records
    period = time.time() // interval
    if has_sites and (not records or records[-1].time.timestamp() < period * interval):
        period -= 1
    while True:
        history, wall_time, previous_period = get_history(), time.time(), period
        if (period := wall_time // interval) > previous_period:
            if (records := history.store.records) and records[-1].time.timestamp() > wall_time + _MAX_DELAY:
                latest_time = format_time(records[-1].time)
                logger.warning(
                    "The system clock is behind the history record %s, so new ones get its time.", latest_time
                )
            record_time = period * interval if wall_time % interval <= _MAX_DELAY else wall_time
            perform_instructions(
                history.request_record(min(interval, _MAX_READ_TIMEOUT), time.monotonic(), record_time)
            )
        await asyncio.sleep(min((period + 1) * interval - time.time(), _MAX_SLEEP_TIME))
