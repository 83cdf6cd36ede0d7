"""Opening resources before the first job, and closing them after the drain."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from typing import Any

import anyio
import structlog
import trio

from barrow.engine.calls import with_backend_advice
from barrow.engine.outcomes import describe, unwrap
from barrow.engine.pipeline import Pipeline
from barrow.engine.shutdown import unless
from barrow.errors import BarrowError, ConfigError, Unavailable
from barrow.resources import Resource, checked_resources, current_loop

log = structlog.get_logger()

CLOSE_SECONDS = 5  # for each resource

_instances: "dict[tuple[Resource[Any], object], _Instance]" = {}  # by resource and event loop


def needed_by(pipelines: Iterable[Pipeline[Any]]) -> list[Resource[Any]]:
    return [each for pipeline in pipelines for each in checked_resources(pipeline.name, pipeline.resources)]


@asynccontextmanager
async def opened(resources: Iterable[Resource[Any]], stop: anyio.Event) -> AsyncIterator[None]:
    """Keep them open during the block, in order, and close them in reverse.

    `stop` cuts the opening short. A resource that fails sets it, and raises its error by the block's end.
    """

    async def open_all() -> None:
        for resource in dict.fromkeys(_needs_first(resources)):
            await held.enter_async_context(_holding(resource, stop))

    async with AsyncExitStack() as held:
        held.callback(current_loop.reset, current_loop.set(anyio.lowlevel.current_token()))
        await unless(stop, open_all)
        yield


async def run_with(resources: Iterable[Resource[Any]], work: Callable[[], Awaitable[object]]) -> None:
    """Do one piece of work outside a worker."""
    failed = anyio.Event()
    async with opened(resources, failed):
        if not failed.is_set():
            await work()


def _needs_first(resources: Iterable[Resource[Any]]) -> Iterator[Resource[Any]]:
    for resource in resources:
        yield from _needs_first(resource.needs)
        yield resource


@asynccontextmanager
async def _holding(resource: Resource[Any], stop: anyio.Event) -> AsyncIterator[None]:
    """Workers on one event loop share a resource: the first opens it, and the last closes it."""
    key = resource, current_loop.get()
    while (instance := _instances.get(key)) and (instance.failure or instance.closing.is_set()):
        await instance.closed.wait()
    if instance is None:
        instance = _instances[key] = _Instance(*key)
    instance.holders.append(stop)
    try:
        await instance.opened.wait()
        yield
    finally:
        instance.holders.remove(stop)
        if not instance.holders:
            await instance.close()
        if instance.failure:
            raise instance.failure


class _Instance:
    """One opening of a resource, in a task of its own.

    So a task group that it holds contains no part of a worker, and no worker's cancellation reaches it.
    """

    def __init__(self, resource: Resource[Any], loop: object) -> None:
        self.holders: list[anyio.Event] = []  # the `stop` of each worker that uses it
        self.failure: BarrowError | None = None
        self.opened, self.closing, self.closed = anyio.Event(), anyio.Event(), anyio.Event()
        self._resource, self._loop = resource, loop
        self._scope = anyio.CancelScope()
        self._task = _start_task(self._live)  # asyncio drops a task that nothing refers to

    async def close(self) -> None:
        self.closing.set()
        if not self.opened.is_set():
            self._scope.cancel()
        with anyio.move_on_after(CLOSE_SECONDS, shield=True):
            await self.closed.wait()
        if not self.closed.is_set():
            log.warning("resource is slow to close; cancelling it", resource=self._resource.name)
            self._scope.cancel()
            with anyio.move_on_after(1, shield=True):
                await self.closed.wait()

    async def _live(self) -> None:
        resource = self._resource
        try:
            with self._scope:
                async with resource.open() as value:
                    resource.getters[self._loop] = lambda: value
                    self.opened.set()
                    await self.closing.wait()
            if not self.closing.is_set():
                raise BarrowError("it ended while it was in use")
        except BaseException as error:  # even SystemExit: this task has no parent to raise it in
            self._fail(error)
            await self.closing.wait()
        finally:
            resource.getters.pop(self._loop, None)
            del _instances[resource, self._loop]
            self.closed.set()

    def _fail(self, error: BaseException) -> None:
        name, cause = self._resource.name, describe(with_backend_advice(unwrap(error)))
        log.error("resource failed", resource=name, error=cause, exc_info=error)
        if self.closing.is_set():
            return
        if self.opened.is_set():
            self.failure = BarrowError(f"resource {name} failed: {cause}")
        else:
            self.failure = ConfigError(f"resource {name} did not open: {cause}")

        def refuse() -> None:  # the jobs that still run are handed back, with no attempt spent
            raise Unavailable(f"resource {name}", cause)

        self._resource.getters[self._loop] = refuse
        for stop in self.holders:
            stop.set()


def _start_task(function: Callable[[], Coroutine[Any, Any, None]]) -> object:
    """Outside any task group, since the worker that opens a resource may stop before another that uses it."""
    if trio.lowlevel.in_trio_task():
        return trio.lowlevel.spawn_system_task(function, context=copy_context())
    return asyncio.create_task(function())
