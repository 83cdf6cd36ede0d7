"""Sleeping until the earliest of several times."""

import math

import anyio

from barrow.engine.notifier import Notifier


class Alarm:
    def __init__(self) -> None:
        self._at = math.inf
        self._moved = Notifier()

    def set(self, seconds: float) -> None:
        """Go off after so long, unless it is set for sooner."""
        self._at = min(self._at, anyio.current_time() + seconds)
        self._moved.notify()

    async def wait(self) -> None:
        """Until it goes off, which clears it."""
        await anyio.lowlevel.checkpoint()
        while self._at > anyio.current_time():
            await self._sleep_until(self._at)
        self._at = math.inf

    async def _sleep_until(self, at: float) -> None:
        with anyio.CancelScope(deadline=at):
            await self._moved.until(lambda: self._at < at)
