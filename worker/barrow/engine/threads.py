"""Blocking calls, kept off the event loop."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Every caller is one of a fixed number of tasks. A shared limit would let busy handlers starve the settler.
_unlimited: RunVar[anyio.CapacityLimiter] = RunVar("barrow.threads")


async def in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments, abandon: bool = False) -> T:
    """A thread cannot be cancelled, so cancellation waits for it, unless it is safe to `abandon`."""
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=abandon, limiter=limiter())


def limiter() -> anyio.CapacityLimiter:
    if (found := _unlimited.get(None)) is None:
        _unlimited.set(found := anyio.CapacityLimiter(math.inf))
    return found


async def repeat_in_thread(function: Callable[[], None], seconds: float) -> None:
    """Call `function` every so often until cancelled, whatever the event loop is busy with."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            function()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(in_thread, repeat)
        try:
            await anyio.sleep_forever()
        finally:
            stop.set()
