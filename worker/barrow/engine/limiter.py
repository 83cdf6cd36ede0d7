"""How many of a pipeline's threads may run transactions at once."""

from time import perf_counter

from barrow.engine.holdings import Holdings, Slot, take_all

_HARMLESS = 16  # so many threads cost next to nothing
# Between these shares of a core, the threads keep the GIL busy. Above them, they evidently do not need it.
_BUSY, _BEYOND_THE_GIL = 0.5, 1.5


class TransactionLimiter:
    """On SQLite one. Elsewhere as many as keep the process busy, and fewer after a serialization failure.

    More threads would only queue for the GIL: 128 of them run quick jobs at half the speed of 16.
    """

    def __init__(self, holdings: Holdings, single_writer: bool) -> None:
        self.open: set[Slot] = set()
        self.cpu_seconds: list[float] = []  # threads add what each transaction took
        self._holdings, self._single_writer = holdings, single_writer
        self._limit = 1 if single_writer else _HARMLESS
        self._adjusted_at = perf_counter()

    async def acquire(self, slot: Slot) -> None:
        await self._holdings.changed.until(lambda: self._in_use() < self._limit)
        self.open.add(slot)
        self._holdings.changed.notify()

    def release(self, slot: Slot, *, conflicted: bool) -> None:
        if conflicted:
            self._limit = max(1, min(self._limit, self._in_use()) // 2)
        self.open.remove(slot)
        self._holdings.changed.notify()

    def adjust(self) -> None:
        """Call this every so often while transactions run."""
        since, self._adjusted_at = self._adjusted_at, perf_counter()
        load = sum(take_all(self.cpu_seconds)) / (self._adjusted_at - since)
        if self._limit > _HARMLESS and _BUSY < load < _BEYOND_THE_GIL:
            self._limit = max(_HARMLESS, self._limit * 3 // 4)
        elif self._in_use() >= self._limit and not self._single_writer:
            self._limit += 1 + self._limit // 2
            self._holdings.changed.notify()

    def _in_use(self) -> int:
        return len(self.open - self._holdings.stuck)
