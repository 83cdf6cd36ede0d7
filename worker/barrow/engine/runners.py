"""Runners: each takes jobs from the backlog, one at a time, and calls their handler."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, copy_context
from inspect import isawaitable
from time import perf_counter
from typing import Any

import anyio
import trio

from barrow.database.transactions import current_owner
from barrow.engine import hook
from barrow.engine.holdings import Holdings, Slot
from barrow.engine.jobs import Job, context_for
from barrow.engine.pipeline import Pipeline
from barrow.engine.threads import in_thread

# A turn runs quick jobs back to back, and so pays for one cancel scope or thread hop instead of one each.
_TURN_SECONDS = 0.001
_THREAD_TURN_SECONDS = 0.002
_RETURNED = object()


async def run_coroutines(
    handler: Callable[[Job[Any]], Coroutine[Any, Any, object]], pipeline: Pipeline[Any], holdings: Holdings
) -> None:
    """Run an `async def` handler."""
    handler = hook.around_coroutine(handler, pipeline.name)

    @trio.lowlevel.enable_ki_protection  # Ctrl-C is for the program that serves, and no error of a job
    async def take_turn(slot: Slot) -> None:
        inherited = copy_context()
        started = awake_since = perf_counter()
        with anyio.CancelScope() as slot.scope:
            while not slot.interrupted and (claim := holdings.start(slot)):
                try:
                    job = pipeline.open(claim)
                    waited = await _within(context_for(job, inherited), handler(job))
                except BaseException as error:  # even SystemExit harms only its own job
                    holdings.fail(claim, error)
                    return
                if claim.interruption:  # it swallowed its cancellation, so it may not have done its work
                    holdings.fail(claim, claim.interruption)
                    return
                now = perf_counter()
                holdings.durations.append(now - started)
                holdings.finish(claim)
                started = now
                if waited:
                    awake_since = now
                elif now - awake_since > _TURN_SECONDS:
                    return
                holdings.ended.ring()

    await take_turns(take_turn, pipeline, holdings)


async def run_functions(
    handler: Callable[[Job[Any]], object], pipeline: Pipeline[Any], holdings: Holdings
) -> None:
    """Run a plain `def` handler, in threads."""
    handler = hook.around_function(handler, pipeline.name)

    def take_turn(slot: Slot) -> None:
        inherited = copy_context()
        started = awake_since = perf_counter()
        while not slot.interrupted and (claim := holdings.start(slot)):
            try:
                job = pipeline.open(claim)
                call_plain(context_for(job, inherited), handler, job)
            except BaseException as error:
                holdings.fail(claim, error)
                return
            if claim.interruption:
                holdings.fail(claim, claim.interruption)
                return
            now = perf_counter()
            holdings.durations.append(now - started)
            holdings.finish(claim)
            started = now
            if now - awake_since > _THREAD_TURN_SECONDS:
                return

    await take_turns(lambda slot: in_thread(take_turn, slot, abandon=True), pipeline, holdings)


async def take_turns(
    take_turn: Callable[[Slot], Awaitable[None]],
    pipeline: Pipeline[Any],
    holdings: Holdings,
    admit: Callable[[Slot], Awaitable[None]] | None = None,
) -> None:
    """Run as many runners as the pipeline's concurrency. `admit` may hold the next one back."""
    door = anyio.Lock()  # idle runners queue here, so one wakes per turn of the loop, while work is left

    async def runner() -> None:
        while True:
            slot = Slot(holdings.running, pipeline.timeout)
            async with door:
                await holdings.until_work()
                if admit:
                    await admit(slot)
            current_owner.set(slot)
            await take_turn(slot)
            holdings.end_turn(slot)

    async with anyio.create_task_group() as runners:
        for _ in range(pipeline.concurrency):
            runners.start_soon(runner)


def call_plain(context: Context, handler: Callable[..., object], *arguments: object) -> None:
    result = context.run(handler, *arguments)
    if result is not None and isawaitable(result):  # its work has not happened, so the job is not done
        raise TypeError("a plain def handler returned an awaitable: declare it with async def")


@types.coroutine
def _within(context: Context, coroutine: Coroutine[Any, Any, object]) -> Generator[Any, Any, bool]:
    """Await a coroutine in a context of its own, without the cost of a task. True if it had to wait."""
    request = context.run(next, coroutine.__await__(), _RETURNED)
    if request is _RETURNED:
        return False
    while True:
        step: Callable[[Any], Any]
        try:
            step, value = coroutine.send, (yield request)
        except BaseException as error:
            step, value = coroutine.throw, error
        try:
            request = context.run(step, value)
        except StopIteration:
            return True
