"""Running pipelines inside a test."""

from contextlib import asynccontextmanager

import anyio
import msgspec

import barrow
from tests.support.waiting import eventually_async


class Order(msgspec.Struct):
    order_id: int


def orders(count):
    return [Order(number) for number in range(count)]


@asynccontextmanager
async def serving(*pipelines):
    """The pipelines run during the block, and have drained after it."""
    async with anyio.create_task_group() as worker:
        worker.start_soon(barrow.serve, *pipelines)
        yield
        worker.cancel_scope.cancel()


def is_idle(pipeline):
    counts = pipeline.source.counts()
    return counts.waiting == counts.running == counts.delayed == 0


async def run_until_idle(*pipelines, timeout=60):
    """Serve until every message is done or dead."""
    async with serving(*pipelines):
        await eventually_async(lambda: all(map(is_idle, pipelines)), timeout)
