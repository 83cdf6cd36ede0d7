"""Tasks that nobody is working on: those of other servers that died, and those of types nobody serves."""

import time
from collections.abc import Sequence

import structlog

from barrow.engine.outcomes import Dead, Retry
from barrow.sources.asynq.tasks import HAND_BACK, Move, Retries, attempt_of, key_of, move_for, script, today
from barrow.sources.asynq.wire import read_task

log = structlog.get_logger()

_LEASE_EXPIRED = "asynq: task lease expired"
_START_SECONDS = 2  # the other pipelines may only be starting
_REMINDER_SECONDS = 600


class Survey:
    def __init__(self, queue: str, kind: str, retry_delays: Sequence[float]) -> None:
        self._queue, self._kind, self._retry_delays = queue, kind, retry_delays
        self._started = time.monotonic()
        self._quiet_until: dict[bytes, float] = {}

    def run(self) -> None:
        key = key_of(self._queue)
        unleased, expired, unserved = script.ask(key, "survey", self._kind)
        if expired:
            moves = [field for task_id, msg in expired for field in (task_id, *self._fail(msg))]
            script.ask(key, "expire", self._kind, today(), *moves)
        if unleased or expired:
            log.warning("recovered orphaned tasks", queue=self._queue, tasks=unleased + len(expired))
        self._report(unserved)

    def _fail(self, msg: bytes) -> Move:
        if (task := read_task(msg)) is None:
            return HAND_BACK  # its next claim sets it aside
        attempt = attempt_of(task)
        delay = Retries(task.retry, self._retry_delays).delay(attempt)
        outcome = Dead(_LEASE_EXPIRED) if delay is None else Retry(delay, _LEASE_EXPIRED)
        return move_for(task, outcome, attempt)

    def _report(self, unserved: list[tuple[bytes, int]]) -> None:
        now = time.monotonic()
        self._quiet_until = {kind: until for kind, until in self._quiet_until.items() if until > now}
        for kind, tasks in unserved:
            if kind not in self._quiet_until and now > self._started + _START_SECONDS:
                self._quiet_until[kind] = now + _REMINDER_SECONDS
                log.warning(
                    "no pipeline serves this type of task, so it is put back",
                    queue=self._queue,
                    type=kind[:200].decode(errors="backslashreplace"),
                    tasks=tasks,
                )
