"""A list's dead letters. They stay bare, for other programs to read, so their causes are found by digest."""

from collections import Counter
from collections.abc import Collection, Sequence
from hashlib import sha1

import msgspec

from barrow.engine.source import DeadLetter
from barrow.sources.redis import reaching
from barrow.sources.redis_list.entries import Cause, ask

_SCAN = 2_000


class DeadList:
    def __init__(self, key: str) -> None:
        self._key = key

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        return self._with_causes(ask(self._key, "dead_letters", offset, limit), Counter())

    def oldest(self, limit: int) -> list[DeadLetter]:
        return self._with_causes(ask(self._key, "oldest_dead", limit), Counter(), oldest_first=True)

    def find(self, ids: Collection[str]) -> list[DeadLetter]:
        """Reads from the newest, a step at a time, until it has them all."""
        found: dict[str, DeadLetter] = {}
        wanted, offset, seen = set(ids), 0, Counter[str]()
        while len(found) < len(wanted) and (bodies := ask(self._key, "dead_letters", offset, _SCAN)):
            found |= {letter.id: letter for letter in self._with_causes(bodies, seen) if letter.id in wanted}
            offset += len(bodies)
        return list(found.values())

    def remove(self, letters: Sequence[DeadLetter], replay: bool) -> int:
        fields = [(each.body, each.id, "1" if each.died_at else "") for each in reversed(letters)]
        action = "replay" if replay else "discard"
        return int(ask(self._key, "remove_dead", action, *(field for three in fields for field in three)))

    def _with_causes(
        self, bodies: list[bytes], seen: Counter[str], *, oldest_first: bool = False
    ) -> list[DeadLetter]:
        """Equal bodies take their causes in order. `seen` counts those that had theirs already."""
        if not bodies:
            return []
        causes = f"{{{self._key}}}:causes"
        digests = [sha1(body, usedforsecurity=False).hexdigest() for body in bodies]
        with reaching(key=self._key) as server:
            fields = []
            for digest, copies in zip(digests, server.hmget(causes, digests), strict=True):
                copy = seen[digest] + 1 if oldest_first else int(copies or 0) - seen[digest]
                fields.append(f"{digest}:{copy}")
                seen[digest] += 1
            return list(map(_letter, bodies, digests, server.hmget(causes, fields)))


def _letter(body: bytes, digest: str, cause: bytes | None) -> DeadLetter:
    if cause is None:
        return DeadLetter(digest, body, "another program put it here, so its cause is unknown")
    return DeadLetter(body=body, **msgspec.structs.asdict(msgspec.json.decode(cause, type=Cause)))
