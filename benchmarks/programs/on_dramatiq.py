"""Dramatiq, which acknowledges late and keeps no results by default. It has no bulk call."""

import asyncio

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.programs import drivers, workload
from benchmarks.programs.workload import CASE, QUEUES, Message

dramatiq.set_broker(RedisBroker(url=workload.REDIS_URL))

handler = drivers.write_with_psycopg if CASE.access else workload.plain_job
actors = {
    queue: dramatiq.actor(handler, actor_name=queue, queue_name=queue, min_backoff=1, max_backoff=1)
    for queue in QUEUES
}


async def send_one(queue: str, message: Message) -> None:
    actors[queue].send(*message)


if __name__ == "__main__":
    asyncio.run(workload.produce(send_one))
