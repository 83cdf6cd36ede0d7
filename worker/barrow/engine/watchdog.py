"""The watchdog: stops jobs that ran out of time or lost their claim.

It looks in now and then, which costs a quick job nothing.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from barrow.engine.holdings import Holdings, Rerun, Slot
from barrow.engine.jobs import Claim
from barrow.engine.outcomes import TimedOut, Withdrawn
from barrow.engine.pipeline import Pipeline
from barrow.engine.source import Consumer
from barrow.engine.threads import in_thread
from barrow.errors import Unavailable

_TICK_SECONDS = 0.1
PATIENCE_SECONDS = 1.0  # for an interrupted handler to clean up and return


async def watch(
    pipeline: Pipeline[Any], consumer: Consumer, holdings: Holdings, grace_over: anyio.Event
) -> None:
    def reason_to_stop(claim: Claim, now: float) -> BaseException | None:
        if grace_over.is_set():
            return Withdrawn("the worker is shutting down")
        timeout = pipeline.timeout if claim.timeout is None else claim.timeout
        if claim.deadline is None:
            claim.deadline = now + timeout
        overdue = TimedOut(f"still running after {timeout:g} s") if now >= claim.deadline else None
        return consumer.revoked(claim) or overdue

    async with anyio.create_task_group() as interruptions:
        while True:
            await holdings.changed.until(lambda: holdings.held)
            await anyio.sleep(_TICK_SECONDS)
            holdings.release_excess()
            holdings.announce()
            _drop_revoked(consumer, holdings)

            now, running = anyio.current_time(), _by_slot(holdings)
            stopped = {}
            for slot, claims in running.items():
                reasons = [reason_to_stop(claim, now) for claim in claims]
                # A thread may have moved on to its next job just as its slot was interrupted.
                if (any(reasons) or slot.interrupted) and not all(claim.interruption for claim in claims):
                    _interrupt(slot, claims, reasons)
                    stopped[slot] = claims
            if stopped:
                interruptions.start_soon(_see_out, holdings, stopped)


def _by_slot(holdings: Holdings) -> dict[Slot, list[Claim]]:
    slots: dict[Slot, list[Claim]] = {}
    for claim, slot in holdings.running.copy().items():
        slots.setdefault(slot, []).append(claim)
    return slots


def _drop_revoked(consumer: Consumer, holdings: Holdings) -> None:
    for claim in list(holdings.backlog):
        if reason := consumer.revoked(claim):
            with suppress(ValueError):  # a thread has just started it
                holdings.backlog.remove(claim)
                holdings.refuse(claim, reason)


def _interrupt(slot: Slot, claims: list[Claim], reasons: list[BaseException | None]) -> None:
    for claim, reason in zip(claims, reasons, strict=True):
        blameless = isinstance(reason, TimedOut) and len(claims) > 1
        if claim.interruption is None:
            claim.interruption = (
                Rerun(max_batch_size=1) if blameless else reason or Rerun(claim.max_batch_size)
            )
    slot.interrupted = True
    if slot.scope:
        slot.scope.cancel()


async def _see_out(holdings: Holdings, stopped: dict[Slot, list[Claim]]) -> None:
    """Free the jobs' locks, then give up on those that do not return. They keep their slots until they do."""
    await _end_transactions({slot: claims for slot, claims in stopped.items() if slot.database})
    await anyio.sleep(PATIENCE_SECONDS)
    for slot, claims in stopped.items():
        for claim in reversed(claims):
            if claim.interruption and holdings.fail(claim, claim.interruption):
                holdings.stuck.add(slot)
    holdings.announce()
    holdings.changed.notify()


async def _end_transactions(stopped: dict[Slot, list[Claim]]) -> None:
    for database in {slot.database for slot in stopped if slot.database}:
        try:
            with anyio.move_on_after(5):
                await in_thread(partial(database.end_transactions, owners=stopped.keys()), abandon=True)
        except Unavailable as outage:
            for claim in [claim for claims in stopped.values() for claim in claims]:
                if isinstance(claim.interruption, TimedOut):  # it was waiting for a database that is down
                    claim.interruption = outage.with_traceback(None)
        await in_thread(database.cut, stopped.keys(), abandon=True)
