"""Running coroutines from commands."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from streambn.cli.common.signals import STOP_SIGNALS
from streambn.client import Client

_Result = TypeVar("_Result")


def call_coordinator(call: Callable[[Client], Awaitable[_Result]], **connection: Any) -> _Result:
    """Open a client with the connection options, and return the result of `call`."""

    async def run_call() -> _Result:
        async with Client(**connection) as client:
            return await call(client)

    return asyncio.run(run_call())


def run_service(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a coroutine. A stop signal cancels it, and `KeyboardInterrupt` is raised once it has cleaned up."""

    async def run_with_signals() -> _Result:
        task = asyncio.create_task(coroutine)
        _set_signal_handler(task.cancel)
        return await task

    try:
        return asyncio.run(run_with_signals())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def run_until_signal(coroutine: Coroutine[Any, Any, None]) -> bool:
    """Run one phase of a service, and return whether it finished before a signal cancelled it.

    The first signal does not disturb the shutdown that follows this phase. A second one cancels the service.
    """
    service_task, phase_task = asyncio.current_task(), asyncio.create_task(coroutine)
    assert service_task is not None

    def handle_first_signal() -> None:
        phase_task.cancel()
        _set_signal_handler(service_task.cancel)

    _set_signal_handler(handle_first_signal)
    await asyncio.wait([phase_task])
    if not phase_task.cancelled():
        phase_task.result()
    return not phase_task.cancelled()


def _set_signal_handler(handler: Callable[[], object]) -> None:
    for signal_number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, handler)
