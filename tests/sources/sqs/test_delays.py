"""Delays that SQS's whole seconds cannot express."""

import time

import anyio
import pytest

import barrow
from barrow.engine.outcomes import Retry
from barrow.sources.sqs.alarm import Alarm
from tests.support.waiting import eventually_async


def hidings_of(source):
    """The seconds of each change of visibility that this source asks for."""
    seen = []
    source.queue.client.meta.events.register(
        "provide-client-params.sqs.ChangeMessageVisibilityBatch",
        lambda params, **_: seen.extend(entry["VisibilityTimeout"] for entry in params["Entries"]),
    )
    return seen


async def test_a_short_retry_is_shown_by_its_worker_once_it_is_due(sqs, sqlite, working, monkeypatch):
    monkeypatch.setattr("barrow.sources.sqs.receipts._SPARE_SECONDS", 600)
    (queue := sqs("orders")).send("a")
    hidings = hidings_of(source := barrow.Sqs(queue.name, visibility=600))
    async with working(source) as worker:
        claims, due = await worker.take(1), time.monotonic() + 0.3
        await worker.settle(claims, Retry(0.3, "x"))
        (again,) = await worker.take(1)
    assert (hidings, again.attempt, time.monotonic() >= due) == ([601, 0], 2, True)


async def test_a_handle_that_may_be_stale_shows_nothing(sqs, sqlite, working, monkeypatch):
    monkeypatch.setattr("barrow.sources.sqs.receipts._SPARE_SECONDS", 0)
    (queue := sqs("orders")).send("a")
    hidings = hidings_of(source := barrow.Sqs(queue.name, visibility=600))
    async with working(source) as worker:
        await worker.settle(await worker.take(1), Retry(0.3, "x"))
        await eventually_async(lambda: not worker.consumer._receipts._to_show)
        await worker.take(1)
    assert hidings == [1]


@pytest.mark.parametrize(("delay", "expected"), [(30, [30]), (600.5, [601]), (30.9, [32, 31])])
async def test_a_worker_that_leaves_lets_sqs_end_the_delay_rounded_up(delay, expected, sqs, sqlite, working):
    (queue := sqs("orders")).send("a")
    hidings = hidings_of(source := barrow.Sqs(queue.name, visibility=600))
    async with working(source) as worker:
        claims, due = await worker.take(1), time.monotonic() + delay
        await worker.settle(claims, Retry(delay, "x"))
        await worker.consumer.leave()
    assert (len(hidings), hidings[0]) == (len(expected), expected[0])
    assert due - time.monotonic() <= hidings[-1] <= expected[-1]


async def test_a_message_that_runs_from_the_table_is_retried_without_upkeep(sqs, sqlite, working):
    source = barrow.Sqs(sqs("orders.fifo").name)
    source.send([b"a"], delay=1)
    async with working(source) as worker:
        await worker.settle(await worker.take(1), Retry(0.1, "x"))
        with anyio.fail_after(20):
            while not (claims := await worker.consumer.receive(1)):
                pass
    assert [claim.attempt for claim in claims] == [2]


@pytest.mark.virtual_clock
async def test_an_alarm_goes_off_at_the_earliest_time_that_was_set():
    alarm, times = Alarm(), []

    async def note():
        while True:
            await alarm.wait()
            times.append(anyio.current_time())

    with anyio.move_on_after(100):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(note)
            for seconds in (60, 0.5, 30):
                await anyio.sleep(0.25)
                alarm.set(seconds)
    assert times == [1]
