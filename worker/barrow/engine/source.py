"""All that the engine knows of a queue. Every call raises `Unavailable` while the queue's store is down."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from barrow.engine.jobs import Claim
from barrow.engine.outcomes import Outcome


class Counts(Struct, frozen=True):
    waiting: int
    running: int
    delayed: int
    dead: int
    paused: bool


class WorkerInfo(Struct, frozen=True):
    name: str
    host: str
    pid: int
    running: int


class DeadLetter(Struct, frozen=True):
    id: str
    body: bytes
    error: str = ""
    traceback: str = ""
    attempt: int = 1
    crashes: int = 0
    died_at: datetime | None = None
    serial: int | None = None  # rises with each death on its queue. Another program's may have none yet


class DeadMark(Struct, frozen=True, rename="camel"):
    """The messages that were dead at one moment: those whose serial is at most `upTo`."""

    up_to: int
    count: int


class JobInfo(Struct, frozen=True):
    """A message that is running, on `worker`, or delayed, until `due_at`."""

    id: str
    body: bytes
    attempt: int = 1
    worker: str | None = None
    due_at: datetime | None = None
    error: str = ""  # why it is delayed, if it has run


class Identity(Struct, frozen=True):
    """The store that holds a queue."""

    token: str  # kept with its data: the same at every address and in a copy, and new once the data is lost
    place: str  # where this process reaches it, with no credentials
    term: str = ""  # new after a restart or a failover, so that no copy shares it. Empty if it is not told
    server: str = ""  # the same until a restart, even if the data is lost
    age: float = 0  # for at least so many seconds, it has been no other store's replica
    alias: str = ""  # what `place()` gives until the store has answered, if that differs


class Source(Protocol):
    """A queue as producers and admins see it. These calls block.

    One that cannot carry every body also has `vet(body)`, which raises `BadMessage` for those.
    One that sends a few at a time also has `relay(db, bodies, delay, ids)`, for the outbox. That yields each
    id once its message is sent, or is stored through `db` as a dead letter because it never can be.
    One whose address another deployment may have too also has `identify()`, which gives an `Identity`, and
    `place()`, which gives that one's place without asking the store.
    """

    @property
    def address(self) -> str:
        """Names the queue in the inbox and outbox, so it never changes."""

    @property
    def store(self) -> str:
        """The name that its `Unavailable` errors carry."""

    @property
    def remembered_days(self) -> int:
        """How long after its first delivery a message can still come again."""

    def check(self) -> list[str]:
        """Raise `ConfigError` if it cannot work, and return warnings about what could lose messages."""

    def send(self, bodies: Sequence[bytes], delay: float = 0, ids: Sequence[str] | None = None) -> None:
        """With `ids`, these are the jobs' ids, however often they are sent."""

    def counts(self) -> Counts: ...

    def workers(self) -> list[WorkerInfo]: ...

    def dead_letters(self, offset: int = 0, limit: int = 100) -> list[DeadLetter]:
        """Newest first."""

    def oldest_dead(self, offset: int, limit: int) -> list[DeadLetter]:
        """Oldest first. Like `dead_letters`, it may give fewer than asked for when they are large."""

    def find_dead(self, ids: Collection[str]) -> list[DeadLetter]: ...

    def mark_dead(self) -> DeadMark:
        """Give a serial to each dead letter that lacks one. Whatever dies later gets a higher one."""

    def remove_dead(self, letters: Sequence[DeadLetter], *, replay: bool) -> int:
        """Discard these, or queue them again under their ids with fresh attempts. Says how many it found.

        One that has died again since it was read is another dead letter, and stays.
        """

    def running_jobs(self, limit: int = 100) -> list[JobInfo]: ...

    def delayed_jobs(self, offset: int = 0, limit: int = 100) -> list[JobInfo]:
        """Soonest first."""

    def cancel(self, job_id: str) -> bool:
        """Have the job's worker revoke its claim with `Cancelled`. False if it is not running."""

    def oldest_age(self) -> float | None:
        """Seconds that the next message has waited: 0 if there is none, and None if that is unknown."""

    def set_paused(self, paused: bool) -> None: ...

    def consumer(self) -> "Consumer": ...


class Consumer(Protocol):
    """A queue as one worker sees it. A call that failed is repeated, so each must be safe to run twice."""

    async def receive(self, limit: int) -> list[Claim]:
        """Claim up to `limit` messages, waiting briefly if there is none. Cancelling it loses nothing.

        A delayed message that falls due ends the wait, whoever stored it, and without help from `upkeep`.
        """

    async def settle(self, outcomes: Sequence[tuple[Claim, Outcome]]) -> None:
        """Store the outcomes, except those of claims that were lost."""

    def exchange(self, outcomes: Sequence[tuple[Claim, Outcome]]) -> list[Claim] | None:
        """`settle`, and claim up to as many, in one round trip. None if it cannot. This call blocks."""

    async def keep_alive(self) -> None:
        """Keep this worker's claims, until cancelled, even while the event loop is blocked."""

    def revoked(self, claim: Claim) -> BaseException | None:
        """Why this job has to stop now, if it has to."""

    async def upkeep(self) -> list[str]:
        """Move due retries and recover dead workers' claims. Names the workers newly found dead."""

    async def leave(self) -> None:
        """Hand back whatever is still claimed."""
