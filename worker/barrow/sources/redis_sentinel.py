"""Finding the primary through Sentinel, and following it when it moves."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from barrow.sources.redis_url import Address

_ANSWER_SECONDS = 0.5  # a heartbeat may have to wait this long for each Sentinel that is silent
_ASK_EVERY_SECONDS = 0.25
_REST_SECONDS = 5


class Refused(MasterNotFoundError):
    """Every Sentinel is up, and none will name the primary."""


class Sentinels:
    """A process has one of these, so that all its clients agree on the primary."""

    def __init__(self, address: Address, defaults: Mapping[str, Any]) -> None:
        brief = {**defaults, "socket_timeout": _ANSWER_SECONDS, "socket_connect_timeout": _ANSWER_SECONDS}
        self._clients = [
            (f"{each['host']}:{each['port']}", redis.Redis.from_pool(redis.ConnectionPool(**brief, **each)))
            for each in address.sentinels
        ]

    def discover_master(self, service: str) -> tuple[str, int]:
        """redis-py's own asks in a way that learns of a failover only once every replica has moved."""
        errors: dict[str, Exception] = {}
        clients = self._clients
        for position, (name, client) in enumerate(clients):
            try:
                found = client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)  # type: ignore[no-untyped-call]
            except redis.RedisError as error:
                errors[name] = error
                continue
            if found:
                self._clients = clients[position:] + clients[:position]
                return found[0].decode(), int(found[1])
            errors[name] = redis.ResponseError("it watches no primary of that name")
        causes = "; ".join(f"{name}: {str(error).rstrip('.')}" for name, error in errors.items())
        refusals = redis.ResponseError | redis.AuthenticationError
        failure = Refused if all(isinstance(e, refusals) for e in errors.values()) else MasterNotFoundError
        raise failure(f"no Sentinel names the primary {service!r} ({causes})")


class FollowingPool(SentinelConnectionPool):
    """A primary that was replaced takes writes for ten seconds more, and drops them. So this keeps asking."""

    _ask_at = 0.0

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _REST_SECONDS
            with suppress(MasterNotFoundError):  # the open connections serve while no Sentinel does
                self.get_master_address()  # type: ignore[no-untyped-call]
                self._ask_at = time.monotonic() + _ASK_EVERY_SECONDS
        return super().get_connection(*arguments, **options)
