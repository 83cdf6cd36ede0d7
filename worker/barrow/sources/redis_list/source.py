"""A Redis list as producers and admins see it."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec

from barrow.engine.source import Consumer, Counts, DeadLetter, WorkerInfo
from barrow.errors import ConfigError
from barrow.sources import redis
from barrow.sources.redis_list.consumer import ListConsumer
from barrow.sources.redis_list.entries import Cause, script, ticket


class RedisList:
    """The list at `key`: any language can LPUSH a message. Dead letters go to `key:dead`.

    With `bare`, messages from the outbox and retries that carry their own count are LPUSHed like any
    other, and so lose their id. That suits only a handler which can tell that its work is done.
    """

    store = redis.STORE
    remembered_days = 7

    def __init__(self, key: str, *, bare: bool = False) -> None:
        if not isinstance(key, str) or not key:
            raise ConfigError(f"RedisList needs the list's key, not {key!r}")
        self.key = key
        self.bare = bare
        self.address = f"list:{key}"

    def check(self) -> list[str]:
        return redis.check()

    def send(self, bodies: Sequence[bytes], delay: float = 0, ids: Sequence[str] | None = None) -> None:
        with redis.reaching(key=self.key) as server:
            if delay > 0:
                batch = secrets.token_hex(8)
                entries = self._entries(bodies, ids or [f"{batch}-{n}" for n in range(len(bodies))])
                script("delay")(server, self.key, round(delay * 1000), *entries)
            elif ids and not self.bare:
                server.lpush(f"{{{self.key}}}:ready", *self._entries(bodies, ids))
            else:
                server.lpush(self.key, *bodies)

    def counts(self) -> Counts:
        waiting, running, delayed, dead, paused = self._ask("counts")
        return Counts(waiting, running, delayed, dead, bool(paused))

    def workers(self) -> list[WorkerInfo]:
        found = self._ask("workers")
        return [WorkerInfo(name.decode(), host.decode(), pid, running) for name, host, pid, running in found]

    def dead_letters(self, offset: int = 0, limit: int = 100) -> list[DeadLetter]:
        page = self._ask("dead_letters", offset, limit) if limit > 0 else []
        return [_dead_letter(body, digest.decode(), cause) for body, digest, cause in page]

    def set_paused(self, paused: bool) -> None:
        with redis.reaching(key=self.key) as server:
            flag = f"{{{self.key}}}:paused"
            server.set(flag, 1) if paused else server.delete(flag)

    def unsettled(self) -> list[bytes]:
        """The messages that are claimed, handed back or delayed, at one instant."""
        return list(self._ask("unsettled"))

    def consumer(self) -> Consumer:
        return ListConsumer(self.key, self.bare)

    def _entries(self, bodies: Sequence[bytes], ids: Sequence[str]) -> list[bytes]:
        tickets = ids if self.bare else map(ticket, ids)
        return [b"%s\n%s" % (text.encode(), body) for text, body in zip(tickets, bodies, strict=True)]

    def _ask(self, name: str, *arguments: object) -> Any:
        with redis.reaching(key=self.key) as server:
            return script(name)(server, self.key, *arguments)


def _dead_letter(body: bytes, digest: str, cause: bytes) -> DeadLetter:
    try:
        return DeadLetter(body=body, **msgspec.structs.asdict(msgspec.json.decode(cause, type=Cause)))
    except msgspec.DecodeError:
        return DeadLetter(digest, body, "another program put it here, so its cause is unknown")
