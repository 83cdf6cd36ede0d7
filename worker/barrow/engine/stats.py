"""What a running pipeline reports about itself, in plain counters that other threads may read."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from barrow.engine.holdings import Holdings
from barrow.engine.jobs import Claim
from barrow.engine.outcomes import DONE, Dead, Outcome, Retry

T = TypeVar("T")

OUTCOMES = ("done", "retried", "postponed", "dead", "released")
DURATION_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, float("inf"))


class Stats:
    def __init__(self) -> None:
        self.checked = False  # it has started, or waits only for a store
        self.holdings: Holdings | None = None
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.recovered = self.duplicates = 0
        self.durations_within = [0] * len(DURATION_BOUNDS)
        self.duration_sum = 0.0
        self.calling_since: dict[str, float] = {}

    async def timing(self, role: str, call: Callable[[], Awaitable[T]]) -> T:
        """A call to a source comes back within seconds, even in an outage. One that does not is wedged."""
        self.calling_since[role] = time.monotonic()
        try:
            return await call()
        finally:
            del self.calling_since[role]

    def count(
        self, outcomes: Sequence[tuple[Claim, Outcome]], durations: list[float], duplicates: int
    ) -> None:
        self.duplicates += duplicates
        others = [_name(outcome) for _, outcome in outcomes if outcome is not DONE]
        self.outcomes["done"] += len(outcomes) - len(others)
        self.outcomes.update(others)
        durations.sort()
        self.duration_sum += sum(durations)
        self.durations_within = [
            before + bisect_right(durations, bound)
            for before, bound in zip(self.durations_within, DURATION_BOUNDS, strict=True)
        ]


def _name(outcome: Outcome) -> str:
    if isinstance(outcome, Retry):
        return "retried" if outcome.spent else "postponed"
    return "dead" if isinstance(outcome, Dead) else "released"
