"""What one pipeline holds in this worker, from claim to settlement.

    receiver → backlog → running → failures → outcomes → settler
                                 ↘__________↗

Handlers' threads call `start`, `finish…` and `fail` too. That needs no lock, since each step is one atomic
operation on a deque, dict or list: whoever takes a claim out of `running` is the one who ends it.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio
from msgspec.structs import replace

from barrow.database.transactions import Owner
from barrow.engine.jobs import Claim
from barrow.engine.notifier import Notifier
from barrow.engine.outcomes import DONE, RELEASED, Outcome
from barrow.errors import Disrupted, Unavailable

T = TypeVar("T")
Outcomes = list[tuple[Claim, Outcome]]

_LONGEST_AHEAD_SECONDS = 0.25
_AHEAD_ROUND_TRIPS = 4
_MOST_AHEAD = 8_000
_MOST_AHEAD_OF_BATCHES = 2_000  # they are no quicker with more
_GATHER_SHARE = 0.375  # of the time that the backlog will last
_MOST_BYTES = 16 * 1024 * 1024


class Slot(Owner):
    """One runner's turn at the backlog: what the watchdog needs in order to stop it."""

    scope: anyio.CancelScope | None = None
    mistake: Exception | None = None  # of the running handler, which Python could not raise

    def __init__(self, running: "dict[Claim, Slot]", usual_timeout: float) -> None:
        self._running, self._usual_timeout = running, usual_timeout

    @property
    def timeout(self) -> float:
        """The longest of its jobs'. Only a transaction asks, so other jobs pay nothing for it."""
        own = [
            claim.timeout or self._usual_timeout
            for claim, slot in self._running.copy().items()
            if slot is self
        ]
        return max(own, default=self._usual_timeout)


class Rerun(Exception):
    """Ends a job through no fault of its own. It runs again at once, and spends no attempt."""

    def __init__(self, max_batch_size: int | None) -> None:
        self.max_batch_size = max_batch_size


