"""A virtual clock that waits for barrow's threads."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from trio.testing import MockClock

from barrow.engine.threads import limiter

T = TypeVar("T")

_THREAD_PATIENCE_SECONDS = 0.5  # of real time, before each jump while a thread is busy


def run(test: Callable[[], Awaitable[T]], *, start: float = 0) -> T:
    """Run on Trio, with a clock that jumps ahead whenever every task is waiting."""
    clock = MockClock(autojump_threshold=0)
    clock.jump(start)
    return trio.run(test, clock=clock, instruments=[_WaitForThreads(clock)])


class _WaitForThreads(trio.abc.Instrument):
    """To Trio, a task that waits for a thread is idle, so the clock would race ahead of the thread."""

    def __init__(self, clock: MockClock) -> None:
        self._clock = clock

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._clock.autojump_threshold = _THREAD_PATIENCE_SECONDS if limiter().borrowed_tokens else 0
