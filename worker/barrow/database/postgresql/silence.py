"""Telling a slow statement from a connection that has gone silent, which TCP cannot do through a proxy."""

import os
import socket
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Self

import psycopg

QUIET_SECONDS = 3.0

Steps = Generator[Any, Any, Any]


class WatchedConnection(psycopg.Connection[Any]):
    """When it has waited some seconds without a byte, it asks `is_forsaken`, and if so cuts itself."""

    is_forsaken: Callable[[Any], bool]

    @classmethod
    def open(cls, options: dict[str, Any], is_forsaken: Callable[[Self], bool]) -> Self:
        # psycopg prepares nothing: after a migration, a handler's prepared statement would still
        # convert its parameters to the columns' old types.
        connection = cls.connect(**options, prepare_threshold=None)
        connection.is_forsaken = is_forsaken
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
