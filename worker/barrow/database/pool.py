"""A process's connections. When the server will give no more, threads take turns with those they have."""

import threading
import time
from collections import deque
from collections.abc import Callable

from sqlalchemy import PoolProxiedConnection

from barrow.errors import Unavailable

STORE = "the database"

_IDLE_SECONDS = 10  # after which a connection is closed, so that another process can have it
_PATIENCE_SECONDS = 3
_ASK_AGAIN_SECONDS = 1


class NoFreeConnection(Unavailable):
    """The server refuses another connection, and all of this process's stayed busy."""


class Pool:
    """SQLAlchemy's pools neither wait after a refusal nor close what is idle."""

    def __init__(self, connect: Callable[[], PoolProxiedConnection]) -> None:
        self._connect = connect
        self._changed = threading.Condition()
        self._idle: deque[tuple[PoolProxiedConnection, float]] = deque()  # the longest idle first
        self._waiting: deque[object] = deque()
        # One thread connects at a time: near its limit, a server refuses all who ask together.
        self._connecting = False
        self._refusal: Unavailable | None = None  # the latest
        self._outages = 0  # refusals that came when there was no connection to wait for
        self._ask_again_at = 0.0
        self.in_use = 0

    def take(self, *, for_new_work: bool = False) -> PoolProxiedConnection:
        """New work waits behind work that has begun, which may hold a connection already."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with self._changed:
                if self._waiting or not self._can_serve():
                    self._wait_for_turn(deadline, for_new_work)
                if self._idle:
                    self.in_use += 1
                    return self._idle.pop()[0]
                self._connecting = True
            if connection := self._try_to_connect():
                return connection

    def give_back(self, connection: PoolProxiedConnection, *, reusable: bool) -> None:
        if not reusable and connection.is_valid:
            connection.invalidate()
        with self._changed:
            self.in_use -= 1
            if reusable:
                self._idle.append((connection, time.monotonic()))
            self._changed.notify_all()
        self.close_idle(_IDLE_SECONDS)

    def close_idle(self, for_seconds: float = 0) -> None:
        with self._changed:
            while self._idle and self._idle[0][1] <= time.monotonic() - for_seconds:
                self._idle.popleft()[0].invalidate()

    def _try_to_connect(self) -> PoolProxiedConnection | None:
        """None if the server refused, but there are connections to wait for."""
        connection = None
        try:
            connection = self._connect()
        except Unavailable as refusal:
            self._refusal, self._ask_again_at = refusal, time.monotonic() + _ASK_AGAIN_SECONDS
            if not self.in_use and not self._idle:
                self._outages += 1
                raise
        finally:
            with self._changed:
                self._connecting = False
                self.in_use += connection is not None
                self._changed.notify_all()
        return connection

    def _wait_for_turn(self, deadline: float, last_in_line: bool) -> None:
        place, outages = object(), self._outages
        (self._waiting.append if last_in_line else self._waiting.appendleft)(place)
        try:
            while True:
                if self._refusal and self._outages > outages:
                    raise Unavailable(STORE, self._refusal.__cause__, self._refusal.probe)
                if self._waiting[0] is place and self._can_serve():
                    return
                if (left := deadline - time.monotonic()) <= 0:
                    raise NoFreeConnection(STORE, self._refusal.__cause__ if self._refusal else "no answer")
                self._changed.wait(min(left, _ASK_AGAIN_SECONDS))
        finally:
            self._waiting.remove(place)
            self._changed.notify_all()

    def _can_serve(self) -> bool:
        """Whether a connection is idle, or it is time to ask the server for another."""
        may_ask = not self.in_use or time.monotonic() >= self._ask_again_at
        return bool(self._idle) or (may_ask and not self._connecting)
