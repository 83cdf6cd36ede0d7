"""Commission tasks: barrow's producer of them, and the handlers that Taskiq runs for each one."""

import asyncio
import os
import site
from collections.abc import Callable
from typing import Any

from benchmarks.case import ALLOCATIONS
from benchmarks.programs import drivers, workload
from benchmarks.programs.workload import CASE, Message

_COUNT_ONCE = """
with event as (insert into barrow_commission_events values ($1, $2) on conflict do nothing returning period)
insert into barrow_commission_ledger as ledger select $3, period, 0, 0, 1, $4 from event
on conflict (allocation_id, period) do update
set counted_count = ledger.counted_count + 1, counted_amount = ledger.counted_amount + $4
returning 1
"""


def _fields(number: int) -> tuple[int, int, int, str]:
    return number % ALLOCATIONS, 1, number, f"order-{number}"


def same_handler() -> Callable[..., Any]:
    """barrow's own, with the event's id in place of the inbox."""
    site.addsitedir(os.environ["BENCH_BARROW_PACKAGES"])  # last on the path: the peer keeps its own versions
    import barrow
    from barrow.pipelines.commission import pipeline, totals
    from barrow_domain.commission.values import Recharge

    def count(number: int, sent: float, payload: str) -> None:
        recharge = Recharge(*_fields(number))
        with barrow.transaction() as db:
            totals.count(db, [recharge], pipeline.now())
        totals.publish([recharge.allocation_id], pipeline.now())

    return count


def bare_handler() -> Callable[..., Any]:
    """One statement on asyncpg, then HINCRBY. It closes no period, and a crash can leave a hash short."""
    from redis.asyncio import Redis

    redis: Any = Redis.from_url(workload.REDIS_URL, max_connections=CASE.concurrency)

    async def count(number: int, sent: float, payload: str) -> None:
        allocation_id, sales, amount, event = _fields(number)
        if await drivers.ask_with_asyncpg(_COUNT_ONCE, event, "2026-01", allocation_id, amount):
            key, both = f"commission:stats:{allocation_id}:2026-01", redis.pipeline()
            await both.hincrby(key, "total_count", sales).hincrby(key, "total_amount", amount).execute()

    return count


async def send_many(_queue: str, messages: list[Message]) -> None:
    from barrow.pipelines import commission
    from barrow_domain.commission.values import Recharge

    commission.build().enqueue_many(Recharge(*_fields(number)) for number, _, _ in messages)


if __name__ == "__main__":
    asyncio.run(workload.produce(lambda queue, message: send_many(queue, [message]), send_many))
