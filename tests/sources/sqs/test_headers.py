"""A message's attributes, as its job's headers."""

from decimal import Decimal

import pytest
import sqlalchemy as sa

import barrow
from barrow.engine.jobs import NO_HEADERS
from barrow.engine.outcomes import Dead, Retry
from barrow.sources.sqs.attributes import dump_headers, headers_of, load_headers
from barrow.sources.sqs.tables import messages

ATTRIBUTES = {
    "trace": {"DataType": "String", "StringValue": "007"},
    "count": {"DataType": "Number.int", "StringValue": "9" * 38},
    "price": {"DataType": "Number", "StringValue": "19.90"},
    "blob": {"DataType": "Binary", "BinaryValue": b"\xff\x00"},
}
HEADERS = {"trace": "007", "count": int("9" * 38), "price": Decimal("19.90"), "blob": b"\xff\x00"}


def send(queue, **more):
    attributes = ATTRIBUTES | more
    queue.client.send_message(QueueUrl=queue.url, MessageBody="a", MessageAttributes=attributes)


async def test_attributes_stay_through_a_retry_a_death_and_a_replay(sqs, database, working):
    send(queue := sqs("orders"))
    source, seen = barrow.Sqs(queue.name), []
    async with working(source) as worker:
        for outcome in (Retry(0, "x"), Dead("x"), Retry(0, "x"), Dead("x")):
            seen += await worker.take(1)
            await worker.settle(seen[-1:], outcome)
            source.remove_dead(source.dead_letters(), replay=True)
    assert [claim.headers for claim in seen] == [HEADERS] * 4


async def test_attributes_stay_through_a_delay_in_the_table_and_barrows_own_are_hidden(sqs, sqlite, working):
    send(queue := sqs("orders"), **{"barrow-delay": {"DataType": "String", "StringValue": "1"}})
    async with working(barrow.Sqs(queue.name)) as worker:
        assert [claim.headers for claim in await worker.take(1)] == [HEADERS]


async def test_a_message_without_attributes_and_one_that_is_discarded_store_none(sqs, sqlite, working):
    send(queue := sqs("orders"))
    source = barrow.Sqs(queue.name)
    source.send([b"plain"], ids=["plain"])
    async with working(source) as worker:
        discarded, plain = sorted(await worker.take(2), key=lambda claim: claim.body)
        await worker.settle([discarded, plain], Dead("x"))
    source.remove_dead(source.find_dead([discarded.id]), replay=False)
    assert plain.headers is NO_HEADERS
    with sqlite.connect() as db:
        assert db.scalars(sa.select(messages.c.headers)).all() == [None, None]


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ({"DataType": "String", "StringValue": "\ud83d\0"}, "\\ud83d\0"),
        ({"DataType": "Number", "StringValue": "many"}, "many"),
        ({"DataType": "Number", "StringValue": "1" * 5000}, Decimal("1" * 5000)),
        ({"DataType": "Binary"}, ""),
    ],
)
def test_an_odd_attribute_is_read_and_can_be_stored(attribute, value):
    text = dump_headers(headers_of({"odd": attribute}))
    assert (load_headers(text), text.isprintable()) == ({"odd": value}, True)


@pytest.mark.parametrize("text", ["{", "[]", '{"a": 1}', '{"a": ["what", ""]}', '{"a": ["Decimal", "x"]}'])
def test_stored_headers_that_are_corrupt_give_none(text):
    assert load_headers(text) == {}
