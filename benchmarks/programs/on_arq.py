"""arq with no results. A worker serves one queue."""

import asyncio
import sys

import arq
import uvloop
from arq.connections import RedisSettings

from benchmarks.programs import drivers, workload
from benchmarks.programs.workload import CASE, QUEUES, Message

SETTINGS = RedisSettings.from_dsn(workload.REDIS_URL)
handler = drivers.write_with_asyncpg if CASE.access else workload.async_job


async def job(_context: object, number: int, sent: float, payload: str) -> None:
    try:
        await handler(number, sent, payload)
    except workload.PlannedFailure:
        raise arq.Retry from None


async def work() -> None:
    await arq.Worker(
        [job],
        queue_name=QUEUES[0],
        redis_settings=SETTINGS,
        on_startup=drivers.open_pool,
        max_jobs=CASE.concurrency,
        keep_result=0,
        log_results=False,
        poll_delay=0.01,  # the default, half a second, would cap the rate
    ).async_run()


async def produce() -> None:
    pool = await arq.create_pool(SETTINGS)

    async def send_one(queue: str, message: Message) -> None:
        await pool.enqueue_job("job", *message, _queue_name=queue)

    async def send_many(queue: str, messages: list[Message]) -> None:
        """arq's docs send many by gathering single calls."""
        for start in range(0, len(messages), 50):
            await asyncio.gather(*(send_one(queue, message) for message in messages[start : start + 50]))

    await workload.produce(send_one, send_many)
    await pool.aclose()


if __name__ == "__main__":
    uvloop.run(work() if sys.argv[1] == "work" else produce())
