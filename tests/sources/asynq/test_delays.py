"""Due times to the millisecond, beside Asynq's whole seconds."""

import math
import time

import pytest

import barrow
from barrow.engine.outcomes import Retry
from tests.support.asynq import Q, put, states

source = barrow.Asynq("shop", "order")
DUE = Q + "barrow:due"


async def test_go_sees_a_due_time_rounded_up_to_a_whole_second(redis):
    put(redis, "retried", retry=1)
    worker, earliest = source.consumer(), time.time() + 600.25
    await worker.settle([(claim, Retry(600.25, "x")) for claim in await worker.receive(1)])
    source.send([b"{}"], delay=600.25, ids=["sent"])

    assert states(redis) == {"retried": "retry", "sent": "scheduled"}
    for task, state in states(redis).items():
        due = redis.zscore(DUE, task) / 1000
        assert (due >= earliest, redis.zscore(Q + state, task)) == (True, math.ceil(due))


@pytest.mark.parametrize("state", ["scheduled", "retry"])
async def test_a_task_is_claimed_at_its_millisecond_and_leaves_nothing_behind(redis, state):
    due = time.time_ns() // 10**6
    put(redis, "a", state, score=math.ceil(due / 1000))
    redis.zadd(DUE, {"a": due})

    assert len(await source.consumer().receive(1)) == 1
    assert (states(redis), redis.exists(DUE)) == ({"a": "active"}, 0)


async def test_a_task_that_another_program_has_moved_since_is_left_alone(redis):
    put(redis, "delayed again", "retry", score=time.time() + 600)
    put(redis, "archived", "archived", score=1)
    redis.zadd(DUE, {"delayed again": 1000, "archived": 1000, "deleted": 1000})

    assert await source.consumer().receive(1) == []
    assert (states(redis), redis.exists(DUE)) == ({"delayed again": "retry", "archived": "archived"}, 0)


async def test_a_task_that_go_scheduled_needs_no_upkeep(redis):
    put(redis, "a", "scheduled", score=time.time())

    assert len(await source.consumer().receive(1)) == 1
