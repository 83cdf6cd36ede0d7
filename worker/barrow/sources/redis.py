"""The Redis that BARROW_REDIS_URL names, and its errors in barrow's terms."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from hashlib import sha1
from importlib.resources.abc import Traversable
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from barrow.config import setting
from barrow.errors import ConfigError, Unavailable

STORE = "Redis"
BLOCK_SECONDS = 0.25  # a thread in a blocking call cannot be cancelled, so each is short
_TIMEOUT_SECONDS = 2.5
_OLDEST_VERSION = (6, 2)


def connect() -> redis.Redis:
    """A client with connections of its own."""
    url = setting("redis_url")
    if (
        "@" in url
        and "@" not in re.split("[/?#]", url.partition("://")[2])[0]
        and not url.startswith("unix:")
    ):
        raise ConfigError("BARROW_REDIS_URL is not valid: in a password, write / ? # as %2F %3F %23")
    try:
        return redis.Redis.from_url(
            url,
            protocol=2,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            max_connections=2**20,
            retry=Retry(NoBackoff(), 0),  # sending an LPUSH again would make two messages
        )
    except (ValueError, TypeError):
        raise ConfigError("BARROW_REDIS_URL is not a URL like redis://:password@host:6379/0") from None


def client() -> redis.Redis:
    """The client that the process shares."""
    return _client_for(setting("redis_url"))


@cache
def _client_for(_url: str) -> redis.Redis:
    return connect()


@contextmanager
def reaching(server: redis.Redis | None = None, key: str = "") -> Iterator[Any]:
    """Gives a client, and turns its errors into `Unavailable`."""
    server = server or client()
    try:
        yield server
    except (redis.RedisError, OSError) as error:
        if "WRONGTYPE" in str(error):
            raise Unavailable(f"Redis key {key}", "it, or a key beside it, holds the wrong type") from error
        if isinstance(error, redis.TimeoutError | redis.ReadOnlyError):
            server.connection_pool.disconnect(inuse_connections=False)  # the idle ones lead the same way
        raise Unavailable(STORE, error, _probe) from error


def redis_client() -> AbstractContextManager[Any]:
    """The blocking client of BARROW_REDIS_URL. Inside the block, its errors are raised as `Unavailable`."""
    return reaching()


def _probe() -> None:
    with reaching() as server:
        server.ping()


def check() -> list[str]:
    """Refuse a Redis that barrow cannot work with, and warn of one that may drop messages."""
    with reaching() as server:
        try:
            server.ping()
        except redis.AuthenticationError as error:
            raise ConfigError(f"Redis refused to sign in: {error}; check BARROW_REDIS_URL") from None
        except redis.exceptions.NoPermissionError:
            pass
        except redis.ResponseError as error:
            if "DB index" in str(error) or "SELECT" in str(error):
                raise ConfigError(f"Redis says: {error}; check BARROW_REDIS_URL") from None
            raise
        info = {}
        with suppress(redis.exceptions.NoPermissionError):
            info = server.info()
    if info.get("cluster_enabled"):
        raise ConfigError("barrow does not support Redis Cluster: point BARROW_REDIS_URL at a single primary")
    version = str(info.get("redis_version", ""))
    if version and tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        raise ConfigError(f"Redis {version} is too old: barrow needs 6.2 or later")
    policy = str(info.get("maxmemory_policy", ""))
    if info.get("maxmemory") and policy.startswith("allkeys"):
        return [f"Redis may evict queued messages (maxmemory-policy is {policy}): set it to noeviction"]
    return []


class Script:
    """Lua files, run as one."""

    def __init__(self, *parts: Traversable) -> None:
        self.text = b"".join(part.read_bytes() for part in parts)
        self.sha = sha1(self.text, usedforsecurity=False).hexdigest()

    def __call__(self, server: Any, key: str, *arguments: object) -> Any:
        try:
            return server.evalsha(self.sha, 1, key, *arguments)
        except redis.exceptions.NoScriptError:
            return server.eval(self.text, 1, key, *arguments)
