"""When a failed job runs again, on the virtual clock."""

import anyio
import msgspec
import pytest
import trio

import barrow
from barrow.sources.memory import Memory
from tests.support.serving import Order, orders, run_until_idle

pytestmark = pytest.mark.virtual_clock


async def test_a_failing_job_is_retried_after_10_30_and_60_seconds_and_then_is_dead():
    runs = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff(10, 30, 60))
    async def failing(job: barrow.Job[Order]):
        runs.append((job.id, job.attempt, trio.current_time()))
        raise RuntimeError("no luck")

    failing.enqueue(Order(1))
    await run_until_idle(failing, timeout=200)

    (letter,) = failing.source.dead_letters()
    assert runs == [(letter.id, 1, 0), (letter.id, 2, 10), (letter.id, 3, 40), (letter.id, 4, 100)]
    assert (letter.error, letter.attempt) == ("RuntimeError: no luck", 4)
    assert letter.traceback.splitlines()[1].endswith("in failing")


async def test_a_job_that_waits_for_its_retry_holds_up_no_other():
    finished = {}

    @barrow.pipeline(Memory(), concurrency=1)
    async def picky(job: barrow.Job[Order]):
        assert job.message.order_id > 0 or job.attempt > 1
        finished[job.message.order_id] = trio.current_time()

    picky.enqueue_many(orders(3))
    await run_until_idle(picky)
    assert finished == {1: 0, 2: 0, 0: 10}


async def test_a_backoff_for_ever_repeats_its_last_delay():
    times = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff(1, 2, forever=True))
    async def stubborn(job):
        times.append(trio.current_time())
        assert job.attempt == 6

    stubborn.enqueue({})
    await run_until_idle(stubborn)
    assert times == [0, 1, 3, 5, 7, 9]


async def test_reject_skips_the_retries_even_from_inside_a_task_group():
    @barrow.pipeline(Memory())
    async def rejecting(job):
        async with anyio.create_task_group():
            raise barrow.Reject("no such customer")

    rejecting.enqueue({})
    await run_until_idle(rejecting)
    assert [(d.error, d.attempt) for d in rejecting.source.dead_letters()] == [
        ("Reject: no such customer", 1)
    ]


async def test_postponing_spends_no_attempt():
    runs = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff())
    async def patient(job):
        runs.append((job.attempt, trio.current_time()))
        if len(runs) < 3:
            raise barrow.Postpone(5)

    patient.enqueue({})
    await run_until_idle(patient)
    assert runs == [(1, 0), (1, 5), (1, 10)]


async def test_a_message_can_count_its_own_attempts_and_keeps_unknown_fields():
    class Counted(msgspec.Struct, rename="pascal"):
        retry_count: int = 0

    @barrow.pipeline(Memory(), retry_count="retry_count")
    async def failing(job: barrow.Job[Counted]):
        raise RuntimeError

    failing.enqueue_bodies([b'{"retryCount":2,"Trace":638765432109876543.10}'])
    await run_until_idle(failing, timeout=70)
    (letter,) = failing.source.dead_letters()
    assert (letter.body, letter.attempt) == (b'{"retryCount":3,"Trace":638765432109876543.10}', 4)


async def test_a_broken_retry_policy_or_log_hook_harms_only_its_job():
    class Broken:
        def delay(self, attempt):
            return float("nan")

    fields = {"event": 1, "error": 2, "id": 3}
    policy = barrow.pipeline(Memory("a"), retry=Broken())(lambda job: 1 / 0)
    hook = barrow.pipeline(Memory("b"), retry=barrow.Backoff(1), log_fields=lambda _: fields)(
        lambda job: 1 / 0
    )
    policy.enqueue({})
    hook.enqueue({})
    await run_until_idle(policy, hook)
    assert [each.source.dead_letters()[0].attempt for each in (policy, hook)] == [1, 2]
