"""The hand-written consumer that barrow replaces, around the same generator, and the reports' producer."""

import asyncio
import json
import sys
from datetime import datetime

from redis import Redis
from sqlalchemy import bindparam, create_engine, update

from barrow_domain.reports import scoring
from barrow_domain.reports.status import Status
from barrow_domain.reports.tables import tables
from benchmarks.programs import generator, workload
from benchmarks.programs.workload import CASE, DATABASE_URL, QUEUES, Message

redis = Redis.from_url(workload.REDIS_URL)


def work() -> None:
    engine = create_engine(DATABASE_URL.replace(":", "+psycopg:", 1))
    generate = generator.generate if CASE.users_generator else scoring.generate
    records = tables().records
    complete = (
        update(records)
        .where(records.c.id == bindparam("record"))
        .values(status=Status.COMPLETED, complete_time=bindparam("now"))
    )
    while True:
        if popped := redis.brpop(QUEUES, timeout=1):
            record_id = json.loads(popped[1])["RecordId"]
            with engine.begin() as db:
                generate(db, record_id)
                db.execute(complete, {"record": record_id, "now": datetime.now()})


async def send_one(queue: str, message: Message) -> None:
    await send_many(queue, [message])


async def send_many(queue: str, messages: list[Message]) -> None:
    fields = {"RetryCount": 0, "EnqueueTime": "2026-02-25T10:30:00.123456Z"}
    redis.lpush(queue, *(json.dumps({"RecordId": number + 1, **fields}) for number, _, _ in messages))


if __name__ == "__main__":
    if sys.argv[1] == "work":
        work()
    else:
        asyncio.run(workload.produce(send_one, send_many))
