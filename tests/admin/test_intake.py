"""Floods."""

import pytest
import trio
import trio.testing

from barrow_admin import intake
from tests.support.sidecar import QUEUES, data, refusal

PAUSE = f"{QUEUES}/reports/pause"


@pytest.mark.parametrize(
    ("held", "padding"),
    [(intake.MOST_REQUESTS, 0), (intake.MOST_BYTES // intake.MAX_BODY_BYTES, intake.MAX_BODY_BYTES - 1)],
    ids=["requests", "bytes"],
)
async def test_a_route_that_is_full_refuses_more_and_leaves_the_others_open(
    connect, redis, postgres, held, padding
):
    async def slow_body():
        yield b" " * padding + b"{"
        await trio.sleep_forever()

    async with connect() as client:
        async with trio.open_nursery() as flood:
            for _ in range(held):
                flood.start_soon(lambda: client.post(PAUSE, content=slow_body()))
            await trio.testing.wait_all_tasks_blocked()

            refusal(await client.post(PAUSE, json={}), 42900)
            assert data(await client.get(QUEUES))[0]["paused"] is False
            flood.cancel_scope.cancel()
        assert data(await client.post(PAUSE, json={}))["paused"] is True


async def test_a_stranger_may_send_only_a_small_form(connect, postgres):
    async with connect(headers={}) as client:
        refusal(await client.post("/sign-in", data={"token": "x" * 10_000}), 41300)
