"""How long a virtual clock waits, in real time, before it jumps."""

import time
from collections.abc import Collection

import anyio

from barrow.engine.threads import limiter

_LONG_SECONDS = 0.5
_SHORT_SECONDS = 0.001


class Patience:
    """To a loop, a task that waits for a thread or a server is idle, so the clock would race ahead."""

    def __init__(self) -> None:
        self._our_threads = limiter()
        self._other_threads = anyio.to_thread.current_default_thread_limiter()
        self._seen: set[object] = set()
        self._changed_at = 0.0

    def seconds(self, calls: Collection[object] = ()) -> float:
        """`calls` are under way outside the loop, besides anyio's threads."""
        threads = self._other_threads.statistics().borrowers if self._other_threads.borrowed_tokens else ()
        if (under_way := {*calls, *threads}) != self._seen:
            self._seen, self._changed_at = under_way, time.monotonic()
        if self._our_threads.borrowed_tokens:
            return _LONG_SECONDS
        if not under_way:
            return 0
        # A call that lasts may be waiting for a lock or a connection, whose holder waits for the clock.
        return _LONG_SECONDS if time.monotonic() - self._changed_at < _LONG_SECONDS else _SHORT_SECONDS
