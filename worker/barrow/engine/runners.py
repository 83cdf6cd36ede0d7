"""Runners: each takes jobs from the backlog, one at a time, and calls their handler."""

import re
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, copy_context
from inspect import CO_COROUTINE, isawaitable
from time import perf_counter
from traceback import walk_tb
from typing import Any, NamedTuple

import anyio
import trio

from barrow.database.transactions import current_owner
from barrow.engine import dropped_calls, hook
from barrow.engine.calls import complete, completed, discard
from barrow.engine.holdings import Holdings, Rerun, Slot
from barrow.engine.jobs import Claim, Job, context_for
from barrow.engine.pipeline import Pipeline
from barrow.engine.threads import in_thread
from barrow.signatures import is_async, wraps_async

Handler = Callable[[Job[Any]], object]

# A turn runs quick jobs back to back, and so pays for one cancel scope or thread hop instead of one each.
_TURN_SECONDS = 0.001
_THREAD_TURN_SECONDS = 0.002
_RETURNED = object()
_NO_LOOP = re.compile("no (running|current) event loop|async(hronous)? (context|event loop)")


class _Unfinished(NamedTuple):
    """A job whose handler was called in a thread, and returned an awaitable."""

    claim: Claim
    context: Context
    awaitable: object


async def run_calls(handler: Handler, pipeline: Pipeline[Any], holdings: Holdings) -> None:
    """Call an `async def` on the event loop, and anything else in a thread. Await what either returns."""
    on_loop = is_async(handler)
    # A plain decorator round an `async def` may block, as `asyncio.run` does. So it starts in a thread,
    # and moves to the loop once a job has shown that it only passes the coroutine on.
    may_move = not on_loop and wraps_async(handler)
    handler = hook.around_function(_in_thread_or_loop(handler) if may_move else handler, pipeline.name)

    async def take_turn(slot: Slot) -> None:
        nonlocal on_loop
        if on_loop:
            await _turn_on_loop(handler, pipeline, holdings, slot)
        elif unfinished := await in_thread(_turn_in_thread, handler, pipeline, holdings, slot, abandon=True):
            succeeded = await _finish_on_loop(unfinished, holdings, slot)
            on_loop |= may_move and succeeded

    await take_turns(take_turn, pipeline, holdings)


@trio.lowlevel.enable_ki_protection  # Ctrl-C is for the program that serves, and no error of a job
async def _turn_on_loop(handler: Handler, pipeline: Pipeline[Any], holdings: Holdings, slot: Slot) -> None:
    inherited = copy_context()
    started = awake_since = perf_counter()
    with anyio.CancelScope() as slot.scope:
        while not slot.interrupted and (claim := holdings.start(slot)):
            try:
                job = pipeline.open(claim)
                context, call = context_for(job, inherited), _call(handler, job)
                request = context.run(next, call, _RETURNED)
                if request is not _RETURNED:
                    await _resume(context, call, request)
            except BaseException as error:  # even SystemExit harms only its own job
                holdings.fail(claim, error)
                return
            # If it swallowed its cancellation or dropped a coroutine, it may not have done its work.
            if reason := claim.interruption or slot.mistake:
                holdings.fail(claim, reason)
                return
            now = perf_counter()
            holdings.durations.append(now - started)
            holdings.finish(claim)
            started = now
            if request is not _RETURNED:
                awake_since = now
            elif now - awake_since > _TURN_SECONDS:
                return
            holdings.ended.notify()


def _turn_in_thread(
    handler: Handler, pipeline: Pipeline[Any], holdings: Holdings, slot: Slot
) -> _Unfinished | None:
    inherited = copy_context()
    started = awake_since = perf_counter()
    while not slot.interrupted and (claim := holdings.start(slot)):
        try:
            job = pipeline.open(claim)
            context = context_for(job, inherited)
            if (result := context.run(handler, job)) is not None:
                if isawaitable(result):
                    return _Unfinished(claim, context, result)
                completed(result)
        except BaseException as error:
            holdings.fail(claim, error)
            break
        if reason := claim.interruption or slot.mistake:
            holdings.fail(claim, reason)
            break
        now = perf_counter()
        holdings.durations.append(now - started)
        holdings.finish(claim)
        started = now
        if now - awake_since > _THREAD_TURN_SECONDS:
            break
    return None


@trio.lowlevel.enable_ki_protection
async def _finish_on_loop(unfinished: _Unfinished, holdings: Holdings, slot: Slot) -> bool:
    """True if the job is done."""
    claim, context, awaitable = unfinished
    started = perf_counter()
    with anyio.CancelScope() as slot.scope:
        try:
            if slot.interrupted:
                context.run(discard, awaitable)
                raise Rerun(claim.max_batch_size)
            call = _call(complete, awaitable)
            if (request := context.run(next, call, _RETURNED)) is not _RETURNED:
                await _resume(context, call, request)
            if reason := claim.interruption or slot.mistake:
                raise reason
        except BaseException as error:
            holdings.fail(claim, error)
            return False
    holdings.durations.append(perf_counter() - started)
    holdings.finish(claim)
    return True


def _in_thread_or_loop(handler: Handler) -> Handler:
    """If a decorator asks for the event loop in a thread, give an awaitable that calls it on the loop."""

    async def call_on_loop(job: Job[Any]) -> object:
        return handler(job)

    def call(job: Job[Any]) -> object:
        try:
            return handler(job)
        except RuntimeError as error:
            has_begun = any(frame.f_code.co_flags & CO_COROUTINE for frame, _ in walk_tb(error.__traceback__))
            if has_begun or not _NO_LOOP.search(str(error)):
                raise
        return call_on_loop(job)

    return call


async def take_turns(
    take_turn: Callable[[Slot], Awaitable[None]],
    pipeline: Pipeline[Any],
    holdings: Holdings,
    admit: Callable[[Slot], Awaitable[None]] | None = None,
) -> None:
    """Run as many runners as the pipeline's concurrency. `admit` may hold the next one back."""
    dropped_calls.watch(pipeline)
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


@types.coroutine
def _call(function: Callable[[Any], Any], argument: object) -> Generator[Any, Any, None]:
    """The whole call as a generator, so that `next` can run one that never waits, with no StopIteration."""
    result = function(argument)
    if type(result) is types.CoroutineType:
        result = yield from result  # type: ignore[misc]
    if result is not None:
        yield from complete(result).__await__()


@types.coroutine
def _resume(context: Context, call: Generator[Any, Any, None], request: object) -> Generator[Any, Any, None]:
    """Await the rest of a call in a context of its own, without the cost of a task."""
    while True:
        step: Callable[[Any], Any]
        try:
            step, value = call.send, (yield request)
        except BaseException as error:
            step, value = call.throw, error
        try:
            request = context.run(step, value)
        except StopIteration:
            return
