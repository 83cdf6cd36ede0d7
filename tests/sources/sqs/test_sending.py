import pytest
import sqlalchemy as sa

import barrow
from barrow.engine import outbox


def pipeline_on(source):
    @barrow.pipeline(source)
    def orders(job: barrow.Job[bytes]):
        pass

    return orders


def received(queue):
    everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
    return queue.client.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=10, **everything)["Messages"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"\xff", "not UTF-8"),
        (b"", "empty"),
        (b"a\0", "U\\+0000"),
        ("\uffff".encode(), "U\\+FFFF"),
        (b"x" * 3000, "3,000 bytes, and SQS queue .* takes 1,792"),
        (b"x" * 2**20, "1,048,576 bytes"),
    ],
    ids=range(6),
)
def test_a_body_that_sqs_cannot_carry_never_reaches_the_outbox(sqs, sqlite, body, cause):
    queue = sqs("orders", MaximumMessageSize="2048")
    with barrow.transaction() as db:
        with pytest.raises(barrow.BadMessage, match=cause):
            pipeline_on(barrow.Sqs(queue.name)).enqueue_many([b"fine", body], db=db)
        assert db.scalar(sa.select(outbox.table.c.id)) is None
    assert queue.length() == 0


async def test_an_outbox_rows_id_is_its_jobs_id_on_every_send(sqs, sqlite, working):
    queue = sqs("orders.fifo")
    source = barrow.Sqs(queue.name)
    with sqlite.begin() as db:
        pipeline_on(source).enqueue(b"order", db=db)
        row_id = db.scalar(sa.select(outbox.table.c.id))
    source.send([b"order"], ids=[row_id])  # as a relay did that died before it could delete the row
    outbox.send(source)

    assert queue.length() == 1
    async with working(source) as worker:
        assert [claim.id for claim in await worker.take(1)] == [row_id]


def test_a_message_fits_once_its_queues_limit_is_raised(sqs):
    queue = sqs("orders", MaximumMessageSize="2048")
    source = barrow.Sqs(queue.name)
    with pytest.raises(barrow.BadMessage, match="takes 1,792"):
        source.send([b"x" * 3000])
    queue.client.set_queue_attributes(QueueUrl=queue.url, Attributes={"MaximumMessageSize": "3256"})
    source.send([b"x" * 3000])

    assert queue.length() == 1


def test_batches_keep_to_ten_messages_and_one_mebibyte(sqs):
    queue = sqs("orders")
    pipeline_on(barrow.Sqs(queue.name)).enqueue_many([b"x" * 400_000] * 3 + [b"small"] * 25)
    assert queue.length() == 28


def test_a_field_can_name_the_group(sqs):
    queue = sqs("orders.fifo")
    orders = pipeline_on(barrow.Sqs(queue.name, group_by="customer_id"))
    orders.enqueue_many([b'{"CustomerId": 7}', b'{"customer_id": "7"}', '{"customerId": "Zoë B"}'.encode()])
    first, second, third = (message["Attributes"]["MessageGroupId"] for message in received(queue))
    assert (first, second, third.isalnum() and third.isascii()) == ("7", "7", True)
    with pytest.raises(barrow.BadMessage, match="no field customer_id"):
        orders.enqueue(b"[]")


@pytest.mark.parametrize(("ordered", "groups"), [(True, 1), (False, 2)])
def test_equal_messages_are_two_jobs_in_one_group_unless_order_is_off(sqs, ordered, groups):
    queue = sqs("orders.fifo", ContentBasedDeduplication="true")
    barrow.Sqs(queue.name, ordered=ordered).send([b"same", b"same"])
    found = [message["Attributes"]["MessageGroupId"] for message in received(queue)]
    assert (len(found), len(set(found))) == (2, groups)
