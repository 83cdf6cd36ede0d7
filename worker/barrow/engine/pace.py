"""How many transactions a pipeline opens at once, and how many jobs share one."""

import math

import anyio

from barrow.engine.bell import Bell
from barrow.engine.holdings import Holdings, Slot

GROUP_SECONDS = 0.02  # a shared transaction admits no job after this
LOCK_SECONDS = 0.005  # nor waits longer than this for a lock

_QUICK_SECONDS = 0.004
_STALLED_SECONDS = 0.05
_CALM_SECONDS = 1.0
_LARGEST_GROUP = 500
_SMOOTHING = 0.25


class Pace:
    """Learns from each transaction. Its figures are only estimates, so threads update them without a lock."""

    def __init__(self, holdings: Holdings, single_writer: bool) -> None:
        self._holdings = holdings
        self._single_writer = single_writer
        self._opened_at: dict[Slot, float] = {}
        self._closed = Bell()
        self._job_seconds: float | None = None
        self._wall = 0.0
        self._wall_per_cpu = 1.0
        self._size = 1.0
        self._collided = False
        self._calm_at = -math.inf

    @property
    def group_size(self) -> int:
        if self._job_seconds is None or self._job_seconds > _QUICK_SECONDS:
            return 1
        return int(min(self._size, 0.75 * GROUP_SECONDS / max(self._job_seconds, 1e-6)))

    async def open(self, slot: Slot) -> None:
        """Wait for a lane."""
        if self._single_writer:
            await self._holdings.changed.until(lambda: self._opened_at.keys() <= self._holdings.stuck)
        else:
            while not self._has_free_lane():
                with anyio.move_on_after(_STALLED_SECONDS):
                    await self._closed.until(self._has_free_lane)
        self._opened_at[slot] = anyio.current_time()

    def close(self, slot: Slot) -> None:
        del self._opened_at[slot]
        if self._collided:
            self._collided, self._calm_at = False, anyio.current_time() + _CALM_SECONDS
        (self._holdings.changed if self._single_writer else self._closed).ring()

    def note_commit(self, calls: list[float], wall: float, cpu: float) -> None:
        """`calls` holds the seconds of each call of the handler."""
        mean = sum(calls) / len(calls)
        # The quicker calls show how long a job takes when no other thread is in its way.
        unhindered = sorted(calls)[len(calls) // 4] * len(calls) if len(calls) >= 4 else wall
        self._job_seconds = _smoothed(self._job_seconds or mean, mean)
        self._wall = _smoothed(self._wall, wall)
        self._wall_per_cpu = _smoothed(self._wall_per_cpu, unhindered / max(cpu, 1e-5))
        self._size = min(self._size * 1.25, _LARGEST_GROUP)

    def note_rollback(self, *, collided: bool) -> None:
        self._size = max(1.0, min(self._size, self.group_size) / 2)
        self._collided |= collided

    def _has_free_lane(self) -> bool:
        now = anyio.current_time()
        # Enough threads to fill each other's waits. More would only fight for the GIL, and slow every job.
        # On hot rows, one transaction after another beats several that wait for each other.
        lanes = 1 if now < self._calm_at else 1 + self._wall_per_cpu * 2 / 3
        # A transaction far slower than usual shows that the estimates are stale: it adds a lane.
        long_ago = now - max(_STALLED_SECONDS, 4 * self._wall)
        stalled = sum(opened < long_ago for opened in self._opened_at.values())
        return len(self._opened_at) - stalled < lanes + stalled


def _smoothed(average: float, sample: float) -> float:
    return average + _SMOOTHING * (sample - average)