class Holdings:
    def __init__(
        self,
        slots: int,
        slot_size: int,
        ahead_seconds: float,
        max_jobs: int | None,
        exchange: Callable[[Outcomes], list[Claim] | None],
    ) -> None:
        self.backlog: deque[Claim] = deque()
        self.running: dict[Claim, Slot] = {}
        self.stuck: set[Slot] = set()  # their jobs were given up, but their handlers have not returned
        self.held = 0
        self.durations: list[float] = []
        self.duplicates: list[int] = []  # how many jobs each transaction skipped, since they had written
        self._failures: list[tuple[Claim, BaseException]] = []
        self._outcomes: Outcomes = []
        self._exchange = exchange
        # What threads have settled, what they claimed in return, and whether they kept it.
        self._exchanges: list[tuple[Outcomes, list[Claim], bool]] = []
        self._slots, self._slot_size = slots, slot_size
        most_ahead = _MOST_AHEAD if slot_size == 1 else _MOST_AHEAD_OF_BATCHES
        self._most_ahead = most_ahead if ahead_seconds else 0
        self._ahead_seconds = ahead_seconds or _LONGEST_AHEAD_SECONDS
        self._max_jobs = max_jobs or sys.maxsize
        self._bytes = self._closings = 0
        # To keep the queue's order, claiming and handing back never overlap.
        self._receiving, self._returning = False, 0
        self._receiver_waits = False  # for room
        self._recent, self._recent_at = 0.0, anyio.current_time()
        self._settling_since = self._round_trip = 0.0
        self._arrived = Notifier()
        self._emptied = Notifier()
        self._failed = Notifier()
        self.ended = Notifier()
        self.changed = Notifier()

    # The receiver's side

    async def room(self) -> int:
        """Wait until more can be claimed, and say how many."""
        self._receiver_waits = True
        await self.changed.until(lambda: self._room() > 0)
        self._receiver_waits = False
        self._receiving = True
        return max(1, self._room())

    def admit(self, claims: list[Claim]) -> None:
        self.hold(claims)
        if self._closings:
            self.hand_back(claims)
        else:
            self.backlog.extend(claims)
            self._arrived.notify()

    def hold(self, claims: list[Claim]) -> None:
        self._receiving = False
        self._count_in(claims)
        self.changed.notify()

    def hand_back(self, claims: list[Claim]) -> None:
        self._returning += len(claims)
        self._outcomes += [(claim, RELEASED) for claim in claims]
        self.ended.notify()

    def release_excess(self, keep: int | None = None) -> None:
        """Hand back the end of the backlog: by default, what would not start soon."""
        if keep is None:
            if self._receiving and not self._closings:
                return
            keep = 0 if self._closings else max(0, self._wanted() - len(self.running))
        with suppress(IndexError):  # a thread took the last one
            while len(self.backlog) > keep:
                self.hand_back([self.backlog.pop()])

    def close(self) -> None:
        """Start no more jobs."""
        self._closings += 1
        self.release_excess()

    @contextmanager
    def closed(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            self._closings -= 1
            self.changed.notify()

    async def until_empty(self) -> None:
        await self.changed.until(lambda: self.held == 0)

    def _count_in(self, claims: list[Claim]) -> None:
        self.held += len(claims)
        self._bytes += sum([len(claim.body) for claim in claims])

    def _room(self) -> int:
        if self._closings or self._returning or (self._bytes > _MOST_BYTES and self.backlog):
            return 0
        return self._wanted() - self.held

    def _wanted(self) -> int:
        """Enough to fill the slots, and as many more as have finished in the last few milliseconds."""
        ahead = min(int(self._recently_done()), self._most_ahead)
        return min((self._slots - len(self.stuck)) * self._slot_size + ahead, self._max_jobs)

    def _recently_done(self) -> float:
        # A far queue, or a loop that many pipelines share, makes round trips slow: each has to bring more.
        window = max(self._ahead_seconds, min(_AHEAD_ROUND_TRIPS * self._round_trip, _LONGEST_AHEAD_SECONDS))
        return self._recent * math.exp((self._recent_at - anyio.current_time()) / window)

    # The runners' side

    async def until_work(self) -> None:
        await self._arrived.until(lambda: self.backlog)

    def start(self, slot: Slot) -> Claim | None:
        try:
            claim = self.backlog.popleft()
        except IndexError:
            return None
        self.running[claim] = slot
        slot.worker = claim.worker
        return claim

    def finish(self, claim: Claim) -> None:
        if self.running.pop(claim, None):
            claim.job = None  # its message need not wait for the settler
            self._outcomes.append((claim, DONE))

    def finish_and_claim(self, claims: list[Claim]) -> None:
        """For a thread. If it could only wait for the settler and the receiver, it does their round trip.

        That doubles the speed of serial reports, since each hop between threads costs as much as a query.
        """
        done: Outcomes = [(claim, DONE) for claim in claims if self.running.pop(claim, None)]
        arrived = None
        if self._receiver_waits and not (
            self.backlog or self._most_ahead or self._closings or self._returning
        ):
            with suppress(Unavailable):  # the settler will wait it out
                arrived = self._exchange(done)
        if arrived is None:
            self._outcomes.extend(done)
        elif any(claim.crashes for claim in arrived):  # the receiver has to screen those
            self._exchanges.append((done, arrived, False))
        else:
            self._exchanges.append((done, arrived, True))
            self.backlog.extend(arrived)

    def fail(self, claim: Claim, error: BaseException) -> bool:
        """False if somebody else has ended it."""
        if not (slot := self.running.pop(claim, None)):
            return False
        error = claim.interruption or (Rerun(claim.max_batch_size) if slot.interrupted else error)
        # A copy runs again, because a stuck thread may still have the original.
        if isinstance(error, Rerun):
            again = replace(claim, deadline=None, interruption=None, max_batch_size=error.max_batch_size)
            self.backlog.appendleft(again)
        elif isinstance(error, Disrupted) and claim.disruption < 1:
            self.backlog.appendleft(
                replace(claim, deadline=None, disruption=claim.disruption + 1 / error.free_runs)
            )
        else:
            self._failures.append((claim, error))
        return True

    def refuse(self, claim: Claim, error: BaseException) -> None:
        """Fail a claim that never started."""
        self._failures.append((claim, error))
        self._failed.notify()

    def end_turn(self, slot: Slot) -> None:
        if slot in self.stuck:
            self.stuck.remove(slot)
            self.changed.notify()
        self.announce()

    def announce(self) -> None:
        """Tell the event loop's tasks what threads have done, since a thread cannot notify."""
        self.ended.notify()
        if self._failures:
            self._failed.notify()
        (self._arrived if self.backlog else self._emptied).notify()

    # The side of `handle_failures` and the settler

    async def failures(self) -> list[tuple[Claim, BaseException]]:
        await self._failed.until(lambda: self._failures)
        return take_all(self._failures)

    def conclude(self, claim: Claim, outcome: Outcome) -> None:
        self._returning += outcome is RELEASED
        self._outcomes.append((claim, outcome))
        self.ended.notify()

    async def outcomes(self) -> tuple[Outcomes, Outcomes]:
        """Those that have to be stored, and those that threads have stored already."""
        await self.ended.until(lambda: self._outcomes or self._exchanges)
        if self.backlog and self._most_ahead and (recent := self._recently_done()) >= 1:
            # No runner is short of work, so one round trip can serve more.
            with anyio.move_on_after(
                _GATHER_SHARE * self._ahead_seconds * min(len(self.backlog) / recent, 1)
            ):
                await self._emptied.until(lambda: not self.backlog)
        self._settling_since = anyio.current_time()
        outcomes, stored = take_all(self._outcomes), []
        for done, arrived, kept in take_all(self._exchanges):
            stored += done
            self._count_in(arrived)
            if not kept:
                self.hand_back(arrived)
        return outcomes, stored

    def settled(self, outcomes: Outcomes, handed_back: int) -> None:
        self.held -= len(outcomes)
        self._returning -= handed_back
        self._bytes -= sum([len(claim.body) for claim, _ in outcomes])
        finished = len(outcomes) - handed_back
        self._recent, self._recent_at = self._recently_done() + finished, anyio.current_time()
        self._round_trip = self._recent_at - self._settling_since
        self.changed.notify()


def take_all(items: list[T]) -> list[T]:
    taken = items.copy()
    del items[: len(taken)]  # a thread may have added more since
    return taken
