"""Corrupt tasks, and a Redis that misbehaves."""

import pytest

import barrow
from barrow.codec import MAX_MESSAGE_BYTES
from barrow.engine.outcomes import DONE, Dead
from tests.support.asynq import Q, alive, counters, put, states, stored
from tests.support.serving import run_until_idle
from tests.support.waiting import eventually_async

source = barrow.Asynq("shop", "order", max_retry=0)


def collector(seen):
    @barrow.pipeline(source)
    async def collect(job: barrow.Job[bytes]):
        seen.append(job.message)

    return collect


async def test_corrupt_tasks_are_archived_with_their_cause_and_those_behind_them_run(redis):
    seen = []
    put(redis, "garbage", msg=b"\xff\xff not protobuf")
    put(redis, "cut short", msg=b"\x0a\x05order\x12\x7f")
    put(redis, "no type", type="")
    put(redis, "huge", payload=b"x" * 2 * MAX_MESSAGE_BYTES)
    redis.set(f"{Q}t:no hash", "text")
    redis.lpush(Q + "pending", "missing", "no hash", b"\xff")
    redis.zadd(Q + "retry", {"missing retry": 1})
    put(redis, "good", payload=b"good")
    await run_until_idle(collector(seen))
    errors = {letter.id.partition(":")[2]: letter.error for letter in source.dead_letters()}
    assert (seen, list(states(redis).values())) == ([b"good"], ["archived"] * 8)
    assert all("not an Asynq TaskMessage" in errors[task] for task in ("garbage", "cut short", "no type"))
    assert all("has no msg" in errors[task] for task in ("missing", "no hash", "missing retry", "\\xff"))
    assert "larger than the limit" in errors["huge"]
    assert redis.hget(f"{Q}t:garbage", "msg") == b"\xff\xff not protobuf"
    assert len(stored(redis, "huge").payload) == 2 * MAX_MESSAGE_BYTES
    assert (source.remove_dead(source.dead_letters(), replay=False), states(redis)) == (8, {})


async def test_a_claim_stops_at_a_few_megabytes(redis):
    source.send([b"x" * 1_000_000] * 20)
    assert len(await source.consumer().receive(20)) == 5


async def test_a_claim_or_a_settle_whose_reply_was_lost_happens_once(redis, network):
    worker = source.consumer()
    await worker.receive(1)
    await worker.settle([])
    source.send([b"a", b"b", b"c"])
    network.drop_reply_to(b"EVALSHA")
    with pytest.raises(barrow.Unavailable):
        await worker.receive(2)
    claims = await worker.receive(2) + await worker.receive(2)
    assert [claim.body for claim in claims] == [b"a", b"b", b"c"]
    outcomes = [(claims[0], DONE), (claims[1], Dead("x"))]
    network.drop_reply_to(b"EVALSHA")
    with pytest.raises(barrow.Unavailable):
        await worker.settle(outcomes)
    await worker.settle(outcomes)
    assert (sorted(states(redis).values()), counters(redis)) == (["active", "archived"], (2, 1))


async def test_a_task_that_redis_remembers_after_forgetting_its_settlement_keeps_its_identity(redis):
    put(redis, "a")
    worker = source.consumer()
    (claim,) = await worker.receive(1)
    snapshot = {key: redis.dump(key) for key in redis.scan_iter()}
    await worker.settle([(claim, DONE)])
    for key, value in snapshot.items():
        redis.restore(key, 0, value, replace=True)
    assert [again.id for again in await worker.receive(1) + await worker.receive(1)] == [claim.id]


async def test_a_key_of_the_wrong_type_stops_a_script_before_it_moves_a_task(redis):
    put(redis, "a")
    worker = source.consumer()
    (claim,) = await worker.receive(1)
    redis.set(Q + "archived", "text")
    with pytest.raises(barrow.Unavailable, match="wrong type"):
        await worker.settle([(claim, Dead("x"))])
    redis.delete(Q + "archived")
    await worker.settle([(claim, Dead("x"))])
    assert states(redis) == {"a": "archived"}


async def test_a_full_redis_can_still_be_emptied(own_redis):
    seen = []
    source.send([b"a"] * 100)
    own_redis.client().config_set("maxmemory", 1)
    with pytest.raises(barrow.Unavailable, match="maxmemory"):
        source.send([b"b"])
    await run_until_idle(collector(seen))
    assert (seen, own_redis.client().keys("asynq:[sw]*")) == ([b"a"] * 100, [])


async def test_cancellations_are_heard_again_after_a_lost_connection(redis, network):
    put(redis, "a")
    async with alive(source) as worker:
        (claim,) = await worker.receive(1)
        await eventually_async(lambda: redis.publish("asynq:cancel", "another"))
        network.cut()
        reason = await eventually_async(lambda: redis.publish("asynq:cancel", "a") and worker.revoked(claim))
    assert str(reason) == "context canceled"
