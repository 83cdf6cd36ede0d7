"""Waiting for a message on a list, without taking it and without holding it in memory."""

from typing import Any

import redis

from barrow.sources.redis import BLOCK_SECONDS

_CHUNK_BYTES = 64 * 1024


def call_on_arrival(server: Any, inlet: str, *command: object) -> tuple[Any, redis.ResponseError | None]:
    """Have Redis run `command` once a message is there, or soon. Gives its reply, and the wait's error."""
    connection = server.connection_pool.get_connection()
    try:
        # Moving the last message onto its own place waits for one without taking it.
        wait = ("BLMOVE", inlet, inlet, "RIGHT", "RIGHT", BLOCK_SECONDS)
        connection.send_packed_command(connection.pack_commands([wait, command]))
        refusal = _skip_reply(connection._get_socket())
        return connection.read_response(), refusal
    except BaseException as error:
        if not isinstance(error, redis.ResponseError):  # or else both replies were read
            connection.disconnect()
        raise
    finally:
        server.connection_pool.release(connection)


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
