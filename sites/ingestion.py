"""Runs the blocking reader of a site's sources beside the event loop."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from streambn.events.batches import CountedBatch
from streambn.tables.sources.interruption import ReadStoppedError, request_stop


async def consume_batches(
    batches: Iterator[CountedBatch], add_batch: Callable[[CountedBatch], None], stop: threading.Event
) -> None:
    """Pass each batch to `add_batch` on the event loop, while a thread reads the next one.

    `stop` must end `batches`. Cancellation sets it and still consumes the remaining batches, because events that
    were taken from a pipe cannot be read again.
    """
    with ThreadPoolExecutor(1, "streambn-reader", request_stop.set, (stop,)) as executor:

        def read_batch() -> asyncio.Future[CountedBatch | None]:
            return asyncio.wrap_future(executor.submit(_read_batch, batches))

        cancellation = None
        next_batch = read_batch()
        try:
            while True:
                try:
                    batch = await asyncio.shield(next_batch)
                except asyncio.CancelledError as error:
                    if next_batch.done() and (next_batch.cancelled() or next_batch.exception()):
                        raise
                    cancellation = error
                    stop.set()
                    continue
                if batch is None:
                    break
                next_batch = read_batch()
                add_batch(batch)
        finally:
            stop.set()
            next_batch.cancel()
    if cancellation:
        raise cancellation


def _read_batch(batches: Iterator[CountedBatch]) -> CountedBatch | None:
    try:
        return next(batches, None)
    except ReadStoppedError:
        return None
