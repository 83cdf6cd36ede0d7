"""Waiting for plain state to change."""

from collections.abc import Callable

import anyio


class Bell:
    """A condition variable without the lock. Ringing costs almost nothing while nobody waits."""

    def __init__(self) -> None:
        self._rung: anyio.Event | None = None

    def ring(self) -> None:
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._rung is None:
                self._rung = anyio.Event()
            await self._rung.wait()
