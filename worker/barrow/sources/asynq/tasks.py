"""Asynq's rules for one task, and the Python side of the formats in keys.lua and prelude.lua."""

import random
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from barrow.engine.jobs import Claim
from barrow.engine.outcomes import Dead, Done, Outcome, Retry
from barrow.sources.asynq.wire import Task, TaskMessage
from barrow.sources.leases.scripts import Scripts

script = Scripts(__package__)

DEFAULT_TIMEOUT = 1800
LONGEST_SECONDS = 100 * 365 * 24 * 3600
MOST_RETRIES = 2**31 - 1

Move = tuple[str, bytes, float | bytes]  # what store_outcomes takes after a handle
HAND_BACK: Move = ("release", b"", b"")


class TaskClaim(Claim, kw_only=True):
    msg: bytes  # far smaller than when parsed. Empty if it could not be read
    leaves_nothing: bool = False  # once done: it has no retention and no lock
    claimed_at: float = 0

    @property
    def task(self) -> Task:
        task: Task = TaskMessage.FromString(self.msg)
        return task


class Cause(msgspec.Struct):
    """What is kept about an archived task, beside its msg."""

    error: str = ""
    traceback: str = ""
    crashes: int = 0


class Retries(msgspec.Struct, frozen=True):
    """As many as a task allows. Without `delays`, after Asynq's own."""

    allowed: int
    delays: Sequence[float]

    def delay(self, attempt: int) -> float | None:
        if attempt > self.allowed:
            return None
        if self.delays:
            return self.delays[min(attempt, len(self.delays)) - 1]
        return min((attempt - 1) ** 4 + 15 + random.randrange(30) * attempt, LONGEST_SECONDS)


def key_of(queue: str) -> str:
    return f"asynq:{{{queue}}}:"


def task_id_in(job_id: str) -> str:
    return job_id.partition(":")[2] or job_id


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def unix_seconds(nanoseconds: bytes) -> float:
    return float(nanoseconds) / 1e9


def attempt_of(task: Task) -> int:
    retried = task.retried
    return retried + 1 if retried > 0 else 1


def seconds_allowed(task: Task, now: float) -> float:
    if not task.deadline:
        return task.timeout or DEFAULT_TIMEOUT
    return min(task.deadline - now, task.timeout or LONGEST_SECONDS)


def move_for(task: Task, outcome: Outcome, attempt: int, crashes: int = 0) -> Move:
    """Notes the outcome in `task`."""
    now = int(time.time())
    match outcome:
        case Done() if task.retention > 0:
            task.completed_at = now
            return "completed", task.SerializeToString(), min(task.retention, LONGEST_SECONDS)
        case Done():
            return "done", b"", b""
        case Retry(after, error, spent, body):
            task.error_msg, task.last_failed_at = error, now
            task.retried = min(attempt - 1 + spent, MOST_RETRIES)
            task.payload = task.payload if body is None else body
            return "retry" if spent else "postpone", task.SerializeToString(), after
        case Dead(error, traceback):
            task.error_msg, task.last_failed_at = error, now
            return "archived", task.SerializeToString(), msgspec.json.encode(Cause("", traceback, crashes))
        case _:
            return HAND_BACK
