"""Several types of task on one queue."""

import time

import anyio
from structlog.testing import capture_logs

import barrow
from barrow import Counts
from barrow.engine.outcomes import RELEASED, Dead
from barrow.sources.asynq.wire import TaskMessage
from tests.support.asynq import Q, counters, put, states, stored
from tests.support.serving import is_idle, serving
from tests.support.waiting import eventually_async

orders, mails = barrow.Asynq("shop", "order"), barrow.Asynq("shop", "order:mail")


async def test_a_flooded_and_full_pipeline_holds_up_no_other_and_keeps_its_order(redis):
    go, seen, mailed = anyio.Event(), [], []

    @barrow.pipeline(orders, concurrency=1)
    async def stalls(job):
        await go.wait()
        seen.append(job.message)

    @barrow.pipeline(mails)
    async def sends(job):
        mailed.append(job.message)

    async with serving(stalls, sends):
        await eventually_async(lambda: orders.workers() and mails.workers())
        stalls.enqueue(0)
        await eventually_async(lambda: orders.counts().running)
        stalls.enqueue_many(range(1, 3000))
        sends.enqueue("hello")
        await eventually_async(lambda: mailed and is_idle(sends))
        assert orders.counts() == Counts(2999, 1, 0, 0, False)
        assert (orders.delayed_jobs(), len(states(redis))) == ([], 3000)
        go.set()
        await eventually_async(lambda: is_idle(stalls))
    assert (seen, states(redis), counters(redis)) == (list(range(3000)), {}, (3001, 0))


async def test_tasks_that_are_handed_back_come_before_those_in_their_lane(redis):
    ours, theirs = orders.consumer(), mails.consumer()
    orders.send([b"1", b"2", b"3", b"4"])
    mails.send([b"hello"])
    first, second = await ours.receive(2)
    await theirs.receive(1)
    await ours.settle([(second, RELEASED)])
    await ours.leave()
    assert [claim.body for claim in await orders.consumer().receive(9)] == [first.body, b"2", b"3", b"4"]


async def test_a_type_nobody_serves_is_put_back_for_30_seconds_and_reported_once(redis):
    @barrow.pipeline(orders)
    async def ignores(job):
        pass

    started = int(time.time())
    for number in range(50):
        put(redis, str(number), type="order:mail")
    with capture_logs() as logs:
        async with serving(ignores):
            await eventually_async(lambda: any("no pipeline serves" in line["event"] for line in logs))
            assert started + 30 <= redis.zscore(Q + "scheduled", "0") <= time.time() + 30
            redis.zadd(Q + "scheduled", {"0": 1})
            await eventually_async(lambda: (redis.zscore(Q + "scheduled", "0") or 0) > 1)
    assert [(line["type"], line["tasks"]) for line in logs if "type" in line] == [("order:mail", 50)]
    assert set(states(redis).values()) == {"scheduled"}
    assert (stored(redis, "0").retried, counters(redis)) == (0, (0, 0))
    assert len(await mails.consumer().receive(100)) == 50


async def test_a_task_that_asynqs_tools_deleted_or_ran_while_it_was_aside_runs_no_extra_time(redis):
    for name in ("deleted", "reused", "run"):
        put(redis, name, type="order:mail", payload=name.encode())
    await orders.consumer().receive(1)
    redis.delete(Q + "scheduled", f"{Q}t:deleted")
    put(redis, "reused", type="third")
    await orders.consumer().receive(1)
    redis.lpush(Q + "pending", "run")
    assert [claim.body for claim in await mails.consumer().receive(5)] == [b"run"]
    assert (states(redis), mails.counts()) == (
        {"run": "active", "reused": "scheduled"},
        Counts(0, 1, 0, 0, False),
    )


async def test_a_type_is_found_wherever_it_stands_and_however_long_it_is(redis):
    long = barrow.Asynq("shop", "é" * 200)
    for name, kind in [("a", "order"), ("b", long.type)]:
        first = TaskMessage(payload=b"x" * 300, id=name, retry=-1).SerializeToString()
        put(redis, name, msg=first + TaskMessage(type=kind).SerializeToString())
    assert await mails.consumer().receive(2) == []
    assert [len(await source.consumer().receive(2)) for source in (orders, long)] == [1, 1]


async def test_each_type_has_its_own_dead_letters_whoever_archived_or_deleted_them(redis):
    put(redis, "ours")
    worker = orders.consumer()
    await worker.settle([(claim, Dead("x")) for claim in await worker.receive(1)])
    for number in range(2500):
        put(redis, f"go-{number}", "archived", score=number, type="order:mail", error_msg="from Go")
    assert [(letter.id, letter.error) for letter in mails.dead_letters(limit=1)] == [("go-2499", "from Go")]
    assert (orders.counts().dead, mails.counts().dead, orders.find_dead(["go-1"])) == (1, 2500, [])
    assert orders.remove_dead(mails.dead_letters(), replay=False) == 0
    assert mails.remove_dead(mails.dead_letters(limit=1000), replay=False) == 1000
    redis.zrem(Q + "archived", "ours")
    assert (orders.dead_letters(), orders.counts().dead, mails.counts().dead) == ([], 0, 1500)
