import asyncio

import anyio
import pytest
from structlog.testing import capture_logs

import barrow
from tests.support.waiting import eventually

lists = barrow.RedisLists()


async def test_values_come_back_oldest_first(redis):
    assert await lists.left_push("names", "一")
    assert await lists.left_push("names", b"two")
    assert await lists.length("names") == 2
    assert [await lists.right_pop("names", 0.05) for _ in range(3)] == ["一", "two", None]


async def test_without_redis_each_call_logs_and_gives_its_empty_answer():
    with capture_logs() as lines:
        answers = [await lists.left_push("k", "v"), await lists.right_pop("k", 1), await lists.length("k")]
    assert (answers, [line["log_level"] for line in lines]) == ([False, None, 0], ["error"] * 3)


async def test_a_pop_may_wait_longer_than_the_socket_timeout(redis):
    async def push_late():
        await anyio.sleep(3)
        redis.lpush("names", "late")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(push_late)
        assert await lists.right_pop("names", 60) == "late"


@pytest.mark.parametrize("how", ["cancel scope", "Task.cancel"])
def test_a_pop_that_is_cancelled_as_its_value_arrives_puts_it_back(redis, how):
    async def pop(scope):
        with scope:
            await lists.right_pop("names", 60)

    async def main():
        task = asyncio.create_task(pop(scope := anyio.CancelScope()))
        await asyncio.to_thread(eventually, lambda: redis.info()["blocked_clients"])
        redis.lpush("names", "kept")
        scope.cancel() if how == "cancel scope" else task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert redis.lrange("names", 0, -1) == [b"kept"]
