"""Waiting for a message on a list, without taking it and without holding it in memory.

Redis cannot wait so on two lists at once, and ends a wait up to 0.1 s late. So each wait has a connection
of its own, and the worker polls their sockets by its own clock.
"""

import select
import time
from contextlib import suppress
from typing import Any

import redis

_CHUNK_BYTES = 64 * 1024


class Wait:
    """It ends once the list has a message, or after `seconds`. Redis then runs `command`, if there is one."""

    def __init__(self, server: Any, key: str, seconds: float, *command: object) -> None:
        self._pool, self._has_command = server.connection_pool, bool(command)
        self._connection = self._pool.get_connection()
        # Moving the last message onto its own place waits for one without taking it.
        wait = ("BLMOVE", key, key, "RIGHT", "RIGHT", seconds)
        try:
            packed = self._connection.pack_commands([wait, command] if command else [wait])
            self._connection.send_packed_command(packed)
            self._socket = self._connection._get_socket()
            self.descriptor: int = self._socket.fileno()
        except BaseException:
            self.abort()
            raise
        self.deadline: float = time.monotonic() + seconds + self._connection.socket_timeout

    def finish(self) -> tuple[Any, redis.ResponseError | None]:
        """Once it has ended, give the command's reply, and the wait's error."""
        try:
            if time.monotonic() >= self.deadline and not _answered([self], 0):
                raise redis.TimeoutError("Timeout waiting for a message")
            refusal = _skip_reply(self._socket)
            return self._connection.read_response() if self._has_command else None, refusal
        except BaseException as error:
            if not isinstance(error, redis.ResponseError):  # or else both replies were read
                self._connection.disconnect()
            raise
        finally:
            self._pool.release(self._connection)

    def discard(self) -> None:
        """The same, when only its end matters. The next call reports an outage that still lasts."""
        with suppress(redis.RedisError, OSError):
            self.finish()

    def abort(self) -> None:
        self._connection.disconnect()
        self._pool.release(self._connection)


def first_to_end(waits: list[Wait], seconds: float) -> Wait | None:
    """One that Redis has answered, or should have by now. None if `seconds` pass first."""
    deadline = min(wait.deadline for wait in waits)
    answered = _answered(waits, min(seconds, deadline - time.monotonic()))
    now = time.monotonic()
    return next((wait for wait in waits if wait.descriptor in answered or now >= wait.deadline), None)


def _answered(waits: list[Wait], seconds: float) -> list[int]:
    sockets = select.poll()
    for wait in waits:
        sockets.register(wait.descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in sockets.poll(max(seconds, 0) * 1000)]


def _skip_reply(line: Any) -> redis.ResponseError | None:
    """The reply is the message, which may be far over the size limit. redis-py would read all of it."""
    header = _read(line, len(b"$-1\r\n"))  # no reply is shorter, so this takes nothing of the next
    while b"\n" not in header:
        header += _read(line, 1)
    header, _, begun = header.partition(b"\r\n")
    if header.startswith(b"-"):
        return redis.ResponseError(header[1:].decode(errors="replace"))
    size = int(header[1:])
    left = size + len(b"\r\n") - len(begun) if size >= 0 else 0
    while left:
        left -= len(_read(line, min(left, _CHUNK_BYTES)))
    return None


def _read(line: Any, most: int) -> bytes:
    try:
        data: bytes = line.recv(most)
    except TimeoutError:
        raise redis.TimeoutError("Timeout waiting for a message") from None
    if not data:
        raise redis.ConnectionError("Connection closed by server.")
    return data
