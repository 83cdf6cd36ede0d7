"""Finding out which tasks of one type are still to be done, and what became of those that were tracked."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import count
from typing import Literal

import msgspec

from barrow.sources import redis
from barrow.sources.asynq.tasks import script, unix_seconds
from barrow.sources.asynq.wire import read_task

# taken: it is finished or gone, barrow did not do that, and another server has worked on the queue since.
# absent: Redis has no such task, and no sign that another server ran it.
Fate = Literal["queued", "retrying", "dead", "taken", "absent"]

_STEP = 1_000


class TaskInfo(msgspec.Struct, frozen=True):
    id: str  # its job's, or before its first claim the task's
    body: bytes
    queued_at: float | None  # None if a Go server claimed it first


class Inspection:
    def __init__(self, key: str, kind: str) -> None:
        self._key, self._kind = key, kind

    def unfinished(self) -> Iterator[TaskInfo]:
        for offset in count(0, _STEP):
            last, ids = script.ask(self._key, "unfinished", self._kind, offset, _STEP)
            yield from self._read(ids)
            if last:
                return

    def failed(self) -> Iterator[TaskInfo]:
        for state in ("retry", "archived"):
            cursor = None
            while cursor != 0:
                with redis.reaching(key=self._key) as server:
                    cursor, found = server.zscan(self._key + state, cursor or 0, count=_STEP)
                yield from self._read([task_id for task_id, _ in found])

    def digest(self, body: bytes) -> str:
        return blake2b(b"%b\0%b" % (self._kind.encode(), body), digest_size=16).hexdigest()

    def fates(self, bodies: Sequence[bytes]) -> list[Fate]:
        steps = (map(self.digest, bodies[first : first + _STEP]) for first in range(0, len(bodies), _STEP))
        return [fate.decode() for digests in steps for fate in script.ask(self._key, "fates", *digests)]

    def untrack(self, bodies: Sequence[bytes]) -> None:
        if bodies:
            with redis.reaching(key=self._key) as server:
                server.hdel(f"{self._key}barrow:tracked", *map(self.digest, bodies))

    def _read(self, ids: list[bytes]) -> Iterator[TaskInfo]:
        first = 0
        while first < len(ids):
            rows = script.ask(self._key, "read", *ids[first : first + _STEP])
            first += len(rows)
            for job_id, msg, since in rows:
                if (task := read_task(msg)) and task.type == self._kind:
                    queued_at = unix_seconds(since) if since else None
                    yield TaskInfo(job_id.decode(errors="backslashreplace"), task.payload, queued_at)
