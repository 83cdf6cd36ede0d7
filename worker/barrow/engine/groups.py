"""Running jobs in transactions: a group of them writes once, and a failure is charged to its own job."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, replace
from itertools import pairwise
from time import perf_counter, thread_time
from typing import Any

from sqlalchemy import Connection

from barrow.database import database
from barrow.database.transactions import Transaction
from barrow.engine import hook, inbox
from barrow.engine.holdings import Holdings, Rerun, Slot
from barrow.engine.jobs import Claim, Job, context_for
from barrow.engine.outcomes import is_outage
from barrow.engine.pace import GROUP_SECONDS, LOCK_SECONDS, Pace
from barrow.engine.pipeline import Pipeline
from barrow.engine.runners import call_plain, take_turns
from barrow.engine.threads import in_thread
from barrow.errors import BarrowError, Busy, Disrupted


@dataclass(frozen=True)
class Writer:
    """A handler that writes to the database."""

    handler: Callable[[Any, Connection], object]
    after_commit: Callable[[list[Job[Any]]], object] | None
    batched: bool = False  # takes a list of jobs
    share: bool = False  # takes one job, but quick jobs may share a transaction


async def run_transactions(writer: Writer, pipeline: Pipeline[Any], holdings: Holdings) -> None:
    writer = replace(writer, handler=hook.around_function(writer.handler, pipeline.name))
    pace = Pace(holdings, database().single_writer)

    async def take_turn(slot: Slot) -> None:
        await in_thread(Group(writer, pipeline, holdings, pace, slot).run, abandon=True)
        pace.close(slot)

    await take_turns(take_turn, pipeline, holdings, admit=pace.open)


class Group:
    """The jobs of one transaction. All of it runs in a thread."""

    def __init__(
        self, writer: Writer, pipeline: Pipeline[Any], holdings: Holdings, pace: Pace, slot: Slot
    ) -> None:
        self.writer, self.pipeline, self.holdings, self.pace, self.slot = (
            writer,
            pipeline,
            holdings,
            pace,
            slot,
        )
        self.jobs: dict[Claim, Job[Any]] = {}
        self.began = self.impatient = False
        self.times: list[float] = []  # before the first call of the handler, and after each

    def run(self) -> None:
        self._gather(self.pace.group_size if self.writer.share else self.pipeline.slot_size)
        if not self.jobs:
            return
        try:
            self._write()
            self._follow_up()
        except BaseException as error:
            self._blame(error)
        else:
            for claim in self.jobs:
                self.holdings.finish(claim)

    def _gather(self, size: int) -> None:
        """Take what is there. An unreadable message fails by itself, before the transaction."""
        while len(self.jobs) < size and (claim := self.holdings.start(self.slot)):
            size = min(size, claim.company or size)
            if len(self.jobs) >= size:
                self.holdings.fail(claim, Rerun(claim.company))
                return
            try:
                self.jobs[claim] = self.pipeline.open(claim)
            except BaseException as error:
                self.holdings.fail(claim, error)

    def _write(self) -> None:
        self.impatient = self.writer.share and len(self.jobs) > 1 and not database().single_writer
        wall, cpu = perf_counter(), thread_time()
        ids = [inbox.row_id(job.id) for job in self.jobs.values()]
        with database().transaction(lock_timeout=LOCK_SECONDS if self.impatient else None) as db:
            self.began = True
            new = inbox.record(db, self.pipeline.source, ids)
            self.times = [perf_counter()]
            (self._call_once if self.writer.batched else self._call_each)(db, ids, new)
        if calls := [after - before for before, after in pairwise(self.times)]:
            self.holdings.durations.extend(calls)
            self.pace.note_commit(calls, perf_counter() - wall, thread_time() - cpu)

    def _call_once(self, db: Transaction, ids: list[str], new: set[str]) -> None:
        batch = []
        for row_id, job in zip(ids, self.jobs.values(), strict=True):
            if row_id in new:
                new.remove(row_id)  # two jobs may have the same key
                batch.append(job)
        if batch:
            call_plain(_context_for_all(batch), self.writer.handler, batch, db)
            self.times.append(perf_counter())

    def _call_each(self, db: Transaction, ids: list[str], new: set[str]) -> None:
        inherited, verify = copy_context(), database().verify
        claims = list(self.jobs)
        closes_at = self.times[0] + GROUP_SECONDS
        for position, (row_id, claim) in enumerate(zip(ids, claims, strict=True)):
            if position and (self.times[-1] > closes_at or self.slot.interrupted):
                self.slot.current = None
                inbox.forget(db, self.pipeline.source, new)
                self._put_back(claims[position:], company=None)
                break
            if row_id in new:
                new.remove(row_id)
                self.slot.current, job = claim, self.jobs[claim]
                call_plain(context_for(job, inherited), self.writer.handler, job, db)
                verify(db)
                self.times.append(perf_counter())
        self.slot.current = None

    def _follow_up(self) -> None:
        if self.writer.after_commit is None:
            return
        jobs = list(self.jobs.values())
        try:
            call_plain(_context_for_all(jobs), self.writer.after_commit, jobs)
        except BaseException as error:
            if len(jobs) == 1 and not is_outage(error):
                with suppress(BarrowError):  # the job's own error says more
                    inbox.pin(self.pipeline.source, jobs[0].id)
            raise

    def _blame(self, error: BaseException) -> None:
        claims, culprit = list(self.jobs), self.slot.current
        collided = isinstance(error, Busy | Disrupted)
        self.pace.note_rollback(collided=collided and len(claims) > 1)
        if isinstance(error, Busy) and not self.began:  # another process has SQLite's write lock
            self._put_back(claims, company=None)
        elif (len(claims) == 1 and not (collided and self.impatient)) or is_outage(error):
            for claim in claims:
                self.holdings.fail(claim, error)
        elif culprit is None or collided:  # halve the group until the job at fault is alone
            self._put_back(claims, company=(len(claims) + 1) // 2)
        else:
            position = claims.index(culprit)
            self._put_back(claims[position + 1 :], company=None)
            self._put_back(claims[:position], company=position)  # these went well: let them commit
            self.holdings.fail(culprit, error)

    def _put_back(self, claims: list[Claim], company: int | None) -> None:
        for claim in reversed(claims):
            del self.jobs[claim]
            self.holdings.fail(claim, Rerun(company or claim.company))


def _context_for_all(jobs: list[Job[Any]]) -> Context:
    return context_for(jobs[0], copy_context()) if len(jobs) == 1 else copy_context()
