"""The hand-written SQS consumer that barrow replaces, and the cart events' producer."""

import asyncio
import json
import os
import sys
import uuid

import boto3
import psycopg
from psycopg import sql

import barrow
from barrow_domain.cart_history import tenants
from benchmarks.programs import workload
from benchmarks.programs.workload import CASE, DATABASE_URL, Message

QUEUE_URL = os.environ["AWS_SQS_CART_RECOMMENDATION_HISTORY_FIFO"]
EVENT = {
    "RecommendationsId": str(uuid.uuid4()),
    "EventType": "Requested",
    "CartId": 0,
    "CustomerId": 345,
    "CodeStore": "0042",
    "Url": "https://shop.example/upsell?cart=12",
    "Request": '{"items":[1,2]}',
    "Response": '{"suggestions":[]}',
    "StatusCode": 200,
    "DurationMs": 87,
    "Message": None,
    "Timestamp": "2026-03-10T14:05:09.1234560Z",
}

sqs = boto3.client("sqs")


def work() -> None:
    columns, values = (sql.SQL(", ").join(map(kind, EVENT)) for kind in (sql.Identifier, sql.Placeholder))
    insert = sql.SQL("insert into {} ({}) values ({})")
    db, table = psycopg.connect(DATABASE_URL), tenants.history().name
    while True:
        answer = sqs.receive_message(QueueUrl=QUEUE_URL, MaxNumberOfMessages=10, WaitTimeSeconds=20)
        if messages := answer.get("Messages"):
            for event in (json.loads(message["Body"]) for message in messages):
                db.execute(insert.format(sql.Identifier(event["Schema"], table), columns, values), event)
            db.commit()
            entries = [{"Id": str(n), "ReceiptHandle": m["ReceiptHandle"]} for n, m in enumerate(messages)]
            sqs.delete_message_batch(QueueUrl=QUEUE_URL, Entries=entries)


async def send_one(queue: str, message: Message) -> None:
    await send_many(queue, [message])


async def send_many(queue: str, messages: list[Message]) -> None:
    events = [EVENT | {"Schema": f"store_{n % CASE.tenants}", "CartId": n} for n, _, _ in messages]
    barrow.Sqs(QUEUE_URL, ordered=False).send([json.dumps(event).encode() for event in events])


def add_tenants() -> None:
    with barrow.transaction() as db:
        for number in range(CASE.tenants):
            tenants.add(db, f"store_{number}")


if __name__ == "__main__":
    if sys.argv[1] == "work":
        work()
    else:
        add_tenants()
        asyncio.run(workload.produce(send_one, send_many))
