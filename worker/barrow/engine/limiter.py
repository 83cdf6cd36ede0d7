"""How many of a pipeline's threads may run transactions at once."""

import math

import anyio

from barrow.engine.holdings import Holdings, Slot

_GROWTH_SECONDS = 0.02


class TransactionLimiter:
    """On SQLite one. Elsewhere all, but a serialization failure halves the number, which then grows back."""

    def __init__(self, holdings: Holdings, single_writer: bool) -> None:
        self._holdings, self._single_writer = holdings, single_writer
        self._open: set[Slot] = set()
        self._lowered_to, self._lowered_at = math.inf, 0.0

    async def acquire(self, slot: Slot) -> None:
        while not self._has_room():
            with anyio.move_on_after(math.inf if self._single_writer else _GROWTH_SECONDS):
                await self._holdings.changed.until(self._has_room)
        self._open.add(slot)

    def release(self, slot: Slot, *, conflicted: bool) -> None:
        if conflicted:
            self._lowered_to = max(1, min(self._limit(), len(self._open)) / 2)
            self._lowered_at = anyio.current_time()
        self._open.remove(slot)
        self._holdings.changed.ring()

    def _has_room(self) -> bool:
        return len(self._open - self._holdings.stuck) + 1 <= self._limit()

    def _limit(self) -> float:
        if self._single_writer:
            return 1
        return self._lowered_to + (anyio.current_time() - self._lowered_at) / _GROWTH_SECONDS
