"""Waiting for plain state to change."""

from collections.abc import Callable

import anyio


class Notifier:
    """A condition variable without the lock. Notifying costs almost nothing while nobody waits."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._event is None:
                self._event = anyio.Event()
            await self._event.wait()
