"""Telling a slow statement from a connection that has gone silent, which TCP cannot do through a proxy."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, Self

import psycopg

QUIET_SECONDS = 3.0

# A session that waits for its client, while the client waits for it, will wait for ever.
_WORKING = (
    "select pid, application_name from pg_stat_activity"
    " where usename = session_user and wait_event_type is distinct from 'Client'"
)

Steps = Generator[Any, Any, Any]


class WatchedConnection(psycopg.Connection[Any]):
    """When it has waited some seconds without a byte, it asks `is_forsaken`, and if so cuts itself."""

    name: str  # ends the application_name of its transactions, since PgBouncer hides the session's pid
    is_forsaken: "Callable[[WatchedConnection], bool]"

    @classmethod
    def open(cls, options: dict[str, Any], is_forsaken: "Callable[[WatchedConnection], bool]") -> Self:
        # No prepared statements: PgBouncer may send one to a session that never prepared it,
        # and after a migration one would still convert its parameters to the columns' old types.
        connection = cls.connect(**options, prepare_threshold=None)
        connection.name, connection.is_forsaken = secrets.token_hex(6), is_forsaken
        return connection

    def cut(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def wait(self, gen: Steps, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watch(gen), *arguments, **options)

    def _watch(self, steps: Steps) -> Steps:
        """psycopg resumes this when the socket is ready, and ten times a second while it is not."""
        quiet_since, forsaken = None, False
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    quiet_since, forsaken = None, False
                elif forsaken:  # and no answer came while we asked
                    self.cut()
                    with suppress(psycopg.OperationalError):
                        self.pgconn.consume_input()  # libpq has to see the end, or the pool would keep it
                    raise psycopg.OperationalError("the connection went silent")
                elif quiet_since is None:
                    quiet_since = time.monotonic()
                elif time.monotonic() - quiet_since > QUIET_SECONDS:
                    forsaken, quiet_since = self.is_forsaken(self), None
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Census:
    """Which sessions the server is working for. All who ask at about the same time share one answer."""

    def __init__(self) -> None:
        self._asking = threading.Lock()
        self._asked_at = -QUIET_SECONDS
        self._working: list[tuple[int, str]] | None = None

    def misses(self, options: dict[str, Any], connection: WatchedConnection) -> bool:
        recently = time.monotonic() - QUIET_SECONDS / 2
        with self._asking:
            if self._asked_at < recently:
                self._asked_at = time.monotonic()
                self._working = _count(options)
            working = self._working
        if working is None:
            return False
        return not any(pid == connection.info.backend_pid or connection.name in name for pid, name in working)


def _count(options: dict[str, Any]) -> list[tuple[int, str]] | None:
    """None if there is no telling: a server or a PgBouncer that is full may well be working for us."""
    try:
        with closing(WatchedConnection.open({**options, "autocommit": True}, lambda _: True)) as fresh:
            return fresh.execute(_WORKING).fetchall()
    except psycopg.errors.ConnectionTimeout:
        return []
    except psycopg.Error:
        return None
