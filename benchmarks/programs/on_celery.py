"""Celery with late acknowledgements and no results. It has no bulk call, but can keep one producer open."""

import asyncio

from celery import Celery

from benchmarks.programs import drivers, workload
from benchmarks.programs.workload import CASE, Message

app = Celery(broker=workload.REDIS_URL)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_enable_remote_control=False)
if CASE.handler_seconds:
    app.conf.update(worker_pool="threads", worker_concurrency=CASE.concurrency)
else:  # the quickest pool for jobs that never wait
    app.conf.update(worker_pool="solo", worker_concurrency=1, worker_prefetch_multiplier=CASE.concurrency)

task = app.task(name="job", autoretry_for=[workload.PlannedFailure], default_retry_delay=0)(
    drivers.write_with_psycopg if CASE.access else workload.plain_job
)


async def main() -> None:
    async def send_one(queue: str, message: Message) -> None:
        task.apply_async(message, queue=queue, producer=producer)

    with app.producer_or_acquire() as producer:
        await workload.produce(send_one)


if __name__ == "__main__":
    asyncio.run(main())
