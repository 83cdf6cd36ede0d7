"""streaQ on uvloop, silent and with no results. A worker serves one queue."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop
from streaq import StreaqRetry, Worker

from benchmarks.programs import drivers, workload
from benchmarks.programs.workload import CASE, QUEUES, Message

handler = drivers.write_with_asyncpg if CASE.access else workload.async_job


@asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    await drivers.open_pool()
    yield


worker = Worker(
    redis_url=workload.REDIS_URL,
    queue_name=QUEUES[0],
    concurrency=CASE.concurrency,
    lifespan=lifespan,
    anyio_kwargs={"use_uvloop": True},
)


@worker.task(name="job", silent=True, ttl=0)
async def job(number: int, sent: float, payload: str) -> None:
    try:
        await handler(number, sent, payload)
    except workload.PlannedFailure:
        raise StreaqRetry(delay=0) from None


async def send_one(_queue: str, message: Message) -> None:
    await job.enqueue(*message)


async def send_many(_queue: str, messages: list[Message]) -> None:
    await worker.enqueue_many([job.enqueue(*message) for message in messages])


async def main() -> None:
    async with worker:
        await workload.produce(send_one, send_many)


if __name__ == "__main__":
    uvloop.run(main())
